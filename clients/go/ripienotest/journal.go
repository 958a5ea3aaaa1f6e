package ripienotest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
	"ripieno/internal/jsonvalue"
)

// A Step is one run of [ripieno.RunStep].
type Step struct {
	Name   string
	Result json.RawMessage
}

// A Wait is one call of Wait, Sleep, Ask or Approval.
type Wait struct {
	// Kind is "signal", "sleep", "question" or "approval".
	Kind string
	// Text is the signal's name, the question, or the approval's text.
	Text string
	// Content is an approval's, and Schema is that of the answer to a question.
	Content, Schema json.RawMessage
	// Duration is a sleep's, or the timeout of any other wait. It is zero if there is none.
	Duration time.Duration
	// Key is as given to WithKey.
	Key string
}

// next takes the first unused item of a list.
func (s standIn) next(name string, list []any) (item any, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used[name] >= len(list) {
		return nil, false
	}
	if s.used == nil {
		s.used = map[string]int{}
	}
	s.used[name]++
	return list[s.used[name]-1], true
}

func (s standIn) encode(value any, what string) (string, error) {
	text, err := jsonvalue.Encode(value)
	if err != nil {
		return "", s.unforeseen("%s: %v", what, err)
	}
	return text, nil
}

func (s standIn) RunStep(ctx context.Context, place *pb.JournalPlace, run func() (string, error)) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	list := fmt.Sprintf("Results[%q]", place.Key)
	if recorded, found := s.next(list, s.Results[place.Key]); found {
		return s.encode(recorded, list)
	}
	text, err := run()
	if err == nil {
		s.record(func(seen *Seen) {
			seen.Steps = append(seen.Steps, Step{Name: place.Key, Result: json.RawMessage(text)})
		})
	}
	return text, err
}

func (s standIn) Wait(ctx context.Context, r *pb.WaitRequest) (*pb.WaitResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	wait := Wait{Duration: r.Timeout.AsDuration(), Key: r.Place.GetKey()}
	var list string
	var answers []any
	switch what := r.What.(type) {
	case *pb.WaitRequest_Signal:
		wait.Kind, wait.Text = "signal", what.Signal
		list, answers = fmt.Sprintf("Signals[%q]", what.Signal), s.Signals[what.Signal]
	case *pb.WaitRequest_Sleep:
		wait.Kind, wait.Duration = "sleep", what.Sleep.AsDuration()
	case *pb.WaitRequest_Question:
		wait.Kind, wait.Text = "question", what.Question.Text
		if schema := what.Question.SchemaJson; schema != "" {
			wait.Schema = json.RawMessage(schema)
		}
		list, answers = "Answers", s.Answers
	case *pb.WaitRequest_Approval:
		wait.Kind, wait.Text, wait.Content = "approval", what.Approval.Text, json.RawMessage(what.Approval.ContentJson)
		list, answers = "Approvals", s.Approvals
	}
	s.record(func(seen *Seen) { seen.Waits = append(seen.Waits, wait) })

	response := &pb.WaitResponse{Step: s.child("wait")}
	if wait.Kind == "sleep" {
		return response, nil
	}
	given, found := s.next(list, answers)
	if err, ok := given.(error); ok {
		return nil, err
	}
	switch verdict, isVerdict := given.(ripieno.Verdict); {
	case !found && r.Timeout != nil:
		response.Error = &pb.Error{Code: "timeout", Message: fmt.Sprintf("nothing came for %q within %v", wait.Text, wait.Duration)}
		return response, nil
	case !found:
		return nil, s.unforeseen("%s has nothing left for %q", list, wait.Text)
	case wait.Kind == "approval" && !isVerdict:
		return nil, s.unforeseen("Approvals has a %T, where it takes a ripieno.Verdict or an error", given)
	case wait.Kind == "approval" && verdict.Value == nil:
		verdict.Value = wait.Content
		given = verdict
	}
	var err error
	response.OutputJson, err = s.encode(given, list)
	return response, err
}

func (s standIn) GetRemainingBudget(ctx context.Context, _ *pb.GetRemainingBudgetRequest) (*pb.GetRemainingBudgetResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	left := &pb.Limit{Tokens: s.Budget.Tokens, NanoUsd: s.Budget.NanoUSD, Calls: s.Budget.Calls}
	return &pb.GetRemainingBudgetResponse{Remaining: left}, nil
}

// SignalURL has a host that can never be resolved.
func (s standIn) SignalURL(ctx context.Context, signal string) (string, error) {
	return "http://ripieno.invalid/v1/signals/" + url.PathEscape(signal), ctx.Err()
}

func (s standIn) Log(line string) {
	s.record(func(seen *Seen) { seen.LogLines = append(seen.LogLines, line) })
}

func (s standIn) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	if s.HTTP == nil {
		return nil, s.unforeseen("HTTP has no handler for %s", request.URL.Path)
	}
	recorder := httptest.NewRecorder()
	s.HTTP.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}
