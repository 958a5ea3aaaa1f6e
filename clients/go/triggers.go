package ripieno

import (
	"cmp"
	"context"
	"crypto/rand"
	"iter"
	"time"

	pb "ripieno/gen/ripieno/v1"
)

// Published is what a message to a topic came to.
type Published struct {
	// Tasks has the id of each plan's task, and Errors why a plan was not started.
	Tasks  map[string]string
	Errors map[string]*Error
	// Duplicate is true if an earlier copy of the message started the tasks.
	Duplicate bool
}

// A Trigger is a schedule or a topic that starts a stored plan. One of Cron, Every and Topic is set.
type Trigger struct {
	Plan     string
	Cron     string
	Timezone string
	Every    time.Duration
	Topic    string
	Paused   bool
	// Owner is the key that owns and pays for a schedule's tasks.
	Owner string
	// Each time is zero if there is none.
	NextRunTime    time.Time
	LastRunTime    time.Time
	LastTaskID     string
	LastSkipTime   time.Time
	LastSkipReason string
}

// Publish starts a task of each stored plan that subscribes to the topic. A nil value is {}.
//
// A later attempt that publishes the same value, or under the same [Context.WithKey], starts nothing.
func (c *Context) Publish(topic string, value any) (*Published, error) {
	text, err := encodeInput(value, "the value")
	if err != nil {
		return nil, err
	}
	claimed := c.at.claim("topic "+topic, text)
	request := &pb.PublishRequest{Topic: wireText(topic), ValueJson: text, Id: c.IdempotencyKey(), Place: claimed.place}
	response, err := c.scope.host.Publish(c.Context, request)
	claimed.giveBackIf(err)
	return publishedFrom(response, err)
}

func (r remote) Publish(ctx context.Context, request *pb.PublishRequest) (*pb.PublishResponse, error) {
	return insist(ctx, r, pb.NewTriggerServiceClient, pb.TriggerServiceClient.Publish, request)
}

// Publish starts a task of each stored plan that subscribes to the topic. A nil value is {}. The same
// id again starts nothing, and an empty one is made up.
func (c *Client) Publish(ctx context.Context, topic string, value any, id string) (*Published, error) {
	text, err := encodeInput(value, "the value")
	if err != nil {
		return nil, err
	}
	request := &pb.PublishRequest{Topic: wireText(topic), ValueJson: text, Id: cmp.Or(id, rand.Text())}
	return publishedFrom(unaryOf(ctx, c, pb.NewTriggerServiceClient, pb.TriggerServiceClient.Publish, request, nil))
}

// Triggers yields the triggers of the stored plans, in order of plan. An error ends it.
func (c *Client) Triggers(ctx context.Context) iter.Seq2[*Trigger, error] {
	return pages(func(token string) ([]*pb.Trigger, string, error) {
		request := &pb.ListTriggersRequest{PageSize: pageSize, PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewTriggerServiceClient, pb.TriggerServiceClient.ListTriggers, request, nil)
		return response.GetTriggers(), response.GetNextPageToken(), err
	}, triggerFrom)
}

// PauseTriggers stops a stored plan's triggers from starting tasks.
func (c *Client) PauseTriggers(ctx context.Context, plan string) error {
	request := &pb.PauseTriggersRequest{Plan: wireText(plan)}
	_, err := unaryOf(ctx, c, pb.NewTriggerServiceClient, pb.TriggerServiceClient.PauseTriggers, request, nil)
	return err
}

// ResumeTriggers lets them start tasks again, from now on.
func (c *Client) ResumeTriggers(ctx context.Context, plan string) error {
	request := &pb.ResumeTriggersRequest{Plan: wireText(plan)}
	_, err := unaryOf(ctx, c, pb.NewTriggerServiceClient, pb.TriggerServiceClient.ResumeTriggers, request, nil)
	return err
}

func publishedFrom(response *pb.PublishResponse, err error) (*Published, error) {
	if err != nil {
		return nil, err
	}
	published := &Published{Tasks: map[string]string{}, Errors: map[string]*Error{}, Duplicate: response.Duplicate}
	for _, delivery := range response.Deliveries {
		if e := delivery.Error; e != nil {
			published.Errors[delivery.Plan] = &Error{Code: e.Code, Message: e.Message}
		} else {
			published.Tasks[delivery.Plan] = delivery.TaskId
		}
	}
	return published, nil
}

func triggerFrom(wire *pb.Trigger) *Trigger {
	return &Trigger{
		Plan:           wire.Plan,
		Cron:           wire.Cron,
		Timezone:       wire.Timezone,
		Every:          wire.Every.AsDuration(),
		Topic:          wire.Topic,
		Paused:         wire.Paused,
		Owner:          wire.Owner,
		NextRunTime:    timeFrom(wire.NextRunTime),
		LastRunTime:    timeFrom(wire.LastRunTime),
		LastTaskID:     wire.LastTaskId,
		LastSkipTime:   timeFrom(wire.LastSkipTime),
		LastSkipReason: wire.LastSkipReason,
	}
}
