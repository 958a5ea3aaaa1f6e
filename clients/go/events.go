package ripieno

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"

	pb "ripieno/gen/ripieno/v1"
)

// Three of the server's heartbeats.
const watchSilence = 6 * time.Second

// An Event is a fact in the log, or live output. docs/events.md lists the types, and the fields that each
// sets. Pass over types that you do not know.
type Event struct {
	TaskID string
	// Type is such as "step.succeeded" or "live.progress".
	Type string
	// Sequence runs from 1 in each task, without gaps. It is zero on a live event.
	Sequence uint64
	// Cursor is the point after this event, for [WithCursor]. It is empty on a live event.
	Cursor string
	Time   time.Time
	// Actor is who caused it: a key's name, "anonymous", "@agent:NAME" or "@server".
	Actor string
	Step  string
	// Part is which part of the step the event is about, such as "try 1" of a group. Usually empty.
	Part          string
	Agent         string
	Attempt       int
	Message       *Message
	Input, Output *Payload
	Error         *TaskError
	Call          *ModelCall
	WorkerID      string
	// RetryTime is zero unless another attempt follows a failed one.
	RetryTime time.Time
	// Text and Fraction are live output, and Text is also a decision's comment. Fraction is nil if unknown.
	Text     string
	Fraction *float64
	Detail   json.RawMessage
	// Hash is the event's link in its task's SHA-256 chain.
	Hash     string
	Approval *Approval
	Memory   *MemoryEntry
	// Tool is set on the events of a tool call.
	Tool string
	// Unsupported is as for a [Step], about Output.
	Unsupported []string
	// Feedback is why an output was sent back, on the start of a revision and on a refused attempt.
	Feedback *Payload
	// Traceback is a JSON string, on a failed attempt whose worker sent one.
	Traceback *Payload
}

// An EventOption narrows [Task.Events].
type EventOption func(*watch)

type watch struct {
	client *Client
	taskID string
	types  []string
	agent  string
	cursor string
}

// WithCursor starts after the event that had this cursor.
func WithCursor(cursor string) EventOption {
	return func(w *watch) { w.cursor = cursor }
}

// WithTypes keeps only types such as "step.failed", or families such as "step".
func WithTypes(types ...string) EventOption {
	return func(w *watch) { w.types = types }
}

// WithAgent keeps only the events of one agent.
func WithAgent(agent string) EventOption {
	return func(w *watch) { w.agent = agent }
}

// Events yields the task's events from its first, and ends with the task or with an error.
//
// It resumes over broken connections, so each logged event comes once and in order. Live events come
// only while it is connected and keeps up.
func (t *Task) Events(ctx context.Context, options ...EventOption) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		// An empty id would watch every task.
		if t.id == "" {
			yield(nil, errors.New("ripieno: the task id is empty"))
			return
		}
		w := watch{client: t.client, taskID: t.id}
		for _, option := range options {
			option(&w)
		}
		ctx := authorized(ctx, t.client.key)
		if err := t.client.nodes.call(ctx, func(try *try) error { return w.follow(ctx, try, yield) }); err != nil {
			yield(nil, err)
		}
	}
}

// follow reads one stream, and returns nil when the task has ended or the caller has had enough.
func (w *watch) follow(ctx context.Context, t *try, yield func(*Event, error) bool) error {
	request := &pb.WatchEventsRequest{TaskId: w.taskID, Agent: w.agent, Types: w.types, Cursor: w.cursor, Heartbeats: true}
	open := func(ctx context.Context) (grpc.ServerStreamingClient[pb.WatchEventsResponse], error) {
		return pb.NewEventServiceClient(t.link).WatchEvents(ctx, request)
	}
	return readWatch(ctx, w.client, t, open, func(response *pb.WatchEventsResponse) bool {
		for _, event := range response.Events {
			if !yield(eventFrom(event), nil) {
				return false
			}
		}
		if response.Cursor != "" {
			w.cursor = response.Cursor
		}
		return true
	})
}

// readWatch gives take each response of a stream that has heartbeats, until it ends or take returns false.
func readWatch[Response any](
	ctx context.Context,
	c *Client,
	t *try,
	open func(context.Context) (grpc.ServerStreamingClient[Response], error),
	take func(*Response) bool,
) error {
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	patience := c.nodes.patience(t, watchSilence)
	silence := time.AfterFunc(patience, func() { hangUp(errSilent) })
	defer silence.Stop()

	stream, err := open(ctx)
	if err != nil {
		return endOfStream(ctx, err)
	}
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return endOfStream(ctx, err)
		}
		// Time spent in the caller's loop is not the node's silence.
		silence.Stop()
		t.advanced = true
		if !take(response) {
			return nil
		}
		silence.Reset(patience)
	}
}

func eventFrom(e *pb.Event) *Event {
	return &Event{
		TaskID:      e.TaskId,
		Type:        e.Type,
		Sequence:    e.Sequence,
		Cursor:      e.Cursor,
		Time:        timeFrom(e.Time),
		Actor:       e.Actor,
		Step:        e.Step,
		Part:        e.Part,
		Agent:       e.Agent,
		Attempt:     int(e.Attempt),
		Message:     messageFrom(e.Message),
		Input:       payloadFrom(e.Input),
		Output:      payloadFrom(e.Output),
		Error:       taskErrorFrom(e.TaskId, e.Error),
		Call:        modelCallFrom(e.Call),
		WorkerID:    e.WorkerId,
		RetryTime:   timeFrom(e.RetryTime),
		Text:        e.Text,
		Fraction:    e.Fraction,
		Detail:      rawJSON(e.DetailJson),
		Hash:        e.Hash,
		Approval:    approvalFrom(e.Approval),
		Memory:      memoryEntryFrom(e.Memory),
		Tool:        e.Tool,
		Unsupported: e.Unsupported,
		Feedback:    payloadFrom(e.Feedback),
		Traceback:   payloadFrom(e.Traceback),
	}
}
