package main

import (
	"context"
	"errors"
	"log"
	"strings"
	"unicode"

	"ripieno"
)

type Article struct {
	Text string `json:"text"`
}

type Counts struct {
	Words     int    `json:"words"`
	Commonest string `json:"commonest"`
}

func count(ctx *ripieno.Context, in Article) (Counts, error) {
	words := strings.FieldsFunc(strings.ToLower(in.Text), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	if len(words) == 0 {
		return Counts{}, ripieno.Fatal(errors.New("the text has no words"))
	}
	ctx.Progress("counting", 0.5)
	counts, seen := Counts{Words: len(words)}, map[string]int{}
	for _, word := range words {
		if seen[word]++; seen[word] > seen[counts.Commonest] {
			counts.Commonest = word
		}
	}
	return counts, nil
}

func main() {
	w := ripieno.NewWorker()
	ripieno.Register(w, "counter", count, ripieno.WithSlots(8))
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
