package ripieno_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"ripieno"
)

var models = ripieno.HTTPClient()

// A libraryError is like those of OpenAI's and Anthropic's libraries.
type libraryError struct{ body string }

func (e libraryError) Error() string   { return "the request failed" }
func (e libraryError) RawJSON() string { return e.body }

// complete posts as such a library does: to a host of its own, and with a key of its own.
func complete(ctx context.Context, address, prompt string) (string, error) {
	body := fmt.Sprintf(`{"model":"small","messages":[{"role":"user","content":%q}]}`, prompt)
	request, err := http.NewRequestWithContext(ctx, "POST", "http://"+address+"/proxy/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Api-Key", "the provider's")
	response, err := models.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = libraryError{string(reply)}
	}
	return string(reply), err
}

func TestTheHTTPClientsCallsAreChargedToTheAttemptAndReplayed(t *testing.T) {
	t.Parallel()
	config, requests := startProvider(t)
	elsewhere := deadAddress(t)
	client, _ := serveWithEffect(t, config, func(ctx *ripieno.Context, _ any) (string, error) {
		_, first := complete(ctx, elsewhere, "hello")
		_, again := complete(ctx, elsewhere, "hello")
		reply, named := complete(ctx.WithKey("草稿 1"), elsewhere, fmt.Sprint(ctx.Attempt()))
		err := errors.Join(first, again, named, ctx.Call("effect", nil, nil))
		if err == nil && ctx.Attempt() == 1 {
			err = errOnce
		}
		return reply, err
	})
	task := submit(t, client, oneStep(), nil)

	equal(t, strings.Contains(result[string](t, task), "你好"), true)
	equal(t, []any{len(requests), spent(t, task).Calls}, []any{3, int64(3)})
}

func TestALibrarysErrorPassesOnAFinalRefusal(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	elsewhere := deadAddress(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (any, error) {
		for {
			if _, err := complete(ctx, elsewhere, "hello"); err != nil {
				return nil, fmt.Errorf("drafting: %w", err)
			}
		}
	})
	task := submit(t, client, oneStep("budget: {calls: 1}"), nil)
	failsWith(t, task.Result(bounded(t), nil), "budget_exhausted")
	equal(t, len(events(t, task, ripieno.WithTypes("attempt.assigned"))), 1)
}

func TestTheHTTPClientRefusesOutsideAHandler(t *testing.T) {
	t.Parallel()
	_, err := complete(bounded(t), deadAddress(t), "hello")
	failsWith(t, err, "", "only in a handler")
}
