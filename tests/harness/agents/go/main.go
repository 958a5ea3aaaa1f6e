// The test agents on the Go SDK. harness/workers.py says what they do.
//
// Usage: testworker AGENTS_JSON JOURNAL GATES
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"ripieno"
)

type options struct {
	Slots   int
	Retries *int
	Timeout float64
	Version string
	Script  json.RawMessage
}

type script struct {
	Progress    string
	Stream      []string
	Chat        *chat
	Loop        *loop
	Wording     string
	Run         string
	Sleep       float64
	Gate, Block string
	Fail        string
	Fatal       bool
	FailUntil   int `json:"fail_until"`
	Output      json.RawMessage
	Outputs     []json.RawMessage
	OutputBytes int `json:"output_bytes"`
}

type chat struct {
	Model, Text string
	MaxTokens   int `json:"max_tokens"`
	Stream      bool
}

type agent struct {
	name     string
	defaults json.RawMessage
	journal  *os.File
	gates    string
}

func main() {
	var agents map[string]options
	if err := json.Unmarshal([]byte(os.Args[1]), &agents); err != nil {
		log.Fatal(err)
	}
	journal, err := os.OpenFile(os.Args[2], os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		log.Fatal(err)
	}
	worker := ripieno.NewWorker()
	for name, given := range agents {
		settings := []ripieno.AgentOption{ripieno.WithSlots(given.Slots), ripieno.WithVersion(given.Version)}
		if given.Retries != nil {
			settings = append(settings, ripieno.WithRetries(*given.Retries))
		}
		if given.Timeout != 0 {
			settings = append(settings, ripieno.WithTimeout(seconds(given.Timeout)))
		}
		ripieno.Register(worker, name, agent{name, given.Script, journal, os.Args[3]}.handle, settings...)
	}
	if err := worker.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// handle takes `any`, so that an echo passes through the SDK's own decoding and encoding.
func (a agent) handle(ctx *ripieno.Context, input any) (any, error) {
	text, err := json.Marshal(input)
	if err != nil {
		return nil, err
	}
	var todo script
	for _, source := range [][]byte{a.defaults, text} {
		if bytes.HasPrefix(source, []byte("{")) {
			if err := json.Unmarshal(source, &todo); err != nil {
				return nil, err
			}
		}
	}
	if len(text) > 4096 {
		text = nil
	}
	a.record(ctx, "started", text)
	output, err := a.follow(ctx, todo, input)
	switch {
	case err == nil:
		a.record(ctx, "finished", text)
	case ctx.Err() != nil:
		a.record(ctx, "cancelled", text)
	default:
		a.record(ctx, "failed", text)
	}
	return output, err
}

func (a agent) follow(ctx *ripieno.Context, todo script, output any) (any, error) {
	if todo.Progress != "" {
		ctx.Progress(todo.Progress, 0.5)
	}
	for _, delta := range todo.Stream {
		ctx.Stream(delta)
	}
	if todo.Chat != nil {
		text, err := todo.Chat.call(ctx)
		if err != nil {
			return nil, err
		}
		output = text
	}
	if todo.Loop != nil {
		replies, err := a.runLoop(ctx, *todo.Loop, todo.Wording)
		if err != nil {
			return nil, err
		}
		output = replies
	}
	if todo.Run != "" {
		client, err := ripieno.NewClient()
		if err != nil {
			return nil, err
		}
		defer client.Close()
		if err := client.Run(ctx, ripieno.PlanText(todo.Run), nil, &output); err != nil {
			return nil, err
		}
	}
	if err := sleep(ctx, seconds(todo.Sleep)); err != nil {
		return nil, err
	}
	if err := a.pass(ctx, todo.Gate); err != nil {
		return nil, err
	}
	if err := a.pass(context.Background(), todo.Block); err != nil {
		return nil, err
	}
	failing := todo.Fail != "" && (todo.FailUntil == 0 || ctx.Attempt() <= todo.FailUntil)
	switch {
	case failing && todo.Fatal:
		return nil, ripieno.Fatal(errors.New(todo.Fail))
	case failing:
		return nil, errors.New(todo.Fail)
	case todo.Outputs != nil:
		return todo.Outputs[min(ctx.Attempt(), len(todo.Outputs))-1], nil
	case todo.OutputBytes != 0:
		return strings.Repeat("x", todo.OutputBytes-2), nil
	case todo.Output != nil:
		return todo.Output, nil
	}
	return output, nil
}

func (c chat) call(ctx *ripieno.Context) (string, error) {
	if c.Model == "" {
		c.Model = "small"
	}
	if c.Text == "" {
		c.Text = "hello"
	}
	messages := []ripieno.ChatMessage{{Role: "user", Content: c.Text}}
	var settings []ripieno.ChatOption
	if c.MaxTokens != 0 {
		settings = append(settings, ripieno.WithMaxTokens(c.MaxTokens))
	}
	if c.Stream {
		var text strings.Builder
		_, err := ctx.ChatStream(c.Model, messages, func(delta string) error {
			_, err := text.WriteString(delta)
			return err
		}, settings...)
		return text.String(), err
	}
	reply, err := ctx.Chat(c.Model, messages, settings...)
	if err != nil {
		return "", err
	}
	return reply.Text, nil
}

func (a agent) pass(ctx context.Context, gate string) error {
	for gate != "" {
		if _, err := os.Stat(filepath.Join(a.gates, gate)); err == nil {
			break
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (a agent) record(ctx *ripieno.Context, event string, input json.RawMessage) {
	metadata := ctx.Message().Metadata
	if metadata == nil {
		metadata = map[string]string{}
	}
	// Encode makes one write a line, so that lines of several processes do not mix.
	err := json.NewEncoder(a.journal).Encode(map[string]any{
		"event":           event,
		"time":            float64(time.Now().UnixMicro()) / 1e6,
		"pid":             os.Getpid(),
		"agent":           a.name,
		"task_id":         ctx.TaskID(),
		"step":            ctx.Step(),
		"attempt":         ctx.Attempt(),
		"idempotency_key": ctx.IdempotencyKey(),
		"key_digest":      fmt.Sprintf("%x", sha256.Sum256([]byte(ctx.APIKey()))),
		"feedback":        ctx.Feedback(),
		"metadata":        metadata,
		"input":           input,
	})
	if err != nil {
		log.Fatal(err)
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func seconds(count float64) time.Duration {
	return time.Duration(count * float64(time.Second))
}
