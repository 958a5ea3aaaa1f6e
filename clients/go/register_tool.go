package ripieno

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
)

// RegisterTool makes handler a tool of w: an agent that prompt agents, [Context.Tool] and tool steps
// can call by its name. In is a struct or a map, whose members are the tool's arguments. A model reads
// the text of [WithDescription], and each field's `jsonschema` tag.
//
// In all else it is as [Register]. The handler finds the task's metadata in [Context.Message], and
// [Context.IdempotencyKey] is the same whenever one call is made again.
func RegisterTool[In, Out any](w *Worker, name string, handler func(*Context, In) (Out, error), options ...AgentOption) {
	Register(w, name, handler, append(slices.Clone(options), asTool(reflect.TypeFor[In]()))...)
}

// WithConfirm makes each call of a tool wait for a person, who sees its arguments and may edit them.
// It holds however the tool is reached, and is only for [RegisterTool].
func WithConfirm() AgentOption {
	return func(a *agent) error {
		a.spec.Confirm = true
		return nil
	}
}

func asTool(input reflect.Type) AgentOption {
	return func(a *agent) error {
		for input.Kind() == reflect.Pointer {
			input = input.Elem()
		}
		if input.Kind() != reflect.Struct && input.Kind() != reflect.Map {
			return errors.New("a tool's input must be a struct or a map, with one member for each argument")
		}
		schema := map[string]json.RawMessage{}
		if a.spec.InputSchemaJson != "" {
			if err := json.Unmarshal([]byte(a.spec.InputSchemaJson), &schema); err != nil {
				return err
			}
		}
		// A pointer or a map would also take null, and models are offered only objects.
		schema["type"] = json.RawMessage(`"object"`)
		text, err := json.Marshal(schema)
		a.spec.Tool, a.spec.InputSchemaJson = true, string(text)
		return err
	}
}
