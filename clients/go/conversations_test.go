package ripieno_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

var askingPlan = ripieno.PlanText(`
name: asking
steps:
  order: {question: "Which order?"}
output: ${{ task.user }} has ${{ steps.order.output }}`)

func TestTurnsShareMemoryAndAreFoundAndForgotten(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(ctx *ripieno.Context, _ any) (counts [2]int, err error) {
		for i, layer := range []ripieno.Layer{ripieno.LayerConversation, ripieno.LayerPrivate} {
			counts[i], err = ripieno.Update(ctx, ctx.Memory(layer), "n", func(n int) (int, error) { return n + i + 1, nil })
			if err != nil {
				break
			}
		}
		return counts, err
	})
	ctx := bounded(t)
	say := func(conversation, user, text string) *ripieno.Task {
		return submit(t, client, oneStep(), text,
			ripieno.WithConversation(conversation), ripieno.WithUser(user), ripieno.WithMetadata(map[string]string{"said": text}))
	}
	first, second, other := say("c1", "安", "one"), say("c1", "安", "two"), say("c2", "bo", "one")
	equal(t, result[[2]int](t, second), [2]int{2, 4})
	equal(t, result[[2]int](t, other), [2]int{1, 2})

	listed := func(filters ...ripieno.TaskFilter) (ids []string) {
		for _, task := range collect(t, client.Tasks(ctx, filters...)) {
			ids = append(ids, task.ID)
		}
		return ids
	}
	equal(t, listed(ripieno.OfUser("安")), []string{second.ID(), first.ID()})
	equal(t, listed(ripieno.OfConversation("c2"), ripieno.OfPlan("one")), []string{other.ID()})
	equal(t, listed(ripieno.OfMetadata("said", "one")), []string{other.ID(), first.ID()})
	equal(t, listed(ripieno.OfStatus(ripieno.StatusFailed)), nil)
	task, err := first.Info(ctx)
	check(t, err)
	equal(t, []string{task.Conversation, task.User}, []string{"c1", "安"})
	turn := collect(t, client.Turns(ctx, "c1", ""))[0]
	equal(t, []string{string(turn.Input), string(turn.Output)}, []string{`"two"`, "[2,4]"})
	info, err := client.Conversation(ctx, "c1", "")
	check(t, err)
	equal(t, info.Turns, 2)
	equal(t, collect(t, client.Conversations(ctx))[1], info)

	_, err = client.EraseUser(ctx, "安", ripieno.WithOwner("another"))
	failsWith(t, err, "not_found")
	erased, err := client.EraseUser(ctx, "安")
	check(t, err)
	equal(t, erased.Tasks, 2)
	erased, err = client.EraseConversation(ctx, "c2")
	check(t, err)
	equal(t, erased.Tasks, 1)
	equal(t, collect(t, client.Conversations(ctx)), nil)
}

func TestAnAnswerGivesTheTurnThatAsked(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	names := []ripieno.TaskOption{ripieno.WithConversation("c"), ripieno.WithUser("ann")}

	asking := submit(t, client, askingPlan, "Hello", names...)
	firstEvent(t, asking, "question.asked")
	equal(t, collect(t, client.Turns(ctx, "c", ""))[0].Question, "Which order?")
	answered := submit(t, client, askingPlan, "A17", names...)
	equal(t, answered.ID(), asking.ID())
	equal(t, result[string](t, answered), "ann has A17")
}

func TestATokenSpeaksForItsUser(t *testing.T) {
	t.Parallel()
	s := startServer(t, "", "RIPIENO_ADMIN_KEY="+adminKey)
	client, ctx := newClient(t, s.address, ripieno.WithKey(adminKey)), bounded(t)
	_, err := client.PutPlan(ctx, echoPlan)
	check(t, err)

	token, err := client.ConversationToken(ctx, ripieno.TokenSpec{Conversation: "c", Plan: "echo", User: "ann", ExpiresIn: 2 * time.Hour})
	check(t, err)
	equal(t, time.Until(token.ExpireTime).Round(time.Hour), 2*time.Hour)
	browser := metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token.Token)
	sent, err := pb.NewConversationServiceClient(s.conn()).SubmitTurn(browser, &pb.SubmitTurnRequest{InputJson: "1"})
	check(t, err)
	equal(t, collect(t, client.Tasks(ctx, ripieno.OfUser("ann"), ripieno.OfConversation("c")))[0].ID, sent.Turn.TaskId)
}

func TestAnEmptyNameIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	failsWith(t, client.Run(ctx, echoPlan, nil, nil, ripieno.WithUser("")), "", "user")
	failsWith(t, client.Run(ctx, echoPlan, nil, nil, ripieno.WithConversation("\xff")), "", "conversation")
	var refused error
	for _, refused = range client.Tasks(ctx, ripieno.OfUser("")) {
	}
	failsWith(t, refused, "", "user")
}
