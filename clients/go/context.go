package ripieno

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"unicode/utf8"

	pb "ripieno/gen/ripieno/v1"
	"ripieno/internal/host"
)

// Keeps each piece of live output well inside a frame.
const maxLivePieceBytes = 64 << 10

// A Context is one attempt at one step. It is safe for concurrent use.
//
// It is a [context.Context] that ends when the attempt is cancelled, runs out of time, leaves the
// worker or returns. [context.Cause] gives [ErrReleased], or the server's reason for a cancellation.
type Context struct {
	context.Context
	scope *scope
	at    *position
}

// A scope is what the Contexts of one attempt share.
type scope struct {
	host       host.Host
	assignment *pb.Assignment

	streaming sync.Mutex
	// The first bytes of a character whose others Stream has yet to be given.
	partial string
}

func init() {
	host.NewContext = func(ctx context.Context, assignment *pb.Assignment, h host.Host) context.Context {
		return newContext(ctx, assignment, h)
	}
}

func newContext(ctx context.Context, assignment *pb.Assignment, h host.Host) *Context {
	at := &position{scope: &scope{host: h, assignment: assignment}, section: &section{}}
	return at.context(ctx)
}

// Feedback says why the server sent an earlier output back.
type Feedback struct {
	Output json.RawMessage `json:"output"`
	Issues []Issue         `json:"issues"`
}

// An Issue is one thing that was wrong with an output.
type Issue struct {
	Item   string `json:"item"`
	Detail string `json:"detail"`
}

// WithContext returns the same attempt under ctx, which should derive from c. Use it to give a model
// call, a message or a tool call a shorter deadline.
func (c *Context) WithContext(ctx context.Context) *Context {
	at := c.at
	// Either of the two may come from inside a step, and then the calls belong to that step.
	if given := positionOf(ctx); given != nil && given.scope == c.scope {
		if len(given.section.path) > len(at.section.path) || (given.section == at.section && at.key == "") {
			at = given
		}
	}
	return at.context(ctx)
}

// TaskID returns the id of the task that the step belongs to.
func (c *Context) TaskID() string { return c.scope.assignment.Message.GetTaskId() }

// Step returns the step's path, such as "each[17].parse".
func (c *Context) Step() string { return c.scope.assignment.Step }

// Attempt returns the number of this attempt at the step, from 1. It also rises when the step comes
// back from a long wait or from a worker that stopped.
func (c *Context) Attempt() int { return int(c.scope.assignment.Attempt) }

// IdempotencyKey is the same on every attempt at this step of this task. A step can run more than
// once, so pass it to whatever must happen only once.
func (c *Context) IdempotencyKey() string { return c.scope.assignment.IdempotencyKey }

// Isolated reports whether the task is isolated, as in an eval. If so, leave out effects that the server
// cannot see.
func (c *Context) Isolated() bool { return c.scope.assignment.Isolated }

// Feedback returns why an earlier output was sent back, or nil if none was.
func (c *Context) Feedback() *Feedback {
	text := c.scope.assignment.FeedbackJson
	if text == "" {
		return nil
	}
	var feedback *Feedback
	if err := decodeJSON(text, &feedback); err != nil {
		panic(fmt.Errorf("ripieno: the server's feedback is malformed: %w", err))
	}
	return feedback
}

// Message returns the assignment's envelope, with the task's metadata.
func (c *Context) Message() *Message { return messageFrom(c.scope.assignment.Message) }

// BaseURL ends in "/v1" and is where an OpenAI or Anthropic client makes metered calls, with
// [Context.APIKey]. [HTTPClient] does the same, and also tells the worker of each call.
func (c *Context) BaseURL() string { return c.scope.host.BaseURL() }

// APIKey charges model calls to this attempt, and stops working when it ends.
func (c *Context) APIKey() string { return c.scope.assignment.ApiKey }

// Progress tells whoever is watching what the agent is doing. The fraction runs from 0 to 1, or is
// negative if unknown. Progress never blocks, and is dropped while the server is out of reach.
func (c *Context) Progress(text string, fraction float64) {
	live := &pb.Progress{}
	live.Text, _ = cutText(wireText(text), maxLivePieceBytes)
	if fraction >= 0 {
		live.Fraction = new(min(fraction, 1))
	}
	c.scope.host.Report(live)
}

// Stream shows the next piece of the agent's output to whoever is watching. A piece may end inside a
// character. Like [Context.Progress], it never blocks and is not stored.
func (c *Context) Stream(delta string) {
	s := c.scope
	s.streaming.Lock()
	defer s.streaming.Unlock()
	delta, s.partial = cutPartialCharacter(s.partial + delta)
	for rest := wireText(delta); rest != ""; {
		live := &pb.Progress{}
		live.Delta, rest = cutText(rest, maxLivePieceBytes)
		s.host.Report(live)
	}
}

func cutPartialCharacter(text string) (whole, partial string) {
	for i := max(len(text)-utf8.UTFMax+1, 0); i < len(text); i++ {
		if !utf8.FullRuneInString(text[i:]) {
			return text[:i], text[i:]
		}
	}
	return text, ""
}
