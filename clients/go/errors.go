package ripieno

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
)

// An Error is a call that the server refused or that could not reach it, or a message, a tool call
// or a wait that failed.
type Error struct {
	// Code is one of those in docs/errors.md, such as "budget_exhausted" or "unavailable".
	Code    string
	Message string
	// Step is the child step of a message, a tool call or a wait that failed, and otherwise empty.
	Step string

	cause error
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

// Unwrap returns the gRPC status, for [status.Code] and [status.FromError].
func (e *Error) Unwrap() error { return e.cause }

// A TaskError says why a task, or a step of one, failed or was cancelled.
type TaskError struct {
	TaskID string
	// Code is one of those in docs/errors.md, such as "agent_error" or "cancelled".
	Code    string
	Message string
}

func (e *TaskError) Error() string {
	return fmt.Sprintf("task %s: %s: %s", e.TaskID, e.Code, e.Message)
}

// ErrorCode returns the code of the [Error] or [TaskError] that err is or wraps, or else "".
func ErrorCode(err error) string {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Code
	}
	if failed, ok := errors.AsType[*TaskError](err); ok {
		return failed.Code
	}
	return ""
}

// Fatal marks a handler's error as one that another attempt would not cure, so the step fails
// without retries. It may be wrapped further. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatalError{err}
}

type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// refusal turns a gRPC status from a node into an [Error], and leaves other errors as they are.
func refusal(err error, from address) error {
	s, ok := status.FromError(err)
	if !ok {
		return err
	}
	refused := &Error{Code: reason(s), Message: s.Message(), cause: err}
	if nodeFailed(err) {
		refused.Code = "unavailable"
		refused.Message = from.String() + ": " + s.Message()
	} else if refused.Code == "" {
		refused.Code = strings.ToLower(code.Code(s.Code()).String())
	}
	return refused
}

// reason returns the server's own code for a status, or "" if gRPC or a proxy made it.
func reason(s *status.Status) string {
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == "ripieno" {
			return strings.ToLower(info.GetReason())
		}
	}
	return ""
}
