package ripieno_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

type article struct {
	Text string `json:"text"`
}

type counts struct {
	Words int `json:"words"`
}

func count(_ *ripieno.Context, in article) (counts, error) {
	return counts{Words: len(strings.Fields(in.Text))}, nil
}

func TestATypedAgentIgnoresUnknownFieldsAndRefusesWrongOnes(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", count)

	equal(t, run[counts](t, client, oneStep(), map[string]any{"text": "one two three", "lang": "en"}), counts{3})
	failsWith(t, client.Run(bounded(t), oneStep(), map[string]any{"text": 7}, nil), "invalid_input", "text")
	failsWith(t, client.Run(bounded(t), oneStep(), nil, nil), "invalid_input", "text")
}

func TestAnAgentIsListedWithItsOptions(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	w := newWorker(t, s.address, ripieno.WithWorkerName("mine"))
	ripieno.Register(w, "agent", count, ripieno.WithSlots(3), ripieno.WithDescription("Counts words"),
		ripieno.WithVersion("1.2"), ripieno.WithTimeout(time.Minute), ripieno.WithRetries(0))
	runWorker(t, w)
	run[counts](t, newClient(t, s.address), oneStep(), article{})

	listed, err := pb.NewAgentServiceClient(s.conn()).ListAgents(bounded(t), &pb.ListAgentsRequest{})
	check(t, err)
	spec := listed.Agents[0].Spec
	equal(t, []any{spec.Slots, spec.Description, spec.Version, spec.Timeout.AsDuration(), spec.Retries},
		[]any{uint32(3), "Counts words", "1.2", time.Minute, new(uint32(0))})
	equal(t, listed.Agents[0].Workers[0].Name, "mine")
	var schema struct{ Required []string }
	check(t, json.Unmarshal([]byte(spec.OutputSchemaJson), &schema))
	equal(t, schema.Required, []string{"words"})
}

func TestRunReportsEveryMistakeInRegistering(t *testing.T) {
	t.Parallel()
	w := newWorker(t, deadAddress(t))
	failsWith(t, w.Run(bounded(t)), "", "no agents")
	ripieno.Register(w, "twice", count)
	ripieno.Register(w, "twice", count)
	ripieno.Register(w, "idle", count, ripieno.WithSlots(0))
	ripieno.Register(w, "piped", func(*ripieno.Context, any) (chan int, error) { return nil, nil })
	failsWith(t, w.Run(bounded(t)), "", `"twice": it is registered twice`, `"idle": slots`, `"piped": its output`)
}

func TestAWorkerStopsWhenTheServerRefusesItsHello(t *testing.T) {
	t.Parallel()
	w := newWorker(t, startServer(t, "").address)
	ripieno.Register(w, "two words", count)
	failsWith(t, w.Run(bounded(t)), "invalid_argument", "two words")
}

func TestARetryGetsFeedbackAndTheSameIdempotencyKey(t *testing.T) {
	t.Parallel()
	seen := make(chan *ripieno.Context, 2)
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		seen <- ctx
		if ctx.Feedback() == nil {
			return "seven", nil
		}
		return 7, nil
	})
	metadata := map[string]string{"user": "ada"}
	task := submit(t, client, oneStep("output_schema: {type: integer}", "priority: high"), nil, ripieno.WithMetadata(metadata))
	equal(t, result[int](t, task), 7)

	first, second := <-seen, <-seen
	equal(t, []any{first.Attempt(), second.Attempt(), second.TaskID(), second.Step()}, []any{1, 2, task.ID(), "work"})
	equal(t, first.IdempotencyKey() != "" && first.IdempotencyKey() == second.IdempotencyKey(), true)
	equal(t, string(second.Feedback().Output), `"seven"`)
	equal(t, strings.Contains(second.Feedback().Issues[0].Detail, "integer"), true)
	message := second.Message()
	equal(t, []any{message.Receiver, message.Priority, message.RetryCount, message.Metadata}, []any{"agent", ripieno.PriorityHigh, 1, metadata})
}

func TestEachWayToFailEndsTheAttemptAndNotTheWorker(t *testing.T) {
	t.Parallel()
	ways := map[string]struct {
		fail     func() (any, error)
		code     string
		says     string
		attempts int
	}{
		"error": {func() (any, error) { return nil, errors.New("no luck") }, "agent_error", "no luck", 3},
		"fatal": {
			func() (any, error) { return nil, fmt.Errorf("reading: %w", ripieno.Fatal(errors.New("no file"))) },
			"agent_error", "reading: no file", 1,
		},
		"panic":       {func() (any, error) { panic("boom") }, "agent_error", "panic: boom", 3},
		"goexit":      {func() (any, error) { runtime.Goexit(); return nil, nil }, "agent_error", "Goexit", 3},
		"typed nil":   {func() (any, error) { return nil, (*ripieno.Error)(nil) }, "agent_error", "nil pointer", 3},
		"bytes":       {func() (any, error) { return nil, errors.New("a\xff\x00b") }, "agent_error", "a\uFFFD\x00b", 3},
		"long":        {func() (any, error) { return nil, errors.New(strings.Repeat("错", 1<<20)) }, "agent_error", "错错", 3},
		"not JSON":    {func() (any, error) { return math.Inf(1), nil }, "invalid_output", "+Inf", 3},
		"not UTF-8":   {func() (any, error) { return json.RawMessage("\"\xff\""), nil }, "invalid_output", "UTF-8", 3},
		"over a size": {func() (any, error) { return strings.Repeat("x", 200_000), nil }, "limit_exceeded", "payload_bytes", 1},
	}
	client := serveAgent(t, "[limits]\npayload_bytes = 100_000", func(_ *ripieno.Context, way string) (any, error) {
		return ways[way].fail()
	})
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			task := submit(t, client, oneStep(), name)
			failsWith(t, task.Result(bounded(t), nil), way.code, way.says)
			equal(t, len(events(t, task, ripieno.WithTypes("attempt.assigned"))), way.attempts)
		})
	}
}

func TestCancellingATaskCancelsItsHandler(t *testing.T) {
	t.Parallel()
	g := newGate()
	task := submit(t, serveAgent(t, "", g.handle), oneStep(), nil)
	ctx := receive(t, g.started)

	check(t, task.Cancel(bounded(t), "enough"))
	receive(t, ctx.Done())
	failsWith(t, context.Cause(ctx), "cancelled")
}

func TestATimeoutEndsTheHandlersContext(t *testing.T) {
	t.Parallel()
	g := newGate()
	client := serveAgent(t, "", g.handle, ripieno.WithTimeout(200*time.Millisecond), ripieno.WithRetries(0))

	failsWith(t, client.Run(bounded(t), oneStep(), nil, nil), "timeout")
	ctx := receive(t, g.started)
	receive(t, ctx.Done())
	_, hasDeadline := ctx.Deadline()
	equal(t, hasDeadline, false)
	failsWith(t, context.Cause(ctx), "cancelled")
}

func TestSlotsAreFilledAndNeverExceeded(t *testing.T) {
	t.Parallel()
	const slots, elements = 16, 1000
	var running, started atomic.Int32
	full := make(chan struct{})
	client := serveAgent(t, "", func(_ *ripieno.Context, n int) (int, error) {
		defer running.Add(-1)
		if running.Add(1) > slots {
			return 0, ripieno.Fatal(errors.New("more attempts than slots"))
		}
		if started.Add(1) == slots {
			close(full)
		}
		<-full
		return -n, nil
	}, ripieno.WithSlots(slots))
	input, want := make([]int, elements), make([]int, elements)
	for i := range input {
		input[i], want[i] = i, -i
	}

	plan := ripieno.PlanText("name: n\nsteps:\n  each:\n    agent: agent\n    for_each: ${{ input }}\n    input: ${{ item }}")
	equal(t, run[map[string][]int](t, client, plan, input)["each"], want)
	equal(t, started.Load(), elements)
}

func TestLiveOutputArrivesExactlyEvenAByteAtATime(t *testing.T) {
	t.Parallel()
	const text = "你好🙂 é"
	watching, seen := make(chan struct{}), make(chan struct{})
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		<-watching
		ctx.Progress("reading \xff", 0.25)
		ctx.Progress("thinking", -1)
		for i := range len(text) {
			ctx.Stream(text[i : i+1])
		}
		<-seen
		return nil, nil
	})

	var fractions []*float64
	var doing []string
	streamed := ""
	for event, err := range submit(t, client, oneStep(), nil).Events(bounded(t)) {
		check(t, err)
		switch event.Type {
		case "attempt.assigned":
			close(watching)
		case "live.progress":
			doing, fractions = append(doing, event.Text), append(fractions, event.Fraction)
		case "live.delta":
			if streamed += event.Text; len(streamed) >= len(text) {
				close(seen)
			}
		}
	}
	equal(t, streamed, text)
	equal(t, doing, []string{"reading \uFFFD", "thinking"})
	equal(t, fractions, []*float64{new(0.25), nil})
}

func TestAHandlerThatOutlastsTheLeaseIsKeptAliveByHeartbeats(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "[server]\nlease = \"3s\"", func(ctx *ripieno.Context, _ any) (int, error) {
		// Also longer than one of the client's waits, so Run has to go on with GetTask.
		time.Sleep(7 * time.Second)
		return ctx.Attempt(), nil
	})
	equal(t, run[int](t, client, oneStep(), nil), 1)
}
