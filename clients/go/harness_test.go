package ripieno_test

import (
	"bufio"
	"cmp"
	"context"
	"iter"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"ripieno"
)

// How long anything may take before its test fails. No passing test comes near it.
const patience = 60 * time.Second

func TestMain(m *testing.M) {
	if address := os.Getenv(childServerVariable); address != "" {
		os.Exit(childWorker(address))
	}
	for _, name := range []string{"SERVER", "KEY", "TLS_CA", "TLS_CERT", "TLS_KEY"} {
		os.Unsetenv("RIPIENO_" + name)
	}
	os.Exit(m.Run())
}

// A server is the real binary, on a SQLite file of its own.
type server struct {
	t       testing.TB
	dir     string
	env     []string
	process *exec.Cmd
	address string
}

func startServer(t testing.TB, config string, env ...string) *server {
	t.Helper()
	s := &server{t: t, dir: t.TempDir(), env: append(env, "RIPIENO_LOG=warn")}
	check(t, os.WriteFile(filepath.Join(s.dir, "ripieno.toml"), []byte(config), 0o600))
	s.start()
	t.Cleanup(s.kill)
	return s
}

func (s *server) start() {
	s.t.Helper()
	binary, err := filepath.Abs(cmp.Or(os.Getenv("RIPIENO_BIN"), "../../target/debug/ripieno"))
	check(s.t, err)
	s.process = exec.Command(binary, "serve", "--listen", "127.0.0.1:0")
	s.process.Dir, s.process.Env, s.process.Stderr = s.dir, s.env, s.t.Output()
	stdout, err := s.process.StdoutPipe()
	check(s.t, err)
	check(s.t, s.process.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		s.kill()
		s.t.Fatalf("the server did not start: %v", err)
	}
	_, s.address, _ = strings.Cut(strings.TrimSpace(line), "://")
}

func (s *server) kill() {
	s.process.Process.Kill()
	s.process.Wait()
}

// conn is for what the SDK does not wrap.
func (s *server) conn() *grpc.ClientConn {
	conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

func newClient(t testing.TB, address string, options ...ripieno.Option) *ripieno.Client {
	t.Helper()
	client, err := ripieno.NewClient(append(options, ripieno.WithServer(address))...)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func newWorker(t testing.TB, address string, options ...ripieno.Option) *ripieno.Worker {
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	return ripieno.NewWorker(append([]ripieno.Option{
		ripieno.WithServer(address), ripieno.WithLogger(logger), ripieno.WithRetryWindow(10 * time.Second),
	}, options...)...)
}

// runWorker runs w until the test ends or drain is called. What Run returns comes on ended.
func runWorker(t testing.TB, w *ripieno.Worker) (drain func(), ended <-chan error) {
	ctx, drain := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		result <- w.Run(ctx)
		close(result)
	}()
	t.Cleanup(func() {
		if err := receive(t, result); err != nil {
			t.Errorf("the worker ended with: %v", err)
		}
	})
	return drain, result
}

// serveAgent starts a server and a worker whose one agent is named "agent", as [oneStep] expects.
func serveAgent[In, Out any](
	t testing.TB, config string, handler func(*ripieno.Context, In) (Out, error), options ...ripieno.AgentOption,
) *ripieno.Client {
	return serveAgents(t, config, func(w *ripieno.Worker) { ripieno.Register(w, "agent", handler, options...) })
}

// oneStep is a plan that passes its input to "agent" and returns the answer.
func oneStep(stepKeys ...string) ripieno.Plan {
	return ripieno.PlanText(`
name: one
output: ${{ steps.work.output }}
steps:
  work:
    agent: agent
    input: ${{ input }}
    backoff: 1ms
    ` + strings.Join(stepKeys, "\n    "))
}

var echoPlan = ripieno.PlanText(`
name: echo
steps:
  echo:
    value: ${{ input }}
output: ${{ steps.echo.output }}`)

// A gate is a handler that says when it has started, and answers when it is let through.
type gate struct {
	started chan *ripieno.Context
	open    chan struct{}
}

func newGate() gate {
	return gate{started: make(chan *ripieno.Context, 100), open: make(chan struct{})}
}

func (g gate) handle(ctx *ripieno.Context, _ any) (int, error) {
	g.started <- ctx
	select {
	case <-g.open:
		return ctx.Attempt(), nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func run[Out any](t testing.TB, client *ripieno.Client, plan ripieno.Plan, input any) (output Out) {
	t.Helper()
	check(t, client.Run(bounded(t), plan, input, &output))
	return output
}

func submit(t testing.TB, client *ripieno.Client, plan ripieno.Plan, input any, options ...ripieno.TaskOption) *ripieno.Task {
	t.Helper()
	task, err := client.Submit(bounded(t), plan, input, options...)
	check(t, err)
	return task
}

func result[Out any](t testing.TB, task *ripieno.Task) (output Out) {
	t.Helper()
	check(t, task.Result(bounded(t), &output))
	return output
}

func events(t testing.TB, task *ripieno.Task, options ...ripieno.EventOption) []*ripieno.Event {
	t.Helper()
	return collect(t, task.Events(bounded(t), options...))
}

// serveAgents starts a server, and a worker with the agents that register gives it.
func serveAgents(t testing.TB, config string, register func(*ripieno.Worker)) *ripieno.Client {
	s := startServer(t, config)
	w := newWorker(t, s.address)
	register(w)
	runWorker(t, w)
	return newClient(t, s.address)
}

func collect[T any](t testing.TB, items iter.Seq2[*T, error]) (all []*T) {
	t.Helper()
	for item, err := range items {
		check(t, err)
		all = append(all, item)
	}
	return all
}

// firstEvent waits for the task's first event of a type.
func firstEvent(t testing.TB, task *ripieno.Task, kind string) *ripieno.Event {
	t.Helper()
	for event, err := range task.Events(bounded(t), ripieno.WithTypes(kind)) {
		check(t, err)
		return event
	}
	t.Fatalf("the task ended with no %s: %v", kind, task.Result(bounded(t), nil))
	return nil
}
