package ripieno_test

// These tests script the server's side of the stream, for what the real one cannot be made to do on cue.

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

type scriptedNode struct {
	pb.UnimplementedAgentServiceServer
	streams chan scriptedStream
}

type scriptedStream struct {
	pb.AgentService_ConnectServer
	t   *testing.T
	end chan error
}

func (n scriptedNode) Connect(stream pb.AgentService_ConnectServer) error {
	s := scriptedStream{AgentService_ConnectServer: stream, end: make(chan error, 1)}
	n.streams <- s
	select {
	case err := <-s.end:
		return err
	case <-stream.Context().Done():
		return nil
	}
}

// scriptWorker runs a worker whose agent returns as many bytes as it is asked for, against a scripted node.
func scriptWorker(t *testing.T) (n scriptedNode, drain func(), ended <-chan error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	n.streams = make(chan scriptedStream, 100)
	server := grpc.NewServer()
	pb.RegisterAgentServiceServer(server, n)
	go server.Serve(listener)
	w := newWorker(t, listener.Addr().String())
	ripieno.Register(w, "agent", func(_ *ripieno.Context, size int) (string, error) { return strings.Repeat("x", size), nil })
	drain, ended = runWorker(t, w)
	t.Cleanup(server.Stop)
	return n, drain, ended
}

// accept takes the next stream and welcomes it.
func (n scriptedNode) accept(t *testing.T) (scriptedStream, *pb.Hello) {
	s := receive(t, n.streams)
	s.t = t
	hello := s.next().Hello
	s.tell(&pb.ConnectResponse{Welcome: &pb.Welcome{Heartbeat: durationpb.New(patience), MaxPayloadBytes: 3 << 20}})
	return s, hello
}

func (s scriptedStream) next() *pb.ConnectRequest {
	frame, err := s.Recv()
	check(s.t, err)
	return frame
}

func (s scriptedStream) tell(frame *pb.ConnectResponse) { check(s.t, s.Send(frame)) }

func (s scriptedStream) assign(sizes ...int) (acknowledgements []*pb.Acknowledgement) {
	frame := &pb.ConnectResponse{}
	for i, size := range sizes {
		id := fmt.Sprint("attempt-", i)
		frame.Assignments = append(frame.Assignments, &pb.Assignment{AttemptId: id, Agent: "agent", InputJson: fmt.Sprint(size)})
		acknowledgements = append(acknowledgements, &pb.Acknowledgement{AttemptId: id})
	}
	s.tell(frame)
	return acknowledgements
}

// results reads frames until they have held this many results.
func (s scriptedStream) results(count int) (frames []*pb.ConnectRequest) {
	for count > 0 {
		if frame := s.next(); len(frame.Results) > 0 {
			frames, count = append(frames, frame), count-len(frame.Results)
		}
	}
	return frames
}

func TestHoweverAStreamEndsAResultIsResentUntilAcknowledged(t *testing.T) {
	t.Parallel()
	node, _, _ := scriptWorker(t)
	stream, first := node.accept(t)
	acknowledgements := stream.assign(1)
	stream.results(1)

	for _, code := range []codes.Code{codes.OK, codes.Canceled, codes.Internal} {
		stream.end <- status.Error(code, "scripted")
		var hello *pb.Hello
		stream, hello = node.accept(t)
		equal(t, []any{hello.WorkerId, hello.AttemptIds}, []any{first.WorkerId, []string{"attempt-0"}})
		equal(t, stream.results(1)[0].Results[0].GetOutputJson(), `"x"`)
	}
	stream.tell(&pb.ConnectResponse{Acknowledgements: acknowledgements})
	stream.end <- nil
	_, hello := node.accept(t)
	equal(t, len(hello.AttemptIds), 0)
}

func TestWaitingResultsShareFramesOfBoundedSize(t *testing.T) {
	t.Parallel()
	node, _, _ := scriptWorker(t)
	stream, _ := node.accept(t)
	sizes := []int{2 << 20, 4 << 20}
	for range 100 {
		sizes = append(sizes, 30_000)
	}
	acknowledgements := stream.assign(sizes...)
	stream.results(len(sizes))
	stream.end <- nil

	stream, _ = node.accept(t)
	frames := stream.results(len(sizes))
	var oversize int64
	for _, frame := range frames {
		if size := proto.Size(frame); size > 1<<20 && len(frame.Results) > 1 {
			t.Fatalf("a frame of %d results has %d bytes", len(frame.Results), size)
		}
		for _, result := range frame.Results {
			oversize += result.GetOversizeBytes()
		}
	}
	equal(t, len(frames) <= 6, true)
	equal(t, oversize, int64(4<<20+len(`""`)))
	stream.tell(&pb.ConnectResponse{Acknowledgements: acknowledgements})
	stream.end <- nil
	node.accept(t)
}

func TestADrainAnswersAnAssignmentThatCrossedIt(t *testing.T) {
	t.Parallel()
	node, drain, ended := scriptWorker(t)
	stream, _ := node.accept(t)
	drain()
	for !stream.next().Drain {
	}
	acknowledgements := stream.assign(1)
	stream.tell(&pb.ConnectResponse{Drained: true})
	stream.results(1)
	stream.end <- nil

	stream, hello := node.accept(t)
	equal(t, hello.Drain, true)
	stream.results(1)
	stream.tell(&pb.ConnectResponse{Acknowledgements: acknowledgements, Drained: true})
	check(t, receive(t, ended))
}

func TestAWorkerWaitsAsLongAsItIsAsked(t *testing.T) {
	t.Parallel()
	const delay = 1500 * time.Millisecond
	node, _, _ := scriptWorker(t)
	overloaded, err := status.New(codes.ResourceExhausted, "busy").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	check(t, err)

	stream := receive(t, node.streams)
	refused := time.Now()
	stream.end <- overloaded.Err()
	node.accept(t)
	equal(t, time.Since(refused) >= delay, true)
}
