package mcp

import (
	"bytes"
	"cmp"
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/script"
	"patchbay/proto/upstream"
	"patchbay/store"
)

// The error codes of a tool's own. A protocol error is MCP_ and its number.
const (
	CodeToolError       = "MCP_TOOL_ERROR"
	CodeToolNotFound    = "MCP_TOOL_NOT_FOUND"
	CodeInvalidResponse = "INVALID_MCP_RESPONSE"
	CodeInputRequired   = "MCP_INPUT_REQUIRED"
	CodeServerExited    = "MCP_SERVER_EXITED"
)

func invalid(format string, args ...any) *run.Failure {
	return run.Fail(CodeInvalidResponse, format, args...)
}

// NeedsEndpoint implements agent.Mode.
func (*Connector) NeedsEndpoint() bool { return true }

// HasProgram implements agent.ToolMode.
func (c *Connector) HasProgram(name string) bool {
	_, has := c.Programs[name]
	return has
}

// asFailure makes a failure of an error from the library.
func asFailure(err error) error {
	if _, ok := errors.AsType[*run.Failure](err); ok {
		return err
	}
	// The library wraps an error of the network in one with this code.
	if reported, ok := errors.AsType[*jsonrpc.Error](err); ok && !errors.As(err, new(*url.Error)) && !errors.Is(err, mcp.ErrConnectionClosed) {
		return run.Fail(fmt.Sprintf("MCP_%d", reported.Code), "%s", reported.Message)
	}
	return err
}

// Call implements run.Connector.
func (c *Connector) Call(ctx context.Context, attempt *run.Attempt, emit run.Emit) (jsontext.Value, error) {
	params := &mcp.CallToolParams{Name: attempt.Target.ToolName, Arguments: argumentsOf(attempt), Meta: metaOf(attempt)}
	params.SetProgressToken(attempt.RunID.String())
	result, err := c.call(ctx, attempt.Target, attempt.Caller, params, emit)
	if err != nil {
		return nil, err
	}
	return result.output(), nil
}

func (c *Connector) call(ctx context.Context, target *agent.Target, caller store.ID, params *mcp.CallToolParams, emit run.Emit) (result *toolResult, err error) {
	err = c.withSession(ctx, target, caller, func(s *session) (err error) {
		result = &toolResult{}
		result.whole, err = s.callTool(ctx, params, emit)
		return err
	})
	if err == nil {
		err = result.read()
	}
	if err != nil {
		return nil, upstream.Explain(asFailure(err), target)
	}
	return result, nil
}

// metaOf is the run's metadata, and where the run came from. A caller's metadata cannot speak for that.
func metaOf(attempt *run.Attempt) mcp.Meta {
	meta := mcp.Meta{}
	for _, member := range attempt.MetadataWithContext() {
		if !strings.Contains(member.Name, "modelcontextprotocol") { // those steer the protocol
			meta[member.Name] = member.Value
		}
	}
	info := attempt.CallInfo()
	meta["run_id"], meta["platform"] = attempt.RunID, "openlinker"
	if attempt.Context == nil { // otherwise both are ours already
		meta["a2a"] = payload.Encode(info)
		delete(meta, "conversation")
	}
	delete(meta, "parent_run_id")
	delete(meta, "caller_agent_id")
	if !info.ParentRunID.IsZero() {
		meta["parent_run_id"], meta["caller_agent_id"] = info.ParentRunID, info.CallerAgentID
	}
	return meta
}

// argumentsOf leaves out what a conversation added to the input and the tool does not ask for, as many refuse it.
func argumentsOf(attempt *run.Attempt) jsontext.Value {
	if attempt.Context == nil {
		return attempt.Input
	}
	input, accepted := payload.Open(attempt.Input), attempt.Target.Input
	added := run.SharedIDs()
	if attempt.Message != nil && accepted != nil && input.Get("text") != nil && bytes.Equal(input.Get("text"), input.Get("message")) {
		if accepted.NamesMember("message") {
			added = append(added, "text")
		} else {
			added = append(added, "message")
		}
	}
	return payload.Encode(input.Without(slices.DeleteFunc(added, accepted.NamesMember)...))
}

// Describe implements agent.Describer. Its error may quote a program's standard error, so it is only for the agent's owner.
func (c *Connector) Describe(ctx context.Context, target *agent.Target) (described *agent.Description, err error) {
	err = c.withSession(ctx, target, target.OwnerID, func(s *session) (err error) {
		described, err = s.describe(ctx, target.ToolName)
		return err
	})
	if err != nil {
		failure := upstream.BeforeCall(asFailure(err), target, run.HopTool)
		if exit, ok := errors.AsType[*script.Exit](err); ok && exit.LastWords != "" {
			failure.Message += ": " + exit.LastWords
		}
		return nil, failure
	}
	return described, nil
}

func (s *session) describe(ctx context.Context, wanted string) (*agent.Description, error) {
	if s.library == nil {
		return nil, s.refusal
	}
	offers, err := s.listTools(ctx)
	if err != nil {
		return nil, err
	}
	greeting := s.library.InitializeResult()
	server := cmp.Or(greeting.ServerInfo, &mcp.Implementation{})
	summary := fmt.Sprintf("the MCP server %.80q, revision %s, with %d tools", server.Name, greeting.ProtocolVersion, len(offers))
	if wanted == "" {
		return &agent.Description{Summary: summary, Offers: offers}, nil
	}
	var names []string
	for _, offer := range offers {
		if names = append(names, offer.Tool); offer.Tool == wanted {
			return &agent.Description{Summary: summary, Offers: []agent.Offer{offer}}, nil
		}
	}
	return nil, run.Fail(CodeToolNotFound, "the server has no tool %q; it has %s", wanted, cmp.Or(strings.Join(names, ", "), "none"))
}

func (s *session) listTools(ctx context.Context) (offers []agent.Offer, err error) {
	for params, pages := (&mcp.ListToolsParams{}), 1; ; pages++ {
		page, err := s.tap.request(ctx, "tools/list", "", nil, func(ctx context.Context) error {
			_, err := s.library.ListTools(ctx, params)
			return err
		})
		if err != nil {
			return nil, err
		}
		fields := payload.Open(page)
		for item := range payload.Elements(fields.Get("tools")) {
			t := payload.Open(item)
			offers = append(offers, agent.Offer{
				Tool: t.FirstText("name"), Name: cmp.Or(t.FirstText("title"), t.FirstText("name")), Description: t.FirstText("description"),
				InputSchema: t.Get("inputSchema"), OutputSchema: t.Get("outputSchema"),
			})
		}
		if max(len(offers), pages) > agent.MaxOffers {
			return nil, invalid("the server lists more than the limit of %d tools", agent.MaxOffers)
		}
		if params = (&mcp.ListToolsParams{Cursor: fields.FirstText("nextCursor")}); params.Cursor == "" {
			return offers, nil
		}
	}
}

func (s *session) callTool(ctx context.Context, params *mcp.CallToolParams, emit run.Emit) (jsontext.Value, error) {
	token := params.GetProgressToken().(string)
	return s.tap.request(ctx, "tools/call", token, emit, func(ctx context.Context) error {
		if s.library == nil {
			id, _ := jsonrpc.MakeID(token)
			return converse(ctx, s.tap, &jsonrpc.Request{ID: id, Method: "tools/call", Params: stdjson.RawMessage(payload.Encode(params))}, func(jsonrpc.Message) {})
		}
		_, err := s.library.CallTool(ctx, params)
		return err
	})
}
