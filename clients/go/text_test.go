package ripieno_test

import (
	"testing"

	"ripieno"
)

func TestAReplyIsFollowedThroughAQuestionAndBrokenConnections(t *testing.T) {
	t.Parallel()
	s, finish := startServer(t, ""), make(chan struct{})
	w := newWorker(t, s.address)
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (string, error) {
		ctx.Stream("你好")
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return "你好!", ctx.Err()
	})
	runWorker(t, w)
	task := submit(t, newClient(t, s.address), ripieno.PlanText(`
steps:
  order: {question: "Which order?"}
  reply: {agent: agent, after: order}
output: ${{ steps.reply.output }}`), nil)
	r, ctx := startRelay(t, s.address), bounded(t)

	var questions []string
	var afterCut []ripieno.TextEvent
	isCut := false
	for event, err := range newClient(t, r.address).Task(task.ID()).Text(ctx) {
		check(t, err)
		switch {
		case isCut:
			if afterCut = append(afterCut, *event); len(afterCut) == 2 {
				close(finish)
			}
		case event.Type == "waiting" && event.Question != "":
			questions = append(questions, event.Question)
			r.redirect(s.address)
			check(t, task.Answer(ctx, "", "A17", ripieno.WithApprovalID(event.QuestionID)))
		case event.Text == "你好" && event.Question == "":
			isCut = true
			r.redirect(s.address)
		}
	}
	equal(t, questions, []string{"Which order?"})
	equal(t, afterCut, []ripieno.TextEvent{
		{Type: "reset"},
		{Type: "delta", Delta: "你好", Text: "你好"},
		{Type: "delta", Delta: "!", Text: "你好!"},
		{Type: "done", Text: "你好!"},
	})
}

func TestTheTextOfACancelledTaskEndsWithItsError(t *testing.T) {
	t.Parallel()
	task := submit(t, newClient(t, startServer(t, "").address), oneStep(), nil)
	check(t, task.Cancel(bounded(t), "enough"))
	var last error
	for _, last = range task.Text(bounded(t)) {
	}
	failsWith(t, last, "cancelled", "enough")
}
