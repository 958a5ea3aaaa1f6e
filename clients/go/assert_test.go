package ripieno_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"ripieno"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %#v\nwant %#v", got, want)
	}
}

// failsWith wants an error that has the code, or none if that is "", and mentions each of the words.
func failsWith(t testing.TB, err error, code string, words ...string) {
	t.Helper()
	if err == nil || ripieno.ErrorCode(err) != code {
		t.Fatalf("got %v, want an error with the code %q", err, code)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not mention %q", err, word)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}
