package ripieno

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "ripieno/gen/ripieno/v1"
)

const (
	maxFrameBytes = 1 << 20
	// More than the tags, lengths and small fields of any one entry in a frame.
	entryOverheadBytes = 64
	// Live output beyond this much is dropped until the stream has caught up.
	maxLiveBytes = 8 << 20
	// The server takes no more.
	maxCitations = 1000
)

// attempts is a worker's record of the attempts that it holds, from assignment to acknowledgement,
// and of what it has yet to tell the server about them. It outlives any one stream.
type attempts struct {
	// Has a token whenever nextFrame may have something to send.
	wake chan struct{}

	mu   sync.Mutex
	byID map[string]*attempt
	// One queue, so that an attempt's live output never trails its result.
	outbox          []entry
	outboxBytes     int
	liveBytes       int
	unconfirmed     []*attempt
	connected       bool
	maxPayloadBytes int64
	drainSince      time.Time
	drainSent       bool
}

type attempt struct {
	id     string
	cancel context.CancelCauseFunc
	// The server enforces it, and stops its clock while the attempt waits in a queue. Zero if none.
	timeout time.Duration

	// Guarded by attempts.mu.
	citations  []*pb.Citation
	confidence pb.Confidence
	result     *pb.AttemptResult
	// Runs while the worker has no server.
	abandon *time.Timer
}

// An entry is live output or, without any, the result of its attempt.
type entry struct {
	attempt *attempt
	live    *pb.Progress
	bytes   int
}

func newAttempts() *attempts {
	return &attempts{wake: make(chan struct{}, 1), byID: map[string]*attempt{}}
}

func (t *attempts) signal() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// add does not wake the sender: the receipt rides on the next frame, and a quick result makes it needless.
func (t *attempts) add(a *attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[a.id] = a
	t.unconfirmed = append(t.unconfirmed, a)
}

func (t *attempts) report(a *attempt, live *pb.Progress) {
	bytes := len(a.id) + len(live.Text) + len(live.Delta) + entryOverheadBytes
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.connected || t.byID[a.id] != a || a.result != nil || t.liveBytes+bytes > maxLiveBytes {
		return
	}
	t.liveBytes += bytes
	t.outboxBytes += bytes
	t.outbox = append(t.outbox, entry{a, live, bytes})
	t.signal()
}

// cite keeps one too many, so that the server can name the limit and the frame stays small.
func (t *attempts) cite(a *attempt, citation *pb.Citation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(a.citations) <= maxCitations {
		a.citations = append(a.citations, citation)
	}
}

func (t *attempts) declare(a *attempt, level pb.Confidence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a.confidence = level
}

func (t *attempts) finish(a *attempt, result *pb.AttemptResult) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[a.id] != a || a.result != nil {
		return
	}
	if result.GetFailure() == nil {
		result.Citations, result.Confidence = a.citations, a.confidence
	}
	a.result = result
	if t.connected {
		t.queueResult(a)
		t.signal()
	}
}

func (t *attempts) queueResult(a *attempt) {
	size := int64(len(a.result.GetOutputJson()))
	for _, citation := range a.result.Citations {
		size += int64(len(citation.Text) + len(citation.Uri))
	}
	if size > t.maxPayloadBytes {
		a.result = &pb.AttemptResult{AttemptId: a.id, Outcome: &pb.AttemptResult_OversizeBytes{OversizeBytes: size}}
	}
	bytes := proto.Size(a.result) + entryOverheadBytes
	t.outboxBytes += bytes
	t.outbox = append(t.outbox, entry{attempt: a, bytes: bytes})
}

// settle forgets the attempts that the server is done with, and returns how many are left.
func (t *attempts) settle(cancellations []*pb.Cancellation, acknowledgements []*pb.Acknowledgement) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, cancellation := range cancellations {
		if a := t.byID[cancellation.AttemptId]; a != nil {
			delete(t.byID, a.id)
			a.cancel(&Error{Code: "cancelled", Message: cancellation.Reason})
		}
	}
	for _, acknowledgement := range acknowledgements {
		delete(t.byID, acknowledgement.AttemptId)
	}
	return len(t.byID)
}

// nextFrame takes a frame's worth from the outbox. With nothing to say it returns nil, unless a
// heartbeat is due.
func (t *attempts) nextFrame(heartbeat bool) *pb.ConnectRequest {
	t.mu.Lock()
	defer t.mu.Unlock()
	drain := !t.drainSince.IsZero() && !t.drainSent
	if len(t.outbox) == 0 && !drain && !heartbeat {
		return nil
	}
	t.drainSent = t.drainSent || drain
	frame := &pb.ConnectRequest{Drain: drain}

	// A result serves as a receipt, unless it is stuck behind others in a long outbox.
	backlog := t.outboxBytes > maxFrameBytes/2
	bytes, taken := 0, 0
	for _, a := range t.unconfirmed {
		if bytes > maxFrameBytes/2 {
			break
		}
		taken++
		if a.result == nil || backlog {
			frame.ReceivedAttemptIds = append(frame.ReceivedAttemptIds, a.id)
			bytes += len(a.id) + entryOverheadBytes
		}
	}
	t.unconfirmed = slices.Delete(t.unconfirmed, 0, taken)

	taken = 0
	for _, e := range t.outbox {
		if bytes += e.bytes; bytes > maxFrameBytes && taken > 0 {
			break
		}
		taken++
		t.outboxBytes -= e.bytes
		if e.live != nil {
			t.liveBytes -= e.bytes
			frame.Progress = append(frame.Progress, e.live)
		} else if t.byID[e.attempt.id] == e.attempt {
			frame.Results = append(frame.Results, e.attempt.result)
		}
	}
	t.outbox = slices.Delete(t.outbox, 0, taken)
	if len(t.outbox)+len(t.unconfirmed) > 0 {
		t.signal()
	}
	return frame
}

// held returns what a hello has to say.
func (t *attempts) held() (ids []string, draining bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.byID)), !t.drainSince.IsZero()
}

// online queues every unacknowledged result for a stream that has just been welcomed.
func (t *attempts) online(maxPayloadBytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connected, t.maxPayloadBytes, t.drainSent = true, maxPayloadBytes, false
	for _, a := range t.byID {
		if a.abandon != nil {
			a.abandon.Stop()
		}
		if a.result != nil {
			t.queueResult(a)
		}
	}
	t.signal()
}

// offline gives each handler its whole timeout and a lease, as no server can tell it to stop now.
func (t *attempts) offline(lease time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connected, t.unconfirmed = false, nil
	t.outbox, t.outboxBytes, t.liveBytes = nil, 0, 0
	for _, a := range t.byID {
		if a.result == nil && a.timeout > 0 {
			a.abandon = time.AfterFunc(a.timeout+lease, func() { t.abandon(a) })
		}
	}
}

// abandon fails the attempt, so that a server that still counts on it hears of its end.
func (t *attempts) abandon(a *attempt) {
	const reason = "the worker had no server for longer than the attempt's timeout"
	failed := &pb.AttemptResult_Failure{Failure: &pb.AttemptFailure{Code: "timeout", Message: reason}}
	t.finish(a, &pb.AttemptResult{AttemptId: a.id, Outcome: failed})
	a.cancel(&Error{Code: "cancelled", Message: reason})
}

func (t *attempts) drain() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drainSince.IsZero() {
		t.drainSince = time.Now()
		t.signal()
	}
}

// draining returns how many attempts a drain still waits for, and since when. Without a drain, none.
func (t *attempts) draining() (left int, since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drainSince.IsZero() {
		return 0, time.Time{}
	}
	return len(t.byID), t.drainSince
}

// drainedOffline reports whether a worker without a stream has no reason to open another.
func (t *attempts) drainedOffline() bool {
	left, since := t.draining()
	return left == 0 && !since.IsZero()
}
