// Serves the Go agents of every example: go run -C examples .
package main

import (
	"context"
	"log"

	"examples/approval"
	"examples/blackboard"
	"examples/coding"
	"examples/debate"
	"examples/frameworks"
	"examples/memory"
	"examples/messages"
	onfailure "examples/on_failure"
	"examples/repeat"
	"examples/review"
	"examples/supervise"
	"examples/vote"
	"ripieno"
)

func main() {
	w := ripieno.NewWorker()
	approval.Register(w)
	blackboard.Register(w)
	coding.Register(w)
	debate.Register(w)
	frameworks.Register(w)
	memory.Register(w)
	messages.Register(w)
	onfailure.Register(w)
	repeat.Register(w)
	review.Register(w)
	supervise.Register(w)
	vote.Register(w)
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
