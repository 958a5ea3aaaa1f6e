package ripieno

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	pb "ripieno/gen/ripieno/v1"
)

const (
	// The server keeps no more.
	maxFailureBytes   = 16 << 10
	maxTracebackBytes = 64 << 10
	// An error can wrap itself.
	maxChainLinks = 32
)

func failure(err error) *pb.AttemptResult_Failure {
	f := &pb.AttemptFailure{Traceback: fitTraceback(chain(err))}
	message := err.Error()
	_, f.Fatal = errors.AsType[fatalError](err)
	if refused, ok := errors.AsType[*Error](err); ok {
		f.Code = wireText(refused.Code)
		f.Fatal = f.Fatal || isFinal(refused.Code)
		if message == refused.Error() {
			message = refused.Message // the code is shown beside it anyway
		}
	} else if refused := libraryRefusal(err); isFinal(refused.Code) {
		f.Code, f.Fatal, message = refused.Code, true, refused.Message
	}
	f.Message, _ = cutText(wireText(message), maxFailureBytes)
	return &pb.AttemptResult_Failure{Failure: f}
}

// panicked takes the stack of the goroutine, which for a long one is cut at its outer end.
func panicked(message string, stack []byte) *pb.AttemptResult_Failure {
	f := &pb.AttemptFailure{}
	f.Message, _ = cutText(wireText(message), maxFailureBytes)
	f.Traceback, _ = cutText(f.Message+"\n\n"+wireText(string(stack)), maxTracebackBytes)
	return &pb.AttemptResult_Failure{Failure: f}
}

// isFinal reports whether another attempt would meet the same refusal.
func isFinal(code string) bool {
	switch code {
	case "budget_exhausted", "permission_denied", "unbounded_call", "limit_exceeded", "bound_reached", "rejected", "diverged":
		return true
	}
	return false
}

// libraryRefusal finds the server's reply in an error of OpenAI's or Anthropic's library. The first
// keeps it without its wrapper.
func libraryRefusal(err error) Error {
	type replyError interface {
		error
		RawJSON() string
	}
	var reply struct {
		Code, Message string
		Error         *struct{ Code, Message string }
	}
	if found, ok := errors.AsType[replyError](err); !ok || json.Unmarshal([]byte(found.RawJSON()), &reply) != nil {
		return Error{}
	}
	if reply.Error != nil {
		return Error{Code: reply.Error.Code, Message: reply.Error.Message}
	}
	return Error{Code: reply.Code, Message: reply.Message}
}

// chain describes an error and each that it wraps, outermost first. The server looks in it for the
// message of a child that failed, so messages are given unchanged.
func chain(err error) string {
	var lines []string
	var describe func(error)
	describe = func(err error) {
		if err == nil || len(lines) == maxChainLinks {
			return
		}
		if fatal, ok := err.(fatalError); ok {
			describe(fatal.error)
			return
		}
		// %+v, with which some libraries' errors show a stack.
		line, _ := cutText(wireText(fmt.Sprintf("%T: %+v", err, err)), 2*maxFailureBytes)
		lines = append(lines, line)
		switch wrapper := err.(type) {
		case *Error: // its gRPC status only says the same again
		case interface{ Unwrap() error }:
			describe(wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			for _, inner := range wrapper.Unwrap() {
				describe(inner)
			}
		}
	}
	describe(err)
	return strings.Join(lines, "\ncaused by ")
}

// fitTraceback keeps the end, where the first cause is.
func fitTraceback(text string) string {
	return strings.ToValidUTF8(text[max(len(text)-maxTracebackBytes, 0):], "")
}
