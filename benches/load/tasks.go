package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

var (
	ctx   = context.Background()
	input = map[string]string{"payload": payload}
)

func serve(url, agent string, slots int, pause time.Duration) {
	w := ripieno.NewWorker(ripieno.WithServer(url), ripieno.WithLogger(slog.New(slog.DiscardHandler)))
	ripieno.Register(w, agent, func(_ *ripieno.Context, text string) (string, error) {
		time.Sleep(pause)
		return text, nil
	}, ripieno.WithSlots(slots))
	go func() { log.Fatal(w.Run(ctx)) }()
}

// each does the work that many times, over all lanes.
func each(count int, work func(lane int)) {
	var begun atomic.Int64
	ticks := time.Tick(time.Second / time.Duration(max(*rate, 1)))
	inLanes(func(lane int) {
		for begun.Add(1) <= int64(count) {
			if *rate > 0 {
				<-ticks
			}
			work(lane)
		}
	})
}

// pipeline runs tasks of three steps. Each server has a worker and a client.
func pipeline() figures {
	var clients []*ripieno.Client
	for url := range strings.SplitSeq(*urls, ",") {
		serve(url, "echo", 1000, 0)
		clients = append(clients, must(ripieno.NewClient(ripieno.WithServer(url))))
	}
	run := func(lane int) {
		var output string
		check(clients[lane%len(clients)].Run(ctx, ripieno.PlanName("chain_3"), input, &output))
		if output != payload {
			log.Fatalf("a task gave %q", output)
		}
	}
	each(*lanes, run)
	start := time.Now()
	each(*tasks, run)
	return figures{"rate": float64(3**tasks) / time.Since(start).Seconds(), "tasks": float64(*lanes + *tasks)}
}

// submit starts tasks that wait for a person.
func submit() figures {
	client := must(ripieno.NewClient(ripieno.WithServer(*urls)))
	each(*tasks, func(int) { must(client.Submit(ctx, ripieno.PlanName("waiting"), input)) })
	return figures{}
}

// listing times the first page of all tasks, and of those that failed, of which there are none.
func listing() figures {
	service := pb.NewTaskServiceClient(dial())
	*lanes = 1
	return repeated(func() {
		must(service.ListTasks(ctx, &pb.ListTasksRequest{PageSize: 50}))
		must(service.ListTasks(ctx, &pb.ListTasksRequest{PageSize: 50, Status: pb.TaskStatus_TASK_STATUS_FAILED}))
	})
}

// crowd gives each lane a worker and a watcher, on connections of their own, and a task that takes a step a
// second. It times each event from the moment in it, which is before its commit, to its arrival.
func crowd() figures {
	const plan = "steps: {each: {for_each: '${{ input }}', concurrency: 1, agent: slow, input: '${{ item }}'}}"
	items := make([]string, int(*seconds))
	for index := range items {
		items[index] = fmt.Sprint(payload, index)
	}
	for range *lanes {
		serve(*urls, "slow", 1, time.Second)
	}
	time.Sleep(time.Duration(*lanes) * 3 * time.Millisecond)
	var steps atomic.Int64
	// The lanes start over two seconds, and only the time in which all of them run is counted.
	from := time.Now().Add(2500 * time.Millisecond)
	until := from.Add(time.Duration(len(items)-3) * time.Second)
	seen := timed(func(lane int) (delays []time.Duration) {
		time.Sleep(2 * time.Second * time.Duration(lane) / time.Duration(*lanes))
		client := must(ripieno.NewClient(ripieno.WithServer(*urls)))
		for event, err := range must(client.Submit(ctx, ripieno.PlanText(plan), items)).Events(ctx) {
			check(err)
			if event.Time.After(from) && event.Time.Before(until) {
				delays = append(delays, time.Since(event.Time))
				if event.Type == "step.succeeded" {
					steps.Add(1)
				}
			}
		}
		return delays
	})
	seen["rate"] = float64(steps.Load()) / until.Sub(from).Seconds()
	return seen
}
