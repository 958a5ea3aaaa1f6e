package ripieno

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "ripieno/gen/ripieno/v1"
)

// A Worker serves agents over one stream to the server. Add them with [Register].
type Worker struct {
	settings settings
	id       string
	attempts *attempts
	nodes    *nodes // set by Run

	mu       sync.Mutex
	started  bool
	agents   map[string]*agent
	specs    []*pb.AgentSpec
	mistakes []error
}

// NewWorker returns a worker with no agents. It connects in [Worker.Run].
func NewWorker(options ...Option) *Worker {
	w := &Worker{
		settings: newSettings(options),
		id:       rand.Text(),
		attempts: newAttempts(),
		agents:   map[string]*agent{},
	}
	if w.settings.workerName == "" {
		host, _ := os.Hostname() // the name is only a label
		w.settings.workerName = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	return w
}

func (w *Worker) add(a *agent, mistake error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started {
		panic("ripieno: Register called after Worker.Run")
	}
	if w.agents[a.spec.Name] != nil {
		mistake = errors.New("it is registered twice")
	}
	if mistake != nil {
		w.mistakes = append(w.mistakes, fmt.Errorf("ripieno: agent %q: %w", a.spec.Name, mistake))
	}
	w.agents[a.spec.Name] = a
	w.specs = append(w.specs, a.spec)
}

// Run serves the agents, and connects again whenever it must, until ctx ends or the process gets
// SIGTERM or SIGINT. Then it drains: it takes no more work, and hands each attempt back when its
// handler waits or makes its next call to the server. Steps and model calls that are running, and
// handlers that make no calls, get the time of [WithGrace] to finish. It returns nil once the server
// has every result.
//
// It cancels the handlers and returns an error if the server refuses the worker, if a second signal
// comes, or if the server stays out of reach for the retry window during the drain. It does not wait
// for cancelled handlers. A worker runs once.
func (w *Worker) Run(ctx context.Context) error {
	if err := w.start(); err != nil {
		return err
	}
	defer w.nodes.close()

	// Handlers see the values of ctx, but outlive it.
	life, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(signals)
	defer context.AfterFunc(ctx, w.attempts.drain)()
	go w.obey(life, signals, stop)
	go w.limitDrain(life)

	err := w.serve(life)
	stop(err)
	return err
}

func (w *Worker) start() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.started:
		return errors.New("ripieno: this worker has already run")
	case len(w.mistakes) > 0:
		return errors.Join(w.mistakes...)
	case len(w.agents) == 0:
		return errors.New("ripieno: the worker has no agents; call Register before Run")
	}
	w.started = true
	w.nodes, err = newNodes(&w.settings)
	return err
}

func (w *Worker) obey(life context.Context, signals <-chan os.Signal, stop context.CancelCauseFunc) {
	select {
	case <-signals:
		w.attempts.drain()
		w.settings.logger.Info("ripieno: draining; a second signal stops at once")
	case <-life.Done():
		return
	}
	select {
	case <-signals:
		stop(errors.New("ripieno: stopped by a second signal before the drain had ended"))
	case <-life.Done():
	}
}

func (w *Worker) limitDrain(life context.Context) {
	select {
	case <-w.attempts.drainBegun:
	case <-life.Done():
		return
	}
	select {
	case <-time.After(w.settings.grace):
		w.attempts.endGrace()
	case <-life.Done():
	}
}

// serve runs one session after another.
func (w *Worker) serve(life context.Context) error {
	var failed streak
	for !w.attempts.drainedOffline() {
		l, err := w.nodes.acquire()
		if err != nil {
			return err
		}
		s := session{worker: w, link: l, node: w.nodes.addresses[l.index]}
		err = s.run(life)
		w.nodes.release(l, err)
		switch {
		case life.Err() != nil:
			return context.Cause(life)
		case err == nil:
			return nil
		case refusesWorker(err):
			return refusal(err, s.node)
		}

		// A stream that ends straight after its welcome must not reset the delay, or it would spin.
		if !s.welcomed.IsZero() && time.Since(s.welcomed) > maxDelay {
			failed = streak{}
		}
		if failed.failures < len(w.nodes.addresses) || !s.welcomed.IsZero() {
			w.settings.logger.Warn("ripieno: not connected; trying again", "error", refusal(err, s.node))
		}
		delay := failed.add(err, len(w.nodes.addresses))
		if !s.welcomed.IsZero() {
			failed.since = time.Now()
		}
		if left, since := w.attempts.draining(); left > 0 && failed.failures > len(w.nodes.addresses) &&
			min(time.Since(since), time.Since(failed.since)) > w.nodes.retryWindow {
			return fmt.Errorf("ripieno: gave up draining with %d attempts unfinished: %w", left, refusal(err, s.node))
		}
		select {
		case <-time.After(delay):
		case <-life.Done():
			return context.Cause(life)
		}
	}
	return nil
}

func refusesWorker(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied:
		return true
	}
	_, misfits := errors.AsType[versionError](err)
	return misfits
}
