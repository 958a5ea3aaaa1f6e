package ripieno

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "ripieno/gen/ripieno/v1"
)

// Longer than a node waits for another that froze while it held the log.
const welcomeTimeout = 8 * time.Second

var errStreamEnded = status.Error(codes.Unavailable, "the node ended the stream")

// A session is one AgentService.Connect stream. What outlives it is in [attempts].
type session struct {
	worker   *Worker
	link     *link
	node     address
	stream   pb.AgentService_ConnectClient
	welcomed time.Time
}

// run returns nil once the worker has drained, and otherwise why the stream ended. Nothing that it
// started touches the attempts after it has returned, so the next hello is complete.
func (s *session) run(life context.Context) error {
	ctx, hangUp := context.WithCancelCause(life)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer hangUp(nil)
	silence := time.AfterFunc(welcomeTimeout, func() { hangUp(errSilent) })
	defer silence.Stop()

	frame, err := s.greet(ctx)
	if err != nil {
		return endOfStream(ctx, err)
	}
	s.welcomed = time.Now()
	s.worker.settings.logger.Info("ripieno: connected", "server", s.node.String())
	heartbeat := frame.Welcome.Heartbeat.AsDuration()
	s.worker.attempts.online(frame.Welcome)
	defer s.worker.attempts.offline(frame.Welcome.Lease.AsDuration())
	sender.Go(func() { s.send(ctx, heartbeat) })

	drained := false
	for {
		silence.Reset(3 * heartbeat)
		for _, assignment := range frame.Assignments {
			s.worker.startAttempt(life, assignment)
		}
		left := s.worker.attempts.settle(frame.Cancellations, frame.Acknowledgements)
		s.worker.attempts.consider(frame.SuspensionOffers)
		if drained = drained || frame.Drained; drained && left == 0 {
			return nil
		}
		if frame, err = s.stream.Recv(); err != nil {
			return endOfStream(ctx, err)
		}
	}
}

// greet says hello and returns the frame with the welcome.
func (s *session) greet(ctx context.Context) (frame *pb.ConnectResponse, err error) {
	w := s.worker
	if s.stream, err = pb.NewAgentServiceClient(s.link).Connect(authorized(ctx, w.settings.key)); err != nil {
		return nil, err
	}
	hello := &pb.Hello{WorkerId: w.id, WorkerName: wireText(w.settings.workerName), Agents: w.specs}
	hello.AttemptIds, hello.Drain = w.attempts.held()
	// io.EOF says only that the stream has ended. Recv says why.
	if err := s.stream.Send(&pb.ConnectRequest{Hello: hello}); err != nil && err != io.EOF {
		return nil, err
	}
	if frame, err = s.stream.Recv(); err != nil {
		return nil, err
	}
	if frame.GetWelcome().GetHeartbeat().AsDuration() < time.Millisecond {
		return nil, status.Error(codes.Unavailable, "the first frame was not a welcome")
	}
	return frame, nil
}

// send writes frames until the stream ends, which the receiving side notices and explains. Whatever
// piles up during one write goes out in the next, so batches grow with the load and wait for no timer.
func (s *session) send(ctx context.Context, heartbeat time.Duration) {
	beat := time.NewTicker(heartbeat / 2)
	defer beat.Stop()
	for {
		due := false
		select {
		case <-s.worker.attempts.wake:
			// The handlers that are ready to run go first, so that quick ones share a frame.
			runtime.Gosched()
		case <-beat.C:
			due = true
			// Only this node is watched for silence, so model calls are safest here.
			s.worker.nodes.prefer(s.link)
		case <-ctx.Done():
			return
		}
		if frame := s.worker.attempts.nextFrame(due); frame != nil && s.stream.Send(frame) != nil {
			return
		}
	}
}

func endOfStream(ctx context.Context, err error) error {
	switch {
	case errors.Is(context.Cause(ctx), errSilent):
		return errSilent
	case err == io.EOF:
		return errStreamEnded
	}
	return err
}
