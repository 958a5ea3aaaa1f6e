package ripieno

import (
	"encoding/json"
	"fmt"
	"math"

	pb "ripieno/gen/ripieno/v1"
)

// A ChatMessage is one turn of a conversation, in the shape of OpenAI's chat API.
type ChatMessage struct {
	// Role is "system", "user", "assistant" or "tool".
	Role string `json:"role"`
	// Content is a string, or a list of content parts.
	Content    any             `json:"content"`
	Name       string          `json:"name,omitempty"`
	ToolCalls  json.RawMessage `json:"tool_calls,omitempty"`
	ToolCallID string          `json:"tool_call_id,omitempty"`
	// ReasoningState is set in a [Reply]'s Message. Send it back unchanged.
	ReasoningState json.RawMessage `json:"reasoning_state,omitempty"`
}

// A Reply is a model's answer.
type Reply struct {
	Text string
	// FinishReason is "stop", "length" or "tool_calls". Any other ending is an error.
	FinishReason string
	// ToolCalls is a list in OpenAI's shape, or nil if the model called no tool.
	ToolCalls json.RawMessage
	// Message is the assistant's message, to append to the conversation. It carries the model's reasoning.
	Message ChatMessage
	// Call has the tokens, the cost and the latency.
	Call ModelCall
	// Raw is the provider's whole reply, in its own shape.
	Raw json.RawMessage
}

// A ChatOption configures one model call.
type ChatOption func(*chatSettings)

type chatSettings struct {
	maxTokens   *int
	temperature *float64
	fields      map[string]any
}

// WithMaxTokens caps the reply, and so what is held against budgets during the call. The default is
// the model's max_tokens in the server's config.
func WithMaxTokens(tokens int) ChatOption {
	return func(s *chatSettings) { s.maxTokens = &tokens }
}

// WithTemperature sets the sampling temperature.
func WithTemperature(temperature float64) ChatOption {
	return func(s *chatSettings) { s.temperature = &temperature }
}

// WithField sets any other field of the request, such as "tools" or "response_format".
func WithField(name string, value any) ChatOption {
	return func(s *chatSettings) { s.fields[name] = value }
}

// Chat makes a model call that is charged to this attempt's step, task and agent. It waits while a
// rate or other calls' holds are in its way. A refusal is an [*Error].
func (c *Context) Chat(model string, messages []ChatMessage, options ...ChatOption) (*Reply, error) {
	conversation, err := newConversation(model, messages, options)
	if err != nil {
		return nil, err
	}
	claimed := c.claimModelCall(conversation)
	reply, err := c.scope.host.Chat(c.Context, conversation)
	claimed.giveBackIf(err)
	if err != nil {
		return nil, err
	}
	return replyFrom(reply), nil
}

// ChatStream is [Context.Chat], and also calls onDelta with each piece of text as it comes. An error
// from onDelta hangs up and is returned. The call is not sent again once onDelta has been called.
func (c *Context) ChatStream(
	model string, messages []ChatMessage, onDelta func(delta string) error, options ...ChatOption,
) (*Reply, error) {
	conversation, err := newConversation(model, messages, options)
	if err != nil {
		return nil, err
	}
	claimed := c.claimModelCall(conversation)
	reply, err := c.scope.host.StreamChat(c.Context, conversation, onDelta)
	claimed.giveBackIf(err)
	if err != nil {
		return nil, err
	}
	return replyFrom(reply), nil
}

// claimModelCall gives a conversation its place in the journal.
func (c *Context) claimModelCall(conversation *pb.Conversation) claim {
	settings := fmt.Sprint(conversation.MaxTokens, conversation.Temperature != nil, conversation.GetTemperature())
	claimed := c.at.claim("model", conversation.Model, conversation.MessagesJson, conversation.OptionsJson, settings)
	conversation.Place = claimed.place
	return claimed
}

func newConversation(model string, messages []ChatMessage, options []ChatOption) (*pb.Conversation, error) {
	s := chatSettings{fields: map[string]any{}}
	for _, option := range options {
		option(&s)
	}
	conversation := &pb.Conversation{Model: wireText(model), Temperature: s.temperature}
	if s.maxTokens != nil {
		if *s.maxTokens < 1 || *s.maxTokens > math.MaxInt32 {
			return nil, fmt.Errorf("ripieno: max tokens must be from 1 to %d, not %d", math.MaxInt32, *s.maxTokens)
		}
		conversation.MaxTokens = uint32(*s.maxTokens)
	}
	var err error
	if conversation.MessagesJson, err = encodeJSON(messages); err != nil {
		return nil, fmt.Errorf("ripieno: the messages cannot be sent as JSON: %w", err)
	}
	if len(s.fields) > 0 {
		if conversation.OptionsJson, err = encodeJSON(s.fields); err != nil {
			return nil, fmt.Errorf("ripieno: a field of the model call cannot be sent as JSON: %w", err)
		}
	}
	return conversation, nil
}

func replyFrom(r *pb.Reply) *Reply {
	reply := &Reply{
		Text:         r.GetText(),
		FinishReason: r.GetFinishReason(),
		ToolCalls:    rawJSON(r.GetToolCallsJson()),
		Raw:          rawJSON(r.GetRawJson()),
	}
	if json.Unmarshal([]byte(r.GetMessageJson()), &reply.Message) != nil {
		reply.Message = ChatMessage{Role: "assistant", Content: reply.Text, ToolCalls: reply.ToolCalls}
	}
	if call := modelCallFrom(r.GetCall()); call != nil {
		reply.Call = *call
	}
	return reply
}
