package ripieno

import (
	"fmt"

	pb "ripieno/gen/ripieno/v1"
)

// An Isolation runs a task as `ripieno eval` does: its writes to knowledge and its messages to topics
// reach no other task. A tool that may have effects fails the task, unless it is in Tools or RealTools.
type Isolation struct {
	// Tools has the result that stands in for each call of a tool.
	Tools map[string]any
	// RealTools names those that run. A name may end in "*".
	RealTools []string
	// KnowledgeAsOf is the task at whose start knowledge is read. By default that is the task itself.
	KnowledgeAsOf string
	// Budget applies beside the plan's.
	Budget Limit
}

// WithIsolation keeps the task, and its forks and replays, away from live data.
func WithIsolation(isolation Isolation) TaskOption {
	return func(s *submission) { s.isolation = &isolation }
}

// WithForkIsolation isolates the new task. By default it is isolated as the first task was.
func WithForkIsolation(isolation Isolation) ForkOption {
	return func(f *fork) { f.isolation = &isolation }
}

func (i *Isolation) wire() (*pb.Isolation, error) {
	if i == nil {
		return nil, nil
	}
	wire := &pb.Isolation{
		StandInsJson:      map[string]string{},
		KnowledgeAsOfTask: wireText(i.KnowledgeAsOf),
		Budget:            &pb.Limit{Tokens: i.Budget.Tokens, NanoUsd: i.Budget.NanoUSD, Calls: i.Budget.Calls},
	}
	for name, result := range i.Tools {
		text, err := encodeJSON(result)
		if err != nil {
			return nil, fmt.Errorf("the stand-in of %q: %w", name, err)
		}
		wire.StandInsJson[wireText(name)] = text
	}
	for _, name := range i.RealTools {
		wire.RealTools = append(wire.RealTools, wireText(name))
	}
	return wire, nil
}
