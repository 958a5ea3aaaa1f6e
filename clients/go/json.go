package ripieno

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// encodeJSON is json.Marshal without HTML escaping, and with a json.RawMessage kept to the byte.
func encodeJSON(value any) (string, error) {
	var text string
	if raw := asRaw(value); raw != nil && json.Valid(raw) {
		text = string(raw)
	} else {
		var out strings.Builder
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return "", err
		}
		text = strings.TrimSuffix(out.String(), "\n")
	}
	// encoding/json repairs strings, but not what a json.Marshaler returns. Protobuf would refuse the
	// whole frame.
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

// decodeJSON is json.Unmarshal with numbers in an `any` kept as json.Number.
func decodeJSON(text string, into any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// encodeInput is encodeJSON with nil as {}.
func encodeInput(value any, what string) (string, error) {
	if value == nil {
		return "{}", nil
	}
	text, err := encodeJSON(value)
	if err != nil {
		return "", fmt.Errorf("ripieno: %s cannot be sent as JSON: %w", what, err)
	}
	return text, nil
}

// decodeOutput is decodeJSON, except that a nil pointer drops the text.
func decodeOutput(text string, into any, what string) error {
	if into == nil {
		return nil
	}
	if err := decodeJSON(text, into); err != nil {
		return fmt.Errorf("ripieno: %s does not fit: %w", what, err)
	}
	return nil
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

// wireText makes any string fit for a protobuf field.
func wireText(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

// cutText splits valid UTF-8 between characters, after at most limit bytes.
func cutText(text string, limit int) (head, tail string) {
	if len(text) <= limit {
		return text, ""
	}
	for !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit], text[limit:]
}
