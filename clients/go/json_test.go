package ripieno_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"ripieno"
)

func echo[T any](_ *ripieno.Context, input T) (T, error) { return input, nil }

func TestARawMessagePassesThroughUntouched(t *testing.T) {
	t.Parallel()
	const text = `{"z":9007199254740993,"a":[1,1.5],"text":"<你好>&\u0000"}`
	client := serveAgent(t, "", echo[json.RawMessage])
	equal(t, string(run[json.RawMessage](t, client, oneStep(), json.RawMessage(text))), text)
}

func TestLargeIntegersInAnAnyStayExact(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", echo[any])
	equal(t, run[any](t, client, oneStep(), []int64{1, 9007199254740993}),
		any([]any{json.Number("1"), json.Number("9007199254740993")}))
}

func TestHTMLIsNotEscaped(t *testing.T) {
	t.Parallel()
	task := submit(t, serveAgent(t, "", echo[string]), oneStep(), "<a>&")
	logged := events(t, task, ripieno.WithTypes("task.submitted", "step.succeeded"))
	equal(t, []string{string(logged[0].Input.JSON), string(logged[1].Output.JSON)}, []string{`"<a>&"`, `"<a>&"`})
}

type Tree struct {
	Children []*Tree `json:"children"`
}

type Base struct {
	ID int `json:"id"`
}

type shade int

func (s shade) MarshalText() ([]byte, error) { return []byte("dark"), nil }

func (s *shade) UnmarshalText([]byte) error {
	*s = 1
	return nil
}

// awkward has the types whose JSON differs from what their kind suggests.
type awkward struct {
	Base
	Slice    []string
	Map      map[string][]int
	Numbered map[int]string
	Bytes    []byte
	Array    [2]byte
	Pointer  *Base
	Raw      json.RawMessage
	RawAt    *json.RawMessage
	Number   json.Number
	Big      big.Int
	BigAt    *big.Int
	Time     time.Time
	Address  netip.Addr
	Shade    shade
	Tree     Tree
	Any      any
	Optional string `json:",omitempty"`
	Ignored  func() `json:"-"`
	Quoted   struct {
		N int64 `json:",string"`
	}
	Tagged struct {
		Base `json:"base"`
	}
	Absent   struct{ *Base }
	Embedded struct{ Tree }
}

func TestSchemasAllowWhateverEncodingJSONMakesOfAType(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", echo[awkward], ripieno.WithRetries(0))
	full := awkward{
		Slice: []string{"a"}, Map: map[string][]int{"none": {}}, Numbered: map[int]string{-1: "a"}, Bytes: []byte{0xff},
		Pointer: &Base{1}, Raw: json.RawMessage(`{"a":1}`), RawAt: new(json.RawMessage(`[]`)), Number: "1.5",
		BigAt: big.NewInt(1 << 60), Time: time.Unix(1, 0).UTC(), Address: netip.IPv6Loopback(),
		Tree: Tree{[]*Tree{nil, {[]*Tree{}}}}, Any: true, Optional: "set",
	}
	empty := awkward{Slice: []string{}, Map: map[string][]int{}, Numbered: map[int]string{}, Bytes: []byte{}, Tree: Tree{[]*Tree{}}}
	empty.Embedded.Tree, full.Embedded.Tree = empty.Tree, empty.Tree
	for _, value := range []*awkward{&empty, &full} {
		want, err := json.Marshal(value)
		check(t, err)
		equal(t, string(run[json.RawMessage](t, client, oneStep(), value)), string(want))
	}

	fields := run[map[string]any](t, client, oneStep(), &full)
	fields["Optional"], fields["Slice"], fields["Map"], fields["Bytes"] = nil, nil, nil, nil
	run[any](t, client, oneStep(), fields)

	// The loosening goes no further than it must.
	fields["Slice"] = []int{1}
	task := submit(t, client, oneStep(), fields)
	failsWith(t, task.Result(bounded(t), nil), "invalid_input", "Slice")
	failsWith(t, task.Result(bounded(t), nil), "invalid_input", "does not match the schema")
}

func TestAnInputThatPassesTheSchemaButNotTheDecoderFailsOnce(t *testing.T) {
	t.Parallel()
	task := submit(t, serveAgent(t, "", echo[time.Time]), oneStep(), "yesterday")
	failsWith(t, task.Result(bounded(t), nil), "invalid_input", "yesterday")
	equal(t, len(events(t, task, ripieno.WithTypes("attempt.assigned"))), 1)
}
