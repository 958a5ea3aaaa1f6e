package ripieno

import (
	"context"
	"errors"
	"fmt"
	"iter"

	pb "ripieno/gen/ripieno/v1"
)

// A Period is the span in UTC after which spending counts from zero again.
type Period string

const (
	// PeriodEver never starts again.
	PeriodEver  Period = ""
	PeriodHour  Period = "hour"
	PeriodDay   Period = "day"
	PeriodMonth Period = "month"
)

// A Limit bounds model calls. A nil field sets no limit, and zero allows nothing.
type Limit = Remaining

// BudgetInfo is the budget of an agent, a key or a user at one moment.
type BudgetInfo struct {
	// Scope is as for [Client.SetBudget].
	Scope  string
	Limit  Limit
	Period Period
	// Spent is in the current period, and Held is reserved for calls in flight.
	Spent, Held Amount
	Left        Remaining
	// Owner is the key that named a user who has had a task, and is otherwise empty.
	Owner string
}

// SetBudget replaces the budget of "agent:NAME", "key:NAME", "user:NAME", or "user:*" for each user who
// has none by name. What was spent still counts.
func (c *Client) SetBudget(ctx context.Context, scope string, limit Limit, per Period) (*BudgetInfo, error) {
	if limit == (Limit{}) {
		return nil, errors.New("ripieno: the limit is empty; ResetBudget takes a budget away")
	}
	period := pb.Period(enumNumber(pb.Period_value, "PERIOD_", per))
	if period == 0 && per != PeriodEver {
		return nil, fmt.Errorf("ripieno: the period must be hour, day, month or empty, not %q", per)
	}
	wire := &pb.Limit{Tokens: limit.Tokens, NanoUsd: limit.NanoUSD, Calls: limit.Calls}
	return c.setBudget(ctx, &pb.SetBudgetRequest{Scope: wireText(scope), Limit: wire, Period: period})
}

// ResetBudget undoes [Client.SetBudget], so that the config's budget holds again, or for a user that
// of "user:*".
func (c *Client) ResetBudget(ctx context.Context, scope string) (*BudgetInfo, error) {
	return c.setBudget(ctx, &pb.SetBudgetRequest{Scope: wireText(scope)})
}

func (c *Client) setBudget(ctx context.Context, request *pb.SetBudgetRequest) (*BudgetInfo, error) {
	response, err := unaryOf(ctx, c, pb.NewBudgetServiceClient, pb.BudgetServiceClient.SetBudget, request, nil)
	if err != nil {
		return nil, err
	}
	return budgetInfoFrom(response.Budget), nil
}

// Budgets yields each scope that has a budget or has spent. An error ends it.
func (c *Client) Budgets(ctx context.Context) iter.Seq2[*BudgetInfo, error] {
	return pages(func(token string) ([]*pb.Budget, string, error) {
		request := &pb.ListBudgetsRequest{PageSize: pageSize, PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewBudgetServiceClient, pb.BudgetServiceClient.ListBudgets, request, nil)
		return response.GetBudgets(), response.GetNextPageToken(), err
	}, budgetInfoFrom)
}

func budgetInfoFrom(b *pb.Budget) *BudgetInfo {
	info := &BudgetInfo{
		Scope: b.GetScope(),
		Owner: b.GetOwner(),
		Limit: limitFrom(b.GetLimit()),
		Spent: amountFrom(b.GetSpent()),
		Held:  amountFrom(b.GetHeld()),
		Left:  limitFrom(b.GetLeft()),
	}
	if b.GetPeriod() != 0 {
		info.Period = Period(enumWord(b.Period.String(), "PERIOD_"))
	}
	return info
}

func limitFrom(l *pb.Limit) Limit {
	if l == nil {
		return Limit{}
	}
	return Limit{Tokens: l.Tokens, NanoUSD: l.NanoUsd, Calls: l.Calls}
}
