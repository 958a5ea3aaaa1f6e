package ripieno

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"ripieno/internal/jsonvalue"
)

func encodeJSON(value any) (string, error) { return jsonvalue.Encode(value) }

func decodeJSON(text string, into any) error { return jsonvalue.Decode(text, into) }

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
