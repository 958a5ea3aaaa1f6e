// Package ripienotest runs a handler in a unit test, with no server:
//
//	fake := &ripienotest.Fake{Replies: []any{"A greeting."}}
//	summary, err := summarize(fake.Context(t), Article{Text: "你好"})
//	chats := fake.Seen().Chats
package ripienotest

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
	"ripieno/internal/host"
	"ripieno/internal/jsonvalue"
)

// A Fake answers a handler in the server's place. A call that it has no answer for fails the test.
// It enforces no schema, grant, budget or list of writers.
type Fake struct {
	// Agents answer Call, and Tools answer Tool, by name. Send and Broadcast are only recorded.
	Agents, Tools map[string]Func
	// Replies answer the model calls in order. Each is a string or an error.
	Replies []any
	// Memory has the values that there are at the start.
	Memory map[ripieno.Layer]map[string]any
	// HTTP answers the requests of [ripieno.HTTPClient], at paths such as "/v1/chat/completions".
	HTTP http.Handler

	// Results are what an earlier attempt recorded, in order for each name. Such a step does not run.
	Results map[string][]any
	// Signals answer Wait, in order for each name. Answers answer Ask in order, and Approvals answer
	// Approval, each with a [ripieno.Verdict]. In all three, an error is returned as it is. When they run
	// out, a wait that has a timeout times out at once. Sleep returns at once.
	Signals            map[string][]any
	Answers, Approvals []any
	// Budget is what Budget gives.
	Budget ripieno.Remaining

	// The rest describes the assignment. TaskID is "task" by default, Step "step" and Attempt 1.
	TaskID, Step string
	Attempt      int
	Feedback     *ripieno.Feedback
	Metadata     map[string]string
	Isolated     bool

	mu   sync.Mutex
	seen Seen
	// The text of each version, which is empty for a deletion.
	versions map[ripieno.Layer]map[string][]string
	children int
	// How many of each list of answers have been used.
	used  map[string]int
	store fileStore
}

// A Func stands for an agent or a tool. An error fails its step, with the code of a [*ripieno.Error].
type Func func(input json.RawMessage) (any, error)

// Typed makes a [Func] of a function whose input is decoded as a handler's is.
func Typed[In, Out any](f func(In) (Out, error)) Func {
	return func(text json.RawMessage) (any, error) {
		var input In
		if err := jsonvalue.Decode(string(text), &input); err != nil {
			return nil, &ripieno.Error{Code: "invalid_input", Message: err.Error()}
		}
		output, err := f(input)
		return &output, err
	}
}

// Seen is what handlers have done, in order.
type Seen struct {
	Messages  []Sent
	ToolCalls []ToolCall
	Chats     []Chat
	Published []Published
	// Steps has those that ran and succeeded, in the order of their ends.
	Steps    []Step
	Waits    []Wait
	LogLines []string
	// Memory has each key that has a value now. A conversation's two layers are there only once used.
	Memory     map[ripieno.Layer]map[string]json.RawMessage
	Citations  []Citation
	Confidence ripieno.Confidence
	Progress   []Progress
	Streamed   string
}

// Sent is a message to another agent.
type Sent struct {
	Agent string
	Input json.RawMessage
	// Wait is true for Call.
	Wait     bool
	Priority ripieno.Priority
	ReplyTo  string
	// Key is as given to WithKey.
	Key string
}

// A ToolCall is one call of Tool.
type ToolCall struct {
	Name      string
	Arguments json.RawMessage
	// Key is as given to WithKey.
	Key string
}

// A Chat is one model call.
type Chat struct {
	Model    string
	Messages []ripieno.ChatMessage
	// MaxTokens is zero, and Temperature nil, unless it was given.
	MaxTokens   int
	Temperature *float64
	// Fields has what WithField set.
	Fields map[string]json.RawMessage
	// Key is as given to WithKey.
	Key string
}

// A Citation is one call of Cite.
type Citation struct{ Text, URI string }

// Progress is one call of Progress. Fraction is negative if unknown.
type Progress struct {
	Text     string
	Fraction float64
}

// Context returns an attempt's context, which ends with the test. The contexts of one Fake share its
// replies and its memory, so several handlers can be run in turn.
func (f *Fake) Context(t testing.TB) *ripieno.Context {
	t.Helper()
	encode := func(value any) string {
		text, err := jsonvalue.Encode(value)
		if err != nil {
			t.Fatalf("ripienotest: %v", err)
		}
		return text
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.versions == nil {
		f.versions = map[ripieno.Layer]map[string][]string{ripieno.LayerWorking: {}, ripieno.LayerProject: {}, ripieno.LayerKnowledge: {}}
		for layer, values := range f.Memory {
			if layer == ripieno.LayerConversation || layer == ripieno.LayerPrivate {
				f.versions[layer] = map[string][]string{}
			} else if f.versions[layer] == nil {
				t.Fatalf("ripienotest: memory has no layer %q", layer)
			}
			for key, value := range values {
				f.versions[layer][key] = []string{encode(value)}
			}
		}
	}
	task, step, attempt := cmp.Or(f.TaskID, "task"), cmp.Or(f.Step, "step"), uint32(max(f.Attempt, 1))
	assignment := &pb.Assignment{
		Step:           step,
		Attempt:        attempt,
		Isolated:       f.Isolated,
		IdempotencyKey: hex.EncodeToString([]byte(task + "/" + step)),
		Message: &pb.Message{
			MessageId:  fmt.Sprintf("%s/%d", task, attempt),
			TaskId:     task,
			Sender:     "@coordinator",
			Type:       "assignment",
			Priority:   pb.Priority_PRIORITY_NORMAL,
			RetryCount: attempt - 1,
			Time:       timestamppb.Now(),
			Metadata:   f.Metadata,
		},
	}
	if f.Feedback != nil {
		assignment.FeedbackJson = encode(f.Feedback)
	}
	return host.NewContext(t.Context(), assignment, standIn{f, t, step}).(*ripieno.Context)
}

// Seen returns what has been done so far.
func (f *Fake) Seen() Seen {
	f.mu.Lock()
	defer f.mu.Unlock()
	seen := f.seen
	seen.Memory = map[ripieno.Layer]map[string]json.RawMessage{}
	for layer, keys := range f.versions {
		seen.Memory[layer] = map[string]json.RawMessage{}
		for key, versions := range keys {
			if text, version := newest(versions); version > 0 {
				seen.Memory[layer][key] = json.RawMessage(text)
			}
		}
	}
	return seen
}
