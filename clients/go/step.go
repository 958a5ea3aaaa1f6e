package ripieno

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// The server takes no more.
const (
	maxStepNameBytes = 1 << 10
	maxStepPathBytes = 16 << 10
)

// RunStep runs fn and records its result under a name. A later attempt gets that result, and fn does
// not run again. Use it for effects that the server cannot see, and for values that change, such as
// the time.
//
// The result is recorded as JSON, and is decoded from that on the first run too, so every attempt gets
// the same value. If fn returns an error and the handler goes on, a later attempt gets an error with
// the same text, for which [errors.Is] still works. If the worker dies between the effect and its record,
// fn does run again, so give the other side [Context.IdempotencyKey] if it takes one.
//
// Calls belong to the step if they are made through the context that fn is given. A name that is used
// again is a new entry, counted in order, so steps that run at the same time need different names.
func RunStep[T any](ctx *Context, name string, fn func(ctx *Context) (T, error)) (T, error) {
	var none, result T
	if name == "" || len(name) > maxStepNameBytes || !utf8.ValidString(name) {
		return none, Fatal(fmt.Errorf("ripieno: a step's name must be 1 to %d bytes of UTF-8, not %.80q", maxStepNameBytes, name))
	}
	// A step that fails keeps its number, or a later attempt would give it the next one's result.
	place := ctx.at.withKey(name).claim("result").place
	path := fmt.Sprintf("%s#%d", percentEncode(name), place.GetOccurrence())
	if place.Scope != "" {
		path = place.Scope + "/" + path
	}
	if len(path) > maxStepPathBytes {
		return none, Fatal(errors.New("ripieno: steps are nested too deeply: their names come to more than 16 KiB"))
	}
	inside := &position{scope: ctx.scope, section: &section{path: path}}

	text, err := ctx.scope.host.RunStep(ctx.Context, place, func() (string, error) {
		value, err := fn(inside.context(ctx.Context))
		if err != nil {
			return "", err
		}
		text, err := encodeJSON(&value)
		if err != nil {
			// Another attempt would repeat the effect, and fail in the same way.
			return "", Fatal(fmt.Errorf("ripieno: the result of step %q cannot be recorded as JSON: %w", name, err))
		}
		return text, nil
	})
	if err != nil {
		return none, err
	}
	if err := decodeOutput(text, &result, fmt.Sprintf("the recorded result of step %q", name)); err != nil {
		return none, Fatal(err)
	}
	return result, nil
}
