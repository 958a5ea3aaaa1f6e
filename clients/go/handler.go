package ripieno

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	pb "ripieno/gen/ripieno/v1"
)

func (w *Worker) startAttempt(life context.Context, assignment *pb.Assignment) {
	ctx, cancel := context.WithCancelCause(life)
	a := &attempt{id: assignment.AttemptId, ctx: ctx, cancel: cancel}
	if m := assignment.Message; m.GetDeadline() != nil && m.GetTime() != nil {
		a.timeout = m.Deadline.AsTime().Sub(m.Time.AsTime())
	}
	w.attempts.add(a)
	if ctx.Err() == nil {
		go w.runAttempt(ctx, a, assignment)
	}
}

func (w *Worker) runAttempt(ctx context.Context, a *attempt, assignment *pb.Assignment) {
	defer a.cancel(nil)
	server := remote{worker: w, attempt: a, key: assignment.ApiKey, hasResults: assignment.HasResults}
	result := &pb.AttemptResult{AttemptId: a.id}
	defer func() {
		if result.Outcome == nil {
			message := "the handler called runtime.Goexit"
			if value := recover(); value != nil {
				message = fmt.Sprintf("panic: %v", value)
			}
			result.Outcome = panicked(message, debug.Stack())
		}
		if result.GetFailure() == nil {
			server.reportAbandonedWaits()
		} else {
			w.letStepsFinish(a)
			result.GetFailure().FailedResults = a.failedSteps.behind(result.GetFailure())
		}
		w.attempts.finish(a, result)
	}()

	handlerCtx := newContext(underSpan(ctx, assignment.Traceparent), assignment, server)
	if agent := w.agents[assignment.Agent]; agent == nil {
		result.Outcome = failure(fmt.Errorf("this worker has no agent %q", assignment.Agent))
	} else if output, err := agent.handle(handlerCtx, assignment.InputJson); err != nil {
		result.Outcome = failure(err)
	} else {
		result.Outcome = &pb.AttemptResult_OutputJson{OutputJson: output}
	}
}

// letStepsFinish holds a failure back, so that the next attempt does not repeat the steps that other
// goroutines are running.
func (w *Worker) letStepsFinish(a *attempt) {
	select {
	case <-w.attempts.fail(a):
	case <-a.ctx.Done():
	case <-time.After(w.settings.grace):
	}
}
