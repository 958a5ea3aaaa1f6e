package review

import (
	"strings"
	"unicode/utf8"

	"ripieno"
)

func Register(w *ripieno.Worker) { ripieno.Register(w, "style-critic", criticize) }

func criticize(_ *ripieno.Context, draft ripieno.ReviewRequest[string, string]) (review ripieno.Review, _ error) {
	subject := draft.Output
	fails := map[string]bool{
		"direct":       strings.HasPrefix(subject, "This commit") || strings.HasPrefix(subject, "This change"),
		"short":        utf8.RuneCountInString(subject) > 50,
		"unpunctuated": strings.HasSuffix(subject, "."),
	}
	for _, item := range draft.Checklist {
		if fails[item.Name] {
			review.Issues = append(review.Issues, ripieno.Issue{Item: item.Name, Detail: "Not yet true: " + item.Sentence})
		}
	}
	return review, nil
}
