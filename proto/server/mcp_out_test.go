package server_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

var withToolProgram = patchbaytest.WithConfig("[mcp_servers.tools]\n" + commandFor("mcp-server"))

func importTools(c caller, slug, endpoint string) reply {
	return c.post("/creator/agents/import", obj{"slug": slug, "connection_mode": "mcp_server", "endpoint_url": endpoint, "endpoint_auth_header": "sesame", "visibility": "public"})
}

func TestAServersToolsAreImportedAndCalled(t *testing.T) {
	s := start(t, withToolProgram)
	forms := map[string]*mcp.StreamableHTTPOptions{"sessions": nil, "stateless": {Stateless: true}, "json": {JSONResponse: true}, "stdio": nil}
	for form, options := range forms {
		t.Run(form, func(t *testing.T) {
			c := s.in(t)
			e, _ := mcpEndpoint(t, options)
			if form == "stdio" {
				e.url = "stdio:tools"
			}
			for range 2 {
				importTools(c, form, e.url).is(201, "items.#.mcp_tool_name", `["Echo_Back","exit","picture","play","whoami"]`, "items.0.slug", form+"-echo-back")
			}
			c.get("/agents/"+form+"-play").is(200, "description", "Plays.", "capability.input_schema.required", `["text"]`, "capability.version", "1")
			c.run(form+"-play", obj{}).refused(422, "input_schema")
			c.run(form+"-play", obj{"text": "hi"}).is(201, "output.text", "done", "output.mcp_result.content.0.text", "done")
			c.run(form+"-play", obj{"text": "fail"}).is(201, "error_code", "MCP_TOOL_ERROR", "error_message", "boom")
			c.post("/run", `{"agent_id":"`+form+`-echo-back","input":`+exactly+`}`).is(201, "output", exactly)
			c.a2a(form+"-echo-back", "SendMessage", message("hi", nil)).is(200, "result.task.artifacts.0.parts.1.data", `{"text":"hi"}`)
			c.tool(form+"-play", obj{"text": "hi"}).is(200, "result.content.#.text", `["done"]`, "result.structuredContent", "")
			c.tool(form+"-picture", nil).is(200, "result.content.0.[type,mimeType,data]", `["image","image/png","cG5n"]`)
			for range len(e.calls) {
				sent := <-e.calls
				equal(t, sent.header.Get("Authorization"), "Bearer sesame")
				lacks(t, fmt.Sprint(sent.header)+string(sent.raw), c.token)
				if sent.Get("method").String() == "tools/call" {
					contains(t, sent.header.Get("Mcp-Protocol-Version"), "202")
				}
			}
		})
	}
}

func TestEachCallerKeepsASessionUntilTheServerForgetsIt(t *testing.T) {
	s := start(t)
	e, tools := mcpEndpoint(t, nil)
	importTools(s.caller, "t", e.url).is(201)
	member := s.member()
	whoami := func(c caller) string { return c.run("t-whoami", obj{}).is(201, "status", "success").at("output.text") }
	mine, theirs := whoami(s.caller), whoami(member)
	equal(t, whoami(s.caller), mine)
	equal(t, mine == theirs, false)

	endSessions(tools)
	sessions := make([]string, 8)
	var callers sync.WaitGroup
	for i := range sessions {
		callers.Go(func() { sessions[i] = s.run("t-whoami", obj{}).at("output.text") })
	}
	callers.Wait()
	equal(t, strings.Join(sessions, ""), strings.Repeat(whoami(s.caller), 8))
	equal(t, sessions[0] == mine, false)
}

func TestAProgramIsSharedSupervisedAndStopped(t *testing.T) {
	t.Setenv("NOT_GIVEN", "the server's secret")
	s := start(t, withToolProgram)
	importTools(s.caller, "t", "stdio:tools").is(201)
	whoami := func(c caller) (pid int) {
		said := c.run("t-whoami", obj{}).is(201, "status", "success").at("output.text")
		equal(t, strings.HasSuffix(said, " given"), true)
		_, _ = fmt.Sscan(said, &pid)
		return pid
	}
	first := whoami(s.caller)
	equal(t, whoami(s.member()), first)
	s.run("t-exit", obj{}).is(201, "error_code", "MCP_SERVER_EXITED", "error_message", "the MCP server stopped before it answered: exit status 3")
	second := whoami(s.caller)
	equal(t, second == first, false)

	s = s.restart(patchbaytest.WithConfig(""))
	process, _ := os.FindProcess(second)
	equal(t, process.Signal(syscall.Signal(0)), os.ErrProcessDone)
	contains(t, s.run("t-whoami", obj{}).is(201, "status", "failed").at("error_message"), "no longer has [mcp_servers.tools]")
}

func TestOnlyAnAdminOrTheConfigFileNamesAProgram(t *testing.T) {
	s := start(t, patchbaytest.WithConfig("[mcp_servers.tools]\n"+commandFor("mcp-server")+"[agents.declared]\nendpoint_url = 'stdio:tools'\nmcp_tool_name = 'play'"))
	s.run("declared", obj{"text": "hi"}).is(201, "output.text", "done")
	for _, c := range []caller{s.member(), s.tokenWith("agents:create")} {
		importTools(c, "t", "stdio:tools").refused(422, "only an admin")
	}
	importTools(s.caller, "t", "stdio:sh").refused(422, "no [mcp_servers.sh]")
	s.post("/creator/agents", obj{"slug": "t", "endpoint_url": "stdio:tools"}).refused(422, "http or https")
	s.post("/creator/agents", obj{"slug": "t", "connection_mode": "mcp_server", "endpoint_url": "stdio:tools"}).refused(422, "mcp_tool_name is required")
	id := s.addAgent(obj{"connection_mode": "mcp_server", "endpoint_url": "stdio:tools", "mcp_tool_name": "play"})
	limited := s.tokenWith("agents:create")
	limited.do("PATCH", "/creator/agents/"+id, obj{"mcp_tool_name": "exit"}).refused(422, "only an admin")
	limited.do("PATCH", "/creator/agents/"+id, obj{"mcp_tool_name": "play", "endpoint_url": "stdio:tools", "name": "Renamed"}).is(200)
	s.do("PATCH", "/creator/agents/"+id, obj{"mcp_tool_name": "whoami"}).is(200, "mcp_tool_name", "whoami")
	s.do("PATCH", "/creator/agents/"+id, obj{"connection_mode": "a2a"}).refused(422, "endpoint_url is required")
	contains(t, s.failToRestart(patchbaytest.WithConfig("mcp_servers.x.command = ['./absent']")), `mcp_servers.x: "./absent" cannot be run`)
}

// rpcServer answers each method with the rest of a response, and any other with an error.
func rpcServer(t *testing.T, answers map[string]string) *endpoint {
	return newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		call := gjson.ParseBytes(body)
		answer := cmp.Or(answers[call.Get("method").String()], `"error":{"code":-32601,"message":"no such method"}`)
		response := `{"jsonrpc":"2.0","id":` + call.Get("id").Raw + `,` + answer + `}`
		switch {
		case !call.Get("id").Exists():
			w.WriteHeader(http.StatusAccepted)
		case strings.HasPrefix(answer, "{") || strings.HasPrefix(answer, "<"):
			answeringJSON(answer)(w, r)
		case answers["streams"] != "":
			answering(200, "text/event-stream", "data: "+response+"\n\n")(w, r)
		default:
			answeringJSON(response)(w, r)
		}
	})
}

const greeting = `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}`

func TestWhatAToolAnswersWithOrWithoutAHandshake(t *testing.T) {
	s := start(t)
	huge := `"result":{"content":[{"type":"text","text":"` + strings.Repeat("x", 4<<20) + `"}]}`
	for _, initialize := range []string{greeting, ""} {
		for _, c := range []struct{ answer, streams, path, want string }{
			{`"result":{"output":{"a":1},"structuredContent":{"b":2}}`, "", "output", `{"a":1}`},
			{`"result":{"content":[{"type":"new"}],"structuredContent":{"b":2}}`, "yes", "output", `{"b":2,"mcp_result":{"content":[{"type":"new"}]}}`},
			{`"result":{"isError":true,"structuredContent":{"b":2}}`, "", "error_code", "MCP_TOOL_ERROR"},
			{`"error":{"code":-32602,"message":"no"}`, "yes", "error_code", "MCP_-32602"},
			{`"result":{"resultType":"input_required","requestState":"x","inputRequests":{}}`, "", "error_code", "MCP_INPUT_REQUIRED"},
			{`"result":{}`, "", "error_code", "INVALID_MCP_RESPONSE"},
			{`{"jsonrpc":"2.0","id":"another","result":{"output":{}}}`, "", "error_code", "INVALID_MCP_RESPONSE"},
			{`<html>`, "", "error_code", "INVALID_MCP_RESPONSE"},
			{huge, "", "error_code", "RESPONSE_TOO_LARGE"},
			{huge, "yes", "error_code", "RESPONSE_TOO_LARGE"},
		} {
			e := rpcServer(t, map[string]string{"initialize": initialize, "tools/call": c.answer, "streams": c.streams})
			run := s.run(s.slugOf(obj{"connection_mode": "mcp_server", "endpoint_url": e.url, "mcp_tool_name": "t"}), obj{"q": 1}).is(201, c.path, c.want)
			var calls []string
			for range len(e.calls) {
				if sent := <-e.calls; sent.Get("method").String() == "tools/call" {
					calls = append(calls, sent.Get("params.[name,arguments,_meta.run_id]").Raw)
				}
			}
			equal(t, fmt.Sprint(calls), `[["t",{"q":1},"`+run.at("run_id")+`"]]`)
		}
	}
}

func TestAnImportSaysWhatItLeftOut(t *testing.T) {
	s := start(t)
	long := strings.Repeat("n", 100)
	var tools []string
	for _, name := range []string{"get_user", "get-user", "taken", long + "a", long + "b", "天气"} {
		tools = append(tools, `{"name":"`+name+`","inputSchema":{"type":"object"}}`)
	}
	tools = append(tools, `{"name":"odd","inputSchema":{"type":"object","$ref":"https://schemas.test/x"}}`)
	e := rpcServer(t, map[string]string{"initialize": greeting, "tools/list": `"result":{"tools":[` + strings.Join(tools, ",") + `]}`})
	s.addAgent(obj{"slug": "t-taken"})
	first := importTools(s.caller, "t", e.url).is(201, "items.#", "6", "notes.#", "2")
	contains(t, first.at("notes.0"), `the slug "t-taken" is taken`)
	contains(t, first.at("notes.1"), "t-odd has no schemas")
	importTools(s.caller, "t", e.url).is(201, "items.#.id", first.at("items.#.id"))
	s.get("/agents/t-taken").is(404)

	importTools(s.caller, "u", rpcServer(t, map[string]string{"initialize": greeting, "tools/list": `"result":{"tools":[]}`}).url).refused(422, "no tools")
	importTools(s.caller, "u", rpcServer(t, map[string]string{"initialize": greeting, "tools/list": `"result":{"tools":[{},{},{},{}],"nextCursor":"x"}`}).url).refused(422, "limit of 1000")
	s.post("/creator/agents/import", obj{"slug": "u", "endpoint_url": e.url}).refused(422, "only an MCP server or an A2A agent")
}
