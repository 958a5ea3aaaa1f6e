package ripieno

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	pb "ripieno/gen/ripieno/v1"
)

// The server keeps no more.
const maxFailureBytes = 16 << 10

func (w *Worker) startAttempt(life context.Context, assignment *pb.Assignment) {
	ctx, cancel := context.WithCancelCause(life)
	a := &attempt{id: assignment.AttemptId, cancel: cancel}
	if m := assignment.Message; m.GetDeadline() != nil && m.GetTime() != nil {
		a.timeout = m.Deadline.AsTime().Sub(m.Time.AsTime())
	}
	w.attempts.add(a)
	go w.runAttempt(ctx, a, assignment)
}

func (w *Worker) runAttempt(ctx context.Context, a *attempt, assignment *pb.Assignment) {
	defer a.cancel(nil)
	result := &pb.AttemptResult{AttemptId: a.id}
	defer func() {
		if result.Outcome == nil {
			message := "the handler called runtime.Goexit"
			if value := recover(); value != nil {
				message = fmt.Sprintf("panic: %v\n\n%s", value, debug.Stack())
			}
			result.Outcome = failure(errors.New(message))
		}
		w.attempts.finish(a, result)
	}()

	handlerCtx := &Context{
		Context: underSpan(ctx, assignment.Traceparent),
		scope:   &scope{host: remote{w, a, assignment.ApiKey}, assignment: assignment},
	}
	if agent := w.agents[assignment.Agent]; agent == nil {
		result.Outcome = failure(fmt.Errorf("this worker has no agent %q", assignment.Agent))
	} else if output, err := agent.handle(handlerCtx, assignment.InputJson); err != nil {
		result.Outcome = failure(err)
	} else {
		result.Outcome = &pb.AttemptResult_OutputJson{OutputJson: output}
	}
}

func failure(err error) *pb.AttemptResult_Failure {
	f := &pb.AttemptFailure{}
	message := err.Error()
	_, f.Fatal = errors.AsType[fatalError](err)
	if refused, ok := errors.AsType[*Error](err); ok {
		f.Code = wireText(refused.Code)
		f.Fatal = f.Fatal || isFinal(refused.Code)
		if message == refused.Error() {
			message = refused.Message // the code is shown beside it anyway
		}
	}
	f.Message, _ = cutText(wireText(message), maxFailureBytes)
	return &pb.AttemptResult_Failure{Failure: f}
}

// isFinal reports whether another attempt would meet the same refusal.
func isFinal(code string) bool {
	switch code {
	case "budget_exhausted", "permission_denied", "unbounded_call", "limit_exceeded", "bound_reached", "rejected":
		return true
	}
	return false
}
