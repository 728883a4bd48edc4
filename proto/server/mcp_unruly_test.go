package server_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
)

func toolAt(endpoint string) obj {
	return obj{"connection_mode": "mcp_server", "endpoint_url": endpoint, "mcp_tool_name": "t", "visibility": "public"}
}

// A tool of these servers answers with its argument reply, in which $ID is the call's id and $BIG is more than the limit.
func replyTo(call gjson.Result) string {
	reply := strings.ReplaceAll(call.Get("params.arguments.reply").String(), "$ID", call.Get("id").Raw)
	if strings.Contains(reply, "$BIG") {
		reply = strings.ReplaceAll(reply, "$BIG", strings.Repeat("x", 5<<20))
	}
	return reply
}

const goodReply = `{"jsonrpc":"2.0","id":$ID,"result":{"output":{"ok":true}}}`

// serveUnruly is a stdio server. Given a gate, it answers only after that. Given orphan, it leaves a child holding a connection there.
func serveUnruly() int {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		call := gjson.Parse(lines.Text())
		switch arguments := call.Get("params.arguments"); {
		case call.Get("method").String() == "initialize":
			fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", call.Get("id").Raw, greeting)
		case arguments.Get("orphan").Exists():
			connection, _ := new(net.Dialer).DialContext(context.Background(), "tcp", arguments.Get("orphan").String())
			held, _ := connection.(*net.TCPConn).File()
			child := exec.CommandContext(context.Background(), "cat")
			child.Stdin = held
			_ = child.Start()
			return 0
		case arguments.Exists():
			go func() {
				_, _ = play(context.Background(), arguments.Get("gate").String(), func(string) {})
				fmt.Println(replyTo(call))
			}()
		}
	}
	return 0
}

var withUnrulyProgram = patchbaytest.WithConfig("[mcp_servers.unruly]\n" + commandFor("unruly-mcp-server"))

// sessionServer gives out sessions, which it counts, and leaves the rest to answer.
func sessionServer(t *testing.T, answer func(http.ResponseWriter, *http.Request, gjson.Result)) (url string, sessions *atomic.Int32) {
	sessions = new(atomic.Int32)
	return newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch call := gjson.ParseBytes(body); {
		case call.Get("method").String() == "initialize":
			w.Header().Set("Mcp-Session-Id", fmt.Sprint(sessions.Add(1)))
			answeringJSON(`{"jsonrpc":"2.0","id":`+call.Get("id").Raw+`,`+greeting+`}`)(w, r)
		case call.Get("method").String() == "tools/call":
			answer(w, r, call)
		case call.Get("id").Exists() || r.Method == http.MethodGet:
			w.WriteHeader(http.StatusMethodNotAllowed)
		default:
			w.WriteHeader(http.StatusAccepted)
		}
	}).url, sessions
}

// logWatcher is a log whose lines can be awaited.
type logWatcher chan string

func (w logWatcher) Write(line []byte) (int, error) {
	select {
	case w <- string(line):
	default:
	}
	return len(line), nil
}

func watchLog() (logWatcher, patchbaytest.Option) {
	w := make(logWatcher, 1000)
	return w, patchbaytest.WithOptions(func(o *server.Options) { o.Log = slog.New(slog.NewTextHandler(w, nil)) })
}

func (w logWatcher) lineWith(t *testing.T, part string) string {
	t.Helper()
	for {
		if line := await(t, w, "the log has "+part); strings.Contains(line, part) {
			return line
		}
	}
}

func TestABadMCPReplyFailsOnlyItsOwnCall(t *testing.T) {
	log, withLog := watchLog()
	s := start(t, withUnrulyProgram, withLog)
	streaming, _ := sessionServer(t, func(w http.ResponseWriter, r *http.Request, call gjson.Result) {
		_, _ = play(r.Context(), call.Get("params.arguments.gate").String(), func(string) {})
		answering(200, "text/event-stream", replyTo(call))(w, r)
	})
	type outcomes map[string]string
	for endpoint, form := range map[string]struct {
		prefix string
		own    outcomes
	}{
		"stdio:unruly": {"", outcomes{
			"working..." + goodReply: "",
			`working...{"result":{"output":{}},"jsonrpc":"2.0","id":$ID}`:               "",
			`got {"jsonrpc":"2.0","id":$ID,"method":"tools/call"}` + "\n" + goodReply:   "",
			`{"jsonrpc":"2.0","method":"log","params":{"a":"$BIG"}}` + "\n" + goodReply: "",
			"the key is given\n" + goodReply:                                            "",
		}},
		streaming: {"data: ", outcomes{
			"keep-alive\n\ndata: {\"type\":\"ping\"}\n\n: comment\n\ndata: " + goodReply: "",
			strings.Replace(goodReply, ",", ",\r\ndata: ", 1) + "\r\n\r\n":               "",
			"\nid: 1\nretry: 1\n\n": "ENDPOINT_RESULT_UNKNOWN",
		}},
	} {
		slug, g := s.slugOf(toolAt(endpoint)), newGate(t)
		bystander := s.startRun(slug, obj{"gate": g.url, "reply": form.prefix + goodReply})
		await(t, g.reached, "the other call has begun")
		for _, cases := range []outcomes{form.own, {
			`{"jsonrpc":"2.0","id":$ID,"result":{"output":{"a":"$BIG"}}}`:        "RESPONSE_TOO_LARGE",
			`{"result":{"output":{"a":"$BIG","id":0}},"jsonrpc":"2.0","id":$ID}`: "RESPONSE_TOO_LARGE",
			`{"jsonrpc": "2.0", "id": $ID, "result": {"output": {"a": NaN}}}`:    "INVALID_MCP_RESPONSE",
			`{"result": {"output": {"a": NaN}}, "id": $ID, "jsonrpc": "2.0"}`:    "INVALID_MCP_RESPONSE",
		}} {
			for reply, code := range cases {
				s.run(slug, obj{"reply": form.prefix + reply}).is(201, "error_code", code)
			}
		}
		g.open()
		s.ended(bystander).is(200, "output.ok", "true")
	}
	log.lineWith(t, "the key is […]")
}

func TestAnMCPProgramsLastWordsAreNotForCallers(t *testing.T) {
	log, withLog := watchLog()
	// The first copy of the key is cut in two by the limit on what is kept.
	s := start(t, withLog, patchbaytest.WithConfig(`[mcp_servers.broken]
		command = ['sh', '-c', 'printf "%s %0360d bad key %s" $KEY 0 $KEY >&2; exit 2']
		env = { KEY = 'hunter2-hunter2-hunter2' }`))
	id := s.addAgent(toolAt("stdio:broken"))
	s.member().run(id, obj{}).is(201, "error_code", "MCP_SERVER_EXITED", "error_message", "the MCP server stopped before it answered: exit status 2")
	for _, told := range []string{
		log.lineWith(t, "an MCP server stopped"),
		s.post("/creator/agents/"+id+"/health-check", nil).is(200).at("error"),
		importTools(s.caller, "t", "stdio:broken").is(422).at("error.message"),
	} {
		contains(t, told, "bad key […]")
		lacks(t, told, "ter2")
	}
	lacks(t, s.member().get("/agents/"+id).body, "bad key")
}

func TestAnMCPProgramThatExitsWellLeavesNothingRunning(t *testing.T) {
	s := start(t, withUnrulyProgram)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	equal(t, err, nil)
	defer listener.Close()
	contains(t, s.run(s.slugOf(toolAt("stdio:unruly")), obj{"orphan": listener.Addr().String()}).is(201).at("error_message"), "exit status 0")
	held, err := listener.Accept()
	equal(t, err, nil)
	defer held.Close()
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, held)
		close(gone)
	}()
	await(t, gone, "the child has gone")
}

func TestAnMCPCallIsRepeatedOnlyIfItsSessionHadExpired(t *testing.T) {
	s := start(t)
	refusal := func(id, message string) string {
		return `{"jsonrpc":"2.0","id":` + id + `,"error":{"code":-32602,"message":"` + message + `"}}`
	}
	for _, c := range []struct {
		status          int
		reply, code     string
		calls, sessions int32
	}{
		{400, refusal("$ID", "charged, but the address is invalid"), "MCP_-32602", 1, 1},
		{404, refusal("$ID", "charged, but there is no such city"), "MCP_-32602", 1, 1},
		{400, refusal("$ID", "charged, but the session is full"), "MCP_-32602", 1, 2},
		{400, refusal("null", "Server not initialized"), "MCP_-32602", 1, 2},
		{400, "Bad Request", "HTTP_400", 1, 2},
		{400, refusal("null", "No valid Session ID"), "", 2, 2},
		{404, "", "", 2, 2},
	} {
		var calls atomic.Int32
		url, sessions := sessionServer(t, func(w http.ResponseWriter, r *http.Request, call gjson.Result) {
			if calls.Add(1) == 1 {
				answering(c.status, "application/json", strings.ReplaceAll(c.reply, "$ID", call.Get("id").Raw))(w, r)
			} else {
				answeringJSON(replyTo(call))(w, r)
			}
		})
		slug := s.slugOf(toolAt(url))
		s.run(slug, obj{"reply": goodReply}).is(201, "error_code", c.code)
		equal(t, calls.Load(), c.calls)
		s.run(slug, obj{"reply": goodReply}).is(201, "status", "success")
		equal(t, sessions.Load(), c.sessions)
	}
}

func TestAHungMCPHandshakeIsNotKept(t *testing.T) {
	s := start(t)
	var first sync.Once
	hung, dropped := make(chan struct{}), make(chan struct{})
	tools := toolServer()
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: true})
	e := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		first.Do(func() {
			close(hung)
			<-r.Context().Done()
			close(dropped)
		})
		handler.ServeHTTP(w, r)
	})
	slug := s.slugOf(obj{"connection_mode": "mcp_server", "endpoint_url": e.url, "mcp_tool_name": "play"})
	run := s.startRun(slug, obj{"text": "hi"})
	await(t, hung, "the handshake has begun")
	s.post("/runs/"+run+"/cancel", nil).is(200)
	await(t, dropped, "the handshake is given up")
	s.run(slug, obj{"text": "hi"}).is(201, "output.text", "done")
}

func TestAnMCPToolGetsTheHeadersThatItAsksFor(t *testing.T) {
	s := start(t)
	tools := mcp.NewServer(&mcp.Implementation{Name: "tools", Version: "1"}, nil)
	schema := obj{"type": "object", "properties": obj{"region": obj{"type": "string", "x-mcp-header": "Region"}}}
	tools.AddTool(&mcp.Tool{Name: "where", InputSchema: schema}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return textResult(r.Extra.Header.Get("Mcp-Param-Region")), nil
	})
	tools.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, request)
			if list, ok := result.(*mcp.ListToolsResult); ok {
				list.TTLMs = 3_600_000
			}
			return result, err
		}
	})
	e := newEndpoint(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: true}).ServeHTTP)
	for range 2 {
		importTools(s.caller, "t", e.url).is(201, "items.#", "1")
		s.run("t-where", obj{"region": "north"}).is(201, "output.text", "north")
	}
}

func TestACallerCannotForgeTheLineageOfAnMCPCall(t *testing.T) {
	s := start(t)
	url, _ := sessionServer(t, func(w http.ResponseWriter, r *http.Request, call gjson.Result) {
		answeringJSON(`{"jsonrpc":"2.0","id":`+call.Get("id").Raw+`,"result":{"output":`+call.Get("params._meta").Raw+`}}`)(w, r)
	})
	metadata := obj{"mine": "kept", "parent_run_id": "forged", "caller_agent_id": "forged", "a2a": obj{"parent_run_id": "forged"}, "conversation": obj{"id": "forged"}}
	run := s.post("/run", obj{"agent_id": s.slugOf(toolAt(url)), "input": obj{}, "metadata": metadata})
	lacks(t, run.is(201, "output.mine", "kept", "output.a2a.current_run_id", run.at("run_id")).at("output"), "forged")
}

func TestAnErrorPageDoesNotGiveAwayTheAddress(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Host)
		escaped := bytes.ReplaceAll([]byte(r.URL.Path), []byte("/"), []byte("&#47;"))
		http.Error(w, fmt.Sprintf("cannot invoke %s%s on %s (%s)", r.Host, r.URL.Path, host, escaped), http.StatusBadGateway)
	})
	member := s.member()
	for _, mode := range []string{"mcp_server", "direct_http", "a2a"} {
		agent := toolAt(e.url + "/invoke/s3cretPath")
		agent["connection_mode"] = mode
		told := member.run(s.addAgent(agent), obj{"text": "hi"}).is(201, "status", "failed").at("error_message")
		contains(t, told, "cannot invoke […]")
		lacks(t, told, "127.0.0.1")
		lacks(t, told, "s3cretPath")
	}
}
