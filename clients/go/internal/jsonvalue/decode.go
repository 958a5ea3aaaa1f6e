package jsonvalue

import (
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// The bounds keep the arithmetic cheap, and are far beyond what a float64 is written as.
var modestNumber = regexp.MustCompile(`^-?\d{1,400}(\.\d{1,400})?([eE][+-]?\d{1,3})?$`)

// Decode is json.Unmarshal with two differences. A number in an `any` is a json.Number. A whole number
// fits an integer however it is written, as in JSON Schema: 3.0 and 1e3 do.
func Decode(text string, into any) error {
	err := unmarshal(text, into)
	if err == nil || into == nil {
		return err
	}
	r := rewriter{text: text, decoder: newDecoder(text)}
	if r.value(reflect.TypeOf(into)) != nil || r.copied == 0 {
		return err
	}
	return unmarshal(r.out.String()+text[r.copied:], into)
}

// unmarshal uses a Decoder only for the sake of UseNumber, as one allocates several times the text's size.
func unmarshal(text string, into any) error {
	if into == nil || holdsInterface(reflect.TypeOf(into)) {
		return newDecoder(text).Decode(into)
	}
	return json.Unmarshal([]byte(text), into)
}

var interfaceHolders sync.Map // from reflect.Type to bool

func holdsInterface(t reflect.Type) bool {
	holds, known := interfaceHolders.Load(t)
	if !known {
		holds = reachesInterface(t, map[reflect.Type]bool{})
		interfaceHolders.Store(t, holds)
	}
	return holds.(bool)
}

func reachesInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reachesInterface(t.Elem(), seen)
	case reflect.Struct:
		return slices.ContainsFunc(structOf(t).fields, func(f field) bool {
			return reachesInterface(t.Field(f.index).Type, seen)
		})
	}
	return t.Kind() == reflect.Interface
}

func newDecoder(text string) *json.Decoder {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder
}

// A rewriter copies JSON, with digits alone for each whole number that is bound for an integer. Other
// numbers stay as they are, since a json.Number or a json.RawMessage keeps its text.
type rewriter struct {
	text    string
	decoder *json.Decoder
	// out replaces text[:copied].
	out    strings.Builder
	copied int
}

// value reads one value that is bound for a t, which is nil if it is bound for nothing.
func (r *rewriter) value(t reflect.Type) error {
	if t != nil {
		t = pointee(t)
	}
	isBig := t == reflect.TypeFor[big.Int]()
	if t == nil || t.Kind() == reflect.Interface || !isBig && reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return r.decoder.Decode(new(json.RawMessage))
	}
	token, err := r.decoder.Token()
	if err != nil {
		return err
	}
	switch token := token.(type) {
	case json.Number:
		if zero := reflect.Zero(t); isBig || zero.CanInt() || zero.CanUint() {
			r.integer(string(token))
		}
	case json.Delim:
		return r.members(t, token == '{')
	}
	return nil
}

func (r *rewriter) members(t reflect.Type, isObject bool) error {
	for r.decoder.More() {
		var member reflect.Type
		if kind := t.Kind(); kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map {
			member = t.Elem()
		}
		if isObject {
			key, err := r.decoder.Token()
			if err != nil {
				return err
			}
			if name, ok := key.(string); ok && t.Kind() == reflect.Struct {
				member = fieldType(t, name)
			}
		}
		if err := r.value(member); err != nil {
			return err
		}
	}
	_, err := r.decoder.Token()
	return err
}

// integer rewrites the number that has just been read, if it is whole.
func (r *rewriter) integer(number string) {
	if !strings.ContainsAny(number, ".eE") || !modestNumber.MatchString(number) {
		return
	}
	if exact, ok := new(big.Rat).SetString(number); ok && exact.IsInt() {
		end := int(r.decoder.InputOffset())
		r.out.WriteString(r.text[r.copied : end-len(number)])
		r.out.WriteString(exact.Num().String())
		r.copied = end
	}
}
