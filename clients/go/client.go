package ripieno

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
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
	id        string
	metadata  map[string]string
	plan      string
	planName  string
	version   int64
	input     string
	isolation *Isolation
	names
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

// WithPlanVersion runs this version of a stored plan, whichever is current or on trial.
func WithPlanVersion(version int64) TaskOption {
	return func(s *submission) { s.version = version }
}

// Run starts a task, waits for its end and decodes its output into output, as [Task.Result] does.
// A nil input is {}. If ctx ends first the task goes on, and the error has its id.
func (c *Client) Run(ctx context.Context, plan Plan, input, output any, options ...TaskOption) error {
	s, err := newSubmission(plan, input, options)
	if err != nil {
		return err
	}
	request := &pb.RunTaskRequest{
		TaskId:       s.id,
		Source:       &pb.RunTaskRequest_Plan{Plan: s.plan},
		Argument:     &pb.RunTaskRequest_InputJson{InputJson: s.input},
		Metadata:     s.metadata,
		Conversation: s.conversation,
		User:         s.user,
		PlanVersion:  s.version,
		Wait:         durationpb.New(waitSlice),
	}
	if request.Isolation, err = s.isolation.wire(); err != nil {
		return err
	}
	if s.planName != "" {
		request.Source = &pb.RunTaskRequest_PlanName{PlanName: s.planName}
	}
	response, err := unary(ctx, c, pb.TaskServiceClient.RunTask, request)
	if err != nil {
		return mayHaveStarted(s.id, err)
	}
	return c.Task(response.Task.GetTaskId()).await(ctx, response.Task, output)
}

// Submit starts a task and returns once it is durable. A nil input is {}.
func (c *Client) Submit(ctx context.Context, plan Plan, input any, options ...TaskOption) (*Task, error) {
	s, err := newSubmission(plan, input, options)
	if err != nil {
		return nil, err
	}
	request := &pb.SubmitTaskRequest{
		TaskId:       s.id,
		Source:       &pb.SubmitTaskRequest_Plan{Plan: s.plan},
		Argument:     &pb.SubmitTaskRequest_InputJson{InputJson: s.input},
		Metadata:     s.metadata,
		Conversation: s.conversation,
		User:         s.user,
		PlanVersion:  s.version,
	}
	if request.Isolation, err = s.isolation.wire(); err != nil {
		return nil, err
	}
	if s.planName != "" {
		request.Source = &pb.SubmitTaskRequest_PlanName{PlanName: s.planName}
	}
	response, err := unary(ctx, c, pb.TaskServiceClient.SubmitTask, request)
	if err != nil {
		return nil, mayHaveStarted(s.id, err)
	}
	return c.Task(response.Task.GetTaskId()), nil
}

// Task returns a handle on an existing task, without asking the server.
func (c *Client) Task(id string) *Task {
	return &Task{client: c, id: wireText(id)}
}

func newSubmission(plan Plan, input any, options []TaskOption) (_ *submission, err error) {
	s := &submission{}
	for _, option := range options {
		option(s)
	}
	if s.err != nil {
		return nil, s.err
	}
	if s.id, err = taskID(s.id); err != nil {
		return nil, err
	}
	for key, value := range s.metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, fmt.Errorf("ripieno: the metadata %q is not valid UTF-8", key)
		}
	}
	if s.plan, s.planName, err = plan.source(); err != nil {
		return nil, err
	}
	if s.input, err = encodeInput(input, "the input"); err != nil {
		return nil, err
	}
	return s, nil
}

// taskID checks the id that was given, or chooses one.
func taskID(given string) (string, error) {
	if given == "" {
		// Chosen here, so that a request whose answer was lost can be sent again.
		return uuid.Must(uuid.NewV7()).String(), nil
	}
	if !utf8.ValidString(given) {
		return "", fmt.Errorf("ripieno: the task id %q is not valid UTF-8", given)
	}
	return given, nil
}

// mayHaveStarted adds the id to an error after which the task may exist.
func mayHaveStarted(id string, err error) error {
	if code := ErrorCode(err); code != "" && code != "unavailable" {
		return err
	}
	return fmt.Errorf("task %s may have started: %w", id, err)
}

// unary makes one call of TaskService, all of which are safe to repeat.
func unary[Request proto.Message, Response any](
	ctx context.Context,
	c *Client,
	method func(pb.TaskServiceClient, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) (Response, error) {
	return unaryOf(ctx, c, pb.NewTaskServiceClient, method, request, nil)
}

// unaryOf makes one call of any service. If a node may have acted on a try without answering it, it
// sets unanswered, unless that is nil.
func unaryOf[Service any, Request proto.Message, Response any](
	ctx context.Context,
	c *Client,
	service func(grpc.ClientConnInterface) Service,
	method func(Service, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
	unanswered *bool,
) (response Response, err error) {
	ctx = authorized(traced(ctx), c.key)
	timeout := callTimeout + time.Duration(proto.Size(request)/slowBytesPerSecond)*time.Second
	err = c.nodes.call(ctx, func(t *try) (err error) {
		ctx, cancel := context.WithTimeout(ctx, c.nodes.patience(t, timeout))
		defer cancel()
		var reached peer.Peer
		response, err = method(service(t.link), ctx, request, grpc.Peer(&reached))
		if err != nil && contextError(ctx) != nil {
			err = errSilent
		}
		if unanswered != nil && reached.Addr != nil && nodeFailed(err) {
			*unanswered = true
		}
		return err
	})
	return response, err
}
