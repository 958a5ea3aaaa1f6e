package messages

import (
	"fmt"

	"ripieno"
)

var centsByProduct = map[string]int{"tea": 350, "cake": 420, "jam": 275}

type line struct {
	Product string `json:"product"`
	Count   int    `json:"count"`
}

type sale struct {
	Items int `json:"items"`
}

func Register(w *ripieno.Worker) {
	ripieno.Register(w, "pricer", price, ripieno.WithSlots(4))
	ripieno.Register(w, "packer", pack)
}

// price makes every tenth item free.
func price(_ *ripieno.Context, in line) (int, error) {
	cents, stocked := centsByProduct[in.Product]
	if !stocked {
		return 0, ripieno.Fatal(fmt.Errorf("we sell no %s", in.Product))
	}
	return cents * (in.Count - in.Count/10), nil
}

// pack puts six items in a box.
func pack(_ *ripieno.Context, in sale) (map[string]int, error) {
	return map[string]int{"boxes": (in.Items + 5) / 6}, nil
}
