// The demo's Go agents, which check answers without a model.
package main

import (
	"context"
	"log"

	"ripieno"
)

func main() {
	w := ripieno.NewWorker()
	ripieno.Register(w, "judge", judge,
		ripieno.WithDescription("Supports a sentence only if a source has it word for word."))
	ripieno.Register(w, "matcher", match,
		ripieno.WithDescription("Says whether an answer's sources are about its question."))
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
