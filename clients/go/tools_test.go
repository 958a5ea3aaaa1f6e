package ripieno_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"ripieno"
)

// startTools returns the config of an MCP server "sums", whose tools double the argument n and fail on zero.
func startTools(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID     json.RawMessage
			Method string
			Params struct {
				ProtocolVersion string
				Arguments       struct{ N int }
			}
		}
		if r.Method != http.MethodPost || json.NewDecoder(r.Body).Decode(&request) != nil {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		const schema = `"inputSchema":{"type":"object","required":["n"]}`
		answer := `"error":{"code":-32601,"message":"no such method"}`
		switch n := request.Params.Arguments.N; {
		case request.ID == nil:
			w.WriteHeader(http.StatusAccepted)
			return
		case request.Method == "initialize":
			answer = fmt.Sprintf(`"result":{"protocolVersion":%q,"capabilities":{"tools":{}},"serverInfo":{"name":"sums","version":"1"}}`,
				request.Params.ProtocolVersion)
		case request.Method == "tools/list":
			answer = fmt.Sprintf(`"result":{"tools":[{"name":"double","description":"Doubles",%s},{"name":"risky",%[1]s},{"name":"secret",%[1]s}]}`, schema)
		case request.Method == "tools/call":
			answer = fmt.Sprintf(`"result":{"content":[{"type":"text","text":"got %d"}],"structuredContent":{"n":%d},"isError":%t}`, n, 2*n, n == 0)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, request.ID, answer)
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf("[tools.sums]\nurl = %q\nconfirm = [\"risky\"]\n[agents.agent]\nallow_tools = [\"sums.double\", \"sums.risky\"]\n", server.URL)
}

func TestAHandlerListsAndCallsTheToolsThatItIsGranted(t *testing.T) {
	t.Parallel()
	type number struct {
		N int `json:"n"`
	}
	agent := newGate()
	task := submit(t, serveAgent(t, startTools(t), agent.handle), oneStep(), nil)
	ctx := receive(t, agent.started)

	var got number
	check(t, ctx.Tool("sums.double", number{21}, &got))
	equal(t, got.N, 42)
	blocks, err := ctx.ToolContent("sums.double", number{4})
	check(t, err)
	equal(t, len(blocks), 2)
	equal(t, string(blocks[1]), `{"type":"text","text":"got 4"}`)
	failsWith(t, ctx.Tool("sums.double", number{0}, nil), "tool_error")
	failsWith(t, ctx.Tool("sums.double", nil, nil), "invalid_argument", "required")
	failsWith(t, ctx.Tool("sums.secret", number{1}, nil), "permission_denied")
	tools, err := ctx.Tools()
	check(t, err)
	equal(t, []any{len(tools), tools[0].Name, tools[0].Description, tools[0].Confirm, tools[1].Confirm}, []any{2, "sums.double", "Doubles", false, true})

	called := make(chan error)
	go func() { called <- ctx.Tool("sums.risky", number{1}, &got) }()
	asked := firstEvent(t, task, "approval.requested")
	equal(t, []any{asked.Tool, asked.Approval.Kind, string(asked.Approval.Content.JSON)}, []any{"sums.risky", "tool", `{"n":1}`})
	check(t, task.Approve(ctx, asked.Step, ripieno.WithValue(number{5})))
	check(t, receive(t, called))
	equal(t, got.N, 10)
	equal(t, collect(t, task.Steps(ctx))[1].Tool, "sums.double")
	close(agent.open)
}
