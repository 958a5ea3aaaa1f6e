package ripieno

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// A ReviewRequest is what the critic of a `review` gets. It answers with a [Review].
type ReviewRequest[In, Out any] struct {
	// Input and Output are those of the step under review.
	Input     In        `json:"input"`
	Output    Out       `json:"output"`
	Checklist Checklist `json:"checklist,omitempty"`
	// Unsupported is as for a [Step], about Output.
	Unsupported []string `json:"unsupported,omitempty"`
	// Claims has the sentences of Output that were checked.
	Claims []Claim `json:"claims,omitempty"`
	// Passages has what bears on Output in the sources that its author had.
	Passages []Passage `json:"passages,omitempty"`
}

// A Review is a critic's answer. Issues send the work back; with none, it passes. If the plan has a
// checklist, each Item must be one of its names, or the answer is invalid and the critic is retried.
type Review struct {
	Issues []Issue `json:"issues"`
}

// MarshalJSON writes no issues as an empty list, so that the zero Review passes the work.
func (r Review) MarshalJSON() ([]byte, error) {
	text, err := encodeJSON(map[string][]Issue{"issues": append([]Issue{}, r.Issues...)})
	return []byte(text), err
}

// A Checklist has a review's items in the plan's order. It is empty if the plan gives none, and then
// an issue may have any Item.
type Checklist []ChecklistItem

// A ChecklistItem is one demand on an output. If the plan lists sentences, each is its own Name.
type ChecklistItem struct {
	Name, Sentence string
}

// UnmarshalJSON reads a map from names to sentences, or a list of sentences.
func (c *Checklist) UnmarshalJSON(data []byte) error {
	*c = nil
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return err
	}
	if _, ok := opening.(json.Delim); !ok {
		return fmt.Errorf("a checklist is a map or a list, not %s", data)
	}
	for decoder.More() {
		var name, sentence any
		if opening == json.Delim('{') {
			if name, err = decoder.Token(); err != nil {
				return err
			}
		}
		if err := decoder.Decode(&sentence); err != nil {
			return err
		}
		if name == nil {
			name = sentence
		}
		*c = append(*c, ChecklistItem{Name: fmt.Sprint(name), Sentence: fmt.Sprint(sentence)})
	}
	return nil
}

// MarshalJSON writes a map from names to sentences, in order.
func (c Checklist) MarshalJSON() ([]byte, error) {
	var entries [][]byte
	for _, item := range c {
		entry, err := encodeJSON(map[string]string{item.Name: item.Sentence})
		if err != nil {
			return nil, err
		}
		entries = append(entries, []byte(entry[1:len(entry)-1]))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(entries, []byte(","))), nil
}

// A DebateTurn is what each agent of a `debate` gets in each round. It may answer anything, as an Out.
type DebateTurn[Topic, Out any] struct {
	// Topic is the step's input.
	Topic Topic `json:"topic"`
	// Round counts from 1.
	Round int `json:"round"`
	// Transcript has the earlier rounds.
	Transcript []Speech[Out] `json:"transcript"`
}

// A Speech is what one agent said in one round of a debate.
type Speech[Out any] struct {
	Round  int    `json:"round"`
	Agent  string `json:"agent"`
	Output Out    `json:"output"`
}

// A JudgeRequest is what the judge of a `debate` or of a tied `vote` gets, so that one agent can be
// both. Out is what the speakers or the voters answer. The judge answers with a [Judgement].
type JudgeRequest[Topic, Out any] struct {
	// Topic is the step's input.
	Topic Topic `json:"topic"`
	// Final means that the judge must give a verdict.
	Final bool `json:"final"`

	// Round and Transcript, which includes this round, are set in a debate.
	Round      int           `json:"round,omitempty"`
	Transcript []Speech[Out] `json:"transcript,omitempty"`

	// The rest is set in a vote. The verdict must be one of Tied.
	Ballots []Ballot[Out] `json:"ballots,omitempty"`
	// Tally counts each ballot under its text if it is a string, and otherwise under its JSON.
	Tally map[string]int `json:"tally,omitempty"`
	Tied  []any          `json:"tied,omitempty"`
}

// A Ballot is one agent's part in a vote.
type Ballot[Out any] struct {
	Agent string `json:"agent"`
	// Ballot is what `by` made of Output, or nil if there is an Error.
	Ballot any `json:"ballot"`
	// Output is nil if the agent failed.
	Output *Out     `json:"output"`
	Error  *Failure `json:"error"`
}

// A Judgement is a judge's answer.
type Judgement struct {
	// Converged ends a debate before its last round. A vote ignores it.
	Converged bool `json:"converged"`
	// Verdict may be nil only if the debate has not converged and the Case was not Final.
	Verdict any `json:"verdict"`
}

// A SupervisorRequest is what the agent of a `supervise` gets in each round. It answers with a [Direction].
type SupervisorRequest[Goal any] struct {
	// Goal is the step's input, and the `input` of each plan that the supervisor writes.
	Goal Goal `json:"goal"`
	// Agents are those that its plans may use.
	Agents []AgentInfo `json:"agents,omitempty"`
	// Models are those with which its plans may define further agents.
	Models []string `json:"models,omitempty"`
	// Results has what came of each earlier round.
	Results []RoundResult `json:"results"`
	// Round counts from 1.
	Round int `json:"round"`
	// Final means that no further plan would run, so only Done is accepted.
	Final bool `json:"final"`
}

// An AgentInfo describes an agent to a supervisor. Of one that is not connected, only the name is known.
type AgentInfo struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// The schemas are null if they allow anything.
	InputSchema  json.RawMessage `json:"input_schema"`
	OutputSchema json.RawMessage `json:"output_schema"`
}

// A RoundResult is what came of a supervisor's answer.
type RoundResult struct {
	// Plan is null if the answer was a Done that missed the step's output_schema.
	Plan   json.RawMessage `json:"plan"`
	Output json.RawMessage `json:"output"`
	// Error is nil unless the answer was refused or its plan failed.
	Error *Failure `json:"error"`
}

// A Direction is a supervisor's answer. Set one of its fields.
type Direction struct {
	// Plan is work to have done next: YAML text, or maps and structs as for [PlanValue].
	Plan any `json:"plan,omitempty"`
	// Done is the step's output.
	Done any `json:"done,omitempty"`
}

// A Failure is an error as plans and agents see it.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Step is the one that failed in a supervisor's plan, if any.
	Step string `json:"step,omitempty"`
}

// A BlackboardTurn is what an agent of a `blackboard` gets. An object that it answers is merged into
// the board, so give optional fields `omitempty`, in Board and in the answer.
type BlackboardTurn[Goal, Board any] struct {
	// Goal is the step's input.
	Goal Goal `json:"goal"`
	// Board is the working memory.
	Board Board `json:"board"`
}
