package onfailure

import (
	"fmt"
	"math"

	"ripieno"
)

type expense struct {
	Amount   float64 `json:"amount"`
	Currency string  `json:"currency"`
}

func Register(w *ripieno.Worker) { ripieno.Register(w, "converter", convert, ripieno.WithSlots(4)) }

func convert(ctx *ripieno.Context, in expense) (float64, error) {
	var rate float64
	version, err := ctx.Memory(ripieno.LayerKnowledge).Get(ctx, in.Currency+"-USD", &rate)
	if err != nil {
		return 0, err
	}
	if version == 0 {
		// Fatal skips the retries, and goes straight to on_failure.
		return 0, ripieno.Fatal(fmt.Errorf("no rate for %s-USD", in.Currency))
	}
	return math.Round(100*in.Amount*rate) / 100, nil
}
