package ripieno

import (
	"context"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "ripieno/gen/ripieno/v1"
)

// A TaskFilter narrows [Client.Tasks].
type TaskFilter func(*listing)

type listing struct {
	names
	plan         string
	status       pb.TaskStatus
	metadata     map[string]string
	search       string
	since, until *timestamppb.Timestamp
	awaitsSignal bool
}

// OfConversation keeps the turns of one conversation.
func OfConversation(id string) TaskFilter {
	return func(l *listing) { l.conversation = l.checked("conversation", id) }
}

// OfUser keeps the tasks of one user.
func OfUser(name string) TaskFilter {
	return func(l *listing) { l.user = l.checked("user", name) }
}

// OfPlan keeps the tasks whose plan has this name.
func OfPlan(name string) TaskFilter {
	return func(l *listing) { l.plan = l.checked("plan", name) }
}

// OfMetadata keeps the tasks whose metadata has this value. It may be given for several keys.
func OfMetadata(key, value string) TaskFilter {
	return func(l *listing) { l.metadata[wireText(key)] = wireText(value) }
}

// OfStatus keeps the tasks in one state.
func OfStatus(status Status) TaskFilter {
	return func(l *listing) {
		if l.status = pb.TaskStatus(enumNumber(pb.TaskStatus_value, "TASK_STATUS_", status)); l.status == 0 {
			l.err = fmt.Errorf("ripieno: no task has the status %q", status)
		}
	}
}

// OfSearch keeps the tasks that have this text in their id or their plan's name.
func OfSearch(text string) TaskFilter {
	return func(l *listing) { l.search = wireText(text) }
}

// Since keeps the tasks that were submitted at this time or later.
func Since(t time.Time) TaskFilter {
	return func(l *listing) { l.since = timestamppb.New(t) }
}

// Until keeps the tasks that were submitted before this time.
func Until(t time.Time) TaskFilter {
	return func(l *listing) { l.until = timestamppb.New(t) }
}

// AwaitsSignal keeps the tasks that wait for a signal.
func AwaitsSignal() TaskFilter {
	return func(l *listing) { l.awaitsSignal = true }
}

// Tasks yields the tasks that the key may read and that pass every filter, newest first. An error ends it.
func (c *Client) Tasks(ctx context.Context, filters ...TaskFilter) iter.Seq2[*TaskInfo, error] {
	l := listing{metadata: map[string]string{}}
	for _, filter := range filters {
		filter(&l)
	}
	return pages(func(token string) ([]*pb.Task, string, error) {
		if l.err != nil {
			return nil, "", l.err
		}
		response, err := unary(ctx, c, pb.TaskServiceClient.ListTasks, &pb.ListTasksRequest{
			Conversation: l.conversation, User: l.user, PlanName: l.plan, Status: l.status, Metadata: l.metadata,
			Search: l.search, StartTime: l.since, EndTime: l.until, AwaitsSignal: l.awaitsSignal, PageToken: token,
		})
		return response.GetTasks(), response.GetNextPageToken(), err
	}, taskInfoFrom)
}
