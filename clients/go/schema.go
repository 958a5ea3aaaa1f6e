package ripieno

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// schemaFor returns a JSON Schema for t, or "" if t takes anything.
//
// The server enforces it, so it must never refuse what encoding/json makes of a t. Where the library
// would be stricter than that, the schema is loosened.
func schemaFor(t reflect.Type) (string, error) {
	overrides := map[reflect.Type]*jsonschema.Schema{}
	findOverrides(t, nil, overrides)
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: overrides})
	if err != nil {
		return "", err
	}
	loosen(schema)
	text, err := json.Marshal(schema)
	if err != nil || string(text) == "true" {
		return "", err
	}
	return string(text), nil
}

// findOverrides gives a schema to each type within t that the library gets wrong or refuses.
func findOverrides(t reflect.Type, within []reflect.Type, overrides map[reflect.Type]*jsonschema.Schema) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if slices.Contains(within, t) {
		overrides[t] = &jsonschema.Schema{}
		return
	}
	if schema := override(t); schema != nil {
		overrides[t] = schema
		return
	}
	within = append(within, t)
	switch t.Kind() {
	case reflect.Slice, reflect.Array, reflect.Map:
		findOverrides(t.Elem(), within, overrides)
	case reflect.Struct:
		for field := range t.Fields() {
			if (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				findOverrides(field.Type, within, overrides)
			}
			// The library cannot merge an override into the struct that embeds it.
			if field.Anonymous && overrides[field.Type] != nil {
				overrides[t] = &jsonschema.Schema{Type: "object"}
			}
		}
	}
}

func override(t reflect.Type) *jsonschema.Schema {
	switch {
	case t == reflect.TypeFor[json.Number]():
		return &jsonschema.Schema{Type: "number"}
	case codesItself(t):
		return &jsonschema.Schema{}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !codesItself(t.Elem()):
		return &jsonschema.Schema{Types: []string{"null", "string"}, ContentEncoding: "base64"}
	case t.Kind() == reflect.Map && (reflect.Zero(t.Key()).CanInt() || reflect.Zero(t.Key()).CanUint()):
		return &jsonschema.Schema{Types: []string{"null", "object"}}
	case t.Kind() == reflect.Struct && hasIrregularFields(t):
		return &jsonschema.Schema{Type: "object"}
	}
	return nil
}

func codesItself(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[json.Marshaler](),
		reflect.TypeFor[json.Unmarshaler](),
		reflect.TypeFor[encoding.TextMarshaler](),
		reflect.TypeFor[encoding.TextUnmarshaler](),
	}, reflect.PointerTo(t).Implements)
}

// hasIrregularFields reports whether encoding/json does more with a struct than write each visible
// field under its name.
func hasIrregularFields(t reflect.Type) bool {
	names := map[string]bool{}
	for _, field := range reflect.VisibleFields(t) {
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		if field.Anonymous {
			if tag != "" || field.Type.Kind() != reflect.Struct {
				return true
			}
			continue
		}
		if !field.IsExported() || tag == "-" {
			continue
		}
		if name == "" {
			name = field.Name
		}
		if names[name] || slices.Contains(strings.Split(options, ","), "string") {
			return true
		}
		names[name] = true
	}
	return false
}

func loosen(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	// What the library makes of a pointer to an override that allows anything.
	if slices.Equal(s.Types, []string{"null"}) {
		s.Types = nil
	}
	if extra := s.AdditionalProperties; extra != nil && extra.Not != nil {
		s.AdditionalProperties = nil // a struct, which ignores unknown fields
	} else if extra != nil {
		allowNull(s) // a map, which may be nil
		loosen(extra)
	}
	loosen(s.Items)
	for name, property := range s.Properties {
		loosen(property)
		// Other languages send null for a field that they leave out, and encoding/json takes it.
		if !slices.Contains(s.Required, name) {
			allowNull(property)
		}
	}
}

func allowNull(s *jsonschema.Schema) {
	if s.Type != "" {
		s.Type, s.Types = "", []string{"null", s.Type}
	}
}
