package ripienotest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
	"ripieno/internal/jsonvalue"
)

// A standIn is the host of one of a Fake's contexts.
type standIn struct {
	*Fake
	t    testing.TB
	step string
}

// unforeseen fails the test even if the handler swallows the error.
func (s standIn) unforeseen(format string, arguments ...any) error {
	err := fmt.Errorf("ripienotest: "+format, arguments...)
	s.t.Error(err)
	return err
}

func (s standIn) record(change func(*Seen)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.seen)
}

func (s standIn) BaseURL() string {
	s.unforeseen("a Fake has no BaseURL; its Replies answer Chat and ChatStream")
	return ""
}

func (s standIn) Report(live *pb.Progress) {
	s.record(func(seen *Seen) {
		switch {
		case live.Delta != "":
			seen.Streamed += live.Delta
		case live.Fraction == nil:
			seen.Progress = append(seen.Progress, Progress{live.Text, -1})
		default:
			seen.Progress = append(seen.Progress, Progress{live.Text, *live.Fraction})
		}
	})
}

func (s standIn) Cite(citation *pb.Citation) {
	s.record(func(seen *Seen) { seen.Citations = append(seen.Citations, Citation{citation.Text, citation.Uri}) })
}

func (s standIn) Declare(level pb.Confidence) {
	s.record(func(seen *Seen) { seen.Confidence = word[ripieno.Confidence](level) })
}

func (s standIn) Chat(ctx context.Context, c *pb.Conversation) (*pb.Reply, error) {
	chat := Chat{Model: c.Model, MaxTokens: int(c.MaxTokens), Temperature: c.Temperature, Key: c.Place.GetKey()}
	err := errors.Join(ctx.Err(), jsonvalue.Decode(c.MessagesJson, &chat.Messages))
	if err == nil && c.OptionsJson != "" {
		err = jsonvalue.Decode(c.OptionsJson, &chat.Fields)
	}
	if err != nil {
		return nil, err
	}
	var count int
	s.record(func(seen *Seen) {
		seen.Chats = append(seen.Chats, chat)
		count = len(seen.Chats)
	})
	if count <= len(s.Replies) {
		switch reply := s.Replies[count-1].(type) {
		case string:
			return &pb.Reply{Text: reply, FinishReason: "stop"}, nil
		case error:
			return nil, reply
		}
	}
	return nil, s.unforeseen("Replies has no string or error for model call %d", count)
}

// StreamChat gives a character at a time, as a handler must not count on where the pieces end.
func (s standIn) StreamChat(ctx context.Context, c *pb.Conversation, onDelta func(string) error) (*pb.Reply, error) {
	reply, err := s.Chat(ctx, c)
	for _, character := range reply.GetText() {
		if err := onDelta(string(character)); err != nil {
			return nil, err
		}
	}
	return reply, err
}

func (s standIn) SendMessage(ctx context.Context, r *pb.SendMessageRequest) (*pb.SendMessageResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	sent := Sent{Agent: r.Agent, Input: json.RawMessage(r.InputJson), Wait: r.Wait, ReplyTo: r.ReplyTo, Key: r.Place.GetKey()}
	if r.Priority != pb.Priority_PRIORITY_UNSPECIFIED {
		sent.Priority = word[ripieno.Priority](r.Priority)
	}
	s.record(func(seen *Seen) { seen.Messages = append(seen.Messages, sent) })
	if !r.Wait {
		return &pb.SendMessageResponse{Step: s.child("send")}, nil
	}
	response := &pb.SendMessageResponse{Step: s.child("call")}
	if s.Agents[r.Agent] == nil {
		return nil, s.unforeseen("Agents has no %q", r.Agent)
	}
	response.OutputJson, response.Error = answer(s.Agents[r.Agent], r.InputJson, "agent_error")
	return response, nil
}

func (s standIn) CallTool(ctx context.Context, r *pb.CallToolRequest) (*pb.CallToolResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.record(func(seen *Seen) {
		seen.ToolCalls = append(seen.ToolCalls, ToolCall{Name: r.Name, Arguments: json.RawMessage(r.ArgumentsJson), Key: r.Place.GetKey()})
	})
	response := &pb.CallToolResponse{Step: s.child("tool")}
	if s.Tools[r.Name] == nil {
		return nil, s.unforeseen("Tools has no %q", r.Name)
	}
	response.OutputJson, response.Error = answer(s.Tools[r.Name], r.ArgumentsJson, "tool_error")
	// A list is taken to be the blocks, and any other result is one block of text.
	if r.Content && response.Error == nil && !strings.HasPrefix(response.OutputJson, "[") {
		text := response.OutputJson
		_ = json.Unmarshal([]byte(text), &text) // Only a string is unquoted.
		blocks, err := jsonvalue.Encode([]map[string]string{{"type": "text", "text": text}})
		response.OutputJson = blocks
		return response, err
	}
	return response, nil
}

func (s standIn) ListTools(ctx context.Context, _ *pb.ListToolsRequest) (*pb.ListToolsResponse, error) {
	response := &pb.ListToolsResponse{}
	for _, name := range slices.Sorted(maps.Keys(s.Tools)) {
		response.Tools = append(response.Tools, &pb.Tool{Name: name, InputSchemaJson: "{}"})
	}
	return response, ctx.Err()
}

func (s standIn) child(verb string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.children++
	return fmt.Sprintf("%s:%s[%d]", s.step, verb, s.children-1)
}

func answer(f Func, input, code string) (string, *pb.Error) {
	output, err := f(json.RawMessage(input))
	if refused, ok := errors.AsType[*ripieno.Error](err); ok {
		return "", &pb.Error{Code: refused.Code, Message: refused.Message}
	} else if err != nil {
		return "", &pb.Error{Code: code, Message: err.Error()}
	}
	text, err := jsonvalue.Encode(output)
	if err != nil {
		return "", &pb.Error{Code: "invalid_output", Message: err.Error()}
	}
	return text, nil
}

// newest gives the version zero if the key has no value.
func newest(versions []string) (text string, version int64) {
	if len(versions) == 0 || versions[len(versions)-1] == "" {
		return "", 0
	}
	return versions[len(versions)-1], int64(len(versions))
}

// word is the last word of an enum's value, in lower case.
func word[Word ~string](value fmt.Stringer) Word {
	name := value.String()
	return Word(strings.ToLower(name[strings.LastIndex(name, "_")+1:]))
}
