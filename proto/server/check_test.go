package server_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
)

func TestACheckNamesTheHopThatFails(t *testing.T) {
	s := start(t, patchbaytest.WithConfig("mcp_servers.broken.command = ['sh', '-c', 'echo no key >&2; exit 2']"),
		patchbaytest.WithOptions(func(o *server.Options) { o.Resolver = &fakeNetwork{} }))
	closed := httptest.NewServer(nil)
	closed.Close()
	tools, _ := mcpEndpoint(t, nil)
	player, _ := a2aEndpoint(t, "1.0")
	answers := func(status int, body string) string { return newEndpoint(t, answering(status, "text/html", body)).url }
	check := func(mode, url, tool, text string) reply {
		id := s.addAgent(obj{"connection_mode": mode, "endpoint_url": url, "mcp_tool_name": tool})
		return s.post("/creator/agents/"+id+"/health-check", obj{"input": obj{"text": text}})
	}
	for _, c := range []struct{ mode, url, tool, text, hop, cause string }{
		{"runtime", "", "", "", "worker", "no worker is attached"},
		{"direct_http", "https://nowhere.test", "", "", "address", "host name does not exist"},
		{"direct_http", answers(302, ""), "", "", "address", "redirect"},
		{"a2a", closed.URL, "", "", "connection", "connection refused"},
		{"mcp_server", closed.URL, "play", "", "connection", "connection refused"},
		{"mcp_server", newTLSEndpoint(t, http.NotFoundHandler()).URL, "play", "", "tls", "certificate"},
		{"mcp_server", answers(401, "who are you"), "play", "", "credentials", "who are you"},
		{"a2a", answers(403, "not you"), "", "", "credentials", "not you"},
		{"a2a", answers(404, ""), "", "", "card", "no agent card"},
		{"a2a", answers(200, "<html>"), "", "", "card", "not a JSON object"},
		{"a2a", answers(200, `{"url":"a:1","preferredTransport":"GRPC"}`), "", "", "card", "offers neither"},
		{"mcp_server", answers(502, "bad gateway"), "play", "", "handshake", "bad gateway"},
		{"mcp_server", answers(404, ""), "play", "", "handshake", "often /mcp"},
		{"mcp_server", answers(200, "<html>"), "play", "", "handshake", "is endpoint_url an MCP server's"},
		{"mcp_server", "stdio:broken", "play", "", "program", "exit status 2: no key"},
		{"mcp_server", tools.url, "plya", "", "tool", "it has Echo_Back, exit, picture, play, whoami"},
		{"mcp_server", tools.url, "play", "fail", "call", "boom"},
		{"a2a", player.url, "", "fail", "call", "boom"},
	} {
		contains(t, check(c.mode, c.url, c.tool, c.text).is(200, "result", "fail", "failed_hop", c.hop).at("error"), c.cause)
	}
	contains(t, check("a2a", player.url, "", "hi").is(200, "result", "pass", "output.text", "done").at("found"), `"Player", by JSONRPC 1.0`)

	// With nothing to send, a tool is only looked for.
	id := s.addAgent(obj{"connection_mode": "mcp_server", "endpoint_url": tools.url, "mcp_tool_name": "exit"})
	contains(t, s.post("/creator/agents/"+id+"/health-check", nil).is(200, "result", "pass", "output", "").at("found"), "with 5 tools")
	id = s.addAgent(obj{"connection_mode": "mcp_server", "endpoint_url": answers(404, ""), "mcp_tool_name": "exit"})
	s.post("/creator/agents/"+id+"/health-check", nil).is(200, "result", "fail", "failed_hop", "handshake")
}
