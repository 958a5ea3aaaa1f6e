package ripieno

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc"

	pb "ripieno/gen/ripieno/v1"
)

// A remote is the host of an attempt that a server has assigned.
type remote struct {
	worker  *Worker
	attempt *attempt
	key     string
	// An earlier attempt has recorded the result of a step.
	hasResults bool
}

func (r remote) BaseURL() string { return r.worker.nodes.currentAddress().String() + "/v1" }

func (r remote) Report(live *pb.Progress) {
	live.AttemptId = r.attempt.id
	r.worker.attempts.report(r.attempt, live)
}

func (r remote) Cite(citation *pb.Citation) { r.worker.attempts.cite(r.attempt, citation) }

func (r remote) Declare(level pb.Confidence) { r.worker.attempts.declare(r.attempt, level) }

func (r remote) Chat(ctx context.Context, conversation *pb.Conversation) (reply *pb.Reply, err error) {
	ctx = authorized(ctx, r.key)
	err = r.call(ctx, func(t *try) error {
		response, err := pb.NewModelServiceClient(t.link).Chat(ctx, &pb.ChatRequest{Conversation: conversation})
		reply = response.GetReply()
		return err
	})
	return reply, err
}

func (r remote) StreamChat(
	ctx context.Context, conversation *pb.Conversation, onDelta func(string) error,
) (reply *pb.Reply, err error) {
	ctx, hangUp := context.WithCancel(authorized(ctx, r.key))
	defer hangUp()
	var declined error
	err = r.call(ctx, func(t *try) error {
		stream, err := pb.NewModelServiceClient(t.link).StreamChat(ctx, &pb.StreamChatRequest{Conversation: conversation})
		if err != nil {
			return err
		}
		for {
			response, err := stream.Recv()
			if err == io.EOF {
				return errStreamEnded
			} else if err != nil {
				return err
			}
			switch part := response.Part.(type) {
			case *pb.StreamChatResponse_Reply:
				reply = part.Reply
				return nil
			case *pb.StreamChatResponse_Delta:
				t.final = true
				if declined = onDelta(part.Delta); declined != nil {
					return nil
				}
			}
		}
	})
	if declined != nil {
		return nil, declined
	}
	return reply, err
}

func (r remote) SendMessage(ctx context.Context, request *pb.SendMessageRequest) (*pb.SendMessageResponse, error) {
	if request.Wait {
		return awaitChild(ctx, r, pb.NewMessageServiceClient, pb.MessageServiceClient.SendMessage, request)
	}
	return insist(ctx, r, pb.NewMessageServiceClient, pb.MessageServiceClient.SendMessage, request)
}

func (r remote) CallTool(ctx context.Context, request *pb.CallToolRequest) (*pb.CallToolResponse, error) {
	return awaitChild(ctx, r, pb.NewToolServiceClient, pb.ToolServiceClient.CallTool, request)
}

func (r remote) ListTools(ctx context.Context, request *pb.ListToolsRequest) (*pb.ListToolsResponse, error) {
	return insist(ctx, r, pb.NewToolServiceClient, pb.ToolServiceClient.ListTools, request)
}

func (r remote) GetMemory(ctx context.Context, request *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	return insist(ctx, r, pb.NewMemoryServiceClient, pb.MemoryServiceClient.GetMemory, request)
}

func (r remote) PutMemory(ctx context.Context, request *pb.PutMemoryRequest) (*pb.PutMemoryResponse, error) {
	return insist(ctx, r, pb.NewMemoryServiceClient, pb.MemoryServiceClient.PutMemory, request)
}

func (r remote) SearchMemory(ctx context.Context, request *pb.SearchMemoryRequest) (*pb.SearchMemoryResponse, error) {
	return insist(ctx, r, pb.NewMemoryServiceClient, pb.MemoryServiceClient.SearchMemory, request)
}

func (r remote) ListMemory(ctx context.Context, request *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error) {
	return insist(ctx, r, pb.NewMemoryServiceClient, pb.MemoryServiceClient.ListMemory, request)
}

// during keeps the worker informed of what the handler is doing. Every request goes through it.
func (r remote) during(ctx context.Context, d demand, do func() error) error {
	end, err := r.begin(ctx, d)
	if err != nil {
		return err
	}
	defer end()
	return r.explain(do())
}

func (r remote) begin(ctx context.Context, d demand) (end func(), err error) {
	if ctx.Err() == nil {
		r.reportAbandonedWaits()
	}
	return r.worker.attempts.begin(ctx, r.attempt, d)
}

// explain gives [ErrReleased] in place of whatever a release made a request fail with.
func (r remote) explain(err error) error {
	if err != nil && context.Cause(r.attempt.ctx) == ErrReleased {
		return ErrReleased
	}
	return err
}

func (r remote) call(ctx context.Context, send func(*try) error) error {
	return r.during(ctx, working, func() error { return r.worker.nodes.call(ctx, send) })
}

// insist makes a call that is safe to repeat. A draining worker lets it finish.
func insist[Service, Request, Response any](
	ctx context.Context,
	r remote,
	service func(grpc.ClientConnInterface) Service,
	method func(Service, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) (response Response, err error) {
	err = r.during(ctx, working, func() (err error) {
		response, err = exchange(ctx, r, service, method, request)
		return err
	})
	return response, err
}

// awaitChild is [insist] for a call that waits for a child step, which a later attempt can join.
func awaitChild[Service, Request, Response any](
	ctx context.Context,
	r remote,
	service func(grpc.ClientConnInterface) Service,
	method func(Service, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) (response Response, err error) {
	err = r.during(ctx, waiting, func() (err error) {
		response, err = exchange(ctx, r, service, method, request)
		return err
	})
	return response, err
}

// exchange sends a request that is safe to repeat and may wait for hours. It needs no deadline of its
// own: the worker's stream notices a frozen node, and hangs up the connection that they share.
func exchange[Service, Request, Response any](
	ctx context.Context,
	r remote,
	service func(grpc.ClientConnInterface) Service,
	method func(Service, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) (response Response, err error) {
	ctx = authorized(ctx, r.key)
	err = r.worker.nodes.call(ctx, func(t *try) (err error) {
		sent := time.Now()
		response, err = method(service(t.link), ctx, request)
		// A node held it all this while, so an earlier outage does not count against this one.
		t.advanced = time.Since(sent) > callTimeout
		return err
	})
	return response, err
}
