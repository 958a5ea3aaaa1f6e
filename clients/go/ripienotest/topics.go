package ripienotest

import (
	"context"
	"encoding/json"

	pb "ripieno/gen/ripieno/v1"
)

// Published is a message to a topic. It is only recorded, and starts no task.
type Published struct {
	Topic string
	Value json.RawMessage
	// Key is as given to WithKey.
	Key string
}

func (s standIn) Publish(_ context.Context, request *pb.PublishRequest) (*pb.PublishResponse, error) {
	message := Published{Topic: request.Topic, Value: json.RawMessage(request.ValueJson), Key: request.Place.GetKey()}
	s.record(func(seen *Seen) { seen.Published = append(seen.Published, message) })
	return &pb.PublishResponse{}, nil
}
