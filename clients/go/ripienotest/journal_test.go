package ripienotest_test

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"ripieno"
	"ripieno/ripienotest"
)

func TestAFakeRunsAStepUnlessItHasItsResult(t *testing.T) {
	fake := &ripienotest.Fake{Results: map[string][]any{"write": {"recorded"}}}
	ctx := fake.Context(t)
	var results []string
	for range 2 {
		result, err := ripieno.RunStep(ctx, "write", func(ctx *ripieno.Context) (string, error) {
			_, err := ctx.WithKey("tell").Send("b", nil)
			return "new", err
		})
		equal(t, err, nil)
		results = append(results, result)
	}
	equal(t, results, []string{"recorded", "new"})
	equal(t, fake.Seen().Steps, []ripienotest.Step{{Name: "write", Result: json.RawMessage(`"new"`)}})
	equal(t, fake.Seen().Messages, []ripienotest.Sent{{Agent: "b", Input: json.RawMessage("{}"), Key: "tell"}})
}

func TestAFakeAnswersWaitsAtOnce(t *testing.T) {
	fake := &ripienotest.Fake{
		Signals:   map[string][]any{"ci": {true}},
		Answers:   []any{"try again"},
		Approvals: []any{ripieno.Verdict{Comment: "fine"}, &ripieno.Error{Code: "rejected"}},
	}
	ctx := fake.Context(t)
	var green bool
	var hint string
	equal(t, ctx.Wait("ci", &green), nil)
	equal(t, ripieno.ErrorCode(ctx.Wait("ci", nil, ripieno.WithWaitTimeout(time.Hour))), "timeout")
	equal(t, ctx.Ask("Any hint?", &hint), nil)
	equal(t, ctx.WithKey("rest").Sleep(24*time.Hour), nil)
	verdict, _ := ctx.Approval("Merge?", 1)
	_, rejection := ctx.Approval("Deploy?", nil)

	equal(t, []any{green, hint, *verdict, ripieno.ErrorCode(rejection)},
		[]any{true, "try again", ripieno.Verdict{Comment: "fine", Value: json.RawMessage("1")}, "rejected"})
	equal(t, fake.Seen().Waits, []ripienotest.Wait{
		{Kind: "signal", Text: "ci"},
		{Kind: "signal", Text: "ci", Duration: time.Hour},
		{Kind: "question", Text: "Any hint?", Schema: json.RawMessage(`{"type":"string"}`)},
		{Kind: "sleep", Duration: 24 * time.Hour, Key: "rest"},
		{Kind: "approval", Text: "Merge?", Content: json.RawMessage("1")},
		{Kind: "approval", Text: "Deploy?", Content: json.RawMessage("null")},
	})
}

func TestAFakeHasABudgetALogAndModelRoutes(t *testing.T) {
	fake := &ripienotest.Fake{
		Budget: ripieno.Remaining{Calls: new(int64(3))},
		HTTP:   http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.URL.Path) }),
	}
	ctx := fake.Context(t)
	budget, _ := ctx.Budget()
	equal(t, budget, fake.Budget)

	var passedOn strings.Builder
	ctx.Log("plain")
	slog.New(ripieno.NewLogHandler(slog.NewTextHandler(&passedOn, nil))).WarnContext(ctx, "slow")
	equal(t, fake.Seen().LogLines, []string{"plain", strings.TrimSpace(passedOn.String())})

	url, _ := ctx.SignalURL("ci")
	equal(t, url, "http://ripieno.invalid/v1/signals/ci")
	request, _ := http.NewRequestWithContext(ctx, "POST", "http://ripieno.invalid/v1/messages", nil)
	response, err := ripieno.HTTPClient().Do(request)
	equal(t, err, nil)
	path, _ := io.ReadAll(response.Body)
	equal(t, string(path), "/v1/messages")
}
