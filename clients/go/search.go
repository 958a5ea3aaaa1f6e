package ripieno

import (
	"context"
	"fmt"
	"math"

	pb "ripieno/gen/ripieno/v1"
)

// A Hit is a passage of a value in memory. A long value may give several.
type Hit struct {
	Key     string
	Version int64
	Text    string
	// Score is higher for a better match. It compares only with the scores of the same search.
	Score float64
}

// Search returns the passages that best match the query's words, the best first. A limit of zero means five.
// In a handler, each hit is a source of the output, like a value from [Memory.Get].
func (m *Memory) Search(ctx context.Context, query string, limit int) ([]Hit, error) {
	if limit < 0 || limit > math.MaxInt32 {
		return nil, fmt.Errorf("ripieno: a search cannot have the limit %d", limit)
	}
	place, err := m.place("")
	if err != nil {
		return nil, err
	}
	if limit == 0 {
		limit = 5
	}
	request := &pb.SearchMemoryRequest{Place: place, Query: wireText(query), Limit: uint32(limit)}
	ctx, claimed := m.claim(ctx, false, "memory search", request.Query, fmt.Sprint(limit))
	request.JournalPlace = claimed.place
	response, err := m.host.SearchMemory(ctx, request)
	claimed.giveBackIf(err)
	var hits []Hit
	for _, hit := range response.GetHits() {
		hits = append(hits, Hit{Key: hit.Key, Version: hit.Version, Text: hit.Text, Score: hit.Score})
	}
	return hits, err
}
