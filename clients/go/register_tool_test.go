package ripieno_test

import (
	"fmt"
	"strings"
	"testing"

	"ripieno"
)

func TestAToolInCodeIsListedConfirmedAndCalled(t *testing.T) {
	t.Parallel()
	type arguments struct {
		Cents int `json:"cents" jsonschema:"how much to pay back"`
	}
	refund := func(ctx *ripieno.Context, in *arguments) (string, error) {
		return fmt.Sprint(in.Cents, " to ", ctx.Message().Metadata["customer"]), nil
	}
	agent := newGate()
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "agent", agent.handle)
		ripieno.RegisterTool(w, "refund", refund, ripieno.WithConfirm(), ripieno.WithDescription("Pays back"))
	})
	task := submit(t, client, oneStep(), nil, ripieno.WithMetadata(map[string]string{"customer": "c7"}))
	ctx := receive(t, agent.started)

	tools, err := ctx.Tools()
	check(t, err)
	equal(t, []any{len(tools), tools[0].Name, tools[0].Description, tools[0].Confirm}, []any{1, "refund", "Pays back", true})
	for _, part := range []string{`"type":"object"`, "how much to pay back"} {
		equal(t, strings.Contains(string(tools[0].InputSchema), part), true)
	}
	failsWith(t, ctx.Tool("refund", map[string]string{"cents": "all"}, nil), "invalid_argument", "/cents")

	var got string
	called := make(chan error)
	go func() { called <- ctx.Tool("refund", arguments{5}, &got) }()
	check(t, task.Approve(ctx, firstEvent(t, task, "approval.requested").Step, ripieno.WithValue(arguments{6})))
	check(t, receive(t, called))
	equal(t, got, "6 to c7")
	close(agent.open)
}

func TestAToolWhoseInputIsNoObjectIsRefused(t *testing.T) {
	t.Parallel()
	w := ripieno.NewWorker()
	ripieno.RegisterTool(w, "shout", func(_ *ripieno.Context, text string) (string, error) { return text, nil })
	if err := w.Run(bounded(t)); err == nil || !strings.Contains(err.Error(), "a struct or a map") {
		t.Fatalf("got %v", err)
	}
}
