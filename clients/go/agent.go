package ripieno

import (
	"fmt"
	"math"
	"reflect"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
)

// An AgentOption configures an agent in [Register].
type AgentOption func(*agent) error

type agent struct {
	spec *pb.AgentSpec
	// handle takes and returns JSON text.
	handle func(ctx *Context, input string) (string, error)
}

// WithSlots sets how many attempts the worker runs at once for the agent. The default is one. An
// attempt that waits in [Context.Call] does not count, so more handlers than this may be in progress.
func WithSlots(slots int) AgentOption {
	return func(a *agent) error {
		if slots < 1 || slots > math.MaxInt32 {
			return fmt.Errorf("slots must be from 1 to %d, not %d", math.MaxInt32, slots)
		}
		a.spec.Slots = uint32(slots)
		return nil
	}
}

// WithDescription says what the agent does, for listings and for supervisors.
func WithDescription(description string) AgentOption {
	return func(a *agent) error {
		a.spec.Description = wireText(description)
		return nil
	}
}

// WithVersion sets the version that is recorded with each of the agent's assignments.
func WithVersion(version string) AgentOption {
	return func(a *agent) error {
		a.spec.Version = wireText(version)
		return nil
	}
}

// WithTimeout bounds each attempt of a step that sets no timeout. The default is 10 minutes.
func WithTimeout(timeout time.Duration) AgentOption {
	return func(a *agent) error {
		if timeout <= 0 {
			return fmt.Errorf("the timeout must be above zero, not %v", timeout)
		}
		a.spec.Timeout = durationpb.New(timeout)
		return nil
	}
}

// WithRetries sets the further attempts of a step that sets no retries. The default is two.
func WithRetries(retries int) AgentOption {
	return func(a *agent) error {
		if retries < 0 || retries > math.MaxInt32 {
			return fmt.Errorf("retries must be from 0 to %d, not %d", math.MaxInt32, retries)
		}
		a.spec.Retries = new(uint32(retries))
		return nil
	}
}

// WithDelegates names the only agents that this one may send messages to. With no names it may send
// none, and without the option it may send to any.
func WithDelegates(agents ...string) AgentOption {
	return func(a *agent) error {
		a.spec.Delegates = &pb.Delegates{}
		for _, name := range agents {
			a.spec.Delegates.Agents = append(a.spec.Delegates.Agents, wireText(name))
		}
		return nil
	}
}

// Register makes handler an agent of w. It must come before [Worker.Run], which reports any mistake
// in it.
//
// In and Out follow the rules of encoding/json, and the server checks inputs and outputs against the
// JSON Schemas that they imply. A number in an `any` arrives as a json.Number, and a json.RawMessage
// passes through untouched. A nil slice is sent as [] and a nil map as {}.
//
// Each attempt runs on a goroutine of its own. An error or a panic fails it, and the server retries
// unless the error is [Fatal] or a final refusal such as "budget_exhausted".
func Register[In, Out any](w *Worker, name string, handler func(*Context, In) (Out, error), options ...AgentOption) {
	a := &agent{spec: &pb.AgentSpec{Name: wireText(name), Slots: 1}}
	a.handle = func(ctx *Context, text string) (string, error) {
		var input In
		if err := decodeJSON(text, &input); err != nil {
			return "", Fatal(&Error{Code: "invalid_input", Message: "the input does not fit the handler: " + err.Error()})
		}
		output, err := handler(ctx, input)
		if err != nil {
			return "", err
		}
		// A pointer, so that a MarshalJSON with a pointer receiver is found, as on big.Int.
		if text, err = encodeJSON(&output); err != nil {
			return "", &Error{Code: "invalid_output", Message: "the output cannot be sent as JSON: " + err.Error()}
		}
		return text, nil
	}
	w.add(a, a.configure(reflect.TypeFor[In](), reflect.TypeFor[Out](), options))
}

func (a *agent) configure(input, output reflect.Type, options []AgentOption) (err error) {
	if a.spec.InputSchemaJson, err = schemaFor(input); err != nil {
		return fmt.Errorf("its input: %w", err)
	}
	if a.spec.OutputSchemaJson, err = schemaFor(output); err != nil {
		return fmt.Errorf("its output: %w", err)
	}
	for _, option := range options {
		if err := option(a); err != nil {
			return err
		}
	}
	return nil
}
