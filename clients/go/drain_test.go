package ripieno_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"ripieno"
)

const childServerVariable = "RIPIENO_TEST_WORKER_OF"

// childWorker is this test binary as a worker process. Its handler answers once stdin is closed.
func childWorker(address string) int {
	w := ripieno.NewWorker(ripieno.WithServer(address), ripieno.WithLogger(slog.New(slog.NewTextHandler(os.Stdout, nil))))
	ripieno.Register(w, "agent", func(*ripieno.Context, any) (string, error) {
		fmt.Println("handling")
		_, err := io.Copy(io.Discard, os.Stdin)
		return "child", err
	})
	if err := w.Run(context.Background()); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

type child struct {
	*exec.Cmd
	t      *testing.T
	stdin  io.Closer
	stdout *bufio.Scanner
}

func startChild(t *testing.T, address string) *child {
	c := &child{Cmd: exec.CommandContext(bounded(t), os.Args[0]), t: t}
	c.Env = []string{childServerVariable + "=" + address}
	var err error
	c.stdin, err = c.StdinPipe()
	check(t, err)
	stdout, err := c.StdoutPipe()
	check(t, err)
	c.stdout = bufio.NewScanner(stdout)
	check(t, c.Start())
	t.Cleanup(func() { c.Wait() })
	return c
}

func (c *child) await(word string) {
	c.t.Helper()
	for c.stdout.Scan() {
		if strings.Contains(c.stdout.Text(), word) {
			return
		}
	}
	c.t.Fatalf("the worker never said %q", word)
}

func TestSIGTERMLetsTheHandlerFinishAndExitsCleanly(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	c := startChild(t, s.address)
	task := submit(t, newClient(t, s.address), oneStep("retries: 0"), nil)
	c.await("handling")

	check(t, c.Process.Signal(syscall.SIGTERM))
	c.await("draining")
	check(t, c.stdin.Close())
	check(t, c.Wait())
	equal(t, result[string](t, task), "child")
}

func TestASecondSignalStopsAtOnceAndAnotherWorkerTakesOver(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	c := startChild(t, s.address)
	task := submit(t, newClient(t, s.address), oneStep(), nil)
	c.await("handling")

	check(t, c.Process.Signal(syscall.SIGTERM))
	c.await("draining")
	check(t, c.Process.Signal(syscall.SIGINT))
	c.await("stopped by a second signal")

	w := newWorker(t, s.address)
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (int, error) { return ctx.Attempt(), nil })
	runWorker(t, w)
	equal(t, result[int](t, task), 2)
}

func TestADrainSurvivesAReconnectionAndTakesNoNewWork(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	network, client := startRelay(t, s.address), newClient(t, s.address)
	c := startChild(t, network.address)
	first := submit(t, client, oneStep("retries: 0"), nil)
	c.await("handling")
	second := submit(t, client, oneStep(), nil)

	check(t, c.Process.Signal(syscall.SIGTERM))
	c.await("draining")
	network.redirect(s.address)
	c.await("ripieno: connected")
	check(t, c.stdin.Close())
	check(t, c.Wait())
	equal(t, result[string](t, first), "child")
	check(t, second.Cancel(bounded(t), ""))
	equal(t, len(events(t, second, ripieno.WithTypes("attempt"))), 0)
}

func TestTheEndOfRunsContextDoesNotCancelHandlers(t *testing.T) {
	t.Parallel()
	s, g := startServer(t, ""), newGate()
	w := newWorker(t, s.address)
	ripieno.Register(w, "agent", g.handle)
	drain, ended := runWorker(t, w)
	task := submit(t, newClient(t, s.address), oneStep(), nil)
	ctx := receive(t, g.started)

	drain()
	check(t, ctx.Err())
	close(g.open)
	check(t, receive(t, ended))
	equal(t, result[int](t, task), 1)
}

func TestADrainGivesUpOnAServerThatStaysAway(t *testing.T) {
	t.Parallel()
	s, g := startServer(t, ""), newGate()
	network := startRelay(t, s.address)
	w := newWorker(t, network.address, ripieno.WithRetryWindow(0))
	ripieno.Register(w, "agent", g.handle)
	drain, ended := runWorker(t, w)
	submit(t, newClient(t, s.address), oneStep(), nil)
	ctx := receive(t, g.started)

	network.redirect("")
	drain()
	failsWith(t, receive(t, ended), "unavailable", "gave up draining")
	receive(t, ctx.Done())
}

func TestAnIdleWorkerWithoutAServerStopsWhenAsked(t *testing.T) {
	t.Parallel()
	w := newWorker(t, deadAddress(t))
	ripieno.Register(w, "agent", count)
	drain, ended := runWorker(t, w)
	drain()
	check(t, receive(t, ended))
}
