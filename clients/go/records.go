package ripieno

import (
	"encoding/json"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "ripieno/gen/ripieno/v1"
)

// An Amount is what model calls have used, or may use.
type Amount struct {
	// Tokens counts input and output together.
	Tokens int64
	// NanoUSD is in billionths of a US dollar.
	NanoUSD int64
	Calls   int64
}

// USD returns the cost in dollars, for display. Add up NanoUSD, which is exact.
func (a Amount) USD() float64 { return float64(a.NanoUSD) / 1e9 }

// A Payload is a piece of users' JSON as events and listings show it. [Task.Fetch] reads one of any size.
type Payload struct {
	Digest    string
	SizeBytes int64
	// JSON is the whole text if it is at most 4 KiB, and otherwise nil.
	JSON json.RawMessage
	// Preview is the start of a larger text.
	Preview string
}

// A Message is the envelope of something said between the coordinator, agents and models.
type Message struct {
	ID     string
	TaskID string
	// Sender and Receiver are an agent's name, "@coordinator", "@model:NAME" or "@key:NAME".
	Sender, Receiver string
	// Type is "assignment", "result", "error", "model_request" or "model_reply".
	Type     string
	Priority Priority
	// ReplyTo is the ID of the message that this one answers, if any.
	ReplyTo    string
	HopCount   int
	RetryCount int
	Time       time.Time
	// Deadline is the earliest that the attempt can time out, by the server's clock. It is zero on answers.
	Deadline time.Time
	Payload  *Payload
	// Metadata is as given when the task was submitted.
	Metadata map[string]string
	// SourceRefs are what an assignment's input was made from, or what a result's agent cites.
	SourceRefs []SourceRef
	// Confidence is as a result's agent declared it.
	Confidence Confidence
}

// A SourceRef is something that an input or an output came from.
type SourceRef struct {
	// URI is "input:", "step:NAME", "memory:LAYER/KEY@VERSION" or "call:ID" in the same task. Any other
	// scheme is outside the server.
	URI string
	// Text is the words that an agent cites, as a JSON string, or nil if the server saw the use itself.
	Text *Payload
}

// A ModelCall is one request to a provider. Only its first four fields are set before it has ended.
type ModelCall struct {
	ID string
	// Model and Provider are the names in the server's config.
	Model, Provider string
	// Hold is what was reserved before the call was sent.
	Hold   Amount
	Charge Amount
	// InputTokens includes CachedInputTokens.
	InputTokens, CachedInputTokens int64
	// OutputTokens includes ReasoningTokens.
	OutputTokens, ReasoningTokens int64
	// Estimated means that the provider's count never came, so the whole hold was charged.
	Estimated bool
	// Overrun is by how much the charge exceeds the hold.
	Overrun Amount
	Latency time.Duration
	// ModelVersion is the model as the provider's reply names it.
	ModelVersion string
}

func amountFrom(a *pb.Amount) Amount {
	return Amount{Tokens: a.GetTokens(), NanoUSD: a.GetNanoUsd(), Calls: a.GetCalls()}
}

func payloadFrom(p *pb.Payload) *Payload {
	if p == nil {
		return nil
	}
	return &Payload{Digest: p.Digest, SizeBytes: p.SizeBytes, JSON: rawJSON(p.Json), Preview: p.Preview}
}

func messageFrom(m *pb.Message) *Message {
	if m == nil {
		return nil
	}
	var sources []SourceRef
	for _, source := range m.SourceRefs {
		sources = append(sources, SourceRef{URI: source.Uri, Text: payloadFrom(source.Text)})
	}
	return &Message{
		ID:         m.MessageId,
		TaskID:     m.TaskId,
		Sender:     m.Sender,
		Receiver:   m.Receiver,
		Type:       m.Type,
		Priority:   Priority(enumWord(m.Priority.String(), "PRIORITY_")),
		ReplyTo:    m.ReplyTo,
		HopCount:   int(m.HopCount),
		RetryCount: int(m.RetryCount),
		Time:       timeFrom(m.Time),
		Deadline:   timeFrom(m.Deadline),
		Payload:    payloadFrom(m.Payload),
		Metadata:   m.Metadata,
		SourceRefs: sources,
		Confidence: confidenceFrom(m.Confidence),
	}
}

func modelCallFrom(c *pb.ModelCall) *ModelCall {
	if c == nil {
		return nil
	}
	return &ModelCall{
		ID:                c.CallId,
		Model:             c.Model,
		Provider:          c.Provider,
		Hold:              amountFrom(c.Hold),
		Charge:            amountFrom(c.Charge),
		InputTokens:       c.InputTokens,
		CachedInputTokens: c.CachedInputTokens,
		OutputTokens:      c.OutputTokens,
		ReasoningTokens:   c.ReasoningTokens,
		Estimated:         c.Estimated,
		Overrun:           amountFrom(c.Overrun),
		Latency:           c.Latency.AsDuration(),
		ModelVersion:      c.ModelVersion,
	}
}

func taskErrorFrom(taskID string, e *pb.Error) *TaskError {
	if e == nil {
		return nil
	}
	return &TaskError{TaskID: taskID, Code: e.Code, Message: e.Message}
}

// timeFrom gives an absent time as the zero time, not as 1970.
func timeFrom(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

func enumWord(name, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(name, prefix))
}

// enumNumber undoes enumWord, and gives zero for a word that is not in the enum.
func enumNumber[Word ~string](numbers map[string]int32, prefix string, word Word) int32 {
	return numbers[prefix+strings.ToUpper(string(word))]
}
