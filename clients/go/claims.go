package ripieno

import (
	"context"
	"fmt"

	pb "ripieno/gen/ripieno/v1"
)

// A TextSpan is a stretch of one value in a piece of JSON.
type TextSpan struct {
	Text string `json:"text"`
	// Pointer is the JSON Pointer of the value, and empty for the whole.
	Pointer string `json:"pointer"`
	// Start and End count runes: Text is string([]rune(value)[Start:End]).
	Start int `json:"start"`
	End   int `json:"end"`
}

// A Support is how a [Claim] stands to its sources.
type Support string

const (
	ClaimSupported   Support = "supported"
	ClaimUnsupported Support = "unsupported"
	// ClaimUnchecked means that the judge failed, or was not asked. The claim is marked.
	ClaimUnchecked Support = "unchecked"
	// ClaimCited means that it rests on an agent's citation of something that the server did not see.
	ClaimCited Support = "cited"
)

// A Claim is a sentence that `grounded` checked, or a figure that rests on a citation alone.
type Claim struct {
	TextSpan
	Verdict Support `json:"verdict"`
	// Passage has the words that it rests on. It is empty unless the claim is supported or cited.
	Passage string `json:"passage,omitempty"`
	// Source is as the URI of a [Hop].
	Source   string `json:"source,omitempty"`
	Document string `json:"document,omitempty"`
}

// Grounding says where the marks of an output stand, and which claims in it were checked.
type Grounding struct {
	Marks  []TextSpan
	Claims []Claim
}

// A Passage is words of a source that an author had.
type Passage struct {
	Text string `json:"text"`
	// Source is as the URI of a [Hop].
	Source   string `json:"source"`
	Document string `json:"document,omitempty"`
}

// A ClaimsRequest is what the judge of `grounded` gets. It answers with [ClaimVerdicts].
type ClaimsRequest struct {
	Claims []ClaimCheck `json:"claims"`
}

// A ClaimCheck is a sentence, with the passages that bear on it.
type ClaimCheck struct {
	Text     string   `json:"text"`
	Passages []string `json:"passages"`
}

// ClaimVerdicts has one verdict for each claim, in order.
type ClaimVerdicts struct {
	Verdicts []ClaimVerdict `json:"verdicts"`
}

// A ClaimVerdict says whether a claim's passages bear it out.
type ClaimVerdict struct {
	Supported bool `json:"supported"`
	// Passage is the index of the one that supports it best, or nil.
	Passage *int `json:"passage"`
}

// Grounding gives the marks and claims of a step's output or, if step is empty, of the task's.
func (t *Task) Grounding(ctx context.Context, step string) (*Grounding, error) {
	return t.grounding(ctx, &pb.ListClaimsRequest{TaskId: t.id, Step: wireText(step)})
}

// InputGrounding gives those of a step's input, such as what an approver is shown.
func (t *Task) InputGrounding(ctx context.Context, step string) (*Grounding, error) {
	return t.grounding(ctx, &pb.ListClaimsRequest{TaskId: t.id, Step: wireText(step), Input: true})
}

func (t *Task) grounding(ctx context.Context, request *pb.ListClaimsRequest) (*Grounding, error) {
	response, err := unaryOf(ctx, t.client, pb.NewProvenanceServiceClient, pb.ProvenanceServiceClient.ListClaims, request, nil)
	if err != nil {
		return nil, err
	}
	grounding := &Grounding{}
	for _, mark := range response.Marks {
		grounding.Marks = append(grounding.Marks, textSpanFrom(mark))
	}
	for _, c := range response.Claims {
		verdict := Support(enumWord(c.Verdict.String(), "CLAIM_VERDICT_"))
		grounding.Claims = append(grounding.Claims, Claim{textSpanFrom(c.Span), verdict, c.Passage, c.Source, c.Document})
	}
	return grounding, nil
}

func textSpanFrom(s *pb.TextSpan) TextSpan {
	return TextSpan{Text: s.GetText(), Pointer: s.GetPointer(), Start: int(s.GetStart()), End: int(s.GetEnd())}
}

// A ReportFormat is the language of a report.
type ReportFormat string

const (
	ReportMarkdown ReportFormat = "markdown"
	ReportHTML     ReportFormat = "html"
)

// Report gives a step's output or, if step is empty, the task's, with a footnote to the source of each
// sentence and marks on those that have none.
func (t *Task) Report(ctx context.Context, step string, format ReportFormat) (string, error) {
	number := enumNumber(pb.ReportFormat_value, "REPORT_FORMAT_", format)
	if number == 0 {
		return "", fmt.Errorf("ripieno: the format must be markdown or html, not %q", format)
	}
	request := &pb.GetReportRequest{TaskId: t.id, Step: wireText(step), Format: pb.ReportFormat(number)}
	response, err := unaryOf(ctx, t.client, pb.NewProvenanceServiceClient, pb.ProvenanceServiceClient.GetReport, request, nil)
	return response.GetText(), err
}
