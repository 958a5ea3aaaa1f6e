package ripieno_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ripieno"
)

var errOnce = errors.New("the first attempt fails")

// counted is an agent or a step whose effect is to count its runs.
func counted(runs *atomic.Int32) func(*ripieno.Context) (int32, error) {
	return func(*ripieno.Context) (int32, error) { return runs.Add(1), nil }
}

// serveWithEffect serves handler as "agent", beside an agent "effect" that counts its runs.
func serveWithEffect[Out any](
	t *testing.T, config string, handler func(*ripieno.Context, any) (Out, error),
) (*ripieno.Client, *atomic.Int32) {
	effects := &atomic.Int32{}
	return serveAgents(t, config, func(w *ripieno.Worker) {
		ripieno.Register(w, "agent", handler)
		ripieno.Register(w, "effect", func(ctx *ripieno.Context, _ any) (int32, error) { return counted(effects)(ctx) })
	}), effects
}

func TestAStepRunsOnceAndGivesEveryAttemptTheSameValue(t *testing.T) {
	t.Parallel()
	type record struct {
		Time   time.Time
		Loose  any
		None   []int
		hidden int
	}
	var runs atomic.Int32
	values := make(chan record, 2)
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		value, err := ripieno.RunStep(ctx, "写 a/b#0", func(*ripieno.Context) (record, error) {
			return record{Time: time.Now(), Loose: int64(math.MaxInt64), hidden: int(runs.Add(1))}, nil
		})
		if values <- value; err == nil && ctx.Attempt() == 1 {
			err = errOnce
		}
		return nil, err
	})
	run[any](t, client, oneStep(), nil)

	equal(t, runs.Load(), 1)
	first := <-values
	equal(t, first, <-values)
	equal(t, fmt.Sprint(first.Loose), fmt.Sprint(math.MaxInt64))
}

func TestAStepThatFailedRunsAgainAndDoesNotTakeTheNextOnesResult(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (results []string, err error) {
		for _, item := range []string{"a", "b"} {
			result, _ := ripieno.RunStep(ctx, "item", func(*ripieno.Context) (string, error) {
				if item == "a" && ctx.Attempt() == 1 {
					return "", errOnce
				}
				return fmt.Sprint(item, ctx.Attempt()), nil
			})
			results = append(results, result)
		}
		if ctx.Attempt() == 1 {
			return nil, errOnce
		}
		return results, nil
	})
	equal(t, run[[]string](t, client, oneStep(), nil), []string{"a2", "b1"})
}

func TestCallsInsideAStepBelongToIt(t *testing.T) {
	t.Parallel()
	client, effects := serveWithEffect(t, "", func(ctx *ripieno.Context, _ any) (answers [4]int, err error) {
		// Made outside the steps, and used inside them.
		memory := ctx.Memory(ripieno.LayerWorking)
		for i, name := range []string{"finished", "interrupted"} {
			answers[i], err = ripieno.RunStep(ctx, name, func(inside *ripieno.Context) (answer int, err error) {
				brief, cancel := context.WithTimeout(inside, patience)
				defer cancel()
				if _, err := ripieno.Update(brief, memory, "n", func(n int) (int, error) { return n + 1, nil }); err != nil {
					return 0, err
				}
				if err = ctx.WithContext(brief).Call("effect", nil, &answer); err == nil && i == 1 && ctx.Attempt() == 1 {
					err = errOnce
				}
				return answer, err
			})
			if err != nil {
				return answers, err
			}
		}
		_, err = memory.Get(ctx, "n", &answers[3])
		err = errors.Join(err, ctx.Call("effect", nil, &answers[2]))
		return answers, err
	})
	equal(t, run[[4]int](t, client, oneStep(), nil), [4]int{1, 2, 3, 2})
	equal(t, effects.Load(), 3)
}

func TestAStepIsRecordedAlthoughItsDeadlineHasPassed(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (int32, error) {
		brief, cancel := context.WithCancel(ctx)
		defer cancel()
		n, err := ripieno.RunStep(ctx.WithContext(brief), "late", func(ctx *ripieno.Context) (int32, error) {
			cancel()
			return counted(&runs)(ctx)
		})
		if err == nil && ctx.Attempt() == 1 {
			err = errOnce
		}
		return n, err
	})
	equal(t, run[int](t, client, oneStep(), nil), 1)
}

func TestAStepThatCannotBeRecordedIsNotRunAgain(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	client := serveAgent(t, "", func(ctx *ripieno.Context, name string) (float64, error) {
		return ripieno.RunStep(ctx, name, func(*ripieno.Context) (float64, error) {
			runs.Add(1)
			return math.NaN(), nil
		})
	})
	for _, name := range []string{"", strings.Repeat("x", 1025)} {
		failsWith(t, client.Run(bounded(t), oneStep(), name, nil), "agent_error", "1 to 1024 bytes")
	}
	equal(t, runs.Load(), 0)
	failsWith(t, client.Run(bounded(t), oneStep(), "measure", nil), "agent_error", `"measure"`, "NaN")
	equal(t, runs.Load(), 1)
}

func TestCallsWithKeysAreFoundWhateverTheyAsk(t *testing.T) {
	t.Parallel()
	config, requests := startProvider(t)
	client, effects := serveWithEffect(t, config, func(ctx *ripieno.Context, _ any) (any, error) {
		wording := fmt.Sprint("attempt ", ctx.Attempt())
		_, chatErr := ctx.WithKey("draft").Chat("small", []ripieno.ChatMessage{{Role: "user", Content: wording}})
		callErr := ctx.WithKey("commit").Call("effect", wording, nil)
		_, sendErr := ctx.WithKey("commit").Send("effect", wording)
		if ctx.Attempt() == 1 {
			return nil, errOnce
		}
		return nil, errors.Join(chatErr, callErr, sendErr)
	})
	run[any](t, client, oneStep(), nil)
	equal(t, []int{len(requests), int(effects.Load())}, []int{1, 2})
}

func TestGoroutinesReplayInAnyOrder(t *testing.T) {
	t.Parallel()
	const lanes = 8
	client, effects := serveWithEffect(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		var group sync.WaitGroup
		failures := make([]error, lanes)
		for lane := range lanes {
			group.Go(func() {
				// The second message is the same in every lane.
				failures[lane] = errors.Join(ctx.Call("effect", lane, nil), ctx.Call("effect", nil, nil))
			})
		}
		if group.Wait(); ctx.Attempt() < 3 {
			return nil, errOnce
		}
		return nil, errors.Join(failures...)
	})
	run[any](t, client, oneStep(), nil)
	equal(t, effects.Load(), 2*lanes)
}

func TestADivergenceStopsTheStepUntilItIsResumedFresh(t *testing.T) {
	t.Parallel()
	client, effects := serveWithEffect(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		if err := ctx.Call("effect", ctx.Attempt(), nil); err != nil || ctx.Attempt() > 1 {
			return nil, err
		}
		return nil, errOnce
	})
	task := submit(t, client, oneStep(), nil)
	failsWith(t, task.Result(bounded(t), nil), "diverged")
	equal(t, effects.Load(), 1)

	check(t, task.Resume(bounded(t), ripieno.WithFresh()))
	result[any](t, task)
	equal(t, effects.Load(), 2)
}

func TestAChildIsTriedAgainOnlyIfItsFailureCausedTheHandlers(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "flaky", func(*ripieno.Context, any) (any, error) {
			if runs.Add(1) == 1 {
				return nil, ripieno.Fatal(errors.New("the disk is full"))
			}
			return nil, nil
		})
		ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (any, error) {
			if err := ctx.Call("flaky", nil, nil); err != nil {
				return nil, quietError{err}
			}
			return nil, nil
		})
	})
	run[any](t, client, oneStep(), nil)
	equal(t, runs.Load(), 2)
}

// A quietError does not repeat the message of what it wraps.
type quietError struct{ cause error }

func (quietError) Error() string   { return "it did not work" }
func (e quietError) Unwrap() error { return e.cause }

func TestAttemptsKeepTheirTracebacksAndLogLines(t *testing.T) {
	t.Parallel()
	logger := slog.New(ripieno.NewLogHandler(nil)).With("repo", "a b").WithGroup("clone")
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		ctx.Log(fmt.Sprint("attempt \xff", ctx.Attempt()))
		logger.InfoContext(ctx, "done", "files", 3)
		logger.DebugContext(ctx, "too fine")
		logger.Info("of no attempt")
		if ctx.Attempt() == 1 {
			panic("boom")
		}
		return nil, ripieno.Fatal(fmt.Errorf("cloning: %w", quietError{errors.New("no route")}))
	})
	task := submit(t, client, oneStep(), nil)
	failsWith(t, task.Result(bounded(t), nil), "agent_error", "cloning")

	attempts := collect(t, task.Attempts(bounded(t), "work"))
	first, second := attempts[0], attempts[1]
	equal(t, []any{len(attempts), first.Number, first.Status, first.Error.Message}, []any{2, 1, "failed", "panic: boom"})
	equal(t, strings.Contains(first.Traceback, "journal_test.go:"), true)
	equal(t, second.Traceback, "*fmt.wrapError: cloning: it did not work\n"+
		"caused by ripieno_test.quietError: it did not work\ncaused by *errors.errorString: no route")
	equal(t, len(second.LogLines), 2)
	equal(t, second.LogLines[0], "attempt \uFFFD2")
	_, logged, _ := strings.Cut(second.LogLines[1], " ")
	equal(t, logged, `level=INFO msg=done repo="a b" clone.files=3`)
}

func TestAHandlerReadsItsBudgetAndAClientListsItsCalls(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (left []int64, err error) {
		for range 2 {
			budget, err := ctx.Budget()
			if err != nil {
				return nil, err
			}
			left = append(left, *budget.Calls)
			if _, err := ctx.Chat("small", hello); err != nil {
				return nil, err
			}
		}
		return left, nil
	})
	task := submit(t, client, oneStep("budget: {calls: 5}"), nil)
	equal(t, result[[]int](t, task), []int{5, 4})

	calls := collect(t, task.Calls(bounded(t), "work"))
	equal(t, []any{len(calls), calls[1].Step, calls[1].Attempt, calls[1].ModelCall.Charge}, []any{2, "work", 1, charge})
	equal(t, strings.Contains(string(calls[1].Request.JSON), "hello") && strings.Contains(string(calls[1].Reply.JSON), "你好"), true)
}

func TestAStepsErrorThatTheHandlerWentPastIsReplayed(t *testing.T) {
	t.Parallel()
	declined := errors.New("the card was declined")
	var charges, invoices atomic.Int32
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (any, error) {
		_, err := ripieno.RunStep(ctx, "charge", func(*ripieno.Context) (int32, error) {
			return charges.Add(1), fmt.Errorf("charging: %w", declined)
		})
		if errors.Is(err, declined) {
			_, err = ripieno.RunStep(ctx, "invoice", counted(&invoices))
		}
		if err == nil && ctx.Attempt() == 1 {
			err = errOnce
		}
		return nil, err
	})
	run[any](t, client, oneStep(), nil)

	equal(t, charges.Load(), 1)
	equal(t, invoices.Load(), 1)
}
