package ripieno_test

import (
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"ripieno"
)

func TestAnApprovalIsListedAndThenEditedOrRejected(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	plan := ripieno.PlanText(`
steps:
  sign: {approval: "Pay?", input: "${{ input }}", timeout: 1h}
output: ${{ steps.sign.output }}`)
	edited := submit(t, client, plan, 1)
	asked := firstEvent(t, edited, "approval.requested").Approval
	rejected := submit(t, client, plan, 2)
	firstEvent(t, rejected, "approval.requested")

	equal(t, []any{asked.TaskID, asked.Step, asked.Kind, asked.Question, string(asked.Content.JSON), asked.Deadline.Sub(asked.Time).String()},
		[]any{edited.ID(), "sign", "step", "Pay?", "1", "1h0m0s"})
	equal(t, collect(t, edited.Approvals(ctx)), []*ripieno.Approval{asked})
	equal(t, len(collect(t, client.Approvals(ctx))), 2)
	failsWith(t, edited.Approve(ctx, "sing"), "failed_precondition", `these wait: "sign"`)
	failsWith(t, edited.Approve(ctx, "sign", ripieno.WithApprovalID(edited.ID()+"/99")), "failed_precondition", "no longer open")

	check(t, edited.Approve(ctx, "sign", ripieno.WithValue(nil), ripieno.WithComment("free"), ripieno.WithApprovalID(asked.ID)))
	check(t, rejected.Reject(ctx, "sign", ripieno.WithComment("too much")))
	equal(t, string(result[json.RawMessage](t, edited)), `{"approved":true,"comment":"free","value":null}`)
	equal(t, string(result[json.RawMessage](t, rejected)), `{"approved":false,"comment":"too much","value":2}`)
	equal(t, len(collect(t, client.Approvals(ctx))), 0)
}

func TestResumeRetriesAStepThatAsked(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	client := serveAgent(t, "", func(*ripieno.Context, any) (string, error) {
		if !mended.Load() {
			return "", ripieno.Fatal(errors.New("broken"))
		}
		return "mended", nil
	})
	task := submit(t, client, oneStep("on_failure: ask"), nil)
	asked := firstEvent(t, task, "approval.requested").Approval
	equal(t, []any{asked.Kind, asked.Content == nil}, []any{"failure", true})

	mended.Store(true)
	check(t, task.Resume(bounded(t)))
	equal(t, result[string](t, task), "mended")
	failsWith(t, task.Resume(bounded(t)), "failed_precondition")
}

func TestResumeRaisesOnlyTheUnitsThatItIsGiven(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (*ripieno.Reply, error) {
		return ctx.Chat("small", hello, ripieno.WithMaxTokens(20))
	})
	task := submit(t, client, oneStep("budget: {tokens: 1, calls: 1}"), nil)
	failsWith(t, task.Result(bounded(t), nil), "budget_exhausted")

	check(t, task.Resume(bounded(t), ripieno.WithBudget(ripieno.Amount{Tokens: 1000})))
	equal(t, result[ripieno.Reply](t, task).Text, "你好")
}

func TestAnAnswerWhoseReplyIsLostLeavesTheNextWaitOpen(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	way, ctx := startRelay(t, s.address), bounded(t)
	task := submit(t, newClient(t, s.address), ripieno.PlanText(`steps: {a: {value: "${{ input.nothing }}", on_failure: ask}}`), map[string]int{})
	firstEvent(t, task, "approval.requested")
	relayed := newClient(t, way.address).Task(task.ID())
	equal(t, len(collect(t, relayed.Approvals(ctx))), 1)
	way.dropReplies.Store(true)
	ended := make(chan error)
	go func() { ended <- relayed.Reject(ctx, "a") }()
	failsWith(t, task.Result(ctx, nil), "rejected")
	check(t, task.Resume(ctx))
	equal(t, len(collect(t, task.Approvals(ctx))), 1)

	way.redirect("")
	way.dropReplies.Store(false)
	way.redirect(s.address)

	check(t, receive(t, ended))
	equal(t, len(collect(t, task.Approvals(ctx))), 1)
}
