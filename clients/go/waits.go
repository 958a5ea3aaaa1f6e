package ripieno

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
)

// A WaitOption configures [Context.Wait], [Context.Ask] or [Context.Approval].
type WaitOption func(*waitSettings)

type waitSettings struct {
	timeout *durationpb.Duration
	schema  any
}

// WithWaitTimeout ends the wait with an [*Error] whose code is "timeout". The server keeps the time,
// so it runs on over restarts. Without it, a wait has no end.
func WithWaitTimeout(timeout time.Duration) WaitOption {
	return func(s *waitSettings) { s.timeout = durationpb.New(max(timeout, 0)) }
}

// WithAnswerSchema gives [Context.Ask] a JSON Schema, as any value that encodes to one, in place of
// that of the answer's type.
func WithAnswerSchema(schema any) WaitOption {
	return func(s *waitSettings) { s.schema = schema }
}

func newWaitSettings(options []WaitOption) (s waitSettings) {
	for _, option := range options {
		option(&s)
	}
	return s
}

// Wait takes the task's oldest unread signal of a name, once there is one, and decodes its value as
// [Task.Result] does.
//
// Like every wait, it holds no slot and uses none of the attempt's timeout. A long one takes the
// attempt off the worker, and returns [ErrReleased]. A wait whose context is cancelled is given up.
func (c *Context) Wait(signal string, value any, options ...WaitOption) error {
	signal = wireText(signal)
	request := &pb.WaitRequest{What: &pb.WaitRequest_Signal{Signal: signal}, Timeout: newWaitSettings(options).timeout}
	text, err := c.wait(request, c.at.claim("signal", signal))
	if err != nil {
		return err
	}
	return decodeOutput(text, value, fmt.Sprintf("the value of the signal %q", signal))
}

// Sleep waits as [Context.Wait] does, for a time. A later attempt wakes when the first would have.
func (c *Context) Sleep(duration time.Duration) error {
	request := &pb.WaitRequest{What: &pb.WaitRequest_Sleep{Sleep: durationpb.New(max(duration, 0))}}
	_, err := c.wait(request, c.at.claim("sleep"))
	return err
}

// Ask puts a question to whoever submitted the task, waits as [Context.Wait] does, and decodes the
// answer. The server refuses an answer that does not fit the type, and keeps the question open.
func (c *Context) Ask(question string, answer any, options ...WaitOption) (err error) {
	s := newWaitSettings(options)
	asked := &pb.QuestionRequest{Text: wireText(question)}
	t := reflect.TypeOf(answer)
	switch {
	case t != nil && (t.Kind() != reflect.Pointer || reflect.ValueOf(answer).IsNil()):
		return fmt.Errorf("ripieno: Ask needs a pointer to decode the answer into, not a %v", t)
	case s.schema != nil:
		asked.SchemaJson, err = encodeJSON(s.schema)
	case t != nil:
		asked.SchemaJson, err = schemaFor(t.Elem())
	}
	if err != nil {
		return fmt.Errorf("ripieno: the answer's schema: %w", err)
	}
	request := &pb.WaitRequest{What: &pb.WaitRequest_Question{Question: asked}, Timeout: s.timeout}
	text, err := c.wait(request, c.at.claim("question", asked.Text, asked.SchemaJson))
	if err != nil {
		return err
	}
	return decodeOutput(text, answer, "the answer")
}

// A Verdict is an approver's yes.
type Verdict struct {
	Comment string `json:"comment"`
	// Value is the content, or what the approver put in its place.
	Value json.RawMessage `json:"value"`
}

// Approval shows an approver a text and some content, and waits as [Context.Wait] does. A rejection is
// an [*Error] whose code is "rejected".
func (c *Context) Approval(text string, content any, options ...WaitOption) (verdict *Verdict, err error) {
	asked := &pb.ApprovalRequest{Text: wireText(text)}
	if asked.ContentJson, err = encodeJSON(content); err != nil {
		return nil, fmt.Errorf("ripieno: the content cannot be sent as JSON: %w", err)
	}
	request := &pb.WaitRequest{What: &pb.WaitRequest_Approval{Approval: asked}, Timeout: newWaitSettings(options).timeout}
	output, err := c.wait(request, c.at.claim("approval", asked.Text, asked.ContentJson))
	if err != nil {
		return nil, err
	}
	verdict = &Verdict{}
	if err := decodeOutput(output, verdict, "the verdict"); err != nil {
		return nil, err
	}
	return verdict, nil
}

func (c *Context) wait(request *pb.WaitRequest, claimed claim) (string, error) {
	request.RequestId, request.Place = rand.Text(), claimed.place
	response, err := c.scope.host.Wait(c.Context, request)
	if err != nil {
		// A wait that was given up stays in the journal, and so keeps its number.
		if contextError(c) == nil {
			claimed.giveBackIf(err)
		}
		return "", err
	}
	return response.OutputJson, childError(response.Step, response.Error)
}

// SignalURL returns an address at which anyone can send this one signal to this task, with a POST whose
// body is the value. It holds a secret, and is the same on every attempt.
func (c *Context) SignalURL(signal string) (string, error) {
	return c.scope.host.SignalURL(c.Context, wireText(signal))
}

// Remaining is what is left of a budget. A nil field has no limit.
type Remaining struct {
	Tokens *int64
	// NanoUSD is in billionths of a US dollar.
	NanoUSD *int64
	Calls   *int64
}

// Budget returns what is left of the tightest budget above the attempt, in each unit. What calls in
// flight hold counts as spent.
func (c *Context) Budget() (Remaining, error) {
	claimed := c.at.withKey("").claim("budget")
	response, err := c.scope.host.GetRemainingBudget(c.Context, &pb.GetRemainingBudgetRequest{Place: claimed.place})
	claimed.giveBackIf(err)
	left := response.GetRemaining()
	if left == nil {
		return Remaining{}, err
	}
	return Remaining{Tokens: left.Tokens, NanoUSD: left.NanoUsd, Calls: left.Calls}, nil
}
