package ripieno_test

import (
	"testing"

	"ripieno"
)

func TestAnIsolatedTaskGetsStandInsAndItsHandlersKnow(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, startTools(t), func(ctx *ripieno.Context, _ any) ([]any, error) {
		var result any
		err := ctx.Tool("sums.double", map[string]int{"n": 1}, &result)
		return []any{ctx.Isolated(), result}, err
	})
	standIn := ripieno.Isolation{Tools: map[string]any{"sums.double": "假"}}

	task := submit(t, client, oneStep(), nil, ripieno.WithIsolation(standIn))
	equal(t, result[[]any](t, task), []any{true, "假"})
	info, err := task.Info(bounded(t))
	check(t, err)
	equal(t, info.Isolated, true)

	fork, err := task.Fork(bounded(t), "work", ripieno.WithForkIsolation(ripieno.Isolation{RealTools: []string{"sums.*"}}))
	check(t, err)
	equal(t, result[[]any](t, fork)[1] == "假", false)

	err = client.Run(bounded(t), oneStep(), nil, nil, ripieno.WithIsolation(ripieno.Isolation{}))
	failsWith(t, err, "permission_denied", "real_tools")
}
