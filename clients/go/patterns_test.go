package ripieno_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"ripieno"
)

func TestACriticGetsTheChecklistInOrderAndItsZeroReviewPasses(t *testing.T) {
	t.Parallel()
	drafts := make(chan ripieno.ReviewRequest[string, int], 2)
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ string) (int, error) {
			if feedback := ctx.Feedback(); feedback != nil {
				return len(feedback.Issues[0].Detail), nil
			}
			return 0, nil
		})
		ripieno.Register(w, "critic", func(_ *ripieno.Context, draft ripieno.ReviewRequest[string, int]) (review ripieno.Review, _ error) {
			if drafts <- draft; draft.Output == 0 {
				review.Issues = []ripieno.Issue{{Item: "size", Detail: "small"}}
			}
			return review, nil
		})
	})
	for key, want := range map[string]ripieno.Checklist{
		"checklist: {size: Big, also: 7}": {{Name: "size", Sentence: "Big"}, {Name: "also", Sentence: "7"}},
		"checklist: [size]":               {{Name: "size", Sentence: "size"}},
		"max_rounds: 2":                   nil,
	} {
		equal(t, run[int](t, client, oneStep("review: {agent: critic, "+key+"}"), "brief"), 5)
		equal(t, receive(t, drafts), ripieno.ReviewRequest[string, int]{Input: "brief", Checklist: want, Unsupported: []string{}})
		equal(t, receive(t, drafts).Output, 5)
	}
}

func TestAChecklistSurvivesJSON(t *testing.T) {
	checklist := ripieno.Checklist{{Name: `z"`, Sentence: "last"}, {Name: "a", Sentence: "first"}}
	text, err := json.Marshal(checklist)
	check(t, err)
	var again ripieno.Checklist
	check(t, json.Unmarshal(text, &again))
	equal(t, again, checklist)
	failsWith(t, json.Unmarshal([]byte("1"), &again), "", "a map or a list")
}

func TestOneJudgeServesAVoteAndADebate(t *testing.T) {
	t.Parallel()
	cases := make(chan ripieno.JudgeRequest[string, int], 3)
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		for n := 1; n <= 2; n++ {
			ripieno.Register(w, fmt.Sprint("voter", n), func(*ripieno.Context, string) (int, error) { return n, nil })
		}
		ripieno.Register(w, "absent", func(*ripieno.Context, string) (int, error) { return 0, ripieno.Fatal(errors.New("away")) })
		ripieno.Register(w, "speaker", func(_ *ripieno.Context, turn ripieno.DebateTurn[string, int]) (int, error) {
			return 10*turn.Round + len(turn.Transcript), nil
		})
		ripieno.Register(w, "judge", func(_ *ripieno.Context, c ripieno.JudgeRequest[string, int]) (judgement ripieno.Judgement, _ error) {
			if cases <- c; len(c.Tied) > 0 {
				judgement.Verdict = c.Tied[1]
			} else if c.Final {
				judgement.Verdict = false
			}
			return judgement, nil
		})
	})
	equal(t, run[[]any](t, client, ripieno.PlanText(`
steps:
  poll: {vote: {agents: [voter1, voter2, absent], judge: judge}, input: tea}
  talk: {debate: {agents: [speaker], judge: judge, max_rounds: 2}, input: tea, after: poll}
output: ["${{ steps.poll.output.winner }}", "${{ steps.talk.output.verdict }}"]`), nil), []any{json.Number("2"), false})

	vote := receive(t, cases)
	equal(t, []any{vote.Topic, vote.Final, vote.Tally}, []any{"tea", true, map[string]int{"1": 1, "2": 1}})
	equal(t, vote.Ballots[0], ripieno.Ballot[int]{Agent: "voter1", Ballot: json.Number("1"), Output: new(1)})
	equal(t, []any{vote.Ballots[2].Output == nil, vote.Ballots[2].Error.Code}, []any{true, "agent_error"})
	equal(t, receive(t, cases).Final, false)
	equal(t, receive(t, cases), ripieno.JudgeRequest[string, int]{Topic: "tea", Final: true, Round: 2, Transcript: []ripieno.Speech[int]{
		{Round: 1, Agent: "speaker", Output: 10}, {Round: 2, Agent: "speaker", Output: 21},
	}})
}

func TestASupervisorSeesItsAgentsAndWhatCameOfItsPlans(t *testing.T) {
	t.Parallel()
	last := make(chan ripieno.SupervisorRequest[int], 1)
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "twice", func(_ *ripieno.Context, n int) (int, error) { return 2 * n, nil }, ripieno.WithDescription("Doubles"))
		ripieno.Register(w, "boss", func(_ *ripieno.Context, briefing ripieno.SupervisorRequest[int]) (ripieno.Direction, error) {
			if briefing.Final {
				last <- briefing
				return ripieno.Direction{Done: 0}, nil
			}
			agent := []string{"stranger", "twice"}[briefing.Round-1]
			return ripieno.Direction{Plan: `steps: {a: {agent: ` + agent + `, input: "${{ input }}"}}`}, nil
		})
	})
	equal(t, run[map[string]int](t, client, ripieno.PlanText(
		`steps: {lead: {supervise: {agent: boss, allow: [twice], max_rounds: 3}, input: 21}}`), nil), map[string]int{"lead": 0})

	briefing := receive(t, last)
	card, refused, ran := briefing.Agents[0], briefing.Results[0], briefing.Results[1]
	equal(t, []any{briefing.Goal, card.Name, card.Description, string(card.InputSchema)}, []any{21, "twice", "Doubles", `{"type":"integer"}`})
	equal(t, []any{refused.Error.Code, ran.Error == nil, string(ran.Output)}, []any{"invalid_plan", true, `{"a":42}`})
}

func TestABlackboardAgentGetsTheGoalAndTheBoard(t *testing.T) {
	t.Parallel()
	type board struct {
		Count int `json:"count,omitempty"`
	}
	client := serveAgent(t, "", func(_ *ripieno.Context, turn ripieno.BlackboardTurn[int, board]) (board, error) {
		return board{Count: min(turn.Board.Count+1, turn.Goal)}, nil
	})
	equal(t, run[map[string]board](t, client, ripieno.PlanText(
		`steps: {up: {blackboard: {agents: [agent, agent]}, input: 3}}`), nil), map[string]board{"up": {Count: 3}})
}

func TestAJudgesVerdictsReachGroundingAndTheReport(t *testing.T) {
	t.Parallel()
	const source, backed, guess = "It is made of steel.", "Its body is of 钢 steel.", "It is a luxury product."
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "agent", func(*ripieno.Context, string) (string, error) { return backed + " " + guess, nil })
		ripieno.Register(w, "judge", func(_ *ripieno.Context, in ripieno.ClaimsRequest) (out ripieno.ClaimVerdicts, _ error) {
			for _, claim := range in.Claims {
				out.Verdicts = append(out.Verdicts, ripieno.ClaimVerdict{Supported: claim.Text == backed})
			}
			return out, nil
		})
	})
	task, err := client.Submit(t.Context(), oneStep("grounded: {judge: judge}"), source)
	check(t, err)
	check(t, task.Result(t.Context(), new(string)))

	grounding, err := task.Grounding(t.Context(), "")
	check(t, err)
	equal(t, grounding.Marks, []ripieno.TextSpan{{Text: guess, Start: 24, End: 47}})
	equal(t, grounding.Claims[0], ripieno.Claim{
		TextSpan: ripieno.TextSpan{Text: backed, End: 23}, Verdict: ripieno.ClaimSupported, Passage: source, Source: "input:",
	})
	report, err := task.Report(t.Context(), "", ripieno.ReportMarkdown)
	check(t, err)
	equal(t, report, backed+"[^1] "+guess+" **[unsupported]**\n\n[^1]: input: — “"+source+"”\n")
	_, err = task.Report(t.Context(), "", "pdf")
	failsWith(t, err, "", "markdown or html")
}
