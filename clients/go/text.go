package ripieno

import (
	"context"
	"encoding/json"
	"iter"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "ripieno/gen/ripieno/v1"
)

// A TextEvent is a change to a task's reply.
type TextEvent struct {
	// Type is "delta", "reset" if the text so far is taken back, "waiting" if what the task needs of a
	// person has changed, or "done".
	Type string
	// Delta is the text that was added. The other fields are as things then stand.
	Delta string
	// Text is the whole reply so far.
	Text string
	// Question is empty unless one is open. QuestionID is for [WithApprovalID].
	Question, QuestionID string
	// Schema is that of the answer, or nil if any will do.
	Schema json.RawMessage
	// AwaitsApproval says that it waits for an approver, whom no message can stand in for.
	AwaitsApproval bool
}

// Text yields each change to the task's reply while it is written, and ends with "done" or with an error.
// A task that failed or was cancelled gives a [*TaskError]. After a broken connection the text starts
// again, with a "reset".
func (t *Task) Text(ctx context.Context) iter.Seq2[*TextEvent, error] {
	return func(yield func(*TextEvent, error) bool) {
		ctx := authorized(ctx, t.client.key)
		w := textWatch{taskID: t.id, waiting: &pb.ReplyWaiting{}, yield: yield}
		err := t.client.nodes.call(ctx, func(try *try) error {
			open := func(ctx context.Context) (grpc.ServerStreamingClient[pb.WatchReplyResponse], error) {
				return pb.NewReplyServiceClient(try.link).WatchReply(ctx, &pb.WatchReplyRequest{TaskId: t.id})
			}
			w.isFirst, w.mayStillWait = true, true
			return readWatch(ctx, t.client, try, open, w.take)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

type textWatch struct {
	taskID  string
	text    strings.Builder
	waiting *pb.ReplyWaiting
	// Of the current connection: nothing has come yet, and nothing has said whether the task waits.
	isFirst, mayStillWait bool
	yield                 func(*TextEvent, error) bool
}

// take returns false once there is nothing more to read.
func (w *textWatch) take(response *pb.WatchReplyResponse) bool {
	if (w.isFirst || response.GetReset_() != nil) && w.text.Len() > 0 {
		w.text.Reset()
		if !w.show("reset", "") {
			return false
		}
	}
	w.isFirst = false
	switch event := response.Event.(type) {
	case *pb.WatchReplyResponse_Delta:
		w.text.WriteString(event.Delta)
		return w.show("delta", event.Delta)
	case *pb.WatchReplyResponse_Waiting:
		return w.wait(event.Waiting)
	case *pb.WatchReplyResponse_Done:
		if event.Done.Error != nil {
			w.yield(nil, taskErrorFrom(w.taskID, event.Done.Error))
		} else {
			w.yield(&TextEvent{Type: "done", Text: event.Done.Text}, nil)
		}
		return false
	case nil:
		// A new connection tells of a wait before its first heartbeat.
		return !w.mayStillWait || w.wait(&pb.ReplyWaiting{})
	}
	return true
}

// wait does not pass on a wait that is already known, as the caller would answer it twice.
func (w *textWatch) wait(waiting *pb.ReplyWaiting) bool {
	isKnown := proto.Equal(waiting, w.waiting)
	w.waiting, w.mayStillWait = waiting, false
	return isKnown || w.show("waiting", "")
}

func (w *textWatch) show(kind, delta string) bool {
	return w.yield(&TextEvent{
		Type:           kind,
		Delta:          delta,
		Text:           w.text.String(),
		Question:       w.waiting.Question,
		QuestionID:     w.waiting.QuestionId,
		Schema:         rawJSON(w.waiting.SchemaJson),
		AwaitsApproval: w.waiting.AwaitsApproval,
	}, nil)
}
