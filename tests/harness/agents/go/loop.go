package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"ripieno"
)

// A loop is the key `loop` of a script.
type loop struct {
	Turns, Lanes int
	Via          string
	Named        bool
	FailAt       int   `json:"fail_at"`
	HangAt       int   `json:"hang_at"`
	GateAt       int   `json:"gate_at"`
	WaitAt       []int `json:"wait_at"`
	SleepAt      []int `json:"sleep_at"`
}

// A lane is one goroutine's run of a loop.
type lane struct {
	loop
	agent
	wording string
	number  int
}

func (a agent) runLoop(ctx *ripieno.Context, l loop, wording string) ([]string, error) {
	count := max(l.Lanes, 1)
	replies, failures := make([][]string, count), make([]error, count)
	var lanes sync.WaitGroup
	for number := range count {
		lanes.Go(func() { replies[number], failures[number] = lane{l, a, cmp.Or(wording, "after"), number}.run(ctx) })
	}
	lanes.Wait()
	return slices.Concat(replies...), cmp.Or(failures...)
}

func (l lane) run(ctx *ripieno.Context) (replies []string, err error) {
	reply := "nothing"
	for turn := l.number*l.Turns + 1; turn <= (l.number+1)*l.Turns; turn++ {
		if err := l.interrupt(ctx, turn); err != nil {
			return nil, err
		}
		name, named := fmt.Sprint("turn ", turn), ctx
		if l.Named {
			named = ctx.WithKey(name)
		}
		if reply, err = l.ask(named, fmt.Sprint(ctx.TaskID(), " ", ctx.Step(), " ", l.name, " ", name, " ", l.wording, " ", reply)); err != nil {
			return nil, err
		}
		if err := named.Call("effect", map[string]any{"outputs": []string{name}, "previous": reply}, nil); err != nil {
			return nil, err
		}
		_, err := ripieno.RunStep(ctx, name, func(ctx *ripieno.Context) (any, error) {
			l.record(ctx, "stepped", fmt.Appendf(nil, "%q", name))
			if turn == l.GateAt {
				return nil, l.pass(ctx, "step")
			}
			return nil, nil
		})
		if err != nil {
			return nil, err
		}
		replies = append(replies, reply)
	}
	return replies, nil
}

func (l lane) interrupt(ctx *ripieno.Context, turn int) error {
	switch {
	case turn == l.FailAt && ctx.Attempt() == 1:
		return errors.New("the loop stumbles")
	case turn == l.HangAt && ctx.Attempt() == 1:
		l.record(ctx, "hung", nil)
		<-ctx.Done()
		return ctx.Err()
	case slices.Contains(l.WaitAt, turn):
		return ctx.Wait("go", nil)
	case slices.Contains(l.SleepAt, turn):
		return ctx.Sleep(400 * time.Millisecond)
	}
	return nil
}

func (l lane) ask(ctx *ripieno.Context, prompt string) (string, error) {
	if l.Via != "http" {
		return chat{Text: prompt, MaxTokens: 20, Stream: l.Via == "stream"}.call(ctx)
	}
	body := fmt.Sprintf(`{"model":"small","max_tokens":20,"stream":true,"messages":[{"role":"user","content":%q}]}`, prompt)
	request, err := http.NewRequestWithContext(ctx, "POST", ctx.BaseURL()+"/chat/completions", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := ripieno.HTTPClient().Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var text string
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		var chunk struct {
			Choices []struct{ Delta struct{ Content string } }
		}
		if data, _ := strings.CutPrefix(lines.Text(), "data: "); data == "[DONE]" {
			return text, nil
		} else if json.Unmarshal([]byte(data), &chunk) == nil && len(chunk.Choices) > 0 {
			text += chunk.Choices[0].Delta.Content
		}
	}
	if err := lines.Err(); err != nil {
		return "", err
	}
	return "", fmt.Errorf("the reply broke off, with the status %s", response.Status)
}
