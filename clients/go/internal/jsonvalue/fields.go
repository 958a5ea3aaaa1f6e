package jsonvalue

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A structInfo says what encoding/json sees of a struct type.
type structInfo struct {
	fields []field
	// opaque means that it has data, and all of that is in unexported fields.
	opaque bool
}

type field struct {
	index    int
	name     string
	omitZero bool
	// inlined means an embedded struct, or a pointer to one, whose fields count as its parent's.
	inlined bool
}

var structs sync.Map // from reflect.Type to structInfo

func structOf(t reflect.Type) structInfo {
	if known, ok := structs.Load(t); ok {
		return known.(structInfo)
	}
	var info structInfo
	var exported, unexported bool
	for declared := range t.Fields() {
		embedsStruct := declared.Anonymous && pointee(declared.Type).Kind() == reflect.Struct
		if !declared.IsExported() && !embedsStruct {
			unexported = unexported || declared.Type.Size() > 0
			continue
		}
		exported = true
		if tag := declared.Tag.Get("json"); tag != "-" {
			name, options, _ := strings.Cut(tag, ",")
			info.fields = append(info.fields, field{
				index:    declared.Index[0],
				name:     cmp.Or(name, declared.Name),
				omitZero: slices.Contains(strings.Split(options, ","), "omitzero"),
				inlined:  embedsStruct && name == "",
			})
		}
	}
	info.opaque = unexported && !exported
	structs.Store(t, info)
	return info
}

// fieldType returns the type of the field into which encoding/json reads a key, or nil. An exact name
// comes before one in another case, and a field before those of embedded structs.
func fieldType(t reflect.Type, key string) reflect.Type {
	var inAnotherCase reflect.Type
	for queue, next := []reflect.Type{t}, 0; next < len(queue); next++ {
		for _, field := range structOf(queue[next]).fields {
			declared := queue[next].Field(field.index).Type
			switch {
			case field.inlined:
				if !slices.Contains(queue, pointee(declared)) {
					queue = append(queue, pointee(declared))
				}
			case field.name == key:
				return declared
			case inAnotherCase == nil && strings.EqualFold(field.name, key):
				inAnotherCase = declared
			}
		}
	}
	return inAnotherCase
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
