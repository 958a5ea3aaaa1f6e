package ripieno

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"
	"unicode/utf8"

	pb "ripieno/gen/ripieno/v1"
)

// ConversationInfo is a conversation at one moment.
type ConversationInfo struct {
	ID string
	// Owner is the name of the key that it belongs to.
	Owner string
	// PlanName is that of its latest turn.
	PlanName   string
	Turns      int64
	CreateTime time.Time
	// UpdateTime is that of its latest message. ExpireTime is zero unless its plan has `expire`.
	UpdateTime, ExpireTime time.Time
}

// A Turn is a message and its reply.
type Turn struct {
	TaskID string
	Status Status
	// Input is nil if it was erased, and Output unless the turn succeeded.
	Input, Output json.RawMessage
	Error         *TaskError
	// EndTime is zero until it ends.
	CreateTime, EndTime time.Time
	// Question is what the next message will answer, or empty.
	Question string
	// AwaitsApproval says that it waits for an approver, whom no message can stand in for.
	AwaitsApproval bool
}

// A TokenSpec describes a token for [Client.ConversationToken].
type TokenSpec struct {
	// Plan is the name of the stored plan that its messages go to.
	Conversation, Plan string
	// User is that of each of its turns. Without one, no user's budget bounds them.
	User string
	// ExpiresIn is an hour if it is zero, and at most 30 days.
	ExpiresIn time.Duration
}

// A ConversationToken lets a browser talk to one plan in one conversation.
type ConversationToken struct {
	// Token is the secret, which is sent as a key is.
	Token      string
	ExpireTime time.Time
}

// names says whom tasks are for. It keeps the first error, as an option cannot return one.
type names struct {
	conversation, user string
	err                error
}

func (n *names) checked(what, name string) string {
	n.err = cmp.Or(n.err, checkName(what, name))
	return name
}

// checkName refuses an empty name, which to the server is none: it would lift a user's budget, or list
// everyone's tasks. Nor may a name be repaired into another.
func checkName(what, name string) error {
	if name == "" || !utf8.ValidString(name) {
		return fmt.Errorf("ripieno: the %s's name is empty, or not valid UTF-8", what)
	}
	return nil
}

// WithConversation makes the task a turn of a conversation. While a turn waits on a question, the
// input is the answer, and the task that is returned is that turn.
func WithConversation(id string) TaskOption {
	return func(s *submission) { s.conversation = s.checked("conversation", id) }
}

// WithUser says whom the task is for. Its model calls count against that user's budget.
func WithUser(name string) TaskOption {
	return func(s *submission) { s.user = s.checked("user", name) }
}

// Conversations yields those that the key may read, the one with the latest message first. An error
// ends it.
func (c *Client) Conversations(ctx context.Context) iter.Seq2[*ConversationInfo, error] {
	return pages(func(token string) ([]*pb.ConversationInfo, string, error) {
		request := &pb.ListConversationsRequest{PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewConversationServiceClient, pb.ConversationServiceClient.ListConversations, request, nil)
		return response.GetConversations(), response.GetNextPageToken(), err
	}, conversationInfoFrom)
}

// Conversation describes one. The owner may be empty, unless the key sees several keys' conversations
// of this id.
func (c *Client) Conversation(ctx context.Context, id, owner string) (*ConversationInfo, error) {
	if err := checkName("conversation", id); err != nil {
		return nil, err
	}
	request := &pb.GetConversationRequest{Conversation: id, Owner: wireText(owner)}
	response, err := unaryOf(ctx, c, pb.NewConversationServiceClient, pb.ConversationServiceClient.GetConversation, request, nil)
	if err != nil {
		return nil, err
	}
	return conversationInfoFrom(response.Conversation), nil
}

// Turns yields a conversation's turns, newest first. The owner is as for [Client.Conversation]. An error
// ends it.
func (c *Client) Turns(ctx context.Context, id, owner string) iter.Seq2[*Turn, error] {
	return pages(func(token string) ([]*pb.Turn, string, error) {
		if err := checkName("conversation", id); err != nil {
			return nil, "", err
		}
		request := &pb.ListTurnsRequest{Conversation: id, Owner: wireText(owner), PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewConversationServiceClient, pb.ConversationServiceClient.ListTurns, request, nil)
		return response.GetTurns(), response.GetNextPageToken(), err
	}, func(t *pb.Turn) *Turn {
		return &Turn{
			TaskID:         t.TaskId,
			Status:         Status(enumWord(t.Status.String(), "TASK_STATUS_")),
			Input:          rawJSON(t.InputJson),
			Output:         rawJSON(t.OutputJson),
			Error:          taskErrorFrom(t.TaskId, t.Error),
			CreateTime:     timeFrom(t.CreateTime),
			EndTime:        timeFrom(t.EndTime),
			Question:       t.Question,
			AwaitsApproval: t.AwaitsApproval,
		}
	})
}

// ConversationToken makes a token for a browser. It stops working when it expires, or when the client's key
// does.
func (c *Client) ConversationToken(ctx context.Context, spec TokenSpec) (*ConversationToken, error) {
	err := checkName("conversation", spec.Conversation)
	if spec.User != "" {
		err = cmp.Or(err, checkName("user", spec.User))
	}
	if err != nil {
		return nil, err
	}
	request := &pb.CreateConversationTokenRequest{
		Conversation: spec.Conversation, PlanName: wireText(spec.Plan), User: spec.User, ExpiresIn: lifetime(spec.ExpiresIn),
	}
	response, err := unaryOf(ctx, c, pb.NewConversationServiceClient, pb.ConversationServiceClient.CreateConversationToken, request, nil)
	if err != nil {
		return nil, err
	}
	return &ConversationToken{Token: response.Token, ExpireTime: timeFrom(response.ExpireTime)}, nil
}

func conversationInfoFrom(c *pb.ConversationInfo) *ConversationInfo {
	return &ConversationInfo{
		ID:         c.GetConversation(),
		Owner:      c.GetOwner(),
		PlanName:   c.GetPlanName(),
		Turns:      c.GetTurns(),
		CreateTime: timeFrom(c.GetCreateTime()),
		UpdateTime: timeFrom(c.GetUpdateTime()),
		ExpireTime: timeFrom(c.GetExpireTime()),
	}
}
