package ripieno

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"time"

	pb "ripieno/gen/ripieno/v1"
)

// An Approval is a question to a person.
type Approval struct {
	ID           string
	TaskID, Step string
	// Kind is "step" for an approval step, "failure" for a step that failed under `on_failure: ask`,
	// "tool" for a call to a tool under `confirm`, "handler" for [Context.Approval], or "question" for
	// what [Task.Answer] answers.
	Kind     string
	Question string
	// Content is what is to be approved, or nil if a step failed before it produced any output.
	Content *Payload
	Time    time.Time
	// Deadline is zero if the wait has no timeout of its own.
	Deadline time.Time
	// Unsupported is as for a [Step], about the content.
	Unsupported []string
	// Schema is the JSON Schema of the answer to a question, or nil if any answer will do.
	Schema *Payload
}

// Approvals yields what waits for a person in every task that the key may read, oldest first.
func (c *Client) Approvals(ctx context.Context) iter.Seq2[*Approval, error] {
	return c.approvals(ctx, "")
}

// Approvals yields what waits for a person in this task, oldest first.
func (t *Task) Approvals(ctx context.Context) iter.Seq2[*Approval, error] {
	if t.id == "" {
		return failing[Approval]("the task id is empty")
	}
	return t.client.approvals(ctx, t.id)
}

func (c *Client) approvals(ctx context.Context, taskID string) iter.Seq2[*Approval, error] {
	return pages(func(token string) ([]*pb.Approval, string, error) {
		request := &pb.ListApprovalsRequest{TaskId: taskID, PageSize: pageSize, PageToken: token}
		response, err := unary(ctx, c, pb.TaskServiceClient.ListApprovals, request)
		return response.GetApprovals(), response.GetNextPageToken(), err
	}, approvalFrom)
}

// A DecisionOption adds to [Task.Approve] or [Task.Reject].
type DecisionOption func(*decision)

type decision struct {
	value               *any
	comment, approvalID string
}

// WithValue approves this in place of the content that was shown. A nil value is null.
func WithValue(value any) DecisionOption {
	return func(d *decision) { d.value = &value }
}

// WithComment is recorded with the decision, and is in an approval step's output.
func WithComment(comment string) DecisionOption {
	return func(d *decision) { d.comment = comment }
}

// WithApprovalID names the question that the person saw, so that the answer cannot fall on a later
// wait of the same step.
func WithApprovalID(id string) DecisionOption {
	return func(d *decision) { d.approvalID = id }
}

// Approve lets a step that waits for a person go on. The same answer again changes nothing. A step
// that does not wait gives "failed_precondition".
func (t *Task) Approve(ctx context.Context, step string, options ...DecisionOption) error {
	return t.decide(ctx, step, true, options)
}

// Reject says no to a step that waits for a person. That is the result of an approval step, and fails
// any other with "rejected".
func (t *Task) Reject(ctx context.Context, step string, options ...DecisionOption) error {
	return t.decide(ctx, step, false, options)
}

func (t *Task) decide(ctx context.Context, step string, approved bool, options []DecisionOption) (err error) {
	var d decision
	for _, option := range options {
		option(&d)
	}
	request := &pb.DecideApprovalRequest{
		TaskId: t.id, Step: wireText(step), Approved: approved, Comment: wireText(d.comment), ApprovalId: wireText(d.approvalID),
		RequestId: rand.Text(),
	}
	if d.value != nil {
		if request.ValueJson, err = encodeJSON(*d.value); err != nil {
			return fmt.Errorf("ripieno: the value cannot be sent as JSON: %w", err)
		}
	}
	_, err = unary(ctx, t.client, pb.TaskServiceClient.DecideApproval, request)
	return err
}

// A ResumeOption configures [Task.Resume].
type ResumeOption func(*resumption)

type resumption struct {
	budget *pb.Limit
	fresh  bool
}

// WithFresh drops the journals of the steps where the failure began, which then repeat all that they
// had done. It is the way on from "diverged".
func WithFresh() ResumeOption {
	return func(r *resumption) { r.fresh = true }
}

// WithBudget replaces the task's limit in each unit that is not zero, and raises to it that of each
// step that ran out. What was spent still counts.
func WithBudget(budget Amount) ResumeOption {
	unit := func(amount int64) *int64 {
		if amount == 0 {
			return nil
		}
		return &amount
	}
	return func(r *resumption) {
		r.budget = &pb.Limit{Tokens: unit(budget.Tokens), NanoUsd: unit(budget.NanoUSD), Calls: unit(budget.Calls)}
	}
}

// Resume goes on with the task, and does not wait for it. If it has ended, what failed or was
// cancelled runs again, with whatever read it. If it has not, the steps that `ask` parked are retried.
func (t *Task) Resume(ctx context.Context, options ...ResumeOption) error {
	var r resumption
	for _, option := range options {
		option(&r)
	}
	request := &pb.ResumeTaskRequest{TaskId: t.id, Budget: r.budget, Fresh: r.fresh}
	_, err := unary(ctx, t.client, pb.TaskServiceClient.ResumeTask, request)
	return err
}

func approvalFrom(a *pb.Approval) *Approval {
	if a == nil {
		return nil
	}
	return &Approval{
		ID:          a.ApprovalId,
		TaskID:      a.TaskId,
		Step:        a.Step,
		Kind:        enumWord(a.Kind.String(), "APPROVAL_KIND_"),
		Question:    a.Question,
		Content:     payloadFrom(a.Content),
		Time:        timeFrom(a.Time),
		Deadline:    timeFrom(a.Deadline),
		Unsupported: a.Unsupported,
		Schema:      payloadFrom(a.Schema),
	}
}
