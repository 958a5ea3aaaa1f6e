package ripieno_test

import (
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"ripieno"
)

func TestAClientSendsNothingToTheFirstRelease(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		switch method, _ := grpc.MethodFromServerStream(stream); method {
		case "/grpc.health.v1.Health/Check":
			return status.Error(codes.NotFound, "no such service")
		case "/ripieno.v1.TaskService/SubmitTask":
			t.Error("it submitted the task")
		}
		return status.Error(codes.Unimplemented, "ripieno has no such service")
	}))
	go server.Serve(listener)
	defer server.Stop()
	client, err := ripieno.NewClient(ripieno.WithServer(listener.Addr().String()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	_, err = client.Submit(t.Context(), ripieno.PlanName("any"), nil)

	if ripieno.ErrorCode(err) != "failed_precondition" || !strings.Contains(err.Error(), "and the server is 0.1.0; upgrade") {
		t.Fatalf("got %v", err)
	}
}
