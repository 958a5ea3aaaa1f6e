package ripieno

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
)

// Advice is what [Client.Advise] found.
type Advice struct {
	PlanName string
	// PlanVersion is zero unless it is a stored plan.
	PlanVersion int64
	// Tasks is how many were read, and Spent is theirs.
	Tasks int64
	Spent Amount
	// Findings has the costliest first.
	Findings []Finding
	// Notes say what was left out, and what there were too few tasks to tell.
	Notes []string
}

// A Finding is one kind of waste in one step.
type Finding struct {
	// Kind is such as "unread_output".
	Kind string
	// Agent is empty if it is about no one agent.
	Step, Agent    string
	Evidence, Edit string
	// Spent and Time are its cost over all the tasks that were read.
	Spent Amount
	Time  time.Duration
	// TaskIDs has up to three tasks that show it.
	TaskIDs []string
}

// An AdviceQuery says which tasks to read. Its zero value takes the current version's newest 1,000
// of the last 7 days.
type AdviceQuery struct {
	Version  int64
	Window   time.Duration
	MaxTasks uint32
}

// Advise finds waste in a plan's ended tasks. It calls no model.
func (c *Client) Advise(ctx context.Context, plan Plan, query AdviceQuery) (*Advice, error) {
	text, name, err := plan.source()
	if err != nil {
		return nil, err
	}
	request := &pb.AdvisePlanRequest{Source: &pb.AdvisePlanRequest_Plan{Plan: text}, PlanVersion: query.Version, MaxTasks: query.MaxTasks}
	if name != "" {
		request.Source = &pb.AdvisePlanRequest_PlanName{PlanName: name}
	}
	if query.Window != 0 {
		request.Window = durationpb.New(query.Window)
	}
	r, err := unaryOf(ctx, c, pb.NewStatsServiceClient, pb.StatsServiceClient.AdvisePlan, request, nil)
	if err != nil {
		return nil, err
	}
	advice := &Advice{PlanName: r.PlanName, PlanVersion: r.PlanVersion, Tasks: r.Tasks, Spent: amountFrom(r.Spent), Notes: r.Notes}
	for _, f := range r.Findings {
		advice.Findings = append(advice.Findings, Finding{
			Kind:     enumWord(f.Kind.String(), "FINDING_KIND_"),
			Step:     f.Step,
			Agent:    f.Agent,
			Evidence: f.Evidence,
			Edit:     f.Edit,
			Spent:    amountFrom(f.Spent),
			Time:     f.Time.AsDuration(),
			TaskIDs:  f.TaskIds,
		})
	}
	return advice, nil
}
