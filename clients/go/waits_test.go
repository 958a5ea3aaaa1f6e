package ripieno_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ripieno"
)

const suspendSoon = "[server]\nsuspend_after = \"100ms\"\n"

func statuses(t *testing.T, task *ripieno.Task) (all []string) {
	for _, attempt := range collect(t, task.Attempts(bounded(t), "work")) {
		all = append(all, attempt.Status)
	}
	return all
}

func TestSignalsAreKeptInOrderAndAnIDCountsOnce(t *testing.T) {
	t.Parallel()
	sent := make(chan struct{})
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (values [2]string, err error) {
		<-sent
		if err := errors.Join(ctx.Wait("ci", &values[0]), ctx.Wait("ci", &values[1])); err != nil {
			return values, err
		}
		if err := ctx.Wait("ci", nil, ripieno.WithWaitTimeout(10*time.Millisecond)); ripieno.ErrorCode(err) != "timeout" {
			return values, ripieno.Fatal(errors.Join(errors.New("the third wait did not time out"), err))
		}
		return values, ctx.Sleep(time.Millisecond)
	})
	task := submit(t, client, oneStep(), nil)
	check(t, task.Signal(bounded(t), "ci", "red", ripieno.WithSignalID("1")))
	check(t, task.Signal(bounded(t), "ci", "red", ripieno.WithSignalID("1")))
	check(t, task.Signal(bounded(t), "ci", "green"))
	close(sent)

	equal(t, result[[]string](t, task), []string{"red", "green"})
	equal(t, statuses(t, task), []string{"succeeded"})
	failsWith(t, task.Signal(bounded(t), "ci", nil), "failed_precondition")
}

func TestALongWaitLeavesTheWorkerAndASignalURLBringsItBack(t *testing.T) {
	t.Parallel()
	urls, left := make(chan string, 2), make(chan []error, 1)
	var runs atomic.Int32
	client := serveAgent(t, suspendSoon, func(ctx *ripieno.Context, _ any) (green bool, err error) {
		url, err := ctx.SignalURL("ci")
		if err != nil {
			return false, err
		}
		urls <- url
		if err = ctx.Wait("ci", &green); err != nil {
			_, cleaning := ripieno.RunStep(ctx.WithContext(context.WithoutCancel(ctx)), "clean up", counted(&runs))
			left <- []error{err, context.Cause(ctx), cleaning}
		}
		return green, ripieno.Fatal(err)
	})
	task := submit(t, client, oneStep("retries: 0"), nil)
	firstEvent(t, task, "attempt.suspended")
	equal(t, receive(t, left), []error{ripieno.ErrReleased, ripieno.ErrReleased, ripieno.ErrReleased})

	url := <-urls
	response, err := http.Post(url, "application/json", strings.NewReader("true"))
	check(t, err)
	response.Body.Close()
	equal(t, response.StatusCode/100, 2)
	equal(t, result[bool](t, task), true)
	equal(t, []any{<-urls, runs.Load(), statuses(t, task)}, []any{url, int32(0), []string{"suspended", "succeeded"}})
}

func TestAQuestionRefusesAnAnswerOfAnotherType(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (answer counts, err error) {
		err = ctx.Ask("How long?", &answer)
		return answer, err
	})
	task := submit(t, client, oneStep(), nil)
	asked := firstEvent(t, task, "question.asked").Approval
	equal(t, []any{asked.Kind, asked.Question, strings.Contains(string(asked.Schema.JSON), "words")}, []any{"question", "How long?", true})

	failsWith(t, task.Answer(bounded(t), "", "short"), "invalid_argument")
	check(t, task.Answer(bounded(t), "", counts{7}, ripieno.WithApprovalID(asked.ID)))
	equal(t, result[counts](t, task), counts{7})
}

func TestAnApproverEditsOrRejectsWhatAHandlerShows(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (*ripieno.Verdict, error) {
		return ctx.Approval("Refund?", 90)
	})
	edited, rejected := submit(t, client, oneStep(), nil), submit(t, client, oneStep(), nil)
	asked := firstEvent(t, edited, "approval.requested").Approval
	equal(t, []any{asked.Kind, string(asked.Content.JSON)}, []any{"handler", "90"})
	check(t, edited.Approve(bounded(t), asked.Step, ripieno.WithValue(100), ripieno.WithComment("loyal")))
	equal(t, result[ripieno.Verdict](t, edited), ripieno.Verdict{Comment: "loyal", Value: json.RawMessage("100")})

	check(t, rejected.Reject(bounded(t), firstEvent(t, rejected, "approval.requested").Approval.Step))
	failsWith(t, rejected.Result(bounded(t), nil), "rejected")
	equal(t, statuses(t, rejected), []string{"failed"})
}

func TestAWaitThatIsGivenUpTakesNoSignalOnAnyAttempt(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, suspendSoon, func(ctx *ripieno.Context, _ any) (value string, err error) {
		// Several times suspend_after, so that it has to turn offers down.
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if err := ctx.WithContext(brief).Wait("ci", nil); !errors.Is(err, context.DeadlineExceeded) {
			return "", ripieno.Fatal(errors.Join(errors.New("the first wait did not reach its deadline"), err))
		}
		err = ctx.Wait("ci", &value)
		return value, err
	})
	task := submit(t, client, oneStep(), nil)
	firstEvent(t, task, "wait.abandoned")
	firstEvent(t, task, "attempt.suspended")
	check(t, task.Signal(bounded(t), "ci", "green"))

	equal(t, result[string](t, task), "green")
	equal(t, statuses(t, task), []string{"suspended", "succeeded"})
}
