// Package host is the seam between a handler's context and what answers its calls: a server, or
// package ripienotest. It keeps the generated types out of the public API of both.
package host

import (
	"context"
	"net/http"

	pb "ripieno/gen/ripieno/v1"
)

// Memory keeps versioned keys.
type Memory interface {
	GetMemory(context.Context, *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error)
	PutMemory(context.Context, *pb.PutMemoryRequest) (*pb.PutMemoryResponse, error)
	ListMemory(context.Context, *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error)
	SearchMemory(context.Context, *pb.SearchMemoryRequest) (*pb.SearchMemoryResponse, error)
}

// Journal records steps and waits.
type Journal interface {
	// RunStep returns the JSON text that is recorded at a place, or else records what run returns.
	RunStep(ctx context.Context, place *pb.JournalPlace, run func() (string, error)) (string, error)
	Wait(context.Context, *pb.WaitRequest) (*pb.WaitResponse, error)
	GetRemainingBudget(context.Context, *pb.GetRemainingBudgetRequest) (*pb.GetRemainingBudgetResponse, error)
	SignalURL(ctx context.Context, signal string) (string, error)
	Log(line string)
}

// A Host serves one attempt. It is safe for concurrent use, and its errors are ready for the handler.
type Host interface {
	Memory
	Files
	Journal
	// Takes requests for the model routes, whose URLs have no host.
	http.RoundTripper
	BaseURL() string
	Report(*pb.Progress)
	Cite(*pb.Citation)
	Declare(pb.Confidence)
	Chat(context.Context, *pb.Conversation) (*pb.Reply, error)
	StreamChat(ctx context.Context, conversation *pb.Conversation, onDelta func(string) error) (*pb.Reply, error)
	SendMessage(context.Context, *pb.SendMessageRequest) (*pb.SendMessageResponse, error)
	Publish(context.Context, *pb.PublishRequest) (*pb.PublishResponse, error)
	CallTool(context.Context, *pb.CallToolRequest) (*pb.CallToolResponse, error)
	ListTools(context.Context, *pb.ListToolsRequest) (*pb.ListToolsResponse, error)
}

// NewContext returns a *ripieno.Context. That package sets it, as this one cannot import it.
var NewContext func(context.Context, *pb.Assignment, Host) context.Context
