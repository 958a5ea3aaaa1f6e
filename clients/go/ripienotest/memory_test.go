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
