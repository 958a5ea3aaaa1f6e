package frameworks

import (
	"unicode/utf8"

	"ripieno"
)

func Register(w *ripieno.Worker) { ripieno.Register(w, "measurer", measure) }

func measure(_ *ripieno.Context, text string) (int, error) { return utf8.RuneCountInString(text), nil }
