// The pipeline on River: chains of three jobs, in which each inserts the next. Prints its steps a second.
//
// Usage: river POSTGRES_URL CHAINS
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const (
	lanes = 64
	steps = 3
)

var (
	ctx     = context.Background()
	payload = strings.Repeat("x", 200)
)

type step struct {
	Lane    int    `json:"lane"`
	Number  int    `json:"number"`
	Payload string `json:"payload"`
}

func (step) Kind() string { return "step" }

type worker struct {
	river.WorkerDefaults[step]
	outputs [lanes]chan string
}

func (w *worker) Work(ctx context.Context, job *river.Job[step]) error {
	next := job.Args
	if next.Number == steps {
		w.outputs[next.Lane] <- next.Payload
		return nil
	}
	next.Number++
	_, err := river.ClientFromContext[pgx.Tx](ctx).Insert(ctx, next, nil)
	return err
}

func main() {
	chains := must(strconv.Atoi(os.Args[2]))
	driver := riverpgxv5.New(must(pgxpool.New(ctx, os.Args[1])))
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	migrator := must(rivermigrate.New(driver, &rivermigrate.Config{Logger: logger}))
	must(migrator.Migrate(ctx, rivermigrate.DirectionUp, nil))

	echo, workers := &worker{}, river.NewWorkers()
	for lane := range lanes {
		echo.outputs[lane] = make(chan string, 1)
	}
	river.AddWorker(workers, echo)
	client := must(river.NewClient(driver, &river.Config{
		// With the defaults of 100 ms and 1 s, it would mostly wait.
		FetchCooldown:     time.Millisecond,
		FetchPollInterval: 10 * time.Millisecond,
		Logger:            logger,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 256}},
		Workers:           workers,
	}))
	if err := client.Start(ctx); err != nil {
		log.Fatal(err)
	}

	run(client, echo, lanes)
	start := time.Now()
	run(client, echo, chains)
	fmt.Println(float64(steps*chains) / time.Since(start).Seconds())
}

func run(client *river.Client[pgx.Tx], echo *worker, chains int) {
	var begun atomic.Int64
	var group sync.WaitGroup
	for lane := range lanes {
		group.Go(func() {
			for begun.Add(1) <= int64(chains) {
				must(client.Insert(ctx, step{Lane: lane, Number: 1, Payload: payload}, nil))
				if output := <-echo.outputs[lane]; output != payload {
					log.Fatalf("a chain gave %q", output)
				}
			}
		})
	}
	group.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
