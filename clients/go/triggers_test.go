package ripieno_test

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
	"ripieno/ripienotest"
)

// startWithSubscriber starts a server whose stored plan "all" gives back each message to "orders".
func startWithSubscriber(t *testing.T) (*server, *ripieno.Client) {
	s := startServer(t, "")
	_, err := pb.NewPlanServiceClient(s.conn()).PutPlan(bounded(t), &pb.PutPlanRequest{Plan: `
name: all
triggers: [{topic: orders}, {every: 1000d}]
steps: {a: {value: 1}}
output: ${{ input }}`})
	check(t, err)
	return s, newClient(t, s.address)
}

func TestAHandlerThatIsRetriedPublishesEachMessageOnce(t *testing.T) {
	t.Parallel()
	s, client := startWithSubscriber(t)
	worker := newWorker(t, s.address)
	ripieno.Register(worker, "agent", func(ctx *ripieno.Context, _ any) (int, error) {
		_, first := ctx.Publish("orders", 0)
		_, second := ctx.Publish("orders", 0)
		_, named := ctx.WithKey("named").Publish("orders", ctx.Attempt())
		if ctx.Attempt() == 1 {
			return 0, errors.New("once more")
		}
		return ctx.Attempt(), errors.Join(first, second, named)
	})
	runWorker(t, worker)

	equal(t, run[int](t, client, oneStep(), nil), 2)

	listed, err := pb.NewTaskServiceClient(s.conn()).ListTasks(bounded(t), &pb.ListTasksRequest{PlanName: "all"})
	check(t, err)
	var inputs []string
	for _, task := range listed.Tasks {
		inputs = append(inputs, task.Input.Json)
	}
	slices.Sort(inputs)
	equal(t, inputs, []string{"0", "0", "1"})
}

func TestAClientPublishesListsAndPauses(t *testing.T) {
	t.Parallel()
	_, client := startWithSubscriber(t)

	first, err := client.Publish(bounded(t), "orders", 7, "m")
	check(t, err)
	equal(t, result[int](t, client.Task(first.Tasks["all"])), 7)
	again, err := client.Publish(bounded(t), "orders", 7, "m")
	check(t, err)
	equal(t, []bool{first.Duplicate, again.Duplicate}, []bool{false, true})

	check(t, client.PauseTriggers(bounded(t), "all"))
	refused, err := client.Publish(bounded(t), "orders", nil, "")
	check(t, err)
	failsWith(t, refused.Errors["all"], "failed_precondition", "paused")

	check(t, client.ResumeTriggers(bounded(t), "all"))
	triggers := collect(t, client.Triggers(bounded(t)))
	equal(t, triggers[0].LastTaskID, first.Tasks["all"])
	equal(t, triggers[1].Every, 1000*24*time.Hour)
	equal(t, triggers[1].NextRunTime.After(triggers[0].LastRunTime), true)
}

func TestAFakeRecordsWhatIsPublished(t *testing.T) {
	var fake ripienotest.Fake

	_, err := fake.Context(t).WithKey("k").Publish("orders", 1)

	check(t, err)
	equal(t, fake.Seen().Published, []ripienotest.Published{{Topic: "orders", Value: json.RawMessage("1"), Key: "k"}})
}
