package main

import (
	"slices"
	"testing"
)

func TestPartsEndAtTheBestBoundaryWithinTheSize(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       []string
	}{
		{"short paragraphs share a part", "One.\n\nTwo.", []string{"One.\n\nTwo."}},
		{"sentences", "One two. Three four five.", []string{"One two.", "Three four five."}},
		{"words", "alpha bravo charlie delta", []string{"alpha bravo", "charlie delta"}},
		{"Chinese sentences", "你好。今天下雨。", []string{"你好。", "今天下雨。"}},
		{"whole characters", "一二三四五六七", []string{"一二三四五", "六七"}},
		{"no code or tables", "A.\n```\ncode\n```\n| x |\nB.", []string{"A.\n\nB."}},
		{"a table alone", "| x |", []string{"| x |"}},
	} {
		if got := pack(paragraphs(c.text), 16); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestChosenPartsAreSpreadOverTheDocument(t *testing.T) {
	parts := []string{"a", "b", "c", "d", "e", "f"}
	if got := spread(parts, 3); !slices.Equal(got, []string{"a", "c", "e"}) {
		t.Errorf("three of six: got %q", got)
	}
	if got := spread(parts, 9); !slices.Equal(got, parts) {
		t.Errorf("nine of six: got %q", got)
	}
}

func TestChineseCharactersAreCountedApartFromWords(t *testing.T) {
	if chinese, other := words("用Go写的agent, isn't it?"); chinese != 3 || other != 4 {
		t.Errorf("got %d characters and %d words", chinese, other)
	}
}
