package ripieno

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	firstDelay = 25 * time.Millisecond
	maxDelay   = time.Second
)

// nodeFailed reports whether a call failed for the sake of its node or the way there, so that the
// same call may succeed on another.
func nodeFailed(err error) bool {
	if err == nil {
		return false
	}
	s, ok := status.FromError(err)
	if !ok {
		return false
	}
	switch s.Code() {
	case codes.Unavailable:
		return true
	case codes.Canceled, codes.DeadlineExceeded:
		return reason(s) == ""
	case codes.Internal:
		// How grpc-go reports a stream that a proxy has reset.
		return reason(s) == "" && strings.Contains(s.Message(), "RST_STREAM")
	}
	return false
}

// askedDelay returns the delay after which the server has invited a refused call to come again.
func askedDelay(err error) (time.Duration, bool) {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// A streak is a run of failures with no success between them.
type streak struct {
	failures int
	since    time.Time
}

// add counts a failure and returns how long to wait before the next try.
func (s *streak) add(err error, addresses int) time.Duration {
	if s.failures == 0 {
		s.since = time.Now()
	}
	s.failures++
	delay := min(firstDelay<<min(s.failures/addresses, 8), maxDelay)
	delay = delay/2 + rand.N(delay/2)
	if asked, ok := askedDelay(err); ok {
		return asked + delay
	}
	if s.failures < addresses {
		return 0
	}
	return delay
}

// A try is one sending of a call to one node.
type try struct {
	*link
	// How many tries in a row have met silence. Callers that set a deadline lengthen it by this, so
	// that a node which is only slow gets to answer in the end.
	silences int
	// Set by a stream that has received something, which starts the retry window anew.
	advanced bool
	// Set by a call that must not be sent again.
	final bool
}

// patience doubles base for each round of the nodes in which all were silent.
func (n *nodes) patience(t *try, base time.Duration) time.Duration {
	return base << min(t.silences/len(n.addresses), 5)
}

// call repeats send, from node to node, until it succeeds, is refused for good or has failed for the
// whole retry window.
func (n *nodes) call(ctx context.Context, send func(*try) error) error {
	var failed streak
	silences := 0
	for {
		l, err := n.acquire()
		if err != nil {
			return err
		}
		t := try{link: l, silences: silences}
		if err = n.sendOnce(ctx, &t, send); err == nil {
			return nil
		}
		if ended := contextError(ctx); ended != nil {
			return ended
		}
		if _, invited := askedDelay(err); t.final || !(invited || nodeFailed(err)) {
			return refusal(err, n.addresses[l.index])
		}
		if t.advanced {
			failed, silences = streak{}, 0
		}
		if errors.Is(err, errSilent) {
			silences++
		}
		delay := failed.add(err, len(n.addresses))
		if (failed.failures >= len(n.addresses) || !nodeFailed(err)) && time.Since(failed.since)+delay > n.retryWindow {
			return refusal(err, n.addresses[l.index])
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return fmt.Errorf("%w, after %v", ctx.Err(), refusal(err, n.addresses[l.index]))
		}
	}
}

// sendOnce releases the link even if send panics, as it may in a caller's callback or loop body.
func (n *nodes) sendOnce(ctx context.Context, t *try, send func(*try) error) (err error) {
	defer func() {
		if err == nil || contextError(ctx) != nil {
			n.release(t.link, nil)
		} else {
			n.release(t.link, err)
		}
	}()
	return send(t)
}

// contextError is ctx.Err, except that it knows of a deadline whose timer has yet to fire. The server
// is told the deadline, and its answer can overtake that timer.
func contextError(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return nil
}
