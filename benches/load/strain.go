package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "ripieno/gen/ripieno/v1"
)

func dial() *grpc.ClientConn {
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	return must(grpc.NewClient(strings.TrimPrefix(*urls, "http://"), plain))
}

// probe runs a small task every 5 ms until its input closes. It says "ready" after the first, which is not timed.
func probe() figures {
	service := pb.NewTaskServiceClient(dial())
	request := &pb.RunTaskRequest{Source: &pb.RunTaskRequest_Plan{Plan: "steps: {small: {value: 1}}"}}
	must(service.RunTask(ctx, request))
	fmt.Println("ready")
	open, stop := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	seen := figures{"worst": 0, "failed": 0}
	for open.Err() == nil {
		began := time.Now()
		reply, _ := service.RunTask(ctx, request)
		seen["worst"] = max(seen["worst"], time.Since(began).Seconds()*1000)
		if reply.GetTask().GetStatus() != pb.TaskStatus_TASK_STATUS_SUCCEEDED {
			seen["failed"]++
		}
		time.Sleep(5 * time.Millisecond)
	}
	return seen
}

// encoded sends bytes as they are, so that thousands of large requests share one buffer.
type encoded struct{}

func (encoded) Marshal(value any) ([]byte, error) { return value.([]byte), nil }
func (encoded) Unmarshal([]byte, any) error       { return nil }
func (encoded) Name() string                      { return "proto" }

// flood submits -tasks tasks at once over -lanes connections, each with the JSON of its standard input, and gives
// up on them after -seconds. It counts the answers by their gRPC code.
func flood() figures {
	request := must(proto.Marshal(&pb.SubmitTaskRequest{
		Source:   &pb.SubmitTaskRequest_Plan{Plan: "steps: {a: {agent: absent}}"},
		Argument: &pb.SubmitTaskRequest_InputJson{InputJson: string(must(io.ReadAll(os.Stdin)))},
	}))
	connections := make([]*grpc.ClientConn, *lanes)
	for lane := range connections {
		connections[lane] = dial()
	}
	limited, stop := context.WithTimeout(ctx, period())
	defer stop()
	codes := make([]string, *tasks)
	var group sync.WaitGroup
	for index := range codes {
		group.Go(func() {
			connection := connections[index%*lanes]
			err := connection.Invoke(limited, "/ripieno.v1.TaskService/SubmitTask", request, nil, grpc.ForceCodec(encoded{}))
			codes[index] = status.Code(err).String()
		})
	}
	group.Wait()
	counts := figures{}
	for _, code := range codes {
		counts[code]++
	}
	return counts
}

// delay is a TCP proxy to the address in -urls that adds -seconds to each round trip, until it is killed.
func delay() figures {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening on %s\n", listener.Addr())
	for {
		near, far := must(listener.Accept()), must(net.Dial("tcp", *urls))
		go forward(near, far, 0)
		// All in one direction, as a timer may be late by as much as half of the delay.
		go forward(far, near, period())
	}
}

// forward delays what it passes on, without limiting how much is under way.
func forward(from, to net.Conn, latency time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 1<<16); ; {
			count, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{append([]byte(nil), buffer[:count]...), time.Now().Add(latency)}
		}
	}()
	defer to.Close()
	for next := range packets {
		time.Sleep(time.Until(next.due))
		_, _ = to.Write(next.data)
	}
}
