package main

import (
	"slices"
	"strings"
	"unicode"

	"ripieno"
)

// Words that say nothing of a question's subject.
var common = strings.Fields(`a about an and are as at be been by can could did do does for from had has have how i
	in is it its long many may much of on or s that the their there they this to was we were what when where which
	who whom whose why will with would you 的 了 是 在 有 吗 呢 什 么 哪 谁 几 多 少 怎 样 如 何 为 个 些`)

// Words that start with this many equal letters count as one, such as "ticket" and "tickets".
const stemLetters = 4

type answer struct {
	Question string `json:"question"`
	// The passages that the answer rests on, and the names of their documents.
	Sources []string `json:"sources"`
}

// match reports whether the sources have more than half of the question's words. A true quotation can still
// be about something else, which no judge of grounding is asked.
func match(_ *ripieno.Context, in answer) (bool, error) {
	asked, given := stems(in.Question), stems(strings.Join(in.Sources, " "))
	shared := 0
	for stem := range asked {
		if given[stem] {
			shared++
		}
	}
	return 2*shared > len(asked), nil
}

func stems(text string) map[string]bool {
	found := map[string]bool{}
	for _, word := range tokens(text) {
		letters := []rune(word)
		switch {
		case unicode.IsNumber(letters[0]):
			found[word] = true
		case unicode.IsLetter(letters[0]) && !slices.Contains(common, word):
			found[strings.TrimSuffix(string(letters[:min(len(letters), stemLetters)]), "s")] = true
		}
	}
	return found
}
