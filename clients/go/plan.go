package ripieno

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Plan is what a task runs. Make one with [PlanFile], [PlanText], [PlanValue] or [PlanName].
type Plan struct {
	// Gives either the text or the name of a stored plan.
	load func() (text, name string, err error)
}

func (p Plan) source() (text, name string, err error) {
	if p.load == nil {
		return "", "", errors.New("ripieno: the plan is empty; use PlanFile, PlanText, PlanValue or PlanName")
	}
	if text, name, err = p.load(); err != nil {
		return "", "", fmt.Errorf("ripieno: the plan: %w", err)
	}
	return text, name, nil
}

// PlanFile is the YAML or JSON plan in a file, which is read at each submission. The file is UTF-8,
// or UTF-16 with its byte order mark.
func PlanFile(path string) Plan {
	return Plan{func() (string, string, error) {
		content, err := os.ReadFile(path)
		if err != nil {
			return "", "", err
		}
		text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
		// The decoder marks what is broken with U+FFFD, and gives no error.
		if err != nil || !utf8.Valid(content) && bytes.ContainsRune(text, utf8.RuneError) {
			return "", "", fmt.Errorf("%s is not valid UTF-8; save it in that encoding", path)
		}
		return string(text), "", nil
	}}
}

// PlanText is a plan written out in YAML or JSON.
func PlanText(text string) Plan {
	return Plan{func() (string, string, error) {
		if !utf8.ValidString(text) {
			return "", "", errors.New("it is not valid UTF-8")
		}
		return text, "", nil
	}}
}

// PlanValue is a plan built from maps, slices or structs, as encoding/json writes them.
func PlanValue(value any) Plan {
	return Plan{func() (string, string, error) {
		text, err := encodeJSON(value)
		return text, "", err
	}}
}

// PlanName is a plan that is stored on the server: its current version, or the one on trial.
func PlanName(name string) Plan {
	return Plan{func() (string, string, error) {
		if name == "" || !utf8.ValidString(name) {
			return "", "", fmt.Errorf("%q is not a plan's name", name)
		}
		return "", name, nil
	}}
}
