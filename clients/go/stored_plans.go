package ripieno

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	pb "ripieno/gen/ripieno/v1"
)

// A StoredPlan is one version of a plan on the server.
type StoredPlan struct {
	Name string
	// Version is from 1.
	Version     int64
	Description string
	// Text is empty in a listing.
	Text       string
	CreateTime time.Time
	// Status is "current", "trial", "rolled_back" or "replaced".
	Status string
	// Share is the part of new tasks that this version takes, from 0 to 1.
	Share float64
	// TrialVersion is the plan's version that is on trial, or zero.
	TrialVersion int64
}

// A PlanCheck is what [Client.CheckPlan] found. The plan can run if there are no Problems.
type PlanCheck struct {
	Problems, Warnings []Problem
}

// A Problem is a mistake in a plan.
type Problem struct {
	// Line and Column are from 1.
	Line, Column int
	// Suggestion may be empty.
	Message, Suggestion string
}

// A PutPlanOption configures [Client.PutPlan].
type PutPlanOption func(*pb.PutPlanRequest)

// WithShare puts the plan on trial beside its current version, with this part of new tasks, such as 0.1.
func WithShare(share float64) PutPlanOption {
	return func(r *pb.PutPlanRequest) { r.Share = &share }
}

// WithExpectedVersion refuses the plan with "conflict" if a version later than this one is in use.
// With zero, the name must be free.
func WithExpectedVersion(version int64) PutPlanOption {
	return func(r *pb.PutPlanRequest) { r.ExpectedVersion = &version }
}

// PutPlan stores a plan under its name, as the next version. The same text again makes no new version.
func (c *Client) PutPlan(ctx context.Context, plan Plan, options ...PutPlanOption) (*StoredPlan, error) {
	text, err := plan.text()
	if err != nil {
		return nil, err
	}
	request := &pb.PutPlanRequest{Plan: text}
	for _, option := range options {
		option(request)
	}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.PutPlan, request, nil)
	return storedPlanFrom(response.GetPlan()), err
}

// PromotePlan makes the version on trial the current one, and returns it. Unless version is zero, it
// must be that one.
func (c *Client) PromotePlan(ctx context.Context, name string, version int64) (*StoredPlan, error) {
	request := &pb.PromotePlanRequest{Name: wireText(name), Version: version}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.PromotePlan, request, nil)
	return storedPlanFrom(response.GetPlan()), err
}

// RollBackPlan withdraws the version on trial, and returns the current one. Version is as in
// [Client.PromotePlan].
func (c *Client) RollBackPlan(ctx context.Context, name string, version int64) (*StoredPlan, error) {
	request := &pb.RollBackPlanRequest{Name: wireText(name), Version: version}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.RollBackPlan, request, nil)
	return storedPlanFrom(response.GetPlan()), err
}

// PlanVersions yields every version of a stored plan, newest first and without its text. An error ends it.
func (c *Client) PlanVersions(ctx context.Context, name string) iter.Seq2[*StoredPlan, error] {
	return pages(func(token string) ([]*pb.Plan, string, error) {
		request := &pb.ListPlanVersionsRequest{Name: wireText(name), PageSize: pageSize, PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.ListPlanVersions, request, nil)
		return response.GetPlans(), response.GetNextPageToken(), err
	}, storedPlanFrom)
}

// Plan returns a stored plan. Version zero is the current one.
func (c *Client) Plan(ctx context.Context, name string, version int64) (*StoredPlan, error) {
	request := &pb.GetPlanRequest{Name: wireText(name), Version: version}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.GetPlan, request, nil)
	return storedPlanFrom(response.GetPlan()), err
}

// Plans yields by name the current version of each stored plan, without its text. An error ends it.
func (c *Client) Plans(ctx context.Context) iter.Seq2[*StoredPlan, error] {
	return pages(func(token string) ([]*pb.Plan, string, error) {
		request := &pb.ListPlansRequest{PageSize: pageSize, PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.ListPlans, request, nil)
		return response.GetPlans(), response.GetNextPageToken(), err
	}, storedPlanFrom)
}

// CheckPlan finds every mistake in a plan, and stores nothing.
func (c *Client) CheckPlan(ctx context.Context, plan Plan) (*PlanCheck, error) {
	text, err := plan.text()
	if err != nil {
		return nil, err
	}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.CheckPlan, &pb.CheckPlanRequest{Plan: text}, nil)
	if err != nil {
		return nil, err
	}
	return &PlanCheck{Problems: problemsFrom(response.Problems), Warnings: problemsFrom(response.Warnings)}, nil
}

// PlanSchema returns the JSON Schema of the plans that the server accepts.
func (c *Client) PlanSchema(ctx context.Context) (json.RawMessage, error) {
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.GetPlanSchema, &pb.GetPlanSchemaRequest{}, nil)
	if err != nil {
		return nil, err
	}
	return json.RawMessage(response.SchemaJson), nil
}

func (p Plan) text() (string, error) {
	text, name, err := p.source()
	if name != "" {
		return "", fmt.Errorf("ripieno: the plan's text is needed here, not the name %q", name)
	}
	return text, err
}

func storedPlanFrom(p *pb.Plan) *StoredPlan {
	if p == nil {
		return nil
	}
	return &StoredPlan{
		Name:         p.Name,
		Version:      p.Version,
		Description:  p.Description,
		Text:         p.Text,
		CreateTime:   timeFrom(p.CreateTime),
		Status:       enumWord(p.Status.String(), "PLAN_STATUS_"),
		Share:        p.Share,
		TrialVersion: p.TrialVersion,
	}
}

func problemsFrom(wire []*pb.Problem) (problems []Problem) {
	for _, p := range wire {
		problems = append(problems, Problem{Line: int(p.Line), Column: int(p.Column), Message: p.Message, Suggestion: p.Suggestion})
	}
	return problems
}
