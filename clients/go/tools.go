package ripieno

import (
	"crypto/rand"
	"encoding/json"

	pb "ripieno/gen/ripieno/v1"
)

// A Tool belongs to an MCP server in the operator's config, or is served by a worker.
type Tool struct {
	// Name is "SERVER.TOOL", or has no dot if a worker serves it.
	Name        string
	Description string
	// InputSchema is the JSON Schema of its arguments.
	InputSchema json.RawMessage
	// Confirm means that each call waits for a person.
	Confirm bool
}

// Tool calls a tool that the agent is granted, and decodes its result into output, as [Task.Result]
// does. Nil arguments are {}. The result is the tool's structured one; else its text, as a string;
// else its content blocks, as a list.
//
// The call is a child step, as for [Context.Call]. One that a person refuses gives "rejected".
func (c *Context) Tool(name string, arguments, output any) error {
	return c.callTool(name, arguments, false, output)
}

// ToolContent calls a tool as [Context.Tool] does, and returns all of its result as MCP content
// blocks. Structured content is the first block, as JSON text.
func (c *Context) ToolContent(name string, arguments any) (blocks []json.RawMessage, err error) {
	err = c.callTool(name, arguments, true, &blocks)
	return blocks, err
}

func (c *Context) callTool(name string, arguments any, content bool, output any) error {
	text, err := encodeInput(arguments, "the arguments")
	if err != nil {
		return err
	}
	request := &pb.CallToolRequest{RequestId: rand.Text(), Name: wireText(name), ArgumentsJson: text, Content: content}
	claimed := c.at.claim("tool", request.Name, text)
	request.Place = claimed.place
	response, err := c.scope.host.CallTool(c.Context, request)
	claimed.giveBackIf(err)
	if err != nil {
		return err
	}
	if err := childError(response.Step, response.Error); err != nil {
		return err
	}
	return decodeOutput(response.OutputJson, output, "the result of "+name)
}

// Tools lists by name the tools that the agent is granted.
func (c *Context) Tools() (tools []*Tool, err error) {
	page := func(token string) ([]*pb.Tool, string, error) {
		response, err := c.scope.host.ListTools(c.Context, &pb.ListToolsRequest{PageSize: pageSize, PageToken: token})
		return response.GetTools(), response.GetNextPageToken(), err
	}
	for tool, err := range pages(page, toolFrom) {
		if err != nil {
			return nil, err
		}
		tools = append(tools, tool)
	}
	return tools, nil
}

func toolFrom(t *pb.Tool) *Tool {
	return &Tool{Name: t.Name, Description: t.Description, InputSchema: rawJSON(t.InputSchemaJson), Confirm: t.Confirm}
}
