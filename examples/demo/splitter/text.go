package main

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// paragraphs returns the prose of a plain or Markdown text. Code blocks and tables are left out, as
// they summarise badly, unless there is nothing else.
func paragraphs(text string) []string {
	var found, lines []string
	flush := func() {
		if len(lines) > 0 {
			found = append(found, strings.Join(lines, " "))
			lines = nil
		}
	}
	inCode := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "```"):
			inCode = !inCode
			flush()
		case inCode || line == "" || strings.HasPrefix(line, "|"):
			flush()
		default:
			lines = append(lines, line)
		}
	}
	flush()
	if whole := strings.TrimSpace(text); len(found) == 0 && whole != "" {
		return []string{whole}
	}
	return found
}

// pack joins paragraphs into parts of at most size bytes, cutting those that are longer.
func pack(paragraphs []string, size int) []string {
	var parts []string
	for _, rest := range paragraphs {
		for rest != "" {
			end := cut(rest, size)
			piece := strings.TrimSpace(rest[:end])
			rest = strings.TrimSpace(rest[end:])
			if last := len(parts) - 1; last >= 0 && len(parts[last])+len("\n\n")+len(piece) <= size {
				parts[last] += "\n\n" + piece
			} else {
				parts = append(parts, piece)
			}
		}
	}
	return parts
}

// cut returns where the first piece of text ends: after its last whole sentence within size bytes,
// else after a word, else after a character. size is at least utf8.UTFMax.
func cut(text string, size int) int {
	if len(text) <= size {
		return len(text)
	}
	for _, marks := range [][]string{{". ", "! ", "? ", "。", "！", "？"}, {" ", "，"}} {
		end := 0
		for _, mark := range marks {
			if at := strings.LastIndex(text[:size], mark); at >= 0 {
				end = max(end, at+len(mark))
			}
		}
		if end > 0 {
			return end
		}
	}
	for !utf8.RuneStart(text[size]) {
		size--
	}
	return size
}

// spread chooses at most n parts, evenly from the whole and starting with the first.
func spread(parts []string, n int) []string {
	chosen := make([]string, min(n, len(parts)))
	for i := range chosen {
		chosen[i] = parts[i*len(parts)/len(chosen)]
	}
	return chosen
}

// words counts the Chinese characters in text, and the words in other scripts.
func words(text string) (chinese, other int) {
	for _, r := range text {
		if unicode.Is(unicode.Han, r) {
			chinese++
		}
	}
	separates := func(r rune) bool {
		return unicode.Is(unicode.Han, r) || !(unicode.IsLetter(r) || unicode.IsNumber(r) || r == '\'')
	}
	return chinese, len(strings.FieldsFunc(text, separates))
}
