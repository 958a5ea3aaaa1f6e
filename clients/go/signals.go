package ripieno

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	pb "ripieno/gen/ripieno/v1"
)

// A SignalOption configures [Task.Signal].
type SignalOption func(*signalSettings)

type signalSettings struct{ id string }

// WithSignalID makes signals of the same name and id count once.
func WithSignalID(id string) SignalOption {
	return func(s *signalSettings) { s.id = id }
}

// Signal puts a value in the task's inbox, where it stays until a wait for its name takes it. A nil
// value is null. A task that has ended gives "failed_precondition".
func (t *Task) Signal(ctx context.Context, name string, value any, options ...SignalOption) (err error) {
	var s signalSettings
	for _, option := range options {
		option(&s)
	}
	// It always has an id, so that it counts once even if it has to be sent again.
	request := &pb.SignalTaskRequest{TaskId: t.id, Name: wireText(name), SignalId: cmp.Or(wireText(s.id), rand.Text())}
	if request.ValueJson, err = encodeJSON(value); err != nil {
		return fmt.Errorf("ripieno: the value cannot be sent as JSON: %w", err)
	}
	_, err = unary(ctx, t.client, pb.TaskServiceClient.SignalTask, request)
	return err
}

// Answer answers a question of the task. The step may be empty if only one question is open, or with
// [WithApprovalID], which is the only option that it takes. An answer that does not fit the question's
// schema gives "invalid_argument", and the question stays open.
func (t *Task) Answer(ctx context.Context, step string, value any, options ...DecisionOption) (err error) {
	var d decision
	for _, option := range options {
		option(&d)
	}
	if d.value != nil || d.comment != "" {
		return errors.New("ripieno: Answer takes neither WithValue nor WithComment")
	}
	request := &pb.AnswerQuestionRequest{TaskId: t.id, Step: wireText(step), ApprovalId: wireText(d.approvalID), RequestId: rand.Text()}
	if request.ValueJson, err = encodeJSON(value); err != nil {
		return fmt.Errorf("ripieno: the answer cannot be sent as JSON: %w", err)
	}
	_, err = unary(ctx, t.client, pb.TaskServiceClient.AnswerQuestion, request)
	return err
}
