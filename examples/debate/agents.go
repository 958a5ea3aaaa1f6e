package debate

import (
	"slices"

	"ripieno"
)

func Register(w *ripieno.Worker) { ripieno.Register(w, "pessimist", argue) }

// argue claims the worst time so far. For each claim of the other side that it hears, it gives up one
// more as a mishap.
func argue(_ *ripieno.Context, turn ripieno.DebateTurn[[]int, int]) (int, error) {
	days := slices.Sorted(slices.Values(turn.Topic))
	heard := 0
	for _, speech := range turn.Transcript {
		if speech.Agent != "pessimist" {
			heard++
		}
	}
	return days[max(len(days)-1-heard, len(days)/2)], nil
}
