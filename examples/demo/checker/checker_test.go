package main

import (
	"testing"

	"ripieno"
)

func TestTheJudgeSupportsOnlyASentenceThatLeavesOutHarmlessAsides(t *testing.T) {
	for _, c := range []struct {
		sentence, passage string
		want              bool
	}{
		{"The tower is 31 m high.", "The tower is 31 m (102 ft) high.", true},
		{"The ferry runs daily.", "The ferry runs daily; the bus runs weekly.", true},
		{"It is of granite.", "It is of granite, which is quarried nearby.", true},
		{"借期是三十天。", "借期是三十天（约一个月）。", true},
		{"The tower is 13 m high.", "The tower is 31 m (102 ft) high.", false},
		{"It was 5 degrees.", "It was -5 degrees (Celsius).", false},
		{"No dogs may board.", "No, dogs may board (on a lead).", false},
		{"It is closed.", "It is closed in strong wind (force 7).", false},
		{"The king died.", "The brother of the king died (in May).", false},
		{"Dogs travel free.", "Dogs travel free (except on Sundays).", false},
		{"Dogs travel free.", "Dogs travel free, which isn't true.", false},
		{"Dogs travel free.", "Dogs travel free (on deck)?", false},
		{"门票免费。", "门票免费（仅限儿童）。", false},
		{"Bats are blind.", "Bats are blind.", false},
	} {
		claim := ripieno.ClaimCheck{Text: c.sentence, Passages: []string{"Another passage.", c.passage}}
		out, err := judge(nil, ripieno.ClaimsRequest{Claims: []ripieno.ClaimCheck{claim}})
		if err != nil {
			t.Fatal(err)
		}
		if got := out.Verdicts[0]; got.Supported != c.want || (c.want && *got.Passage != 1) {
			t.Errorf("%q from %q: got %+v", c.sentence, c.passage, got)
		}
	}
}

func TestSourcesMatchAQuestionIfTheyHaveMostOfItsWords(t *testing.T) {
	for _, c := range []struct {
		question, source string
		want             bool
	}{
		{"How much are return tickets?", "A return ticket costs 12 euros.", true},
		{"Who designed the lighthouse?", "The lighthouse was built in 1887.", false},
		{"图书馆哪天闭馆？", "图书馆每周一闭馆。", true},
		{"图书馆哪天闭馆？", "借期是三十天。", false},
	} {
		if got, err := match(nil, answer{c.question, []string{c.source}}); err != nil || got != c.want {
			t.Errorf("%q for %q: got %v, %v", c.source, c.question, got, err)
		}
	}
}
