package vote

import (
	"fmt"
	"slices"
	"strings"

	"ripieno"
)

type guess struct {
	Delimiter string `json:"delimiter"`
	Why       string `json:"why"`
}

func Register(w *ripieno.Worker) {
	ripieno.Register(w, "by-frequency", func(_ *ripieno.Context, text string) (guess, error) {
		return commonest(text, "the file"), nil
	})
	ripieno.Register(w, "by-header", func(_ *ripieno.Context, text string) (guess, error) {
		header, _, _ := strings.Cut(text, "\n")
		return commonest(header, "the header"), nil
	})
}

func commonest(text, place string) guess {
	delimiter := slices.MaxFunc([]string{",", ";", "\t", "|"}, func(a, b string) int {
		return strings.Count(text, a) - strings.Count(text, b)
	})
	return guess{delimiter, fmt.Sprintf("%s has it %d times", place, strings.Count(text, delimiter))}
}
