package ripieno_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

func TestAPlanIsAFileTextAValueOrAStoredName(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	client := newClient(t, s.address)
	const text = "name: double\nsteps:\n  n:\n    value: ${{ input.n * 2 }}\n"
	file := filepath.Join(t.TempDir(), "double.yaml")
	check(t, os.WriteFile(file, []byte(text), 0o600))
	_, err := pb.NewPlanServiceClient(s.conn()).PutPlan(bounded(t), &pb.PutPlanRequest{Plan: text})
	check(t, err)
	value := map[string]any{"name": "double", "steps": map[string]any{"n": map[string]any{"value": "${{ input.n * 2 }}"}}}

	for _, plan := range []ripieno.Plan{
		ripieno.PlanFile(file), ripieno.PlanText(text), ripieno.PlanValue(value), ripieno.PlanName("double"),
	} {
		equal(t, run[map[string]int](t, client, plan, map[string]int{"n": 21}), map[string]int{"n": 42})
		equal(t, result[map[string]int](t, submit(t, client, plan, map[string]int{"n": 1})), map[string]int{"n": 2})
	}
}

func TestARefusalCarriesItsCode(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)

	err := client.Run(ctx, oneStep("retrys: 1"), nil, nil)
	failsWith(t, err, "invalid_plan", "retrys")
	equal(t, status.Code(err), codes.InvalidArgument)
	failsWith(t, client.Run(ctx, ripieno.PlanName("absent"), nil, nil), "not_found", "absent")
	failsWith(t, client.Task("absent").Result(ctx, nil), "not_found", "absent")
	var last error
	for _, last = range client.Task("absent").Events(ctx) {
	}
	failsWith(t, last, "not_found")
}

func TestWhatCannotBeSentIsNamedWithoutAskingTheServer(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, deadAddress(t)), bounded(t)

	err := client.Run(ctx, ripieno.PlanFile(filepath.Join(t.TempDir(), "absent.yaml")), nil, nil)
	equal(t, errors.Is(err, fs.ErrNotExist), true)
	failsWith(t, client.Run(ctx, ripieno.Plan{}, nil, nil), "", "PlanFile")
	failsWith(t, client.Run(ctx, ripieno.PlanText("name: \xff"), nil, nil), "", "plan", "UTF-8")
	failsWith(t, client.Run(ctx, echoPlan, math.NaN(), nil), "", "input", "NaN")
	failsWith(t, client.Run(ctx, echoPlan, json.RawMessage("{"), nil), "", "input")
	failsWith(t, client.Run(ctx, echoPlan, nil, nil, ripieno.WithMetadata(map[string]string{"k": "\xff"})), "", "metadata")
}

func TestTheSameIDJoinsTheSameTask(t *testing.T) {
	t.Parallel()
	client := newClient(t, startServer(t, "").address)
	plan, id := ripieno.PlanText("name: n\nsteps:\n  id:\n    value: ${{ task.id }}"), ripieno.WithTaskID("订单-1")

	equal(t, submit(t, client, plan, 1, id).ID(), "订单-1")
	submit(t, client, plan, 1, id)
	equal(t, result[map[string]string](t, client.Task("订单-1")), map[string]string{"id": "订单-1"})
	equal(t, len(events(t, client.Task("订单-1"), ripieno.WithTypes("task.submitted"))), 1)
	failsWith(t, client.Run(bounded(t), plan, 2, nil, id), "already_exists")
}

func TestAWaitingTaskSaysWhyAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	task := submit(t, client, oneStep(), nil, ripieno.WithMetadata(map[string]string{"user": "ada"}))

	info, err := task.Info(ctx)
	check(t, err)
	equal(t, info.Status, ripieno.StatusWaiting)
	equal(t, info.Metadata, map[string]string{"user": "ada"})
	equal(t, string(info.Input.JSON), "{}")
	equal(t, info.EndTime.IsZero(), true)
	equal(t, strings.Contains(strings.Join(info.WaitingFor, " "), "agent"), true)

	check(t, task.Cancel(ctx, "not needed"))
	failed, _ := errors.AsType[*ripieno.TaskError](task.Result(ctx, nil))
	equal(t, failed, &ripieno.TaskError{TaskID: task.ID(), Code: "cancelled", Message: "not needed"})
}

func TestRunLeavesTheTaskRunningWhenItsContextEnds(t *testing.T) {
	t.Parallel()
	g := newGate()
	client := serveAgent(t, "", g.handle)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() { ended <- client.Run(ctx, oneStep(), nil, nil) }()
	id := receive(t, g.started).TaskID()

	cancel()
	err := receive(t, ended)
	equal(t, errors.Is(err, context.Canceled), true)
	failsWith(t, err, "", id)
	close(g.open)
	equal(t, result[int](t, client.Task(id)), 1)
}

func TestClosingAClientEndsItsCalls(t *testing.T) {
	t.Parallel()
	g := newGate()
	client := serveAgent(t, "", g.handle)
	ended := make(chan error)
	go func() { ended <- client.Run(t.Context(), oneStep(), nil, nil) }()
	receive(t, g.started)

	check(t, client.Close())
	failsWith(t, receive(t, ended), "", "closed")
	close(g.open)
}

func TestStepsAreListedOverSeveralPages(t *testing.T) {
	t.Parallel()
	client := newClient(t, startServer(t, "").address)
	plan := ripieno.PlanText("name: n\nsteps:\n  each:\n    for_each: ${{ input }}\n    value: ${{ index }}")
	task := submit(t, client, plan, make([]int, 1200))
	result[any](t, task)

	outputs := map[string]string{}
	for step, err := range task.Steps(bounded(t)) {
		check(t, err)
		equal(t, step.Status, ripieno.StatusSucceeded)
		outputs[step.Name] = string(step.Output.JSON)
	}
	equal(t, len(outputs), 1201)
	equal(t, outputs["each[1199]"], "1199")
	steps := collect(t, task.Steps(bounded(t)))
	equal(t, []int{*steps[0].Elements.Total, steps[0].Elements.Succeeded, steps[0].ParentID, steps[1].ParentID}, []int{1200, 1200, 0, steps[0].ID})
}

func TestEventsAreFilteredAndResumedAndTheirPayloadsFetched(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(_ *ripieno.Context, size int) (string, error) { return strings.Repeat("x", size), nil })
	// Over gRPC's default limit on a message.
	const size = 5 << 20
	task := submit(t, client, oneStep(), size)

	all := events(t, task)
	var types []string
	for i, event := range all {
		equal(t, event.Sequence, uint64(i+1))
		types = append(types, event.Type)
	}
	equal(t, types, []string{"task.submitted", "step.started", "attempt.assigned", "step.succeeded", "task.succeeded"})
	equal(t, events(t, task, ripieno.WithCursor(all[2].Cursor)), all[3:])
	equal(t, events(t, task, ripieno.WithTypes("step")), []*ripieno.Event{all[1], all[3]})
	equal(t, len(events(t, task, ripieno.WithAgent("another"))), 0)

	var input int
	check(t, task.Fetch(bounded(t), all[0].Input, &input))
	equal(t, input, size)
	var output string
	check(t, task.Fetch(bounded(t), all[3].Output, &output))
	equal(t, len(output), size)
	equal(t, len(result[string](t, task)), size)
}

func TestWrongSettingsAreNamed(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"localhost", "ftp://host:1", "http://host/v1", "host:99999", ":7717", ","} {
		_, err := ripieno.NewClient(ripieno.WithServer(address))
		failsWith(t, err, "", address)
	}
	for _, option := range []ripieno.Option{ripieno.WithServer("http://me:hunter2@host"), ripieno.WithKey("hunter2\n")} {
		_, err := ripieno.NewClient(option)
		failsWith(t, err, "", "ripieno: ")
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
}
