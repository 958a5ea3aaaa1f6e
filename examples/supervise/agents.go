package supervise

import (
	"math"

	"ripieno"
)

func Register(w *ripieno.Worker) {
	ripieno.Register(w, "factor-finder", split, ripieno.WithSlots(8),
		ripieno.WithDescription("Splits a number into two factors, or gives a prime back alone"))
}

func split(_ *ripieno.Context, n int64) ([]int64, error) {
	for factor := int64(math.Sqrt(float64(n))); factor > 1; factor-- {
		if n%factor == 0 {
			return []int64{factor, n / factor}, nil
		}
	}
	return []int64{n}, nil
}
