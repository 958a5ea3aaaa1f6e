package main

import (
	"context"
	"errors"
	"log"
	"strings"
	"time"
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

type Day struct {
	Day string `json:"day" jsonschema:"written as YYYY-MM-DD"`
}

func daysUntil(_ *ripieno.Context, in Day) (int, error) {
	day, err := time.Parse(time.DateOnly, in.Day)
	if err != nil {
		return 0, ripieno.Fatal(err)
	}
	year, month, date := time.Now().Date()
	today := time.Date(year, month, date, 0, 0, 0, 0, time.UTC)
	return int((day.Unix() - today.Unix()) / (24 * 60 * 60)), nil
}

func main() {
	w := ripieno.NewWorker()
	ripieno.Register(w, "counter", count, ripieno.WithSlots(8), ripieno.WithDescription("Counts the words of an article."))
	ripieno.RegisterTool(w, "days_until", daysUntil, ripieno.WithDescription("The number of days from today until a day."))
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
