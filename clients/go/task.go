package ripieno

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
)

// A Task is a handle on one execution of a plan. It is safe for concurrent use.
type Task struct {
	client *Client
	id     string
}

// A Status is the state of a task or a step.
type Status string

const (
	// StatusQueued is a step that waits for a slot, or for the time of its next attempt.
	StatusQueued  Status = "queued"
	StatusRunning Status = "running"
	// StatusWaiting is a task that cannot go on by itself, or a step that waits for a person, a signal
	// or a time. TaskInfo.WaitingFor says what is needed.
	StatusWaiting   Status = "waiting"
	StatusSucceeded Status = "succeeded"
	StatusFailed    Status = "failed"
	// StatusSkipped is a step that did not need to run.
	StatusSkipped   Status = "skipped"
	StatusCancelled Status = "cancelled"
)

// TaskInfo is a task at one moment.
type TaskInfo struct {
	ID       string
	Status   Status
	PlanName string
	// PlanVersion is zero unless the plan was a stored one.
	PlanVersion int64
	// Owner is the name of the key that submitted the task.
	Owner      string
	CreateTime time.Time
	// EndTime is zero until the task ends.
	EndTime time.Time
	// Error is nil unless the task failed or was cancelled.
	Error *TaskError
	Spent Amount
	// Held is reserved for model calls in flight.
	Held Amount
	// WaitingFor has sentences for people, such as which agent is not connected.
	WaitingFor []string
	// AwaitedSignals names the first few signals that its steps wait for.
	AwaitedSignals []string
	Metadata       map[string]string
	Input          *Payload
	// Unsupported is as for a [Step], about the output.
	Unsupported []string
	// Erased is true once the task's content has been deleted.
	Erased bool
	// Conversation and User are empty if it has none, or was erased.
	Conversation, User string
	// Isolated is true if it, or the task that it was made from, was given an [Isolation].
	Isolated bool
}

// A Step is one node of a task at one moment.
type Step struct {
	// Name is a path such as "each[17].parse".
	Name   string
	Status Status
	// Agent is empty unless an agent runs the step.
	Agent     string
	Attempts  int
	StartTime time.Time
	// EndTime is zero until the step ends.
	EndTime       time.Time
	Input, Output *Payload
	Error         *TaskError
	// Spent includes the steps inside this one.
	Spent Amount
	// Tool is empty unless the step is a tool call.
	Tool string
	// Unsupported has the figures, quotations and sentences in the output that `grounded` found no source
	// for, in this step or in one that it came from.
	Unsupported []string
	// ID is unique in the task. ParentID is that of the step that this one is inside, or zero.
	ID, ParentID int
	// ForcedBy is empty unless a prompt agent had to answer with what it had. Then it is "max_turns",
	// "budget" or "repeated_calls".
	ForcedBy string
	// Cached says that its output came from the step cache, and no agent ran.
	Cached bool
	// Superseded says that a later try, draft or remedy has taken its place.
	Superseded bool
	// QueueTime is how long its attempts waited for a slot.
	QueueTime time.Duration
	// QueueSpans has the last 16 of those waits, oldest first.
	QueueSpans []TimeSpan
	// Elements is nil unless the step has for_each and an element has started.
	Elements *ElementCounts
	// FirstDraft is nil unless a review sent the step's first output back.
	FirstDraft *Payload
	// Approval is nil unless the step asks a person now.
	Approval *Approval
}

// A TimeSpan has a zero EndTime while it goes on.
type TimeSpan struct {
	StartTime, EndTime time.Time
}

// ElementCounts tells how far a step with for_each has got.
type ElementCounts struct {
	// Total is nil if the list is erased, or too large to count.
	Total                              *int
	Open, Succeeded, Failed, Cancelled int
}

// ID returns the task's id, with which [Client.Task] reopens it.
func (t *Task) ID() string { return t.id }

// Result waits for the task's end and decodes its output into output, which is a pointer as for
// json.Unmarshal, or nil to drop it. A number in an `any` arrives as a json.Number, and a
// *json.RawMessage gets the exact text. A task that failed or was cancelled gives a [*TaskError].
func (t *Task) Result(ctx context.Context, output any) error {
	return t.await(ctx, nil, output)
}

// ended returns the task once it has ended. What is known of it may be nil.
func (t *Task) ended(ctx context.Context, known *pb.Task) (*pb.Task, error) {
	request := &pb.GetTaskRequest{TaskId: t.id, Wait: durationpb.New(waitSlice)}
	for known.GetEndTime() == nil {
		response, err := unary(ctx, t.client, pb.TaskServiceClient.GetTask, request)
		if err != nil {
			return nil, fmt.Errorf("waiting for task %s: %w", t.id, err)
		}
		known = response.Task
	}
	return known, nil
}

func (t *Task) await(ctx context.Context, known *pb.Task, output any) error {
	known, err := t.ended(ctx, known)
	if err != nil {
		return err
	}
	if known.Error != nil {
		return taskErrorFrom(t.id, known.Error)
	}
	if output == nil {
		return nil
	}
	if err := decodeJSON(known.OutputJson, output); err != nil {
		return fmt.Errorf("ripieno: task %s succeeded, but its output does not fit: %w", t.id, err)
	}
	return nil
}

// Info returns the task's status and what it has spent.
func (t *Task) Info(ctx context.Context) (*TaskInfo, error) {
	response, err := unary(ctx, t.client, pb.TaskServiceClient.GetTask, &pb.GetTaskRequest{TaskId: t.id})
	if err != nil {
		return nil, err
	}
	return taskInfoFrom(response.Task), nil
}

func taskInfoFrom(task *pb.Task) *TaskInfo {
	return &TaskInfo{
		ID:             task.GetTaskId(),
		Status:         Status(enumWord(task.GetStatus().String(), "TASK_STATUS_")),
		PlanName:       task.GetPlanName(),
		PlanVersion:    task.GetPlanVersion(),
		Owner:          task.GetOwner(),
		CreateTime:     timeFrom(task.GetCreateTime()),
		EndTime:        timeFrom(task.GetEndTime()),
		Error:          taskErrorFrom(task.GetTaskId(), task.GetError()),
		Spent:          amountFrom(task.GetSpent()),
		Held:           amountFrom(task.GetHeld()),
		WaitingFor:     task.GetWaitingFor(),
		AwaitedSignals: task.GetAwaitedSignals(),
		Metadata:       task.GetMetadata(),
		Input:          payloadFrom(task.GetInput()),
		Unsupported:    task.GetUnsupported(),
		Erased:         task.GetErased(),
		Conversation:   task.GetConversation(),
		User:           task.GetUser(),
		Isolated:       task.GetIsolated(),
	}
}

// Steps yields the steps that have started or been skipped, in that order. An error ends it.
func (t *Task) Steps(ctx context.Context) iter.Seq2[*Step, error] {
	return pages(func(token string) ([]*pb.Step, string, error) {
		request := &pb.ListStepsRequest{TaskId: t.id, PageSize: pageSize, PageToken: token}
		response, err := unary(ctx, t.client, pb.TaskServiceClient.ListSteps, request)
		return response.GetSteps(), response.GetNextPageToken(), err
	}, func(step *pb.Step) *Step { return stepFrom(t.id, step) })
}

// Cancel ends the task and stops its handlers. The reason, which may be empty, becomes its error's
// message. A task that has already ended stays as it is.
func (t *Task) Cancel(ctx context.Context, reason string) error {
	request := &pb.CancelTaskRequest{TaskId: t.id, Reason: wireText(reason)}
	_, err := unary(ctx, t.client, pb.TaskServiceClient.CancelTask, request)
	return err
}

// Rate records what a person thinks of a task that has ended, from 1 (bad) to 5 (good). Only each key's
// last rating counts. The comment may be empty.
func (t *Task) Rate(ctx context.Context, score int, comment string) error {
	if score < 1 || score > 5 {
		return fmt.Errorf("ripieno: the score must be from 1 to 5, not %d", score)
	}
	request := &pb.RateTaskRequest{TaskId: t.id, Score: uint32(score), Comment: wireText(comment)}
	_, err := unaryOf(ctx, t.client, pb.NewStatsServiceClient, pb.StatsServiceClient.RateTask, request, nil)
	return err
}

// Fetch decodes a payload of one of the task's steps or events into output, as [Task.Result] does.
// It asks the server only for one that was too large to come along.
func (t *Task) Fetch(ctx context.Context, payload *Payload, output any) error {
	if payload == nil {
		return errors.New("ripieno: there is no payload to fetch")
	}
	if payload.JSON != nil {
		return decodeJSON(string(payload.JSON), output)
	}
	request := &pb.GetPayloadRequest{TaskId: t.id, Digest: payload.Digest}
	response, err := unary(ctx, t.client, pb.TaskServiceClient.GetPayload, request)
	if err != nil {
		return err
	}
	return decodeJSON(response.Json, output)
}

func stepFrom(taskID string, s *pb.Step) *Step {
	return &Step{
		Name:        s.Step,
		Status:      Status(enumWord(s.Status.String(), "STEP_STATUS_")),
		Agent:       s.Agent,
		Attempts:    int(s.Attempts),
		StartTime:   timeFrom(s.StartTime),
		EndTime:     timeFrom(s.EndTime),
		Input:       payloadFrom(s.Input),
		Output:      payloadFrom(s.Output),
		Error:       taskErrorFrom(taskID, s.Error),
		Spent:       amountFrom(s.Spent),
		Tool:        s.Tool,
		Unsupported: s.Unsupported,
		ID:          int(s.StepId),
		ParentID:    int(s.ParentId),
		Superseded:  s.Superseded,
		ForcedBy:    s.ForcedBy,
		Cached:      s.Cached,
		QueueTime:   s.QueueTime.AsDuration(),
		QueueSpans:  timeSpansFrom(s.QueueSpans),
		Elements:    elementCountsFrom(s.Elements),
		FirstDraft:  payloadFrom(s.FirstDraft),
		Approval:    approvalFrom(s.Approval),
	}
}

func timeSpansFrom(wire []*pb.TimeSpan) (spans []TimeSpan) {
	for _, span := range wire {
		spans = append(spans, TimeSpan{timeFrom(span.StartTime), timeFrom(span.EndTime)})
	}
	return spans
}

func elementCountsFrom(c *pb.ElementCounts) *ElementCounts {
	if c == nil {
		return nil
	}
	counts := &ElementCounts{Open: int(c.Open), Succeeded: int(c.Succeeded), Failed: int(c.Failed), Cancelled: int(c.Cancelled)}
	if c.Total != nil {
		total := int(*c.Total)
		counts.Total = &total
	}
	return counts
}
