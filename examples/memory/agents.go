package memory

import (
	"maps"
	"strings"

	"ripieno"
)

type counts = map[string]int

func Register(w *ripieno.Worker) { ripieno.Register(w, "word-counter", count, ripieno.WithSlots(8)) }

func count(ctx *ripieno.Context, text string) (int, error) {
	found := counts{}
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		found[word]++
	}
	// Update starts over if another counter writes meanwhile. Each step has an entry of its own, so one
	// that is retried after its write does not count twice.
	_, err := ripieno.Update(ctx, ctx.Memory(ripieno.LayerProject), "counts", func(others map[string]counts) (map[string]counts, error) {
		all := map[string]counts{ctx.Step(): found}
		maps.Copy(all, others)
		return all, nil
	})
	return len(found), err
}
