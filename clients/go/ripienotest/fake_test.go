package ripienotest_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"ripieno"
	"ripieno/ripienotest"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestAFakeAnswersAndRecordsAllThatAHandlerDoes(t *testing.T) {
	fake := &ripienotest.Fake{
		Agents:  map[string]ripienotest.Func{"loud": ripienotest.Typed(func(in string) (string, error) { return strings.ToUpper(in), nil })},
		Tools:   map[string]ripienotest.Func{"time.now": func(json.RawMessage) (any, error) { return 9007199254740993, nil }},
		Replies: []any{"你好"},
		Memory:  map[ripieno.Layer]map[string]any{ripieno.LayerProject: {"n": 1, "old": true}},
	}
	ctx := fake.Context(t)
	messages := []ripieno.ChatMessage{{Role: "user", Content: "hi"}}

	var loud string
	var now any
	equal(t, ctx.Call("loud", "a", &loud), nil)
	steps, _ := ctx.Broadcast([]string{"b"}, nil, ripieno.WithPriority(ripieno.PriorityHigh), ripieno.WithReplyTo(ctx.Message().ID))
	equal(t, ctx.Tool("time.now", nil, &now), nil)
	tools, _ := ctx.Tools()
	reply, _ := ctx.ChatStream("small", messages, func(delta string) error {
		ctx.Stream(delta + "|")
		return nil
	}, ripieno.WithMaxTokens(5), ripieno.WithField("seed", 7))
	project := ctx.Memory(ripieno.LayerProject)
	n, _ := ripieno.Update(ctx, project, "n", func(n int) (int, error) { return n + 1, nil })
	equal(t, project.Delete(ctx, "old"), nil)
	ctx.Progress("half", 0.5)
	ctx.Progress("on", -1)
	ctx.Cite("words", "input:")
	ctx.Confidence(ripieno.ConfidenceQuoted)

	equal(t, []any{loud, steps, now, tools[0].Name, reply.Text, n},
		[]any{"A", []string{"step:send[1]"}, json.Number("9007199254740993"), "time.now", "你好", 2})
	equal(t, fake.Seen(), ripienotest.Seen{
		Messages: []ripienotest.Sent{
			{Agent: "loud", Input: json.RawMessage(`"a"`), Wait: true},
			{Agent: "b", Input: json.RawMessage(`{}`), Priority: ripieno.PriorityHigh, ReplyTo: "task/1"},
		},
		ToolCalls:  []ripienotest.ToolCall{{Name: "time.now", Arguments: json.RawMessage(`{}`)}},
		Chats:      []ripienotest.Chat{{Model: "small", Messages: messages, MaxTokens: 5, Fields: map[string]json.RawMessage{"seed": []byte("7")}}},
		Memory:     map[ripieno.Layer]map[string]json.RawMessage{"working": {}, "project": {"n": []byte("2")}, "knowledge": {}},
		Citations:  []ripienotest.Citation{{Text: "words", URI: "input:"}},
		Confidence: ripieno.ConfidenceQuoted,
		Progress:   []ripienotest.Progress{{Text: "half", Fraction: 0.5}, {Text: "on", Fraction: -1}},
		Streamed:   "你|好|",
	})
}

func TestAFakeDescribesTheAssignment(t *testing.T) {
	feedback := &ripieno.Feedback{Output: json.RawMessage("1"), Issues: []ripieno.Issue{{Item: "size", Detail: "small"}}}
	ctx := (&ripienotest.Fake{TaskID: "t", Step: "s", Attempt: 2, Feedback: feedback, Metadata: map[string]string{"a": "b"}}).Context(t)
	equal(t, []any{ctx.TaskID(), ctx.Step(), ctx.Attempt(), ctx.Feedback(), ctx.Message().Metadata["a"]}, []any{"t", "s", 2, feedback, "b"})
}

func TestFailuresReachTheHandlerWithTheirCodes(t *testing.T) {
	broken := func(json.RawMessage) (any, error) { return nil, errors.New("broken") }
	ctx := (&ripienotest.Fake{
		Agents:  map[string]ripienotest.Func{"broken": broken, "typed": ripienotest.Typed(func(n int) (int, error) { return n, nil })},
		Tools:   map[string]ripienotest.Func{"broken": broken},
		Replies: []any{&ripieno.Error{Code: "budget_exhausted"}},
	}).Context(t)
	_, chat := ctx.Chat("small", nil)
	_, put := ctx.Memory(ripieno.LayerWorking).Put(ctx, "k", 1, ripieno.IfVersion(3))

	var codes []string
	for _, err := range []error{ctx.Call("broken", nil, nil), ctx.Call("typed", "x", nil), ctx.Tool("broken", nil, nil), chat, put} {
		codes = append(codes, ripieno.ErrorCode(err))
	}
	equal(t, codes, []string{"agent_error", "invalid_input", "tool_error", "budget_exhausted", "conflict"})
}

type complaints struct {
	testing.TB
	said []string
}

func (c *complaints) Error(arguments ...any) { c.said = append(c.said, fmt.Sprint(arguments...)) }

func TestAnUnforeseenCallFailsTheTestEvenIfItsErrorIsDropped(t *testing.T) {
	test := &complaints{TB: t}
	ctx := new(ripienotest.Fake).Context(test)
	ctx.Call("a", nil, nil)
	ctx.Tool("b", nil, nil)
	ctx.Chat("small", nil)
	equal(t, test.said, []string{
		`ripienotest: Agents has no "a"`, `ripienotest: Tools has no "b"`, "ripienotest: Replies has no string or error for model call 1",
	})
}

func TestTheContextsOfOneFakeShareItsMemory(t *testing.T) {
	fake := new(ripienotest.Fake)
	var handlers sync.WaitGroup
	for range 20 {
		ctx := fake.Context(t)
		handlers.Go(func() {
			ripieno.Update(ctx, ctx.Memory(ripieno.LayerWorking), "n", func(n int) (int, error) { return n + 1, nil })
		})
	}
	handlers.Wait()
	equal(t, string(fake.Seen().Memory[ripieno.LayerWorking]["n"]), "20")
}

func TestAFakeGivesAToolsResultAsContentBlocks(t *testing.T) {
	echo := func(arguments json.RawMessage) (any, error) { return arguments, nil }
	ctx := (&ripienotest.Fake{Tools: map[string]ripienotest.Func{"a.echo": echo}}).Context(t)

	for result, want := range map[string]string{
		`"noon"`:             `{"text":"noon","type":"text"}`,
		`{"n":1}`:            `{"text":"{\"n\":1}","type":"text"}`,
		`[{"type":"image"}]`: `{"type":"image"}`,
	} {
		blocks, err := ctx.ToolContent("a.echo", json.RawMessage(result))
		equal(t, err, nil)
		equal(t, blocks, []json.RawMessage{json.RawMessage(want)})
	}
}
