package approval

import (
	"fmt"

	"ripieno"
)

type refund struct {
	Cents int `json:"cents"`
}

func Register(w *ripieno.Worker) { ripieno.Register(w, "credit-writer", writeCredit) }

// writeCredit numbers the note with the idempotency key, so that a retry cannot make a second one.
func writeCredit(ctx *ripieno.Context, in refund) (string, error) {
	return fmt.Sprintf("Credit of $%d.%02d, note %s", in.Cents/100, in.Cents%100, ctx.IdempotencyKey()), nil
}
