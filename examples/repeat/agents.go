package repeat

import (
	"errors"
	"math"

	"ripieno"
)

type guess struct {
	Flows []float64 `json:"flows"`
	Rate  float64   `json:"rate"`
}

type improvement struct {
	Rate   float64 `json:"rate"`
	Change float64 `json:"change"`
}

func Register(w *ripieno.Worker) { ripieno.Register(w, "rate-improver", improve) }

// improve takes one step of Newton's method towards the rate at which the flows are worth nothing today.
func improve(_ *ripieno.Context, in guess) (improvement, error) {
	var worth, slope float64
	for year, flow := range in.Flows {
		today := flow / math.Pow(1+in.Rate, float64(year))
		worth += today
		slope -= float64(year) * today / (1 + in.Rate)
	}
	if slope == 0 {
		return improvement{}, ripieno.Fatal(errors.New("the worth of these flows does not depend on the rate"))
	}
	return improvement{Rate: in.Rate - worth/slope, Change: math.Abs(worth / slope)}, nil
}
