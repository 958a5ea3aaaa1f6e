package ripieno

import (
	"context"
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

// PutPlan stores a plan under its name, as the next version. The same text again makes no new version.
func (c *Client) PutPlan(ctx context.Context, plan Plan) (*StoredPlan, error) {
	text, err := plan.text()
	if err != nil {
		return nil, err
	}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.PutPlan, &pb.PutPlanRequest{Plan: text}, nil)
	return storedPlanFrom(response.GetPlan()), err
}

// Plan returns a stored plan. Version zero is the newest.
func (c *Client) Plan(ctx context.Context, name string, version int64) (*StoredPlan, error) {
	request := &pb.GetPlanRequest{Name: wireText(name), Version: version}
	response, err := unaryOf(ctx, c, pb.NewPlanServiceClient, pb.PlanServiceClient.GetPlan, request, nil)
	return storedPlanFrom(response.GetPlan()), err
}

// Plans yields by name the newest version of each stored plan, without its text. An error ends it.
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
	return &StoredPlan{Name: p.Name, Version: p.Version, Description: p.Description, Text: p.Text, CreateTime: timeFrom(p.CreateTime)}
}

func problemsFrom(wire []*pb.Problem) (problems []Problem) {
	for _, p := range wire {
		problems = append(problems, Problem{Line: int(p.Line), Column: int(p.Column), Message: p.Message, Suggestion: p.Suggestion})
	}
	return problems
}
