package ripieno_test

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf16"

	"ripieno"
)

type found struct {
	Names []string       `json:"names"`
	Tally map[string]int `json:"tally"`
}

func TestANilSliceIsAnEmptyLoop(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(*ripieno.Context, any) (found, error) { return found{}, nil })
	plan := ripieno.PlanText(`
name: loop
steps:
  find: {agent: agent}
  each:
    for_each: ${{ steps.find.output.names }}
    value: ${{ item }}
output: ${{ steps.each.output }}`)
	equal(t, string(run[json.RawMessage](t, client, plan, nil)), `[]`)
}

func TestNilSlicesAndMapsAreEmptyInInputsMessagesAndMemory(t *testing.T) {
	t.Parallel()
	client := serveAgents(t, "", func(w *ripieno.Worker) {
		ripieno.Register(w, "echo", echo[json.RawMessage])
		ripieno.Register(w, "agent", func(ctx *ripieno.Context, input json.RawMessage) (seen [3]json.RawMessage, err error) {
			seen[0] = input
			if err := ctx.Call("echo", found{}, &seen[1]); err != nil {
				return seen, err
			}
			memory := ctx.Memory(ripieno.LayerWorking)
			if _, err := memory.Put(ctx, "key", found{}); err != nil {
				return seen, err
			}
			_, err = memory.Get(ctx, "key", &seen[2])
			return seen, err
		})
	})
	for _, text := range run[[3]json.RawMessage](t, client, oneStep(), found{}) {
		equal(t, string(text), `{"names":[],"tally":{}}`)
	}
}

func TestAWholeNumberWithAFractionReachesAnInt(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", echo[int])
	equal(t, run[int](t, client, oneStep(), json.RawMessage(`3.0`)), 3)
	equal(t, run[int](t, client, echoPlan, json.RawMessage(`3.0`)), 3)
}

func TestTextThatIsCutInsideACharacterFailsTheAttempt(t *testing.T) {
	t.Parallel()
	client := serveAgent(t, "", func(_ *ripieno.Context, text string) (found, error) {
		return found{Names: []string{text[:4]}}, nil
	}, ripieno.WithRetries(0))
	failsWith(t, client.Run(bounded(t), oneStep(), "你好", nil), "invalid_output", "names[0]", "UTF-8")
}

func TestAPlanFileIsReadAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	const marked = "\ufeffname: saved\r\nsteps:\r\n  a:\r\n    value: |\r\n      你好\r\n      🙂\r\n"
	inUTF16 := func(order binary.ByteOrder, extra ...uint16) []byte {
		content, err := binary.Append(nil, order, append(utf16.Encode([]rune(marked)), extra...))
		check(t, err)
		return content
	}
	saved := func(content []byte) ripieno.Plan {
		path := filepath.Join(t.TempDir(), "plan.yaml")
		check(t, os.WriteFile(path, content, 0o600))
		return ripieno.PlanFile(path)
	}
	client := newClient(t, startServer(t, "").address)

	for _, content := range [][]byte{[]byte(marked), []byte(marked[3:]), inUTF16(binary.LittleEndian), inUTF16(binary.BigEndian)} {
		equal(t, run[map[string]string](t, client, saved(content), nil), map[string]string{"a": "你好\n🙂\n"})
	}
	for _, content := range [][]byte{[]byte("name: \xc4\xe3"), []byte(marked + "\xc4"), inUTF16(binary.BigEndian, 0xd800), inUTF16(binary.BigEndian)[:9]} {
		failsWith(t, client.Run(bounded(t), saved(content), nil, nil), "", "plan.yaml", "UTF-8")
	}
}
