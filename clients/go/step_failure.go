package ripieno

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	pb "ripieno/gen/ripieno/v1"
)

// An attempt's failure names at most this many of its failed steps, from the last.
const maxFailedSteps = 256

// A recordedError is a step's error as a later attempt gets it.
type recordedError struct {
	// Of the error, and of each that it wrapped.
	Messages []string `json:"messages"`
	// Those of an [Error] among them.
	Code    string `json:"code,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

func (e *recordedError) Error() string { return e.Messages[0] }

// Is goes by the text, which is all that is left of a sentinel.
func (e *recordedError) Is(target error) bool { return slices.Contains(e.Messages, target.Error()) }

func (e *recordedError) Unwrap() error {
	if e.Code == "" {
		return nil
	}
	return &Error{Code: e.Code, Message: e.Refusal}
}

func describeStepError(err error) string {
	var recorded recordedError
	if refused, ok := errors.AsType[*Error](err); ok {
		recorded.Code, recorded.Refusal = refused.Code, refused.Message
	}
	for unread := []error{err}; len(unread) > 0 && len(recorded.Messages) < maxChainLinks; unread = unread[1:] {
		if unread[0] == nil {
			continue
		}
		message, _ := cutText(wireText(unread[0].Error()), maxFailureBytes)
		recorded.Messages = append(recorded.Messages, message)
		switch wrapper := unread[0].(type) {
		case interface{ Unwrap() error }:
			unread = append(unread, wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			unread = append(unread, wrapper.Unwrap()...)
		}
	}
	text, _ := json.Marshal(recorded)
	return string(text)
}

func rebuildStepError(text string) error {
	var recorded recordedError
	if json.Unmarshal([]byte(text), &recorded) != nil || len(recorded.Messages) == 0 {
		recorded.Messages = []string{text}
	}
	return &recorded
}

// failedSteps are those of one attempt that returned an error.
type failedSteps struct {
	mu    sync.Mutex
	steps []failedStep
}

type failedStep struct {
	place *pb.JournalPlace
	err   error
}

func (f *failedSteps) add(place *pb.JournalPlace, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.steps = append(f.steps[max(len(f.steps)-maxFailedSteps+1, 0):], failedStep{place, err})
}

// behind gives those that the handler's own failure passes on, and those that were cancelled, perhaps
// because of it. The next attempt runs them again.
func (f *failedSteps) behind(failure *pb.AttemptFailure) (places []*pb.JournalPlace) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, step := range f.steps {
		message, _ := cutText(wireText(step.err.Error()), 200)
		if strings.Contains(failure.Traceback, message) || errors.Is(step.err, context.Canceled) {
			places = append(places, step.place)
		}
	}
	return places
}
