package main

import (
	"regexp"
	"slices"
	"strings"

	"ripieno"
)

var (
	// A word, a Chinese character, or any other sign. Signs count: "No, dogs may" is not "No dogs may".
	token = regexp.MustCompile(`\p{Han}|[^\p{Han}\p{P}\p{S}\p{Z}\s]+|[\p{P}\p{S}]`)
	// What a sentence may leave out: an aside in brackets, or all that follows a semicolon or ", which".
	aside = regexp.MustCompile(`\([^()]*\)|（[^（）]*）|(?:[;；]|, which ).*`)
	// An aside with one of these may deny or limit the rest, and so must stay.
	qualifier = regexp.MustCompile(`(?i)n['’]t\b|[不没未非无否仅只但除若假误谣?？]|如果|据称|\b(?:` +
		`no|not|never|none|nor|cannot|without|only|if|unless|until|except|excluding|but|however|although|though|` +
		`false|untrue|wrong|incorrect|myth|denied|disputed|alleged|rumou?r|unconfirmed|formerly)(?:ly|ed|s)?\b`)
)

// judge gets the sentences that the server has not found as exact copies. It marks every paraphrase, faithful
// or not, because a changed or missing word can change the meaning: "closed in strong wind" is not "closed".
func judge(_ *ripieno.Context, in ripieno.ClaimsRequest) (ripieno.ClaimVerdicts, error) {
	verdicts := make([]ripieno.ClaimVerdict, len(in.Claims))
	for i, claim := range in.Claims {
		found := slices.IndexFunc(claim.Passages, func(passage string) bool { return shortens(claim.Text, passage) })
		if found >= 0 {
			verdicts[i] = ripieno.ClaimVerdict{Supported: true, Passage: &found}
		}
	}
	return ripieno.ClaimVerdicts{Verdicts: verdicts}, nil
}

// shortens reports whether the sentence is the passage without its asides. An exact copy is refused: the server
// asks about one only if its document does not assert it, as in a list of myths.
func shortens(sentence, passage string) bool {
	asides := aside.FindAllString(passage, -1)
	if len(asides) == 0 || slices.ContainsFunc(asides, qualifier.MatchString) {
		return false
	}
	return slices.Equal(tokens(sentence), tokens(aside.ReplaceAllString(passage, " ")))
}

func tokens(sentence string) []string {
	return token.FindAllString(strings.ToLower(strings.TrimRight(sentence, ".。 ")), -1)
}
