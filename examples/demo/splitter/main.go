// The demo's Go agents, which need no model.
package main

import (
	"context"
	"log"

	"ripieno"
)

type document struct {
	Text string `json:"text"`
}

type splitRequest struct {
	Text      string `json:"text"`
	PartBytes int    `json:"part_bytes"`
	MaxParts  int    `json:"max_parts"`
}

type splitResult struct {
	Parts []string `json:"parts"`
	// How many parts the document has, of which Parts may be only some.
	Found int `json:"found"`
}

type counts struct {
	Words             int    `json:"words"`
	ChineseCharacters int    `json:"chinese_characters"`
	Language          string `json:"language"`
}

func split(_ *ripieno.Context, in splitRequest) (splitResult, error) {
	parts := pack(paragraphs(in.Text), in.PartBytes)
	return splitResult{Parts: spread(parts, in.MaxParts), Found: len(parts)}, nil
}

func count(_ *ripieno.Context, in document) (counts, error) {
	out := counts{Language: "en"}
	out.ChineseCharacters, out.Words = words(in.Text)
	if out.ChineseCharacters > out.Words {
		out.Language = "zh"
	}
	return out, nil
}

func main() {
	w := ripieno.NewWorker()
	ripieno.Register(w, "splitter", split, ripieno.WithDescription("Splits a document into parts."))
	ripieno.Register(w, "counter", count, ripieno.WithDescription("Counts words, and picks English or Chinese."))
	if err := w.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
