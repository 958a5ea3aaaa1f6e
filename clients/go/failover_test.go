package ripieno_test

import (
	"slices"
	"sync"
	"testing"

	"ripieno"
)

func TestATaskItsWorkerAndItsWatcherSurviveAKilledServer(t *testing.T) {
	t.Parallel()
	s, g := startServer(t, ""), newGate()
	network := startRelay(t, s.address)
	w := newWorker(t, network.address)
	ripieno.Register(w, "agent", g.handle)
	runWorker(t, w)
	client := newClient(t, network.address)
	var attempt int
	ran := make(chan error, 1)
	go func() { ran <- client.Run(t.Context(), oneStep(), nil, &attempt) }()
	task := client.Task(receive(t, g.started).TaskID())

	var watched []*ripieno.Event
	for event, err := range task.Events(bounded(t)) {
		check(t, err)
		if watched = append(watched, event); event.Type == "attempt.assigned" {
			s.kill()
			network.redirect("")
			close(g.open)
			s.start()
			network.redirect(s.address)
		}
	}
	check(t, receive(t, ran))
	equal(t, attempt, 1)
	equal(t, len(g.started), 0)
	equal(t, watched, events(t, task))
}

func TestAResultLostOnTheWayIsSentAgainToTheSecondAddress(t *testing.T) {
	t.Parallel()
	s, g := startServer(t, "[server]\nlease = \"6s\""), newGate()
	network := startRelay(t, s.address)
	w := newWorker(t, network.address+","+s.address)
	ripieno.Register(w, "agent", g.handle)
	runWorker(t, w)
	task := submit(t, newClient(t, s.address), oneStep(), nil)
	ctx := receive(t, g.started)
	equal(t, ctx.BaseURL(), "http://"+network.address+"/v1")

	// The connection stays open, so only the missing heartbeats can give it away.
	network.freeze()
	close(g.open)
	equal(t, result[int](t, task), 1)
	equal(t, len(g.started), 0)
	equal(t, ctx.BaseURL(), "http://"+s.address+"/v1")
}

func TestAWorkerThatReturnsTooLateHasItsHandlerCancelled(t *testing.T) {
	t.Parallel()
	s, g := startServer(t, ""), newGate()
	network := startRelay(t, s.address)
	w := newWorker(t, network.address)
	ripieno.Register(w, "agent", g.handle)
	runWorker(t, w)
	task := submit(t, newClient(t, s.address), oneStep(), nil)
	stale := receive(t, g.started)

	network.redirect("")
	for event, err := range task.Events(bounded(t), ripieno.WithTypes("attempt.failed")) {
		check(t, err)
		equal(t, event.Error.Code, "worker_lost")
		break
	}
	network.redirect(s.address)
	receive(t, stale.Done())
	close(g.open)
	equal(t, result[int](t, task), 2)
}

func TestDeadAndFrozenAddressesArePassedOver(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	frozen := startRelay(t, s.address)
	frozen.freeze()
	addresses := deadAddress(t) + ", " + frozen.address + ", http://" + s.address
	w := newWorker(t, addresses)
	ripieno.Register(w, "agent", count)
	runWorker(t, w)

	client := newClient(t, addresses, ripieno.WithRetryWindow(0))
	equal(t, run[counts](t, client, oneStep(), article{"a b"}), counts{2})
}

func TestRunLeavesANodeThatFallsSilentAndStartsNoSecondTask(t *testing.T) {
	t.Parallel()
	s, g := startServer(t, ""), newGate()
	network := startRelay(t, s.address)
	w := newWorker(t, s.address)
	ripieno.Register(w, "agent", g.handle)
	runWorker(t, w)
	client := newClient(t, network.address+","+s.address)
	ran := make(chan error, 1)
	go func() { ran <- client.Run(t.Context(), oneStep(), nil, nil) }()
	receive(t, g.started)

	network.freeze()
	close(g.open)
	check(t, receive(t, ran))
	equal(t, len(g.started), 0)
}

func TestAWatcherLeavesANodeThatFallsSilentAndMissesNothing(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	network := startRelay(t, s.address)
	task := submit(t, newClient(t, s.address), oneStep(), nil)

	var watched []*ripieno.Event
	for event, err := range newClient(t, network.address+","+s.address).Task(task.ID()).Events(bounded(t)) {
		check(t, err)
		if watched = append(watched, event); event.Type == "step.started" {
			network.freeze()
			check(t, task.Cancel(bounded(t), ""))
		}
	}
	equal(t, watched, events(t, task))
}

func TestAServerOutOfReachIsNamedOnceTheRetryWindowIsOver(t *testing.T) {
	t.Parallel()
	address := deadAddress(t)
	err := newClient(t, address, ripieno.WithRetryWindow(0)).Run(bounded(t), echoPlan, nil, nil)
	failsWith(t, err, "unavailable", address, "connection refused")
}

func TestAnOverloadedServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := startServer(t, "[limits]\nrequests_per_second = 10")
	burst := func(client *ripieno.Client) (codes []string) {
		ctx, errs := bounded(t), make([]error, 30)
		var calls sync.WaitGroup
		for i := range errs {
			calls.Go(func() { errs[i] = client.Run(ctx, echoPlan, i, nil) })
		}
		calls.Wait()
		for _, err := range errs {
			if err != nil {
				codes = append(codes, ripieno.ErrorCode(err))
			}
		}
		return slices.Compact(codes)
	}
	equal(t, burst(newClient(t, s.address, ripieno.WithRetryWindow(0))), []string{"overloaded"})
	equal(t, burst(newClient(t, s.address)), nil)
}
