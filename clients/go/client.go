package ripieno

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
)

const (
	// A wait for a task's end is cut into calls of this length, each with a deadline, so that a node
	// which has frozen is noticed without pings.
	waitSlice = 5 * time.Second
	// What a call gets, wait included, before its node counts as silent.
	callTimeout = 8 * time.Second
	// The slowest upload that is given time to finish.
	slowBytesPerSecond = 256 << 10
)

// A Client starts tasks and follows them. It is safe for concurrent use.
//
// Every call moves on to the next address when a node is unavailable or silent, and waits when the
// server asks it to, for as long as [WithRetryWindow] allows.
type Client struct {
	nodes *nodes
	key   string
}

// NewClient returns a client that connects on its first call. It fails only on wrong settings.
func NewClient(options ...Option) (*Client, error) {
	s := newSettings(options)
	n, err := newNodes(&s)
	if err != nil {
		return nil, err
	}
	return &Client{nodes: n, key: s.key}, nil
}

// Close ends the client's connections and its calls in progress. Its tasks go on.
func (c *Client) Close() error {
	c.nodes.close()
	return nil
}

// A TaskOption configures a task in [Client.Run] or [Client.Submit].
type TaskOption func(*submission)

type submission struct {
	id       string
	metadata map[string]string
	plan     string
	planName string
	input    string
}

// WithTaskID names the task. The same id again joins the same task, or is refused with
// "already_exists" if the plan or the input differs.
func WithTaskID(id string) TaskOption {
	return func(s *submission) { s.id = id }
}

// WithMetadata travels with every message of the task.
func WithMetadata(metadata map[string]string) TaskOption {
	return func(s *submission) { s.metadata = metadata }
}

// Run starts a task, waits for its end and decodes its output into output, as [Task.Result] does.
// A nil input is {}. If ctx ends first the task goes on, and the error has its id.
func (c *Client) Run(ctx context.Context, plan Plan, input, output any, options ...TaskOption) error {
	s, err := newSubmission(plan, input, options)
	if err != nil {
		return err
	}
	request := &pb.RunTaskRequest{
		TaskId:   s.id,
		Source:   &pb.RunTaskRequest_Plan{Plan: s.plan},
		Argument: &pb.RunTaskRequest_InputJson{InputJson: s.input},
		Metadata: s.metadata,
		Wait:     durationpb.New(waitSlice),
	}
	if s.planName != "" {
		request.Source = &pb.RunTaskRequest_PlanName{PlanName: s.planName}
	}
	response, err := unary(ctx, c, pb.TaskServiceClient.RunTask, request)
	if err != nil {
		return s.explain(err)
	}
	return c.Task(s.id).await(ctx, response.Task, output)
}

// Submit starts a task and returns once it is durable. A nil input is {}.
func (c *Client) Submit(ctx context.Context, plan Plan, input any, options ...TaskOption) (*Task, error) {
	s, err := newSubmission(plan, input, options)
	if err != nil {
		return nil, err
	}
	request := &pb.SubmitTaskRequest{
		TaskId:   s.id,
		Source:   &pb.SubmitTaskRequest_Plan{Plan: s.plan},
		Argument: &pb.SubmitTaskRequest_InputJson{InputJson: s.input},
		Metadata: s.metadata,
	}
	if s.planName != "" {
		request.Source = &pb.SubmitTaskRequest_PlanName{PlanName: s.planName}
	}
	if _, err := unary(ctx, c, pb.TaskServiceClient.SubmitTask, request); err != nil {
		return nil, s.explain(err)
	}
	return c.Task(s.id), nil
}

// Task returns a handle on an existing task, without asking the server.
func (c *Client) Task(id string) *Task {
	return &Task{client: c, id: wireText(id)}
}

func newSubmission(plan Plan, input any, options []TaskOption) (*submission, error) {
	s := &submission{input: "{}"}
	for _, option := range options {
		option(s)
	}
	if s.id == "" {
		// Chosen here, so that a request whose answer was lost can be sent again.
		s.id = uuid.Must(uuid.NewV7()).String()
	} else if !utf8.ValidString(s.id) {
		return nil, fmt.Errorf("ripieno: the task id %q is not valid UTF-8", s.id)
	}
	for key, value := range s.metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, fmt.Errorf("ripieno: the metadata %q is not valid UTF-8", key)
		}
	}
	if plan.load == nil {
		return nil, errors.New("ripieno: the plan is empty; use PlanFile, PlanText, PlanValue or PlanName")
	}
	var err error
	if s.plan, s.planName, err = plan.load(); err != nil {
		return nil, fmt.Errorf("ripieno: the plan: %w", err)
	}
	if input != nil {
		if s.input, err = encodeJSON(input); err != nil {
			return nil, fmt.Errorf("ripieno: the input cannot be sent as JSON: %w", err)
		}
	}
	return s, nil
}

// explain adds the id to an error after which the task may exist.
func (s *submission) explain(err error) error {
	if code := ErrorCode(err); code != "" && code != "unavailable" {
		return err
	}
	return fmt.Errorf("task %s may have started: %w", s.id, err)
}

// unary makes one call of TaskService, all of which are safe to repeat.
func unary[Request proto.Message, Response any](
	ctx context.Context,
	c *Client,
	method func(pb.TaskServiceClient, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) (response Response, err error) {
	ctx = authorized(ctx, c.key)
	timeout := callTimeout + time.Duration(proto.Size(request)/slowBytesPerSecond)*time.Second
	err = c.nodes.call(ctx, func(t *try) (err error) {
		ctx, cancel := context.WithTimeout(ctx, c.nodes.patience(t, timeout))
		defer cancel()
		response, err = method(pb.NewTaskServiceClient(t.link), ctx, request)
		if err != nil && contextError(ctx) != nil {
			return errSilent
		}
		return err
	})
	return response, err
}
