package ripieno

import (
	"context"

	pb "ripieno/gen/ripieno/v1"
)

// An Erasure is what was erased, or would be.
type Erasure struct {
	// Tasks counts a conversation's or a user's own tasks.
	Tasks int64
	// Copies are other tasks, each erased whole.
	Copies    []TaskCopy
	Knowledge []KnowledgeVersion
}

// A TaskCopy is a task that got content from another.
type TaskCopy struct {
	TaskID, SourceTaskID string
	// Kind says how, such as "fork" or "cache".
	Kind string
}

// A KnowledgeVersion is a value in a space, and the task that wrote it.
type KnowledgeVersion struct {
	Space, Key string
	Version    int64
	TaskID     string
}

// An EraseOption configures an erasure.
type EraseOption func(*erasing)

type erasing struct{ request *pb.EraseTaskRequest }

// WithDryRun lists what would be erased, and changes nothing.
func WithDryRun() EraseOption {
	return func(e *erasing) { e.request.DryRun = true }
}

// WithMaxCopies refuses an erasure that would take more other tasks than this. The default is 100.
func WithMaxCopies(most uint32) EraseOption {
	return func(e *erasing) { e.request.MaxCopies = &most }
}

// WithOwner names the key that a conversation or a user belongs to. It is needed only if several keys
// have one of that name.
func WithOwner(key string) EraseOption {
	return func(e *erasing) { e.request.Owner = wireText(key) }
}

// EraseConversation cancels and erases every turn, and forgets the id.
func (c *Client) EraseConversation(ctx context.Context, id string, options ...EraseOption) (*Erasure, error) {
	if err := checkName("conversation", id); err != nil {
		return nil, err
	}
	return c.erase(ctx, &pb.EraseTaskRequest{Conversation: id}, options)
}

// EraseUser cancels and erases the user's tasks, and forgets their name, conversations and spending.
func (c *Client) EraseUser(ctx context.Context, name string, options ...EraseOption) (*Erasure, error) {
	if err := checkName("user", name); err != nil {
		return nil, err
	}
	return c.erase(ctx, &pb.EraseTaskRequest{User: name}, options)
}

// EraseTask deletes an ended task's content for good, with every copy of it.
func (c *Client) EraseTask(ctx context.Context, id string, options ...EraseOption) (*Erasure, error) {
	return c.erase(ctx, &pb.EraseTaskRequest{TaskId: wireText(id)}, options)
}

// erase sets no deadline of its own, as the time that it takes grows with the store.
func (c *Client) erase(ctx context.Context, request *pb.EraseTaskRequest, options []EraseOption) (*Erasure, error) {
	for _, option := range options {
		option(&erasing{request})
	}
	ctx = authorized(traced(ctx), c.key)
	var response *pb.EraseTaskResponse
	err := c.nodes.call(ctx, func(t *try) (err error) {
		response, err = pb.NewAuditServiceClient(t.link).EraseTask(ctx, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	erased := &Erasure{Tasks: response.Tasks}
	for _, each := range response.Copies {
		kind := enumWord(each.Kind.String(), "COPY_KIND_")
		erased.Copies = append(erased.Copies, TaskCopy{TaskID: each.TaskId, SourceTaskID: each.SourceTaskId, Kind: kind})
	}
	for _, each := range response.Knowledge {
		erased.Knowledge = append(erased.Knowledge, KnowledgeVersion{Space: each.Space, Key: each.Key, Version: each.Version, TaskID: each.TaskId})
	}
	return erased, nil
}
