package main

import (
	"testing"

	"ripieno/ripienotest"
)

func TestItCountsWordsInAnyLetterCase(t *testing.T) {
	counts, err := count(new(ripienotest.Fake).Context(t), Article{Text: "One log, the Log."})

	if want := (Counts{Words: 4, Commonest: "log"}); err != nil || counts != want {
		t.Fatalf("got %v and %v, want %v", counts, err, want)
	}
}
