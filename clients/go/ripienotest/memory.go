package ripienotest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

// The server lists only the size of a larger value.
const wholeBytes = 4096

// A Han character, or a run of other letters and digits.
var wordPattern = regexp.MustCompile(`\p{Han}|[^\p{Han}\pP\pS\pZ\pC]+`)

func (s standIn) GetMemory(ctx context.Context, r *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, version := newest(s.versions[word[ripieno.Layer](r.Place.Layer)][r.Key])
	return &pb.GetMemoryResponse{ValueJson: text, Version: version}, ctx.Err()
}

func (s standIn) PutMemory(ctx context.Context, r *pb.PutMemoryRequest) (*pb.PutMemoryResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	layer := word[ripieno.Layer](r.Place.Layer)
	if s.versions[layer] == nil {
		s.versions[layer] = map[string][]string{}
	}
	keys := s.versions[layer]
	if r.Expire != nil && layer != ripieno.LayerKnowledge {
		return nil, &ripieno.Error{Code: "invalid_argument", Message: "only a value of knowledge can expire"}
	}
	old, version := newest(keys[r.Key])
	if r.IfVersion != nil && *r.IfVersion != version {
		return nil, &ripieno.Error{Code: "conflict", Message: fmt.Sprintf("%q is at version %d and not %d", r.Key, version, *r.IfVersion)}
	}
	if r.IfChanged && r.Expire == nil && version > 0 && old == r.ValueJson {
		return &pb.PutMemoryResponse{Version: version, Unchanged: true}, nil
	}
	keys[r.Key] = append(keys[r.Key], r.ValueJson)
	return &pb.PutMemoryResponse{Version: int64(len(keys[r.Key]))}, nil
}

func (s standIn) ListMemory(ctx context.Context, r *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error) {
	if r.Key != "" {
		return nil, &ripieno.Error{Code: "permission_denied", Message: "an attempt's key may not list the versions of a key"}
	}
	entries := slices.DeleteFunc(s.entries(r.Place), func(e *pb.MemoryEntry) bool { return !strings.HasPrefix(e.Key, r.Prefix) })
	for _, entry := range entries {
		if entry.Value.SizeBytes > wholeBytes {
			entry.Value.Json = ""
		}
	}
	return &pb.ListMemoryResponse{Entries: entries}, ctx.Err()
}

// SearchMemory scores each paragraph by how many of the query's words it has.
func (s standIn) SearchMemory(ctx context.Context, r *pb.SearchMemoryRequest) (*pb.SearchMemoryResponse, error) {
	var hits []*pb.MemoryHit
	wanted := words(r.Query)
	for _, entry := range s.entries(r.Place) {
		text := entry.Value.Json
		// Any value but a string is searched as its JSON.
		_ = json.Unmarshal([]byte(text), &text)
		for paragraph := range strings.SplitSeq(text, "\n\n") {
			shared := slices.DeleteFunc(words(entry.Key+" "+paragraph), func(w string) bool { return !slices.Contains(wanted, w) })
			if paragraph = strings.TrimSpace(paragraph); len(shared) > 0 && paragraph != "" {
				hits = append(hits, &pb.MemoryHit{Key: entry.Key, Version: entry.Version, Text: paragraph, Score: float64(len(shared))})
			}
		}
	}
	slices.SortStableFunc(hits, func(a, b *pb.MemoryHit) int { return cmp.Compare(b.Score, a.Score) })
	return &pb.SearchMemoryResponse{Hits: hits[:min(len(hits), int(r.Limit))]}, ctx.Err()
}

// entries has each key that has a value, in order.
func (s standIn) entries(place *pb.MemoryPlace) (entries []*pb.MemoryEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := s.versions[word[ripieno.Layer](place.Layer)]
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if text, version := newest(keys[key]); version > 0 {
			value := &pb.Payload{Json: text, SizeBytes: int64(len(text))}
			entries = append(entries, &pb.MemoryEntry{Layer: place.Layer, Key: key, Version: version, Value: value})
		}
	}
	return entries
}

// words has each word once.
func words(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(wordPattern.FindAllString(strings.ToLower(text), -1))))
}
