package ripieno_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"ripieno"
)

func TestManyAgentsAddToOneKeyAndLoseNoUpdate(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(ctx *ripieno.Context, n int) (int, error) {
		return ripieno.Update(ctx, ctx.Memory(ripieno.LayerWorking), "sum", func(sum int) (int, error) { return sum + n, nil })
	}, ripieno.WithSlots(50))
	equal(t, run[int](t, client, ripieno.PlanText(`
steps:
  add: {for_each: "${{ range(1, 51) | list }}", agent: agent, input: "${{ item }}", retries: 0}
output: ${{ memory.working.sum }}`), nil), 50*51/2)
}

func TestAHandlerAndAClientShareVersionedMemory(t *testing.T) {
	t.Parallel()
	agent := newGate()
	client := serveAgent(t, "", agent.handle)
	task := submit(t, client, ripieno.PlanText(`
memory: {project: {writers: [agent]}, knowledge: {space: lore}}
steps: {work: {agent: agent}}`), nil)
	ctx := receive(t, agent.started)
	inside, outside := ctx.Memory(ripieno.LayerProject), task.Memory(ripieno.LayerProject)
	read := func(memory *ripieno.Memory, key string) []any {
		var value any = "untouched"
		version, err := memory.Get(ctx, key, &value)
		check(t, err)
		return []any{value, version}
	}
	write := func(memory *ripieno.Memory, key string, value any, options ...ripieno.WriteOption) error {
		_, err := memory.Put(ctx, key, value, options...)
		return err
	}

	equal(t, read(inside, "键"), []any{"untouched", int64(0)})
	check(t, write(inside, "键", "first", ripieno.IfVersion(0)))
	check(t, write(outside, "键", nil, ripieno.IfVersion(1)))
	equal(t, read(inside, "键"), []any{nil, int64(2)})
	failsWith(t, write(inside, "键", 3, ripieno.IfVersion(1)), "conflict")
	failsWith(t, outside.Delete(ctx, "键", ripieno.IfVersion(1)), "conflict")
	check(t, inside.Delete(ctx, "键"))
	equal(t, read(outside, "键"), []any{"untouched", int64(0)})
	check(t, write(inside, "kept", true))

	check(t, write(client.Knowledge("lore"), "fact", "old"))
	equal(t, read(ctx.Memory(ripieno.LayerKnowledge), "fact"), []any{"old", int64(1)})
	failsWith(t, write(ctx.Memory(ripieno.LayerKnowledge), "fact", "new"), "permission_denied", "writers")
	failsWith(t, write(ctx.Memory("short"), "k", 1), "", `not "short"`)
	failsWith(t, write(inside, "\xff", 1), "", "UTF-8")
	declined := errors.New("declined")
	_, err := ripieno.Update(ctx, inside, "kept", func(bool) (bool, error) { return false, declined })
	equal(t, err, declined)
	close(agent.open)
	check(t, task.Result(bounded(t), nil))

	var history [][]any
	for _, entry := range collect(t, outside.History(bounded(t), "键")) {
		history = append(history, []any{entry.Version, entry.Writer, entry.Step, entry.Value == nil})
	}
	// The deletion has taken the earlier values with it.
	equal(t, history, [][]any{{int64(1), "agent", "work", true}, {int64(2), "@key:anonymous", "", true}, {int64(3), "agent", "work", true}})
	listed := collect(t, outside.List(bounded(t)))
	equal(t, []any{len(listed), listed[0].Layer, listed[0].Key, string(listed[0].Value.JSON)}, []any{1, ripieno.LayerProject, "kept", "true"})
	equal(t, firstEvent(t, task, "memory.written").Memory.Key, "键")
}

func TestAnUpdateWhoseAnswerIsLostIsNotMadeTwice(t *testing.T) {
	t.Parallel()
	s := startServer(t, "")
	way, direct, ctx := startRelay(t, s.address), newClient(t, s.address).Knowledge("lore"), bounded(t)
	ended := make(chan error)
	go func() {
		_, err := ripieno.Update(ctx, newClient(t, way.address).Knowledge("lore"), "n", func(n int) (int, error) {
			way.dropReplies.Store(n == 0)
			return n + 1, nil
		})
		ended <- err
	}()
	var n int
	for n == 0 {
		_, err := direct.Get(ctx, "n", &n)
		check(t, err)
	}
	way.redirect("")
	way.dropReplies.Store(false)
	way.redirect(s.address)

	failsWith(t, receive(t, ended), "unavailable", "may have been made")
	equal(t, len(collect(t, direct.History(ctx, "n"))), 1)
}

func TestAHandlerImportsSearchesAndListsKnowledge(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	for name, text := range map[string]string{
		"refunds.md": "\ufeffOrders are refunded.\r\n", "faq.jsonl": "\n" + `{"key": "运费", "text": "免运费"}`, ".hidden.txt": "x", "logo.png": "\x00",
	} {
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	agent := newGate()
	client := serveAgent(t, "", agent.handle)
	submit(t, client, ripieno.PlanText("memory: {knowledge: {space: shop, writers: [agent]}}\nsteps: {work: {agent: agent}}"), nil)
	ctx := receive(t, agent.started)
	defer close(agent.open)
	inside := ctx.Memory(ripieno.LayerKnowledge)

	for _, unchanged := range []bool{false, true} {
		imported, err := inside.Import(ctx, "docs/", folder)
		check(t, err)
		equal(t, imported, []ripieno.Imported{{Key: "docs/运费", Version: 1, Unchanged: unchanged}, {Key: "docs/refunds.md", Version: 1, Unchanged: unchanged}})
	}
	for _, memory := range []*ripieno.Memory{inside, client.Knowledge("shop")} {
		hits, err := memory.Search(ctx, "order", 0)
		check(t, err)
		equal(t, []any{len(hits), hits[0].Key, hits[0].Text}, []any{1, "docs/refunds.md", "Orders are refunded."})
	}
	_, err := inside.Put(ctx, "offer", 1, ripieno.Expire(time.Hour))
	check(t, err)
	listed := collect(t, inside.ListPrefix(ctx, "off"))
	equal(t, []any{len(listed), listed[0].ExpireTime.Sub(listed[0].Time)}, []any{1, time.Hour})
	_, err = inside.Import(ctx, "", filepath.Join(folder, "logo.png"))
	failsWith(t, err, "", "logo.png is not UTF-8")
}
