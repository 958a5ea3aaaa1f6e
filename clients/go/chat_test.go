package ripieno_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"ripieno"
)

const usage = `"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15}`

// At the prices of startProvider.
var charge = ripieno.Amount{Tokens: 15, NanoUSD: 10*1000 + 5*2000, Calls: 1}

var hello = []ripieno.ChatMessage{{Role: "user", Content: "hello"}}

// startProvider returns the config of a model "small" that always says "你好", and the requests that
// reach it. With a request field "stall", its stream stops after the first piece.
func startProvider(t *testing.T) (config string, requests chan map[string]any) {
	requests = make(chan map[string]any, 100)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]any
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			t.Error(err)
		}
		requests <- request
		if request["stream"] != true {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"model":"smol-1","choices":[{"index":0,"finish_reason":"stop",
				"message":{"role":"assistant","content":"你好","reasoning_content":"A greeting."}}],%s}`, usage)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		chunk := func(fields string) {
			fmt.Fprintf(w, "data: {\"model\":\"smol-1\",%s}\n\n", fields)
			w.(http.Flusher).Flush()
		}
		chunk(`"choices":[{"index":0,"delta":{"role":"assistant","content":"你"}}]`)
		if request["stall"] == true {
			select {
			case <-r.Context().Done():
			case <-t.Context().Done():
			}
			return
		}
		chunk(`"choices":[{"index":0,"delta":{"content":"好"},"finish_reason":"stop"}]`)
		chunk(`"choices":[],` + usage)
		io.WriteString(w, "data: [DONE]\n\n")
	}))
	t.Cleanup(provider.Close)
	return fmt.Sprintf(`
[providers.scripted]
base_url = "%s/v1"
[models.small]
provider = "scripted"
usd_per_mtok = { input = 1, output = 2 }
[models.unpriced]
provider = "scripted"
[models.forbidden]
provider = "scripted"
[agents.agent]
allow_models = ["small", "unpriced"]
`, provider.URL), requests
}

func spent(t *testing.T, task *ripieno.Task) ripieno.Amount {
	info, err := task.Info(bounded(t))
	check(t, err)
	return info.Spent
}

func TestChatSendsItsOptionsAndIsChargedToTheTask(t *testing.T) {
	t.Parallel()
	config, requests := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (*ripieno.Reply, error) {
		return ctx.Chat("small", hello, ripieno.WithMaxTokens(20), ripieno.WithTemperature(0), ripieno.WithField("seed", 7))
	})
	task := submit(t, client, oneStep(), nil)

	reply := result[ripieno.Reply](t, task)
	equal(t, []any{reply.Text, reply.FinishReason, reply.Call.ModelVersion, reply.Call.Charge}, []any{"你好", "stop", "smol-1", charge})
	equal(t, spent(t, task), charge)
	request := <-requests
	equal(t, []any{request["max_tokens"], request["temperature"], request["seed"], request["messages"]},
		[]any{20.0, 0.0, 7.0, []any{map[string]any{"role": "user", "content": "hello"}}})
}

func TestAReplysMessageTakesItsReasoningBackToTheModel(t *testing.T) {
	t.Parallel()
	config, requests := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (*ripieno.Reply, error) {
		reply, err := ctx.Chat("small", hello)
		if err != nil {
			return nil, err
		}
		return ctx.Chat("small", []ripieno.ChatMessage{hello[0], reply.Message, hello[0]})
	})

	result[ripieno.Reply](t, submit(t, client, oneStep(), nil))
	<-requests
	equal(t, (<-requests)["messages"].([]any)[1],
		any(map[string]any{"role": "assistant", "content": "你好", "reasoning_content": "A greeting."}))
}

func TestChatStreamGivesThePiecesAndThenTheReply(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) ([]string, error) {
		pieces := ""
		reply, err := ctx.ChatStream("small", hello, func(delta string) error {
			pieces += delta
			return nil
		})
		if err != nil {
			return nil, err
		}
		return []string{pieces, reply.Text}, nil
	})
	task := submit(t, client, oneStep(), nil)
	equal(t, result[[]string](t, task), []string{"你好", "你好"})
	equal(t, spent(t, task), charge)
}

func TestAStreamIsLeftByAnErrorOrByADerivedContext(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) ([]bool, error) {
		enough, stall := errors.New("enough"), ripieno.WithField("stall", true)
		_, declined := ctx.ChatStream("small", hello, func(string) error { return enough }, stall)
		derived, cancel := context.WithCancel(ctx)
		defer cancel()
		_, cancelled := ctx.WithContext(derived).ChatStream("small", hello, func(string) error { cancel(); return nil }, stall)
		return []bool{declined == enough, errors.Is(cancelled, context.Canceled)}, nil
	})
	equal(t, run[[]bool](t, client, oneStep(), nil), []bool{true, true})
}

func TestAStreamThatBreaksAfterItsFirstPieceIsNotSentAgain(t *testing.T) {
	t.Parallel()
	config, requests := startProvider(t)
	s := startServer(t, config)
	network := startRelay(t, s.address)
	w := newWorker(t, network.address)
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (string, error) {
		cut := func(string) error { network.redirect(s.address); return nil }
		_, err := ctx.ChatStream("small", hello, cut, ripieno.WithField("stall", true))
		return ripieno.ErrorCode(err), nil
	})
	runWorker(t, w)

	equal(t, run[string](t, newClient(t, s.address), oneStep(), nil), "unavailable")
	equal(t, len(requests), 1)
}

func TestAFinalRefusalFailsTheStepWithItsCodeAndNoRetry(t *testing.T) {
	t.Parallel()
	config, requests := startProvider(t)
	client := serveAgent(t, config+"tpm = 100_000", func(ctx *ripieno.Context, in struct {
		Model  string
		Tokens int
	}) (any, error) {
		_, err := ctx.Chat(in.Model, hello, ripieno.WithMaxTokens(in.Tokens))
		return nil, fmt.Errorf("asking: %w", err)
	})
	for code, c := range map[string]struct {
		model, budget string
		tokens        int
	}{
		"budget_exhausted":  {"small", "{tokens: 5}", 10},
		"permission_denied": {"forbidden", "{calls: 9}", 10},
		"unbounded_call":    {"unpriced", "{usd: 1}", 10},
		"limit_exceeded":    {"small", "{calls: 9}", 200_000},
	} {
		task := submit(t, client, oneStep("budget: "+c.budget), map[string]any{"Model": c.model, "Tokens": c.tokens})
		failsWith(t, task.Result(bounded(t), nil), code, "asking")
		equal(t, len(events(t, task, ripieno.WithTypes("attempt.assigned"))), 1)
	}
	equal(t, len(requests), 0)
}

func TestAnyHTTPClientIsChargedThroughBaseURLAndAPIKey(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (int, error) {
		body := strings.NewReader(`{"model":"small","messages":[{"role":"user","content":"hello"}]}`)
		request, err := http.NewRequestWithContext(ctx, "POST", ctx.BaseURL()+"/chat/completions", body)
		if err != nil {
			return 0, err
		}
		request.Header.Set("Authorization", "Bearer "+ctx.APIKey())
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		return response.StatusCode, nil
	})
	task := submit(t, client, oneStep(), nil)
	equal(t, result[int](t, task), http.StatusOK)
	equal(t, spent(t, task), charge)
}
