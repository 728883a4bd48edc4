package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"patchbay/proto/cli"
)

// play is the one agent that every connection mode serves here. Told "fail", it does. Given a
// gate's URL, it says "one " and waits there. Otherwise it answers "done".
func play(ctx context.Context, text string, say func(string)) (string, error) {
	if text == "fail" {
		return "", errors.New("boom")
	}
	if strings.HasPrefix(text, "http://") {
		say("one ")
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, text, nil)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return "", err
		}
		_ = response.Body.Close()
	}
	return "done", nil
}

// gate holds a player until it is opened, and reports one that was stopped.
type gate struct {
	url              string
	reached, stopped chan struct{}
	open             func()
}

func newGate(t *testing.T) *gate {
	e, open, stopped := heldEndpoint(t)
	g := &gate{url: e.url, open: open, stopped: stopped, reached: make(chan struct{})}
	go func() {
		select {
		case <-e.calls:
			close(g.reached)
		case <-t.Context().Done():
		}
	}()
	return g
}

func await[T any](t *testing.T, signal <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-signal:
		return value
	case <-time.After(30 * time.Second):
		t.Fatalf("gave up waiting until %s", what)
		panic("unreachable")
	}
}

// roles are the programs that the test binary can be, by its first argument.
var roles = map[string]func() int{
	"patchbay": func() int {
		os.Args = os.Args[1:]
		return cli.Main()
	},
	"script": func() int {
		text, _ := io.ReadAll(os.Stdin)
		answer, err := play(context.Background(), string(text), func(piece string) { fmt.Print(piece) })
		if fmt.Print(answer); err != nil {
			fmt.Fprint(os.Stderr, err)
			return 1
		}
		return 0
	},
	"mcp-server": func() int {
		fmt.Println("a banner, which is not JSON")
		_ = toolServer().Run(context.Background(), &mcp.StdioTransport{})
		return 0
	},
	"unruly-mcp-server": serveUnruly,
}

func commandFor(role string) string {
	self, _ := os.Executable()
	return fmt.Sprintf("command = ['%s', '%s']\nenv = { GIVEN = 'given', GORACE = '%s' }\n", self, role, quickExit)
}

// quickExit spares each program the race detector's second of sleep.
const quickExit = "atexit_sleep_ms=0"

func playOverHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/x-ndjson")
	answer, err := play(r.Context(), gjson.GetBytes(body, "input.text").String(), func(piece string) {
		fmt.Fprintf(w, "{\"text\":%q}\n", piece)
		w.(http.Flusher).Flush()
	})
	if err != nil {
		fmt.Fprintf(w, `{"error":%q}`, err)
		return
	}
	fmt.Fprintf(w, `{"output":{"text":%q}}`, answer)
}

func playAsModel(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	answer, err := play(r.Context(), lastMessage(gjson.ParseBytes(body)).Get("content").String(), func(piece string) {
		fmt.Fprint(w, delta(obj{"content": piece}))
		w.(http.Flusher).Flush()
	})
	if err == nil {
		fmt.Fprint(w, says(answer))
	} else if r.Context().Err() == nil {
		answering(400, "application/json", asJSON(obj{"error": obj{"message": err.Error()}}))(w, r)
	}
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// toolServer is built on the official library. Its tool play takes only text.
func toolServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "tools", Version: "1"}, &mcp.ServerOptions{PageSize: 2})
	mcp.AddTool(server, &mcp.Tool{Name: "play", Description: "Plays."}, func(ctx context.Context, r *mcp.CallToolRequest, in struct {
		Text string `json:"text"`
	},
	) (*mcp.CallToolResult, any, error) {
		answer, err := play(ctx, in.Text, func(piece string) {
			_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Progress: 1, Total: 2, Message: piece})
		})
		return textResult(answer), nil, err
	})
	for name, answer := range map[string]func(*mcp.CallToolRequest) *mcp.CallToolResult{
		"Echo_Back": func(r *mcp.CallToolRequest) *mcp.CallToolResult {
			return &mcp.CallToolResult{StructuredContent: r.Params.Arguments}
		},
		"picture": func(*mcp.CallToolRequest) *mcp.CallToolResult {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")}}}
		},
		"whoami": func(r *mcp.CallToolRequest) *mcp.CallToolResult {
			return textResult(fmt.Sprint(os.Getpid(), " ", r.Session.ID(), " ", os.Getenv("GIVEN"), os.Getenv("NOT_GIVEN")))
		},
		"exit": func(*mcp.CallToolRequest) *mcp.CallToolResult {
			fmt.Fprint(os.Stderr, "out of memory")
			os.Exit(3)
			return nil
		},
	} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: obj{"type": "object"}}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return answer(r), nil
		})
	}
	return server
}

// mcpEndpoint serves toolServer with sessions, unless the options say otherwise.
func mcpEndpoint(t *testing.T, options *mcp.StreamableHTTPOptions) (*endpoint, *mcp.Server) {
	server := toolServer()
	t.Cleanup(func() { endSessions(server) })
	return newEndpoint(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options).ServeHTTP), server
}

func endSessions(server *mcp.Server) {
	for session := range server.Sessions() {
		_ = session.Close()
	}
}

// a2aPlayer is built on the official library. Told "ask", it waits for a city.
type a2aPlayer struct {
	running  sync.Map
	canceled chan a2a.TaskID
}

func (p *a2aPlayer) Execute(ctx context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		p.running.Store(c.TaskID, stop)
		status := func(state a2a.TaskState, text string) {
			yield(a2a.NewStatusUpdateEvent(c, state, a2a.NewMessageForTask(a2a.MessageRoleAgent, c, a2a.NewTextPart(text))), nil)
		}
		text := c.Message.Parts[0].Text()
		if text == "chat" {
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("hello")), nil)
			return
		}
		if c.StoredTask == nil {
			yield(a2a.NewSubmittedTask(c, c.Message), nil)
		}
		var begun a2a.ArtifactID
		say := func(piece string) {
			chunk := a2a.NewArtifactUpdateEvent(c, "answer", a2a.NewTextPart(piece))
			chunk.Append, begun = begun != "", "answer"
			yield(chunk, nil)
		}
		switch {
		case text == "ask":
			status(a2a.TaskStateInputRequired, "Which city?")
			return
		case c.StoredTask != nil:
			say("booked " + text)
		case text == "mirror":
			yield(a2a.NewArtifactEvent(c, c.Message.Parts[1:]...), nil)
		default:
			status(a2a.TaskStateWorking, "thinking")
			answer, err := play(ctx, text, say)
			if ctx.Err() != nil {
				yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateCanceled, nil), nil)
				return
			}
			if err != nil {
				status(a2a.TaskStateFailed, err.Error())
				return
			}
			say(answer)
		}
		yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateCompleted, nil), nil)
	}
}

func (p *a2aPlayer) Cancel(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		p.canceled <- c.TaskID
		yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateCanceled, nil), nil)
		if stop, ok := p.running.Load(c.TaskID); ok {
			stop.(context.CancelFunc)()
		}
	}
}

// a2aForms are the kinds of agent that are called. Each speaks only what its card says.
var a2aForms = map[string]struct {
	card    string
	handler func(a2asrv.RequestHandler, ...a2asrv.TransportOption) http.Handler
}{
	"1.0":       {`"capabilities":{"streaming":true},"supportedInterfaces":[{"url":"/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`, a2asrv.NewJSONRPCHandler},
	"HTTP+JSON": {`"capabilities":{"streaming":true},"supportedInterfaces":[{"url":"/","protocolBinding":"HTTP+JSON","protocolVersion":"1.0"}]`, a2asrv.NewRESTHandler},
	"0.3":       {`"capabilities":{"streaming":true},"url":"/","protocolVersion":"0.3.0"`, a2av0.NewJSONRPCHandler},
	"polled":    {`"capabilities":{},"supportedInterfaces":[{"url":"/","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`, a2asrv.NewJSONRPCHandler},
}

func a2aEndpoint(t *testing.T, form string) (*endpoint, *a2aPlayer) {
	player := &a2aPlayer{canceled: make(chan a2a.TaskID, 100)}
	handler := a2aForms[form].handler(a2asrv.NewHandler(player, a2asrv.WithLogger(discard)))
	return newEndpoint(t, withCard(`{"name":"Player","description":"Plays.",`+a2aForms[form].card+`}`, handler.ServeHTTP)), player
}

func withCard(card string, rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/.well-known/agent-card.json" {
			answeringJSON(card)(w, r)
		} else {
			rest(w, r)
		}
	}
}

func newTLSEndpoint(t *testing.T, handler http.Handler) *httptest.Server {
	served := httptest.NewUnstartedServer(handler)
	served.Config.ErrorLog = slog.NewLogLogger(discard.Handler(), slog.LevelError)
	served.StartTLS()
	t.Cleanup(served.Close)
	return served
}

var discard = slog.New(slog.DiscardHandler)
