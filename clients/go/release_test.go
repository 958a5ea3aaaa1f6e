package ripieno_test

// The server's side is scripted here, so that an offer or a drain comes at an exact point of a handler.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

// A scriptedJournal shows the test each request. It never ends a wait, and answers a model call when told.
type scriptedJournal struct {
	pb.UnimplementedJournalServiceServer
	pb.UnimplementedModelServiceServer
	waits    chan *pb.WaitRequest
	abandons chan string
	records  chan *pb.RecordResultRequest
	chats    chan *pb.JournalPlace
	replies  chan error
}

func (j scriptedJournal) Wait(ctx context.Context, request *pb.WaitRequest) (*pb.WaitResponse, error) {
	if request.Peek {
		return &pb.WaitResponse{}, nil
	}
	j.waits <- request
	<-ctx.Done()
	return nil, ctx.Err()
}

func (j scriptedJournal) AbandonWait(_ context.Context, request *pb.AbandonWaitRequest) (*pb.AbandonWaitResponse, error) {
	j.abandons <- request.RequestId
	return &pb.AbandonWaitResponse{}, nil
}

func (j scriptedJournal) RecordResult(_ context.Context, request *pb.RecordResultRequest) (*pb.RecordResultResponse, error) {
	j.records <- request
	return &pb.RecordResultResponse{}, nil
}

func (j scriptedJournal) Chat(ctx context.Context, request *pb.ChatRequest) (*pb.ChatResponse, error) {
	j.chats <- request.Conversation.Place
	select {
	case err := <-j.replies:
		return &pb.ChatResponse{}, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// A scriptedAttempt is one run of a handler, on a worker of its own.
type scriptedAttempt struct {
	scriptedJournal
	stream scriptedStream
	drain  func()
}

const maxLogBytes = 100

func scriptAttempt(t *testing.T, handler func(*ripieno.Context) error, options ...ripieno.Option) scriptedAttempt {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	node := scriptedNode{streams: make(chan scriptedStream, 100)}
	a := scriptedAttempt{scriptedJournal: scriptedJournal{
		waits: make(chan *pb.WaitRequest, 10), abandons: make(chan string, 10), records: make(chan *pb.RecordResultRequest, 10),
		chats: make(chan *pb.JournalPlace, 10), replies: make(chan error, 10),
	}}
	server := grpc.NewServer()
	pb.RegisterAgentServiceServer(server, node)
	pb.RegisterJournalServiceServer(server, a.scriptedJournal)
	pb.RegisterModelServiceServer(server, a.scriptedJournal)
	go server.Serve(listener)
	t.Cleanup(server.Stop)

	w := newWorker(t, listener.Addr().String(), append([]ripieno.Option{ripieno.WithGrace(time.Hour)}, options...)...)
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (any, error) { return nil, handler(ctx) })
	a.drain, _ = runWorker(t, w)
	a.stream = receive(t, node.streams)
	a.stream.t = t
	a.stream.next()
	a.stream.tell(&pb.ConnectResponse{Welcome: &pb.Welcome{Heartbeat: durationpb.New(patience), MaxPayloadBytes: 100, MaxLogBytes: maxLogBytes}})
	acknowledgements := a.stream.assign(0)
	t.Cleanup(func() { a.stream.tell(&pb.ConnectResponse{Acknowledgements: acknowledgements, Drained: true}) })
	return a
}

// offer returns once the worker has considered it, which its answer to a later frame shows.
func (a scriptedAttempt) offer(id uint64, waiting uint32) (accepted bool) {
	a.stream.tell(&pb.ConnectResponse{SuspensionOffers: []*pb.SuspensionOffer{{AttemptId: "attempt-0", OfferId: id, WaitingRequests: waiting}}})
	a.stream.tell(&pb.ConnectResponse{Assignments: []*pb.Assignment{{AttemptId: "probe", Agent: "unknown"}}})
	for {
		for _, result := range a.stream.next().Results {
			if result.AttemptId == "probe" {
				a.stream.tell(&pb.ConnectResponse{Acknowledgements: []*pb.Acknowledgement{{AttemptId: "probe"}}})
				return accepted
			}
			equal(a.stream.t, result.GetRelease().GetOfferId(), id)
			accepted = true
		}
	}
}

func (a scriptedAttempt) beginDrain() {
	a.drain()
	for frame := (&pb.ConnectRequest{}); !frame.Drain; {
		frame = a.stream.next()
		equal(a.stream.t, len(frame.Results), 0)
	}
}

func (a scriptedAttempt) result() *pb.AttemptResult { return a.stream.results(1)[0].Results[0] }

func (a scriptedAttempt) expectRelease() {
	a.stream.t.Helper()
	if result := a.result(); result.GetRelease() == nil || result.GetRelease().OfferId != 0 {
		a.stream.t.Fatalf("got %v, want a release", result)
	}
}

// gatedStep runs a step that says when it has started, and ends when it is let through.
func gatedStep(ctx *ripieno.Context, g gate) error {
	_, err := ripieno.RunStep(ctx, "slow", func(ctx *ripieno.Context) (int, error) { return g.handle(ctx, nil) })
	return err
}

func TestAnOfferIsAcceptedOnlyIfTheHandlerDoesNothingButWait(t *testing.T) {
	t.Parallel()
	g, ended := newGate(), make(chan error, 2)
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		go func() { ended <- ctx.Wait("first", nil) }()
		gatedStep(ctx, g)
		ctx.Chat("small", hello)
		ended <- ctx.Wait("second", nil)
		return errors.New("ignored")
	})
	receive(t, a.waits)
	receive(t, g.started)
	equal(t, a.offer(1, 1), false)
	close(g.open)
	receive(t, a.chats)
	equal(t, a.offer(2, 1), false)
	a.replies <- nil
	receive(t, a.waits)
	equal(t, []bool{a.offer(3, 1), a.offer(4, 3), a.offer(5, 2)}, []bool{false, false, true})

	equal(t, []error{receive(t, ended), receive(t, ended)}, []error{ripieno.ErrReleased, ripieno.ErrReleased})
	equal(t, len(a.abandons), 0)
}

func TestAWaitUnderADeadlineStaysAndIsAbandonedWhenItsContextEnds(t *testing.T) {
	t.Parallel()
	cancels := make(chan func(), 1)
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		brief, cancel := context.WithTimeout(ctx, time.Hour)
		cancels <- cancel
		ctx.WithContext(brief).Wait("ci", nil)
		return ctx.Wait("ci", nil)
	})
	first := receive(t, a.waits)
	equal(t, a.offer(1, 1), false)
	receive(t, cancels)()

	equal(t, receive(t, a.waits).Place.GetOccurrence(), 1)
	equal(t, []any{len(a.abandons), <-a.abandons}, []any{1, first.RequestId})
	equal(t, a.offer(2, 1), true)
}

func TestAWaitThatTheHandlersFailureCancelsIsLeftForTheNextAttempt(t *testing.T) {
	t.Parallel()
	cancels := make(chan func(), 1)
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		group, cancel := context.WithCancel(ctx)
		cancels <- cancel
		return ctx.WithContext(group).Wait("ci", nil)
	})
	receive(t, a.waits)
	receive(t, cancels)()
	equal(t, []any{a.result().GetFailure().GetMessage(), len(a.abandons)}, []any{"context canceled", 0})
}

func TestAFailureWaitsForTheStepsOfOtherGoroutines(t *testing.T) {
	t.Parallel()
	g, failed := newGate(), make(chan struct{})
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		defer close(failed)
		go gatedStep(ctx, g)
		<-g.started
		return errOnce
	})
	receive(t, failed)
	equal(t, a.offer(1, 0), false)
	close(g.open)
	equal(t, []any{a.result().GetFailure().GetMessage(), len(a.records)}, []any{errOnce.Error(), 1})
}

func TestADrainReleasesAHandlerThatWaits(t *testing.T) {
	t.Parallel()
	a := scriptAttempt(t, func(ctx *ripieno.Context) error { return ctx.Sleep(time.Hour) })
	receive(t, a.waits)
	a.beginDrain()
	a.expectRelease()
}

func TestADrainLetsAStepFinishWithItsCallsAndStartsNoOther(t *testing.T) {
	t.Parallel()
	g := newGate()
	var runs atomic.Int32
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		go ctx.Wait("ci", nil)
		ripieno.RunStep(ctx, "outer", func(ctx *ripieno.Context) (any, error) {
			g.handle(ctx, nil)
			return ctx.Chat("small", hello)
		})
		_, err := ripieno.RunStep(ctx, "next", counted(&runs))
		return err
	})
	receive(t, a.waits)
	receive(t, g.started)
	a.beginDrain()
	a.replies <- nil
	close(g.open)

	a.expectRelease()
	equal(t, []any{len(a.chats), len(a.records), runs.Load()}, []any{1, 1, int32(0)})
	equal(t, []string{(<-a.chats).Scope, (<-a.records).Place.Key}, []string{"outer#0", "outer"})
}

func TestADrainLetsAModelCallFinishAndSendsNoOther(t *testing.T) {
	t.Parallel()
	outcomes := make(chan error, 2)
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		for range 2 {
			_, err := ctx.Chat("small", hello)
			outcomes <- err
		}
		return nil
	})
	receive(t, a.chats)
	a.beginDrain()
	a.replies <- nil

	a.expectRelease()
	equal(t, []any{receive(t, outcomes), receive(t, outcomes), len(a.chats)}, []any{nil, ripieno.ErrReleased, 0})
}

func TestTheEndOfTheGraceReleasesWhateverStillRuns(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]func(*ripieno.Context, gate) error{
		"a step":     gatedStep,
		"plain code": func(ctx *ripieno.Context, g gate) error { _, err := g.handle(ctx, nil); return err },
	} {
		t.Run(name, func(t *testing.T) {
			g := newGate()
			a := scriptAttempt(t, func(ctx *ripieno.Context) error { return handler(ctx, g) }, ripieno.WithGrace(time.Millisecond))
			ctx := receive(t, g.started)
			a.beginDrain()
			a.expectRelease()
			receive(t, ctx.Done())
			equal(t, context.Cause(ctx), ripieno.ErrReleased)
		})
	}
}

func TestRequestsAreNumberedByScopeAndByKeyOrContent(t *testing.T) {
	t.Parallel()
	other := []ripieno.ChatMessage{{Role: "user", Content: "other"}}
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		for _, messages := range [][]ripieno.ChatMessage{hello, hello, hello, other} {
			ctx.Chat("small", messages)
		}
		for _, messages := range [][]ripieno.ChatMessage{hello, other, hello} {
			ctx.WithKey("k").Chat("small", messages)
		}
		for range 2 {
			ripieno.RunStep(ctx.WithKey("k"), "a b/é", func(ctx *ripieno.Context) (any, error) {
				return ripieno.RunStep(ctx, "in", func(ctx *ripieno.Context) (any, error) { return ctx.Chat("small", hello) })
			})
		}
		return nil
	})
	// One that is refused gives its number back, but only to the same request.
	refused := status.Error(codes.NotFound, "refused")
	var places []string
	for _, reply := range []error{nil, refused, nil, nil, refused, nil, nil, nil, nil} {
		place := receive(t, a.chats)
		places = append(places, fmt.Sprint(place.Scope, "|", place.Key, "|", place.GetOccurrence()))
		a.replies <- reply
	}
	equal(t, places, []string{"||0", "||1", "||1", "||0", "|k|0", "|k|1", "|k|0", "a%20b%2F%C3%A9#0/in#0||0", "a%20b%2F%C3%A9#1/in#0||0"})
	equal(t, a.result().GetOutputJson(), "null")
}

func TestLogLinesComeBeforeTheResultAndStopJustPastTheLimit(t *testing.T) {
	t.Parallel()
	a := scriptAttempt(t, func(ctx *ripieno.Context) error {
		ctx.Log("short")
		for range 1000 {
			ctx.Log(strings.Repeat("长", 1000))
		}
		return nil
	})
	var lines []string
	for frame := (&pb.ConnectRequest{}); len(frame.Results) == 0; {
		frame = a.stream.next()
		for _, logged := range frame.Logs {
			lines = append(lines, logged.Lines...)
		}
	}
	equal(t, lines, []string{"short", strings.Repeat("长", 32)})
}
