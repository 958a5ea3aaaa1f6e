package ripieno

import (
	"crypto/rand"
	"fmt"

	pb "ripieno/gen/ripieno/v1"
)

// A Priority decides which ready step gets a free slot first.
type Priority string

const (
	PriorityLow    Priority = "low"
	PriorityNormal Priority = "normal"
	PriorityHigh   Priority = "high"
)

// A MessageOption configures a message to another agent.
type MessageOption func(*manner)

type manner struct {
	priority Priority
	replyTo  string
}

// WithPriority sets the message's priority. The default is the sender's.
func WithPriority(priority Priority) MessageOption {
	return func(m *manner) { m.priority = priority }
}

// WithReplyTo names the message of this task that this one answers, such as ctx.Message().ID.
func WithReplyTo(messageID string) MessageOption {
	return func(m *manner) { m.replyTo = messageID }
}

// Call gives another agent an input, waits for its answer and decodes that into output, as
// [Task.Result] does. A nil input is {}. The attempt's slot is free meanwhile.
//
// The message is a child step. A later attempt that sends the same again gets the answer that was
// given, and the agent does not run twice. If the child fails, the [*Error] has its code and Step.
func (c *Context) Call(agent string, input, output any, options ...MessageOption) error {
	response, err := c.message(agent, input, true, options)
	if err != nil {
		return err
	}
	return decodeOutput(response.OutputJson, output, "the answer of "+agent)
}

// Send gives another agent an input, and returns the child step's name once the message is durable.
// The child outlives this attempt. The task does not end while it is open, and fails if it fails.
func (c *Context) Send(agent string, input any, options ...MessageOption) (step string, err error) {
	response, err := c.message(agent, input, false, options)
	return response.GetStep(), err
}

// Broadcast is [Context.Send] to each of the agents in turn. It stops at the first error, and returns
// the steps of the messages that were sent.
func (c *Context) Broadcast(agents []string, input any, options ...MessageOption) (steps []string, err error) {
	for _, agent := range agents {
		step, err := c.Send(agent, input, options...)
		if err != nil {
			return steps, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func (c *Context) message(agent string, input any, wait bool, options []MessageOption) (*pb.SendMessageResponse, error) {
	var m manner
	for _, option := range options {
		option(&m)
	}
	request := &pb.SendMessageRequest{RequestId: rand.Text(), Agent: wireText(agent), Wait: wait, ReplyTo: wireText(m.replyTo)}
	if m.priority != "" {
		if request.Priority = pb.Priority(enumNumber(pb.Priority_value, "PRIORITY_", m.priority)); request.Priority == 0 {
			return nil, fmt.Errorf("ripieno: the priority must be low, normal or high, not %q", m.priority)
		}
	}
	var err error
	if request.InputJson, err = encodeInput(input, "the input"); err != nil {
		return nil, err
	}
	kind := "send"
	if wait {
		kind = "call"
	}
	claimed := c.at.claim(kind, request.Agent, request.InputJson)
	request.Place = claimed.place
	response, err := c.scope.host.SendMessage(c.Context, request)
	claimed.giveBackIf(err)
	if err != nil {
		return nil, err
	}
	return response, childError(response.Step, response.Error)
}

func childError(step string, e *pb.Error) error {
	if e == nil {
		return nil
	}
	return &Error{Code: e.Code, Message: e.Message, Step: step}
}
