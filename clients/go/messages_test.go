package ripieno_test

import (
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"ripieno"
)

func TestAnAgentWithOneSlotCanCallItself(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(ctx *ripieno.Context, n int) (sum int, err error) {
		if n > 0 {
			err = ctx.Call("agent", n-1, &sum)
		}
		return sum + n, err
	})
	equal(t, run[int](t, client, oneStep(), 4), 10)
	failsWith(t, client.Run(bounded(t), oneStep(), 13, nil), "bound_reached", "max_hops (12)", "agent → agent")
}

func TestACallIsExactAndIsNotRepeatedWhenItsCallerIs(t *testing.T) {
	t.Parallel()
	const text = `{"z":9007199254740993,"a":"<你\u0000>"}`
	var runs atomic.Int32
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "helper", func(ctx *ripieno.Context, in json.RawMessage) (json.RawMessage, error) {
			runs.Add(1)
			return in, nil
		})
		ripieno.Register(w, "agent", func(ctx *ripieno.Context, in json.RawMessage) (out json.RawMessage, err error) {
			if err = ctx.Call("helper", in, &out); err == nil && ctx.Attempt() == 1 {
				err = errors.New("not yet")
			}
			return out, err
		})
	})
	equal(t, string(run[json.RawMessage](t, client, oneStep(), json.RawMessage(text))), text)
	equal(t, runs.Load(), 1)
}

func TestACallWhoseAnswerIsLostIsSentAgainAsTheSameMessage(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	way, helper := startRelay(t, s.address), newGate()
	w := newWorker(t, way.address)
	ripieno.Register(w, "helper", helper.handle)
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (n int, err error) {
		err = ctx.Call("helper", nil, &n)
		return n, err
	})
	runWorker(t, w)
	task := submit(t, newClient(t, s.address), oneStep("retries: 0"), nil)

	receive(t, helper.started)
	way.redirect(s.address)
	close(helper.open)
	equal(t, result[int](t, task), 1)
	equal(t, len(collect(t, task.Steps(bounded(t)))), 2)
}

func TestABroadcastCarriesItsEnvelopeAndHoldsTheTaskOpen(t *testing.T) {
	t.Parallel()
	listener, asked := newGate(), make(chan string, 1)
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "a", listener.handle)
		ripieno.Register(w, "b", listener.handle)
		ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) ([]string, error) {
			asked <- ctx.Message().ID
			return ctx.Broadcast([]string{"a", "b"}, "news", ripieno.WithPriority(ripieno.PriorityHigh), ripieno.WithReplyTo(ctx.Message().ID))
		})
	})
	task := submit(t, client, oneStep(), nil)

	id := receive(t, asked)
	for range 2 {
		m := receive(t, listener.started).Message()
		equal(t, []any{m.Sender, m.Priority, m.ReplyTo, m.HopCount}, []any{"agent", ripieno.PriorityHigh, id, 1})
	}
	equal(t, firstEvent(t, task, "step.succeeded").Step, "work")
	info, err := task.Info(bounded(t))
	check(t, err)
	equal(t, info.Status, ripieno.StatusRunning)
	close(listener.open)
	equal(t, result[[]string](t, task), []string{"work:send[0]", "work:send[1]"})
}

func TestMessagesThatFailOrAreRefusedSayWhy(t *testing.T) {
	t.Parallel()
	caller := newGate()
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "agent", caller.handle, ripieno.WithDelegates("broken", "echo", "lonely"))
		ripieno.Register(w, "echo", echo[json.RawMessage])
		ripieno.Register(w, "broken", func(*ripieno.Context, any) (any, error) { return nil, ripieno.Fatal(errors.New("no luck")) })
		ripieno.Register(w, "lonely", func(ctx *ripieno.Context, _ any) (string, error) { return ctx.Send("echo", nil) }, ripieno.WithDelegates())
	})
	task := submit(t, client, oneStep(), nil)
	ctx := receive(t, caller.started)

	err := ctx.Call("broken", nil, nil)
	failsWith(t, err, "agent_error", "no luck")
	failed, _ := errors.AsType[*ripieno.Error](err)
	equal(t, failed.Step, "work:call[0]")
	failsWith(t, ctx.Call("lonely", nil, nil), "permission_denied", "it has none")
	failsWith(t, ctx.Call("echo", "text", new(int)), "", "the answer of echo does not fit")
	failsWith(t, ctx.Call("echo", func() {}, nil), "", "cannot be sent as JSON")
	failsWith(t, ctx.Call("echo", nil, nil, ripieno.WithPriority("urgent")), "", `not "urgent"`)
	steps, err := ctx.Broadcast([]string{"echo", "stranger", "echo"}, nil)
	failsWith(t, err, "permission_denied", "stranger")
	equal(t, len(steps), 1)
	close(caller.open)
	check(t, task.Result(bounded(t), nil))
}
