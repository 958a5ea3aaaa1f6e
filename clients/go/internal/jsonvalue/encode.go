// Package jsonvalue turns users' values into JSON and back, for the SDK and for package ripienotest.
// It follows encoding/json, except where that would lose something or surprise another language.
package jsonvalue

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"
)

const (
	// Deeper than the server accepts, so in practice only a cycle reaches it.
	maxDepth       = 1000
	shownPathParts = 12
)

var (
	jsonMarshaler = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
)

// Encode is json.Marshal with these differences:
//   - A nil slice is [] and a nil map is {}.
//   - Invalid UTF-8, map keys with the same text, and a struct whose fields are all unexported are errors.
//   - An error says where in the value it is.
//   - HTML is not escaped, and a json.RawMessage is kept to the byte.
func Encode(value any) (string, error) {
	var text string
	if raw := asRaw(value); raw != nil && json.Valid(raw) {
		text = string(raw)
	} else {
		filled, problem := prepare(reflect.ValueOf(value), 0)
		if problem != nil {
			return "", problem
		}
		if filled.IsValid() {
			value = filled.Interface()
		}
		var out strings.Builder
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return "", err
		}
		text = strings.TrimSuffix(out.String(), "\n")
	}
	// What a json.Marshaler returns has not been checked yet. Protobuf would refuse the whole frame.
	if !utf8.ValidString(text) {
		return "", errors.New("it is not valid UTF-8")
	}
	return text, nil
}

func asRaw(value any) json.RawMessage {
	switch value := value.(type) {
	case json.RawMessage:
		return value
	case *json.RawMessage:
		if value != nil {
			return *value
		}
	}
	return nil
}

// An encodeError is a part of a value that JSON cannot hold.
type encodeError struct {
	problem string
	// From the inside out.
	path []string
}

func problemf(format string, arguments ...any) *encodeError {
	return &encodeError{problem: fmt.Sprintf(format, arguments...)}
}

func (e *encodeError) in(part string) *encodeError {
	e.path = append(e.path, part)
	return e
}

func (e *encodeError) Error() string {
	if len(e.path) == 0 {
		return "it " + e.problem
	}
	path := slices.Clone(e.path)
	slices.Reverse(path)
	if len(path) > shownPathParts {
		path = append(path[:shownPathParts], "…")
	}
	return strings.TrimPrefix(strings.Join(path, ""), ".") + " " + e.problem
}

// prepare checks v, and returns a copy with empty slices and maps in place of nil ones. If there are none,
// it returns the zero Value. It never changes v, which other goroutines may be reading.
func prepare(v reflect.Value, depth int) (filled reflect.Value, _ *encodeError) {
	if !v.IsValid() {
		return filled, nil
	}
	if depth > maxDepth {
		return filled, problemf("refers to a value that contains it, or is nested too deeply")
	}
	if v.Kind() != reflect.Interface && marshalsItself(v) {
		return filled, nil
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return filled, problemf("is not valid UTF-8; cut text between characters, and send other data as []byte")
		}
	case reflect.Float32, reflect.Float64:
		if number := v.Float(); math.IsNaN(number) || math.IsInf(number, 0) {
			return filled, problemf("is %v, and JSON has only finite numbers", number)
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return filled, problemf("is a %v, which has no JSON form", v.Type())
	case reflect.Interface:
		return prepare(v.Elem(), depth+1)
	case reflect.Pointer:
		target, problem := prepare(v.Elem(), depth+1)
		if !target.IsValid() {
			return filled, problem
		}
		return shallowCopy(target).Addr().Convert(v.Type()), nil
	case reflect.Slice, reflect.Array:
		return prepareList(v, depth+1)
	case reflect.Map:
		return prepareMap(v, depth+1)
	case reflect.Struct:
		if structOf(v.Type()).opaque {
			if reflect.PointerTo(v.Type()).Implements(jsonMarshaler) || reflect.PointerTo(v.Type()).Implements(textMarshaler) {
				return filled, problemf("is a %v, which only a pointer can write; use *%[1]v", v.Type())
			}
			return filled, problemf("is a %v, which has no exported fields and would be sent as {}", v.Type())
		}
		return prepareStruct(v, depth+1)
	}
	return filled, nil
}

func prepareList(v reflect.Value, depth int) (filled reflect.Value, _ *encodeError) {
	if v.Kind() == reflect.Slice && v.IsNil() {
		return reflect.MakeSlice(v.Type(), 0, 0), nil
	}
	if zero := reflect.Zero(v.Type().Elem()); zero.CanInt() || zero.CanUint() {
		return filled, nil
	}
	for i := range v.Len() {
		item, problem := prepare(v.Index(i), depth)
		if problem != nil {
			return reflect.Value{}, problem.in("[" + strconv.Itoa(i) + "]")
		}
		if !item.IsValid() {
			continue
		}
		if !filled.IsValid() && v.Kind() == reflect.Array {
			filled = shallowCopy(v)
		} else if !filled.IsValid() {
			filled = reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v)
		}
		filled.Index(i).Set(item)
	}
	return filled, nil
}

func prepareMap(v reflect.Value, depth int) (filled reflect.Value, _ *encodeError) {
	if v.IsNil() {
		return reflect.MakeMap(v.Type()), nil
	}
	if problem := checkKeys(v); problem != nil {
		return filled, problem
	}
	for key, original := range v.Seq2() {
		item, problem := prepare(original, depth)
		if problem != nil {
			return reflect.Value{}, problem.in(fmt.Sprintf("[%q]", fmt.Sprint(key)))
		}
		if !item.IsValid() {
			continue
		}
		if !filled.IsValid() {
			filled = reflect.MakeMapWithSize(v.Type(), v.Len())
			for key, item := range v.Seq2() {
				filled.SetMapIndex(key, item)
			}
		}
		filled.SetMapIndex(key, item)
	}
	return filled, nil
}

func checkKeys(m reflect.Value) *encodeError {
	seen := map[string]bool{}
	for key := range m.Seq() {
		var text string
		if key.Kind() == reflect.String {
			text = key.String()
		} else if marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](key); ok {
			if key.Kind() != reflect.Pointer || !key.IsNil() {
				written, err := marshaler.MarshalText()
				if err != nil {
					return problemf("has a key that cannot be written: %v", err)
				}
				text = string(written)
			}
			if seen[text] {
				return problemf("has two keys that are both written %q", text)
			}
			seen[text] = true
		}
		if !utf8.ValidString(text) {
			return problemf("has the key %q, which is not valid UTF-8", text)
		}
	}
	return nil
}

func prepareStruct(v reflect.Value, depth int) (filled reflect.Value, _ *encodeError) {
	for _, field := range structOf(v.Type()).fields {
		original := v.Field(field.index)
		if !original.CanInterface() {
			// An embedded struct of an unexported type, whose exported fields are written.
			if !v.CanAddr() {
				original = shallowCopy(v).Field(field.index)
			}
			original = unlocked(original)
		}
		if field.omitZero && isZero(original) {
			continue
		}
		var item reflect.Value
		var problem *encodeError
		if field.inlined && original.Kind() == reflect.Struct {
			item, problem = prepareStruct(original, depth)
		} else if !field.inlined {
			if item, problem = prepare(original, depth); problem != nil {
				problem.in("." + field.name)
			}
		} else if !original.IsNil() && depth <= maxDepth {
			if item, problem = prepareStruct(original.Elem(), depth+1); item.IsValid() {
				item = item.Addr()
			}
		}
		if problem != nil {
			return reflect.Value{}, problem
		}
		if item.IsValid() {
			if !filled.IsValid() {
				filled = shallowCopy(v)
			}
			unlocked(filled.Field(field.index)).Set(item)
		}
	}
	return filled, nil
}

func shallowCopy(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// unlocked lifts reflect's restrictions from an addressable field.
func unlocked(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

func marshalsItself(v reflect.Value) bool {
	t := v.Type()
	if v.CanAddr() && t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return t.NumMethod() > 0 && (t.Implements(jsonMarshaler) || t.Implements(textMarshaler))
}

// isZero is the test of `omitzero`.
func isZero(v reflect.Value) bool {
	if v.IsZero() {
		return true
	}
	if v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface {
		v = shallowCopy(v).Addr()
	}
	zeroer, ok := reflect.TypeAssert[interface{ IsZero() bool }](v)
	return ok && zeroer.IsZero()
}
