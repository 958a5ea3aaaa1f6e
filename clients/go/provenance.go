package ripieno

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/grpc"

	pb "ripieno/gen/ripieno/v1"
)

// A Confidence is how an agent says that its output stands to its sources. It is empty if none was declared.
type Confidence string

const (
	ConfidenceQuoted      Confidence = "quoted"
	ConfidenceInferred    Confidence = "inferred"
	ConfidenceUnsupported Confidence = "unsupported"
)

// Cite names a source of this attempt's output, with the source's own words.
//
// "input:", "step:NAME" and "memory:LAYER/KEY" must exist in this task and hold the text, or the output
// is sent back with feedback. Any other absolute URI is taken on the agent's word.
func (c *Context) Cite(text, uri string) {
	c.scope.host.Cite(&pb.Citation{Text: wireText(text), Uri: wireText(uri)})
}

// Confidence declares how this attempt's output stands to its sources. The last call counts. It panics
// on a level that is not one of the constants.
func (c *Context) Confidence(level Confidence) {
	number := enumNumber(pb.Confidence_value, "CONFIDENCE_", level)
	if number == 0 {
		panic(fmt.Errorf("ripieno: the confidence must be quoted, inferred or unsupported, not %q", level))
	}
	c.scope.host.Declare(pb.Confidence(number))
}

// A Trace is the way back from an output to what it came from.
type Trace struct {
	// Hops has each once, nearest first. The first is where the walk began.
	Hops []Hop
	// Truncated means that the walk stopped at its limit of hops.
	Truncated bool
}

// A Hop is a piece of content on the way back.
type Hop struct {
	// URI is as in a [SourceRef], or "output:" for the task's output.
	URI string
	// Sources has the URI of each hop that it came from.
	Sources []string
	// Origin means that the text sought first appeared here.
	Origin bool
	// Excerpt is its start, or the words around the text sought.
	Excerpt string
	// Author is the agent that gave, wrote or cited it, or the key that approved it.
	Author string
	// Version is the agent's.
	Version string
	// Tool is empty unless it is a tool's result.
	Tool        string
	Models      []string
	Spent       Amount
	Confidence  Confidence
	Unsupported []string
	// Document names the document in a source that has the text sought.
	Document string
	// TaskID is set if it is in an earlier task: one that wrote knowledge, or that this one was forked from.
	TaskID string
	// Unverified means that an agent cites it, and the server did not see its words in any source.
	Unverified bool
}

// Trace walks back from a step's output or, if step is empty, from the task's. Unless find is empty, it
// follows only what holds that text, number or date.
func (t *Task) Trace(ctx context.Context, step, find string) (*Trace, error) {
	request := &pb.TraceTaskRequest{TaskId: t.id, Step: wireText(step), Find: wireText(find)}
	response, err := unaryOf(ctx, t.client, pb.NewProvenanceServiceClient, pb.ProvenanceServiceClient.TraceTask, request, nil)
	if err != nil {
		return nil, err
	}
	trace := &Trace{Truncated: response.Truncated}
	for _, h := range response.Hops {
		trace.Hops = append(trace.Hops, Hop{
			URI:         h.Uri,
			Sources:     h.Sources,
			Origin:      h.Origin,
			Excerpt:     h.Excerpt,
			Author:      h.Author,
			Version:     h.Version,
			Tool:        h.Tool,
			Models:      h.Models,
			Spent:       amountFrom(h.Spent),
			Confidence:  confidenceFrom(h.Confidence),
			Unsupported: h.Unsupported,
			Document:    h.Document,
			TaskID:      h.TaskId,
			Unverified:  h.Unverified,
		})
	}
	return trace, nil
}

// A ForkOption configures [Task.Fork].
type ForkOption func(*fork)

type fork struct {
	id        string
	plan      *Plan
	output    *any
	isolation *Isolation
}

// WithForkID names the new task, as [WithTaskID] does.
func WithForkID(id string) ForkOption {
	return func(f *fork) { f.id = id }
}

// WithPlan gives the new task an edited plan.
func WithPlan(plan Plan) ForkOption {
	return func(f *fork) { f.plan = &plan }
}

// WithOutput stands as the step's output, so that only what follows it runs. A nil output is null.
func WithOutput(output any) ForkOption {
	return func(f *fork) { f.output = &output }
}

// Fork starts a task in which one step runs again, with whatever follows from it. Every other step that
// had succeeded is taken over at no charge, if it is written and fed as it was.
func (t *Task) Fork(ctx context.Context, step string, options ...ForkOption) (_ *Task, err error) {
	var f fork
	for _, option := range options {
		option(&f)
	}
	request := &pb.ForkTaskRequest{TaskId: t.id, Step: wireText(step)}
	if request.NewTaskId, err = taskID(f.id); err != nil {
		return nil, err
	}
	if request.Isolation, err = f.isolation.wire(); err != nil {
		return nil, err
	}
	if f.plan != nil {
		if request.Plan, err = t.client.planText(ctx, *f.plan); err != nil {
			return nil, err
		}
	}
	if f.output != nil {
		if request.OutputJson, err = encodeJSON(*f.output); err != nil {
			return nil, fmt.Errorf("ripieno: the output cannot be sent as JSON: %w", err)
		}
	}
	_, err = unaryOf(ctx, t.client, pb.NewProvenanceServiceClient, pb.ProvenanceServiceClient.ForkTask, request, nil)
	if err != nil {
		return nil, mayHaveStarted(request.NewTaskId, err)
	}
	return t.client.Task(request.NewTaskId), nil
}

func (c *Client) planText(ctx context.Context, plan Plan) (string, error) {
	text, name, err := plan.source()
	switch {
	case err != nil:
		return "", err
	case name != "":
		response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.GetPlan, &pb.GetPlanRequest{Name: name}, nil)
		return response.GetPlan().GetText(), err
	case text == "":
		// To the server, that would mean the plan that the task started with.
		return "", errors.New("ripieno: the plan is empty")
	}
	return text, nil
}

// A Replay compares a step's output with what its agent makes of the same input now.
type Replay struct {
	// Task is the one in which the agent ran again. Its Error says if that failed.
	Task *TaskInfo
	// Recorded and Replayed are the two outputs. Either is nil if there was none.
	Recorded, Replayed json.RawMessage
	// Differences is empty if they are the same JSON, or if either is missing.
	Differences []Difference
}

// A Difference is one place where two outputs disagree.
type Difference struct {
	// Path is a JSON Pointer, and empty for the whole output.
	Path string
	// Recorded or Replayed is nil if that output has nothing there.
	Recorded, Replayed json.RawMessage
}

// A ReplayOption configures [Task.Replay].
type ReplayOption func(*replaying)

type replaying struct{ id string }

// WithReplayID names the new task, as [WithTaskID] does.
func WithReplayID(id string) ReplayOption {
	return func(r *replaying) { r.id = id }
}

// Replay gives an agent a step's recorded input again, in a task of its own, and waits for the end.
// This task stays as it is.
func (t *Task) Replay(ctx context.Context, step string, options ...ReplayOption) (_ *Replay, err error) {
	var r replaying
	for _, option := range options {
		option(&r)
	}
	request := &pb.ReplayStepRequest{TaskId: t.id, Step: wireText(step)}
	if request.NewTaskId, err = taskID(r.id); err != nil {
		return nil, err
	}
	for {
		response, err := unaryOf(ctx, t.client, pb.NewProvenanceServiceClient, replayForASlice, request, nil)
		if err == nil && response != nil {
			return replayFrom(response), nil
		}
		if err == nil {
			// It is slow, or the node has frozen. This wait can tell which, and the same id then joins it.
			_, err = t.client.Task(request.NewTaskId).ended(ctx, nil)
			if err == nil || ErrorCode(err) == "not_found" {
				continue
			}
		}
		return nil, mayHaveStarted(request.NewTaskId, err)
	}
}

// replayForASlice gives neither a response nor an error if the replay outlasts a slice of waiting.
func replayForASlice(
	service pb.ProvenanceServiceClient, ctx context.Context, request *pb.ReplayStepRequest, options ...grpc.CallOption,
) (*pb.ReplayStepResponse, error) {
	slice, cancel := context.WithTimeout(ctx, waitSlice)
	defer cancel()
	response, err := service.ReplayStep(slice, request, options...)
	if err != nil && contextError(slice) != nil && contextError(ctx) == nil {
		return nil, nil
	}
	return response, err
}

func replayFrom(r *pb.ReplayStepResponse) *Replay {
	replay := &Replay{Task: taskInfoFrom(r.Task), Recorded: rawJSON(r.RecordedOutputJson), Replayed: rawJSON(r.Task.GetOutputJson())}
	for _, d := range r.Differences {
		replay.Differences = append(replay.Differences, Difference{d.Path, rawJSON(d.RecordedJson), rawJSON(d.ReplayedJson)})
	}
	return replay
}

func confidenceFrom(level pb.Confidence) Confidence {
	if level == pb.Confidence_CONFIDENCE_UNSPECIFIED {
		return ""
	}
	return Confidence(enumWord(level.String(), "CONFIDENCE_"))
}
