package ripienotest_test

import (
	"testing"

	"ripieno"
	"ripieno/ripienotest"
)

func TestAFakeHasAConversationsLayers(t *testing.T) {
	fake := &ripienotest.Fake{Memory: map[ripieno.Layer]map[string]any{ripieno.LayerConversation: {"n": 4}}}
	ctx := fake.Context(t)
	for layer, want := range map[ripieno.Layer]string{ripieno.LayerConversation: "5", ripieno.LayerPrivate: "1"} {
		_, err := ripieno.Update(ctx, ctx.Memory(layer), "n", func(n int) (int, error) { return n + 1, nil })
		if got := string(fake.Seen().Memory[layer]["n"]); err != nil || got != want {
			t.Errorf("%s has %s and not %s, with the error %v", layer, got, want, err)
		}
	}
}

func TestAFakeSearchesAndListsKnowledge(t *testing.T) {
	knowledge := map[string]any{"a/1": "Green tea.\n\nBlack tea is strong.", "b": "绿茶"}
	ctx := (&ripienotest.Fake{Memory: map[ripieno.Layer]map[string]any{ripieno.LayerKnowledge: knowledge}}).Context(t)
	memory := ctx.Memory(ripieno.LayerKnowledge)
	for query, want := range map[string]string{"strong tea": "Black tea is strong.", "茶": "绿茶"} {
		if hits, err := memory.Search(ctx, query, 1); err != nil || len(hits) != 1 || hits[0].Text != want {
			t.Errorf("%q finds %v, with the error %v", query, hits, err)
		}
	}
	var keys string
	for entry := range memory.ListPrefix(ctx, "a/") {
		keys += entry.Key
	}
	if version, _ := memory.Put(ctx, "b", "绿茶", ripieno.IfChanged()); version != 1 || keys != "a/1" {
		t.Errorf("an unchanged value has version %d, and the listing has %q", version, keys)
	}
}
