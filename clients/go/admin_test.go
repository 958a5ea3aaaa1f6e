package ripieno_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"ripieno"
)

func TestAKeyIsCreatedListedAndRevoked(t *testing.T) {
	t.Parallel()
	s := startServer(t, "", "RIPIENO_ADMIN_KEY="+adminKey)
	admin, ctx := newClient(t, s.address, ripieno.WithKey(adminKey)), bounded(t)

	secret, err := admin.CreateKey(ctx, ripieno.KeySpec{Name: "app", Role: ripieno.RoleClient, ExpiresIn: time.Hour})
	check(t, err)
	_, err = admin.CreateKey(ctx, ripieno.KeySpec{Name: "hands", Role: ripieno.RoleWorker, Agents: []string{"a"}})
	check(t, err)
	_, err = admin.CreateKey(ctx, ripieno.KeySpec{Name: "app", Role: ripieno.RoleViewer})
	failsWith(t, err, "already_exists")
	_, err = admin.CreateKey(ctx, ripieno.KeySpec{Name: "other", Role: "boss"})
	failsWith(t, err, "", "boss")

	app := newClient(t, s.address, ripieno.WithKey(secret))
	equal(t, run[int](t, app, echoPlan, 7), 7)
	caller, err := app.Caller(ctx)
	check(t, err)
	equal(t, []any{caller.Name, caller.Role, slices.Contains(caller.Methods, "RunTask")}, []any{"app", ripieno.RoleClient, true})
	schema, err := app.PlanSchema(ctx)
	check(t, err)
	equal(t, strings.Contains(string(schema), `"for_each"`), true)
	failsWith(t, app.RevokeKey(ctx, "hands"), "permission_denied")
	check(t, admin.RevokeKey(ctx, "app"))
	failsWith(t, app.Run(ctx, echoPlan, nil, nil), "unauthenticated")

	keys := collect(t, admin.Keys(ctx))
	equal(t, []string{keys[0].Name, keys[1].Name, keys[2].Name}, []string{"admin", "app", "hands"})
	equal(t, keys[1].ExpireTime.Sub(keys[1].CreateTime).Round(time.Minute), time.Hour)
	equal(t, keys[1].RevokeTime.IsZero(), false)
	equal(t, *keys[2], ripieno.Key{Name: "hands", Role: ripieno.RoleWorker, Agents: []string{"a"}, CreateTime: keys[2].CreateTime})
}

func TestTasksAreFoundByTextTimeAndSignal(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	check(t, client.Run(ctx, echoPlan, 1, nil, ripieno.WithTaskID("ended")))
	_, err := client.Submit(ctx, ripieno.PlanText("name: w\nsteps: {a: {wait: ci}}"), nil, ripieno.WithTaskID("waiting"))
	check(t, err)
	found := func(filter ripieno.TaskFilter) string {
		var ids []string
		for _, task := range collect(t, client.Tasks(ctx, filter)) {
			ids = append(ids, task.ID)
		}
		return strings.Join(ids, " ")
	}
	later := time.Now().Add(time.Hour)

	equal(t, found(ripieno.OfSearch("NDE")), "ended")
	equal(t, found(ripieno.AwaitsSignal()), "waiting")
	equal(t, found(ripieno.Until(later)), "waiting ended")
	equal(t, found(ripieno.Since(later)), "")
}

func TestABudgetHoldsUntilItIsReset(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(ctx *ripieno.Context, _ any) (*ripieno.Reply, error) { return ctx.Chat("small", hello) })
	ctx, one := bounded(t), ripieno.Limit{Calls: new(int64(1))}

	set, err := client.SetBudget(ctx, "key:anonymous", one, ripieno.PeriodMonth)
	check(t, err)
	equal(t, *set, ripieno.BudgetInfo{Scope: "key:anonymous", Limit: one, Period: ripieno.PeriodMonth, Left: one})
	check(t, client.Run(ctx, oneStep(), nil, nil))
	failsWith(t, client.Run(ctx, oneStep(), nil, nil), "budget_exhausted")
	budgets := collect(t, client.Budgets(ctx))
	last := budgets[len(budgets)-1]
	equal(t, []any{last.Scope, last.Spent.Calls, *last.Left.Calls}, []any{"key:anonymous", int64(1), int64(0)})

	_, err = client.SetBudget(ctx, "key:anonymous", ripieno.Limit{}, ripieno.PeriodDay)
	failsWith(t, err, "", "ResetBudget")
	_, err = client.SetBudget(ctx, "key:anonymous", one, "week")
	failsWith(t, err, "", "week")
	_, err = client.ResetBudget(ctx, "key:anonymous")
	check(t, err)
	check(t, client.Run(ctx, oneStep(), nil, nil))
}

func TestAPlanIsCheckedStoredAndReadBack(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	const first, second = "name: p\nsteps: {a: {value: 1}}", "name: p\nsteps: {a: {value: 2}}"

	for i, text := range []string{first, second, second} {
		stored, err := client.PutPlan(ctx, ripieno.PlanText(text))
		check(t, err)
		equal(t, stored.Version, int64(min(i+1, 2)))
	}
	equal(t, run[map[string]int](t, client, ripieno.PlanName("p"), nil), map[string]int{"a": 2})
	old, err := client.Plan(ctx, "p", 1)
	check(t, err)
	equal(t, old.Text, first)
	equal(t, collect(t, client.Plans(ctx))[0].Version, 2)

	wrong := ripieno.PlanText("name: p\nsteps: {a: {value: 1, retrys: 2}}")
	found, err := client.CheckPlan(ctx, wrong)
	check(t, err)
	equal(t, []int{len(found.Problems), found.Problems[0].Line}, []int{1, 2})
	_, err = client.PutPlan(ctx, wrong)
	failsWith(t, err, "invalid_plan")
	_, err = client.PutPlan(ctx, ripieno.PlanName("p"))
	failsWith(t, err, "", "text")
}

func TestAVersionGoesOnTrialAndIsRolledBackOrPromoted(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	first, second := ripieno.PlanText("name: p\nsteps: {a: {value: 1}}"), ripieno.PlanText("name: p\nsteps: {a: {value: 2}}")
	_, err := client.PutPlan(ctx, first)
	check(t, err)
	_, err = client.PutPlan(ctx, second, ripieno.WithExpectedVersion(0))
	failsWith(t, err, "conflict")

	trial, err := client.PutPlan(ctx, second, ripieno.WithShare(0.1), ripieno.WithExpectedVersion(1))
	check(t, err)
	equal(t, []any{trial.Status, trial.Share, trial.TrialVersion}, []any{"trial", 0.1, int64(2)})
	current, err := client.RollBackPlan(ctx, "p", 0)
	check(t, err)
	equal(t, current.Version, 1)
	var output map[string]int
	check(t, client.Run(ctx, ripieno.PlanName("p"), nil, &output, ripieno.WithPlanVersion(2)))
	equal(t, output["a"], 2)

	_, err = client.PutPlan(ctx, second, ripieno.WithShare(0.1))
	check(t, err)
	_, err = client.PromotePlan(ctx, "p", 3)
	check(t, err)
	var statuses []string
	for _, version := range collect(t, client.PlanVersions(ctx, "p")) {
		statuses = append(statuses, version.Status)
	}
	equal(t, statuses, []string{"current", "rolled_back", "replaced"})
}

func TestAdviceNamesRetriesThatNeverHelp(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	plan := ripieno.PlanText("name: p\nsteps: {g: {retries: 1, backoff: 1ms, steps: {a: {wait: never, timeout: 1ms}}}}")
	for range 5 {
		failsWith(t, client.Run(ctx, plan, nil, nil), "timeout")
	}

	advice, err := client.Advise(ctx, plan, ripieno.AdviceQuery{})
	check(t, err)
	equal(t, []any{advice.PlanName, advice.Tasks, len(advice.Findings)}, []any{"p", int64(5), 1})
	equal(t, []string{advice.Findings[0].Kind, advice.Findings[0].Step}, []string{"retries_never_help", "g"})
	advice, err = client.Advise(ctx, ripieno.PlanName("p"), ripieno.AdviceQuery{MaxTasks: 2})
	check(t, err)
	equal(t, advice.Tasks, 2)
}

func TestErasingATaskTakesItsFork(t *testing.T) {
	t.Parallel()
	client, ctx := newClient(t, startServer(t, "").address), bounded(t)
	task := submit(t, client, echoPlan, "a secret")
	result[string](t, task)
	fork, err := task.Fork(ctx, "echo")
	check(t, err)
	result[string](t, fork)
	want := &ripieno.Erasure{Copies: []ripieno.TaskCopy{{TaskID: fork.ID(), SourceTaskID: task.ID(), Kind: "fork"}}}

	found, err := client.EraseTask(ctx, task.ID(), ripieno.WithDryRun())
	check(t, err)
	equal(t, found, want)
	_, err = client.EraseTask(ctx, task.ID(), ripieno.WithMaxCopies(0))
	failsWith(t, err, "failed_precondition")
	equal(t, result[string](t, fork), "a secret")

	found, err = client.EraseTask(ctx, task.ID())
	check(t, err)
	equal(t, found, want)
	failsWith(t, fork.Result(ctx, nil), "erased")
}
