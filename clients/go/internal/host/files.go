package host

import (
	"context"

	pb "ripieno/gen/ripieno/v1"
)

// Files moves a file's content, a piece at a time.
type Files interface {
	WriteFile(context.Context, *pb.WriteFileRequest) (*pb.WriteFileResponse, error)
	ReadFile(context.Context, *pb.ReadFileRequest) (*pb.ReadFileResponse, error)
}
