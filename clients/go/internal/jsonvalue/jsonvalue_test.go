package jsonvalue_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"ripieno/internal/jsonvalue"
)

type list struct {
	Items []int `json:"items"`
}

type count struct{ N int }

type caseless struct{ text string }

func (c caseless) MarshalText() ([]byte, error) { return []byte(strings.ToLower(c.text)), nil }

type nullable []int

func (n nullable) MarshalJSON() ([]byte, error) { return json.Marshal([]int(n)) }

func TestNilSlicesAndMapsAreEmptyAtAnyDepthAndTheValueIsLeftAlone(t *testing.T) {
	for want, build := range map[string]func() any{
		`[]`:                       func() any { return []string(nil) },
		`{}`:                       func() any { return new(map[string]int) },
		`""`:                       func() any { return []byte(nil) },
		`[[],[1]]`:                 func() any { return [][]int{nil, {1}} },
		`[{},{}]`:                  func() any { return [2]map[int]int{} },
		`{"a":{"items":[]},"b":1}`: func() any { return map[string]any{"a": &list{}, "b": 1} },
		`[{"items":[]},{"items":[]},{}]`: func() any {
			return []any{struct{ list }{}, &struct{ *list }{&list{}}, struct{ *list }{}}
		},
		`{"named":{"items":[]}}`: func() any {
			return struct {
				list `json:"named"`
			}{}
		},
		`{"Pointer":null,"Any":null,"Raw":null,"Own":null,"Big":0,"Kept":[]}`: func() any {
			return &struct {
				sync.Mutex
				Pointer *[]int
				Any     any
				Raw     json.RawMessage
				Own     nullable
				Big     big.Int
				Kept    []int
				Empty   []int  `json:",omitempty"`
				Zero    []int  `json:",omitzero"`
				Inner   list   `json:",omitzero"`
				Ignored func() `json:"-"`
			}{}
		},
	} {
		value := build()
		if got, err := jsonvalue.Encode(value); got != want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
		if !reflect.DeepEqual(value, build()) {
			t.Errorf("the value of %s was changed to %#v", want, value)
		}
	}
}

func TestWhatWouldBeLostIsRefusedWithItsPlace(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	type row struct {
		Score float32 `json:"score"`
	}
	for want, value := range map[string]any{
		`it is NaN`:                              math.NaN(),
		`["rows"][1].score is +Inf`:              map[string][]row{"rows": {{1}, {float32(math.Inf(1))}}},
		`[0] is not valid UTF-8`:                 []string{"你好"[:4]},
		`it is not valid UTF-8`:                  json.RawMessage("\"\xff\""),
		`it has the key "\xff"`:                  map[string]int{"\xff": 1},
		`two keys that are both written "a"`:     map[caseless]int{{"a"}: 1, {"A"}: 2},
		`Err is a errors.errorString, which has`: struct{ Err error }{errors.New("lost")},
		`no exported fields`:                     struct{ words int }{3},
		`use *big.Int`:                           map[string]big.Int{"n": *big.NewInt(1)},
		`[0] is a chan int`:                      []any{make(chan int)},
		`["self"]… refers to a value`:            cycle,
	} {
		if text, err := jsonvalue.Encode(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %s, %v; want an error with %q", text, err, want)
		}
	}
}

func TestAWholeNumberFitsAnIntegerHoweverItIsWritten(t *testing.T) {
	type numbers struct {
		list
		Small    uint8 `json:"small"`
		Exact    *int64
		Big      *big.Int
		ByName   map[string][1]count
		Duration time.Duration
		Raw      json.RawMessage
		Any      any
		Number   json.Number
	}
	const text = `{"other": [1.0], "items": [3.0, -0.0, 1E3, 250e-1, 7], "small" : 255.00, "exact": 9007199254740993.0,
		"Big": 1e30, "ByName": {"3.0": [{"N": 2.0}]}, "Duration": 1e9, "Raw": [1.0], "Any": 1.0, "Number": 1.0}`
	const want = `{"items":[3,0,1000,25,7],"small":255,"Exact":9007199254740993,"Big":1000000000000000000000000000000,` +
		`"ByName":{"3.0":[{"N":2}]},"Duration":1000000000,"Raw":[1.0],"Any":1.0,"Number":1.0}`
	var value numbers
	if err := jsonvalue.Decode(text, &value); err != nil {
		t.Fatal(err)
	}
	if got, err := jsonvalue.Encode(value); got != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestANumberThatIsNotAWholeOneInRangeIsStillRefused(t *testing.T) {
	for _, text := range []string{`2.5`, `3.00000000000000000001`, `256.0`, `-1.0`, `1e999999999`, `1e-999999999`, `"3.0"`} {
		var small uint8
		if err := jsonvalue.Decode(text, &small); err == nil {
			t.Errorf("%s was read as %d", text, small)
		}
	}
}

func TestANumberInAnAnyIsExactHoweverDeepTheAnyIs(t *testing.T) {
	type leaf struct{ Values map[string][1]*any }
	type tree struct {
		Children []tree `json:",omitempty"`
		leaf
	}
	const text = `{"Children":[{"Values":{"a":[9007199254740993]}}],"Values":{}}`
	var value tree
	if err := jsonvalue.Decode(text, &value); err != nil {
		t.Fatal(err)
	}
	if got, err := jsonvalue.Encode(value); got != text {
		t.Errorf("got %s, %v", got, err)
	}
}
