package ripieno

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync"

	pb "ripieno/gen/ripieno/v1"
)

// A position is where a context stands in its attempt's journal. It travels as a context value, so it
// reaches calls that take a plain [context.Context].
type position struct {
	scope   *scope
	section *section
	// Names the requests that are made from here. May be empty.
	key string
}

type positionKey struct{}

// positionOf returns nil for a context that is not a handler's.
func positionOf(ctx context.Context) *position {
	at, _ := ctx.Value(positionKey{}).(*position)
	return at
}

func (at *position) context(parent context.Context) *Context {
	return &Context{Context: context.WithValue(parent, positionKey{}, at), scope: at.scope, at: at}
}

// insideStep reports whether ctx comes from the function of a [RunStep].
func insideStep(ctx context.Context) bool {
	at := positionOf(ctx)
	return at != nil && at.section.path != ""
}

// A section is the part of the journal that belongs to a handler, or to one run of a step in it. It
// numbers the requests that are alike, because they can overtake each other on the way to the server.
type section struct {
	// As in JournalPlace.scope.
	path string

	mu     sync.Mutex
	counts map[identity]uint32
	// The numbers that were given back, in ascending order.
	free map[identity][]uint32
}

// An identity is what makes two requests alike. It is a digest, so that no content is kept.
type identity [sha256.Size]byte

// A claim is one request's place in the journal.
type claim struct {
	place   *pb.JournalPlace
	section *section
	request identity
}

// claim takes the next place among the requests of a kind with this key or, without one, this content.
func (at *position) claim(kind string, content ...string) claim {
	request := identify(append([]string{kind, at.key}, content...))
	series := request
	if at.key != "" {
		series = identify([]string{kind, at.key})
	}
	s := at.section
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts, s.free = map[identity]uint32{}, map[identity][]uint32{}
	}
	number := s.counts[series]
	if free := s.free[request]; len(free) > 0 {
		number, s.free[request] = free[0], free[1:]
	} else {
		s.counts[series]++
	}
	return claim{place: &pb.JournalPlace{Scope: s.path, Key: at.key, Occurrence: &number}, section: s, request: request}
}

// giveBackIf frees the number of a request that was refused or broken off, so that the same request
// made again has the place in which a later attempt will first look for it. Another request with the
// same key must not take it, or a later attempt would give this one the other's answer.
func (c claim) giveBackIf(err error) {
	s := c.section
	if err == nil || s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free[c.request] = append(s.free[c.request], c.place.GetOccurrence())
	slices.Sort(s.free[c.request])
}

func (at *position) withKey(key string) *position {
	return &position{scope: at.scope, section: at.section, key: key}
}

// WithKey returns the same attempt, with a name for the model calls, messages, tool calls and waits
// that are made through it:
//
//	err := ctx.WithKey("commit").Call("committer", patch, nil)
//
// A later attempt finds such a call by its name, whatever its input is by then. A name that is used
// again is a new entry, counted in order.
func (c *Context) WithKey(key string) *Context {
	return c.at.withKey(wireText(key)).context(c.Context)
}

func identify(parts []string) (id identity) {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		io.WriteString(hash, part)
	}
	return identity(hash.Sum(nil))
}

// percentEncode leaves only ASCII letters, digits and "-._~" as they are.
func percentEncode(text string) string {
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}
