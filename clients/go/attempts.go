package ripieno

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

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
	// Closed when a drain begins.
	drainBegun chan struct{}

	mu   sync.Mutex
	byID map[string]*attempt
	// One queue, so that an attempt's live output and log never trail its result.
	outbox          []entry
	outboxBytes     int
	liveBytes       int
	unconfirmed     []*attempt
	connected       bool
	maxPayloadBytes int64
	maxLogBytes     int
	drainSince      time.Time
	drainSent       bool
	graceOver       bool
}

type attempt struct {
	failedSteps failedSteps

	id     string
	ctx    context.Context
	cancel context.CancelCauseFunc
	// The server enforces it, and stops its clock while the attempt waits in a queue. Zero if none.
	timeout time.Duration
	// Held while abandoned waits are reported.
	reporting sync.Mutex

	// Guarded by attempts.mu.
	activity
	logBytes   int
	citations  []*pb.Citation
	confidence pb.Confidence
	result     *pb.AttemptResult
	// Runs while the worker has no server.
	abandon *time.Timer
}

// An entry is live output, a log line or, without either, the result of its attempt.
type entry struct {
	attempt *attempt
	live    *pb.Progress
	line    *string
	bytes   int
}

func newAttempts() *attempts {
	return &attempts{wake: make(chan struct{}, 1), drainBegun: make(chan struct{}), byID: map[string]*attempt{}}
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
	if t.graceOver {
		t.release(a, 0)
	}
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
	t.outbox = append(t.outbox, entry{attempt: a, live: live, bytes: bytes})
	t.signal()
}

// log goes a little over the limit, so that the server knows that lines were dropped.
func (t *attempts) log(a *attempt, line string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[a.id] != a || a.result != nil || a.logBytes > t.maxLogBytes {
		return
	}
	line, _ = cutText(line, t.maxLogBytes-a.logBytes+utf8.UTFMax)
	line = strings.Clone(line)
	a.logBytes += len(line) + len("\n")
	bytes := len(a.id) + len(line) + entryOverheadBytes
	t.outboxBytes += bytes
	t.outbox = append(t.outbox, entry{attempt: a, line: &line, bytes: bytes})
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
	t.conclude(a, result)
}

// conclude reports whether this is the attempt's first result, which is the only one that counts.
func (t *attempts) conclude(a *attempt, result *pb.AttemptResult) bool {
	if t.byID[a.id] != a || a.result != nil {
		return false
	}
	if result.GetFailure() == nil && result.GetRelease() == nil {
		result.Citations, result.Confidence = a.citations, a.confidence
	}
	a.result = result
	if t.connected {
		t.queueResult(a)
		t.signal()
	}
	return true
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
	// Alone and first, or the server could give a released attempt back to this worker.
	if !t.drainSince.IsZero() && !t.drainSent {
		t.drainSent = true
		t.signal()
		return &pb.ConnectRequest{Drain: true}
	}
	if len(t.outbox) == 0 && !heartbeat {
		return nil
	}
	frame := &pb.ConnectRequest{}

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
		} else if e.line != nil {
			frame.Logs = appendLine(frame.Logs, e.attempt.id, *e.line)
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

func appendLine(logs []*pb.LogLines, attemptID, line string) []*pb.LogLines {
	if len(logs) == 0 || logs[len(logs)-1].AttemptId != attemptID {
		logs = append(logs, &pb.LogLines{AttemptId: attemptID})
	}
	last := logs[len(logs)-1]
	last.Lines = append(last.Lines, line)
	return logs
}

// held returns what a hello has to say.
func (t *attempts) held() (ids []string, draining bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.byID)), !t.drainSince.IsZero()
}

// online queues every unacknowledged result for a stream that has just been welcomed.
func (t *attempts) online(welcome *pb.Welcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connected, t.drainSent = true, false
	t.maxPayloadBytes, t.maxLogBytes = welcome.MaxPayloadBytes, int(welcome.MaxLogBytes)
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
	// Log lines wait for the next stream.
	t.outbox = slices.DeleteFunc(t.outbox, func(e entry) bool { return e.line == nil })
	t.outboxBytes, t.liveBytes = 0, 0
	for _, e := range t.outbox {
		t.outboxBytes += e.bytes
	}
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
		close(t.drainBegun)
		for _, a := range t.byID {
			t.releaseIfStalled(a)
		}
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
