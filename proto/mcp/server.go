// Package mcp is the Model Context Protocol, both ways: Server makes agents tools, and
// Connector makes a tool an agent. Bridge joins a client that speaks stdio to a Server.
package mcp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/app/task"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/store"
)

// Path is where MCP is served.
const Path = rest.Prefix + "/mcp"

const (
	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
	// firstStatelessRevision has no handshake, and its own statuses for errors.
	firstStatelessRevision = "2026-07-28"
)

var methods = strings.Fields("initialize ping logging/setLevel server/discover subscriptions/listen tools/list tools/call")

// Server serves tools over Streamable HTTP. It keeps no sessions, so any request works on its own.
type Server struct {
	// Tasks must be set before the first request.
	Tasks *task.Service

	agents *agent.Registry
	runs   *run.Engine
	tools  []*tool
	// The library answers with JSON or with a stream, as its handler was made.
	withJSON, withStream http.Handler
	waiting              waitingCalls
}

func identity(version string) *mcp.Implementation {
	return &mcp.Implementation{Name: "patchbay", Title: "Patchbay", Version: version}
}

// NewServer returns a server that gives clients this version as Patchbay's.
func NewServer(agents *agent.Registry, runs *run.Engine, version string) *Server {
	s := &Server{agents: agents, runs: runs, tools: platformTools()}
	library := mcp.NewServer(identity(version), &mcp.ServerOptions{
		Instructions: "Your own agents are tools under their own names. To use any other, find it with search_agents, and call it with run_agent.",
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}, Logging: &mcp.LoggingCapabilities{}}, //nolint:staticcheck // older clients set a level
	})
	library.AddReceivingMiddleware(s.answerForTools)
	handler := func(withJSON bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return library }, &mcp.StreamableHTTPOptions{
			Stateless: true, JSONResponse: withJSON, StreamKeepAlive: route.KeepAlive,
			// The router has seen to both, and knows the server's public name.
			DisableLocalhostProtection: true, MaxRequestBodyBytes: -1,
		})
	}
	s.withJSON, s.withStream = handler(true), handler(false)
	return s
}

// Routes returns the endpoint, and the plain REST form of each tool.
func (s *Server) Routes() []route.Route {
	var routes []route.Route
	add := func(method, path string, handle func(*route.Call) error) {
		routes = append(routes, route.Route{Method: method, Path: Path + path, Needs: route.AnyUser, Handle: func(c *route.Call) error {
			if c.Caller.Token == nil {
				return fault.Forbidden.New("MCP takes a User Token, not a sign-in; make one with `patchbay token create`")
			}
			return handle(c)
		}})
	}
	for _, path := range []string{"", "/"} {
		add("POST", path, s.post)
		add("GET", path, s.describe)
	}
	add("GET", "/tools", s.listOverREST)
	add("POST", "/{tool}", s.callOverREST)
	return routes
}

func (s *Server) describe(c *route.Call) error {
	if strings.Contains(c.R.Header.Get("Accept"), "text/event-stream") {
		c.W.Header().Set("Allow", http.MethodPost)
		return fault.WrongMethod.New("this server opens no stream of its own; POST each request")
	}
	names := make([]string, len(s.tools))
	for i, t := range s.tools {
		names[i] = t.Name
	}
	return c.JSON(http.StatusOK, map[string]any{
		"name": "patchbay", "transport": "streamable_http", "protocol_version": mcp.SupportedProtocolVersions()[0], "endpoint": c.BaseURL() + Path,
		"auth": "Authorization: Bearer <User Token>", "methods": methods, "tools": names, "rest_fallback": c.BaseURL() + Path + "/{tool}",
	})
}

// envelope is a request, as far as it must be known before the library has it.
type envelope struct {
	Version jsontext.Value  `json:"jsonrpc,omitzero"`
	ID      jsontext.Value  `json:"id,omitzero"`
	Method  string          `json:"method"`
	Params  *payload.Object `json:"params"`
}

func errorResponse(id jsontext.Value, code int, message string) any {
	if id == nil {
		id = jsontext.Value("null")
	}
	return map[string]any{"jsonrpc": "2.0", "id": id, "error": map[string]any{"code": code, "message": message}}
}

// refuseUnreadable is the response to what is not one message. A batch is not: it would
// multiply what a request can cost, and its calls could not be canceled.
func refuseUnreadable(request jsontext.Value, cause error) any {
	switch {
	case !request.IsValid():
		return errorResponse(nil, jsonrpc.CodeParseError, "the request cannot be read: "+cause.Error())
	case request.Kind() == '[':
		return errorResponse(nil, jsonrpc.CodeInvalidRequest, "batches are not supported; send each message on its own")
	}
	return errorResponse(nil, jsonrpc.CodeInvalidRequest, "the request cannot be read: "+cause.Error())
}

func (s *Server) post(c *route.Call) error {
	body, err := c.Body()
	if err != nil {
		return err
	}
	// This is also what checks the arguments, which become a run's input.
	var request envelope
	if err := payload.Decode(body, &request); err != nil {
		return c.JSON(http.StatusBadRequest, refuseUnreadable(body, err))
	}

	x := &exchange{Server: s, call: c, relay: c.Relay(), name: callName{c.Caller.Token.ID, c.R.Header.Get(sessionHeader), string(request.ID)}}
	params := *cmp.Or(request.Params, &payload.Object{})
	x.wantsProgress = !payload.Absent(payload.Open(params.Get("_meta")).Get("progressToken"))
	switch {
	case request.Method == "tools/call" && params.Get("arguments") != nil:
		// The library would parse them four more times, only to hand them back.
		x.arguments, *request.Params = params.Get("arguments"), params.Without("arguments")
		body = payload.Encode(&request)
	case request.Method == "initialize" && x.name.session == "":
		c.W.Header().Set(sessionHeader, store.NewID().String()) // only to tell apart the request ids of two clients
	case request.Method == "notifications/cancelled":
		x.name.id = string(params.Get("requestId"))
		s.waiting.cancel(x.name)
	case request.ID != nil && request.Method != "" && !slices.Contains(methods, request.Method) && c.R.Header.Get(versionHeader) < firstStatelessRevision:
		return c.JSON(http.StatusOK, errorResponse(request.ID, jsonrpc.CodeMethodNotFound, "this server has only tools, and no method "+payload.Clip(request.Method, 80)))
	}
	library := s.withJSON
	if x.wantsProgress {
		library = s.withStream
	}
	return x.relay.Serve(library, x.relay.Request(context.WithValue(c.Context(), exchangeKey{}, x), body))
}

// exchange is one HTTP request to the endpoint, or to a tool's REST form.
type exchange struct {
	*Server
	call *route.Call
	// The rest are zero for the REST form.
	relay         *route.Relay
	name          callName
	wantsProgress bool
	arguments     jsontext.Value
}

type exchangeKey struct{}

// answerForTools takes the place of the library's list of tools, which would be the same for every caller.
func (s *Server) answerForTools(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (result mcp.Result, err error) {
		x := ctx.Value(exchangeKey{}).(*exchange)
		defer func() { // the router cannot, as this is another goroutine
			if bug := recover(); bug != nil {
				result, err = nil, x.rpcError(fmt.Errorf("panic: %v\n%s", bug, debug.Stack()))
			}
		}()
		switch request := request.(type) {
		case *mcp.ListToolsRequest:
			return x.listTools(ctx)
		case *mcp.CallToolRequest:
			return x.callTool(ctx, request)
		}
		return next(ctx, method, request)
	}
}

func (x *exchange) rpcError(err error) error {
	x.relay.Note(err)
	return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: fault.From(err).Message}
}

func (x *exchange) listTools(ctx context.Context) (mcp.Result, error) {
	list := &mcp.ListToolsResult{Tools: []*mcp.Tool{}, Cacheable: mcp.Cacheable{CacheScope: "private"}}
	for _, t := range x.tools {
		if x.call.Caller.RequireSome(t.permission) == nil {
			list.Tools = append(list.Tools, &t.Tool)
		}
	}
	chosen, err := x.agents.AllChosen(ctx, x.call.Caller)
	if err != nil {
		return nil, x.rpcError(err)
	}
	for _, own := range chosen {
		list.Tools = append(list.Tools, toolOf(own))
	}
	return list, nil
}

func (x *exchange) callTool(ctx context.Context, request *mcp.CallToolRequest) (mcp.Result, error) {
	use := &toolUse{exchange: x, request: request, name: request.Params.Name, arguments: x.arguments}
	if payload.Absent(use.arguments) {
		use.arguments = jsontext.Value("{}")
	}
	var result *mcp.CallToolResult
	var err error
	if t := x.platformTool(use.name); t != nil {
		var answer any
		answer, err = t.use(ctx, use)
		result = objectResult(payload.Encode(answer))
	} else if result, err = use.callAgent(ctx); result == nil && err == nil {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("there is no tool %.80q; list the tools again", use.name)}
	}
	if err != nil {
		x.relay.Note(err)
		result = objectResult(payload.Encode(route.ErrorBody{Error: fault.From(err)}))
		result.IsError = true
	}
	if object, isRaw := result.StructuredContent.(jsontext.Value); isRaw {
		result.StructuredContent = x.relay.StandIn(object)
	}
	for _, content := range result.Content {
		if text, isText := content.(*mcp.TextContent); isText {
			text.Text = x.relay.StandIn(payload.Encode(text.Text))
		}
	}
	return result, nil
}

func objectResult(object jsontext.Value) *mcp.CallToolResult {
	return &mcp.CallToolResult{StructuredContent: object, Content: []mcp.Content{&mcp.TextContent{Text: string(object)}}}
}

func (s *Server) platformTool(name string) *tool {
	if i := slices.IndexFunc(s.tools, func(t *tool) bool { return t.Name == name }); i >= 0 {
		return s.tools[i]
	}
	return nil
}

func (s *Server) listOverREST(c *route.Call) error {
	tools := make([]map[string]any, len(s.tools))
	for i, t := range s.tools {
		tools[i] = map[string]any{"name": t.Name, "description": t.Description, "input_schema": t.InputSchema, "annotations": t.Annotations}
	}
	return c.JSON(http.StatusOK, map[string]any{"tools": tools})
}

func (s *Server) callOverREST(c *route.Call) error {
	use := &toolUse{exchange: &exchange{Server: s, call: c}, name: c.Param(0), arguments: jsontext.Value("{}")}
	t := s.platformTool(use.name)
	if t == nil {
		return fault.NotFound.New("there is no tool %.80q; GET %s/tools lists them", use.name, Path)
	}
	if err := c.Decode(&use.arguments); err != nil {
		return err
	}
	answer, err := t.use(c.Context(), use)
	if err != nil {
		return err
	}
	if artifacts, ok := answer.(*run.Artifacts); ok {
		answer = artifacts.Items // as OpenLinker has it
	}
	return c.JSON(http.StatusOK, answer)
}
