package ripieno

import (
	"context"
	"iter"
	"time"

	pb "ripieno/gen/ripieno/v1"
)

// An Attempt is one run of a step's handler.
type Attempt struct {
	// Number is from 1.
	Number int
	// Version is the agent's, and may be empty.
	Agent, Version       string
	WorkerID, WorkerName string
	StartTime            time.Time
	// EndTime is zero while it runs.
	EndTime time.Time
	// Status is "running", "succeeded", "failed", "cancelled", "suspended" or "released".
	Status string
	Error  *TaskError
	// Traceback is empty if the worker sent none, or the task was erased.
	Traceback string
	LogLines  []string
}

// A Call is a model call or a tool call. [Task.Fetch] reads its request and its reply.
type Call struct {
	// Step and Attempt made it.
	Step      string
	Attempt   int
	StartTime time.Time
	// ModelCall is nil for a tool call, and Tool is empty for a model call.
	ModelCall *ModelCall
	Tool      string
	Request   *Payload
	// Reply is nil while it runs, and if it failed.
	Reply *Payload
	Error *TaskError
}

// Attempts yields a step's attempts, oldest first. An error ends it.
func (t *Task) Attempts(ctx context.Context, step string) iter.Seq2[*Attempt, error] {
	return pages(func(token string) ([]*pb.Attempt, string, error) {
		request := &pb.ListAttemptsRequest{TaskId: t.id, Step: wireText(step), PageSize: pageSize, PageToken: token}
		response, err := unary(ctx, t.client, pb.TaskServiceClient.ListAttempts, request)
		return response.GetAttempts(), response.GetNextPageToken(), err
	}, func(a *pb.Attempt) *Attempt {
		return &Attempt{
			Number:     int(a.Attempt),
			Agent:      a.Agent,
			Version:    a.Version,
			WorkerID:   a.WorkerId,
			WorkerName: a.WorkerName,
			StartTime:  timeFrom(a.StartTime),
			EndTime:    timeFrom(a.EndTime),
			Status:     a.Status,
			Error:      taskErrorFrom(t.id, a.Error),
			Traceback:  a.Traceback,
			LogLines:   a.LogLines,
		}
	})
}

// Calls yields the model calls and tool calls of a step or, if step is empty, of the whole task, in the
// order of their starts. An error ends it.
func (t *Task) Calls(ctx context.Context, step string) iter.Seq2[*Call, error] {
	return pages(func(token string) ([]*pb.Call, string, error) {
		request := &pb.ListCallsRequest{TaskId: t.id, Step: wireText(step), PageSize: pageSize, PageToken: token}
		response, err := unary(ctx, t.client, pb.TaskServiceClient.ListCalls, request)
		return response.GetCalls(), response.GetNextPageToken(), err
	}, func(c *pb.Call) *Call {
		return &Call{
			Step:      c.Step,
			Attempt:   int(c.Attempt),
			StartTime: timeFrom(c.StartTime),
			ModelCall: modelCallFrom(c.ModelCall),
			Tool:      c.Tool,
			Request:   payloadFrom(c.Request),
			Reply:     payloadFrom(c.Reply),
			Error:     taskErrorFrom(t.id, c.Error),
		}
	})
}
