package ripienotest_test

import (
	"fmt"
	"testing"

	"ripieno"
	"ripieno/ripienotest"
)

func TestARealToolAnswersAHandlerWithItsOwnContext(t *testing.T) {
	refund := func(ctx *ripieno.Context, in struct{ Cents int }) (string, error) {
		return fmt.Sprint(in.Cents, " to ", ctx.Message().Metadata["customer"]), nil
	}
	own := &ripienotest.Fake{Metadata: map[string]string{"customer": "c7"}}
	fake := &ripienotest.Fake{Tools: map[string]ripienotest.Func{"refund": ripienotest.RealTool(own.Context(t), refund)}}

	var got string
	if err := fake.Context(t).Tool("refund", map[string]int{"cents": 5}, &got); err != nil || got != "5 to c7" {
		t.Fatalf("got %q, %v", got, err)
	}
	if fake.Context(t).Tool("refund", map[string]string{"cents": "all"}, &got) == nil {
		t.Fatal("arguments of the wrong type were accepted")
	}
}
