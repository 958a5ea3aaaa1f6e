package blackboard

import (
	"bytes"

	"ripieno"
)

type board struct {
	Grid string `json:"grid"`
}

func Register(w *ripieno.Worker) { ripieno.Register(w, "column-filler", fillColumns) }

// fillColumns completes each column that lacks one digit.
func fillColumns(_ *ripieno.Context, turn ripieno.BlackboardTurn[string, board]) (board, error) {
	grid := []byte(turn.Board.Grid)
	for x := range 4 {
		column := []byte{grid[x], grid[x+4], grid[x+8], grid[x+12]}
		if bytes.Count(column, []byte(".")) != 1 {
			continue
		}
		for _, digit := range []byte("1234") {
			if bytes.IndexByte(column, digit) < 0 {
				grid[x+4*bytes.IndexByte(column, '.')] = digit
			}
		}
	}
	return board{Grid: string(grid)}, nil
}
