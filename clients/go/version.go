package ripieno

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	pb "ripieno/gen/ripieno/v1"
)

const sdkVersion = "0.2.0"

// A versionError says that a node and this SDK do not fit.
type versionError struct{ message string }

func (e versionError) Error() string { return e.message }

func (e versionError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.message)
}

// A versionCheck asks a node, before the first call of a connection, whether it fits this SDK. An
// older one would ignore the fields that it does not know.
type versionCheck struct{ answered atomic.Bool }

func (v *versionCheck) require(ctx context.Context, conn *grpc.ClientConn) error {
	if v.answered.Load() || ctx.Value(v) != nil {
		return nil
	}
	// The check's own calls pass through it.
	ctx = context.WithValue(ctx, v, true)
	_, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: "ripieno.sdk/" + sdkVersion})
	if status.Code(err) == codes.NotFound {
		// It does not know the question. It is a proxy, or release 0.1, which lacks this method too.
		_, err = pb.NewConversationServiceClient(conn).GetTurn(ctx, &pb.GetTurnRequest{})
	}
	switch answer := status.Convert(err); {
	case nodeFailed(err):
		return err
	case answer.Code() == codes.FailedPrecondition:
		return versionError{answer.Message()}
	case answer.Message() == "ripieno has no such service":
		return versionError{"the SDK is version " + sdkVersion + " and the server is 0.1.0; upgrade the server to " +
			sdkVersion + " or later, or install the SDK of the server's release"}
	}
	v.answered.Store(true)
	return nil
}

func (v *versionCheck) beforeCall(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	if err := v.require(ctx, conn); err != nil {
		return err
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

func (v *versionCheck) beforeStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if err := v.require(ctx, conn); err != nil {
		return nil, err
	}
	return open(ctx, desc, conn, method, options...)
}
