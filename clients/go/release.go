package ripieno

import (
	"context"
	"fmt"

	pb "ripieno/gen/ripieno/v1"
)

// ErrReleased says that the worker has handed the attempt back, because it has waited for long or the
// worker is stopping. Another attempt will go on from the journal. The handler should return, and undo
// nothing: what it returns is ignored.
//
// It is the [context.Cause] of the handler's context and the error of its calls, and it wraps
// [context.Canceled].
var ErrReleased = fmt.Errorf("ripieno: the attempt has left this worker, and another will go on: %w", context.Canceled)

// activity is what a handler is doing, as far as the SDK can see. It is guarded by attempts.mu.
type activity struct {
	// Steps, and requests that end by themselves. A release would lose them.
	steps, requests int
	// Requests that wait for a child step, which outlives the attempt.
	waits map[*wait]struct{}
	// Calls that came during a drain, and were not sent.
	heldBack int
	// The request ids of waits that the handler has given up, of which the server has yet to hear.
	abandoned []string
	// Nil until the handler has failed. Closed when the last of its steps has then ended.
	stepsEnded chan struct{}
}

type wait struct{ ctx context.Context }

// A demand says what a request means for the release of its attempt.
type demand int

const (
	working demand = iota
	stepping
	waiting
)

// busy reports whether something is under way that a release would lose. That includes telling the
// server of a wait that was given up.
func (a *activity) busy() bool {
	for w := range a.waits {
		if w.ctx.Err() != nil {
			return true
		}
	}
	return a.steps+a.requests+len(a.abandoned) > 0
}

// timed reports whether a wait has a deadline that only this worker knows. Each later attempt would
// start it anew, so it might never come.
func (a *activity) timed() bool {
	for w := range a.waits {
		if _, has := w.ctx.Deadline(); has {
			return true
		}
	}
	return false
}

// begin records a step or a request until end is called. During a drain, and after the handler has
// failed, only a step that is already running may begin one. Any other blocks until the attempt ends.
func (t *attempts) begin(ctx context.Context, a *attempt, d demand) (end func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if closed := !t.drainSince.IsZero() || a.stepsEnded != nil; closed && !insideStep(ctx) && ctx.Err() == nil {
		t.holdBack(ctx, a)
	}
	if err := a.interruption(ctx); err != nil {
		return nil, err
	}
	w := &wait{ctx}
	switch d {
	case working:
		a.requests++
	case stepping:
		a.steps++
	case waiting:
		if a.waits == nil {
			a.waits = map[*wait]struct{}{}
		}
		a.waits[w] = struct{}{}
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		switch d {
		case working:
			a.requests--
		case stepping:
			a.steps--
			a.noteEndOfSteps()
		case waiting:
			delete(a.waits, w)
		}
		t.releaseIfStalled(a)
	}, nil
}

// fail notes that the handler has failed, and returns a channel that is closed once the steps which its
// other goroutines are running have ended. The waits that it gave up are left for the next attempt.
func (t *attempts) fail(a *attempt) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	a.abandoned, a.stepsEnded = nil, make(chan struct{})
	a.noteEndOfSteps()
	return a.stepsEnded
}

func (a *activity) noteEndOfSteps() {
	if a.stepsEnded == nil || a.steps > 0 {
		return
	}
	select {
	case <-a.stepsEnded:
	default:
		close(a.stepsEnded)
	}
}

// giveUp notes a wait for [remote.reportAbandonedWaits].
func (t *attempts) giveUp(a *attempt, requestID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.stepsEnded == nil {
		a.abandoned = append(a.abandoned, requestID)
	}
}

// nextAbandoned forgets the wait that has been reported, if any, and returns another, or "".
func (t *attempts) nextAbandoned(a *attempt, reported string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(a.abandoned) > 0 && a.abandoned[0] == reported {
		a.abandoned = a.abandoned[1:]
		t.releaseIfStalled(a)
	}
	if len(a.abandoned) == 0 {
		return ""
	}
	return a.abandoned[0]
}

// holdBack gives up the lock until ctx or the attempt has ended.
func (t *attempts) holdBack(ctx context.Context, a *attempt) {
	a.heldBack++
	t.releaseIfStalled(a)
	t.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-a.ctx.Done():
	}
	t.mu.Lock()
	a.heldBack--
}

// interruption returns why nothing can be done under ctx any more, or nil.
func (a *attempt) interruption(ctx context.Context) error {
	if context.Cause(a.ctx) == ErrReleased {
		return ErrReleased
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.ctx.Err()
}

// releaseIfStalled releases an attempt that can get no further on a draining worker.
func (t *attempts) releaseIfStalled(a *attempt) {
	if !t.drainSince.IsZero() && len(a.waits)+a.heldBack > 0 && !a.busy() && a.stepsEnded == nil {
		t.release(a, 0)
	}
}

// consider accepts each offer for which the server has seen all that the handler is doing.
func (t *attempts) consider(offers []*pb.SuspensionOffer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, offer := range offers {
		a := t.byID[offer.AttemptId]
		if a != nil && len(a.waits) == int(offer.WaitingRequests) && !a.busy() && !a.timed() {
			t.release(a, offer.OfferId)
		}
	}
}

// endGrace releases every attempt, whatever it is doing, and any that is still on its way here.
func (t *attempts) endGrace() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.graceOver = true
	for _, a := range t.byID {
		t.release(a, 0)
	}
}

func (t *attempts) release(a *attempt, offerID uint64) {
	released := &pb.AttemptResult_Release{Release: &pb.Release{OfferId: offerID}}
	if t.conclude(a, &pb.AttemptResult{AttemptId: a.id, Outcome: released}) {
		a.cancel(ErrReleased)
	}
}
