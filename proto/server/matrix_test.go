package server_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

// A surface sends text to an agent, and returns all that it was told and whether that was a success.
// If heard is set it streams, and calls that for each piece, with the surface's own way to cancel.
type surface func(c caller, slug, text string, heard func(piece string, cancel func())) (told string, succeeded bool)

// A new surface or connection mode joins one of these.
var (
	surfaces = map[string]surface{
		"REST": viaREST, "CLI": viaCLI,
		"A2A JSON-RPC": viaA2A("JSON-RPC"), "A2A HTTP+JSON": viaA2A("HTTP+JSON"), "A2A 0.3": viaA2A("0.3"), "A2A gRPC": viaA2A("gRPC"),
		"MCP agent tool": viaMCP("", false), "MCP run_agent": viaMCP("2025-06-18", true), "AG-UI": viaAGUI,
	}
	// modes each return the slug of an agent that does what play does.
	modes = map[string]func(caller) string{
		"direct_http": func(c caller) string { return c.slugOf(obj{"endpoint_url": newEndpoint(c.t, playOverHTTP).url}) },
		"command":     func(caller) string { return "script" },
		"runtime":     playingWorker,
		"hosted": func(c caller) string {
			return c.slugOf(obj{"connection_mode": "hosted", "mode_settings": obj{"instruction": "Play."}})
		},
		"mcp_server": func(c caller) string {
			e, _ := mcpEndpoint(c.t, nil)
			return c.imported(obj{"connection_mode": "mcp_server", "endpoint_url": e.url, "mcp_tool_name": "play"})
		},
		"mcp_server stdio": func(c caller) string {
			return c.imported(obj{"connection_mode": "mcp_server", "endpoint_url": "stdio:tools", "mcp_tool_name": "play"})
		},
		"a2a 1.0": playingA2A("1.0"), "a2a HTTP+JSON": playingA2A("HTTP+JSON"), "a2a 0.3": playingA2A("0.3"), "a2a polled": playingA2A("polled"),
	}
)

func TestEverySurfaceReachesEveryMode(t *testing.T) {
	s := start(t, withGRPC, hosting(newEndpoint(t, playAsModel), "[agents.script]\n"+commandFor("script")+"[mcp_servers.tools]\n"+commandFor("mcp-server")))
	for mode, add := range modes {
		t.Run(mode, func(t *testing.T) {
			slug := add(s.in(t))
			for name, call := range surfaces {
				t.Run(name, func(t *testing.T) {
					c := s.in(t)
					expectSuccess(c, call, slug, "hello", nil)
					expectFailure(c, call, slug, "fail", "boom")

					// The agent cannot end before its first piece has reached the caller.
					g := newGate(t)
					expectSuccess(c, call, slug, g.url, onFirstPiece(func(func()) { g.open() }))

					g = newGate(t)
					expectCancel(c, call, slug, g.url, func() { <-g.reached })
					await(t, g.stopped, "the agent is stopped")
				})
			}
		})
	}
}

// A mock takes its orders from its settings, and so cannot play.
func TestEverySurfaceReachesAMock(t *testing.T) {
	s := start(t, withGRPC)
	mock := func(settings obj) string { return s.slugOf(obj{"mode_settings": settings}) }
	talks, fails := mock(obj{"chunks": []string{"one ", "done"}}), mock(obj{"fail_first": 1000})
	drones := mock(obj{"chunks": slices.Repeat([]string{"one "}, 10_000), "chunk_delay_ms": 5})
	for name, call := range surfaces {
		t.Run(name, func(t *testing.T) {
			c, heard := s.in(t), make(chan struct{})
			expectSuccess(c, call, talks, "hello", onFirstPiece(func(func()) { close(heard) }))
			await(t, heard, "a piece is heard")
			expectFailure(c, call, fails, "hello", "the mock is set to fail")
			expectCancel(c, call, drones, "hello", func() {})
		})
	}
}

func onFirstPiece(do func(cancel func())) func(string, func()) {
	var once sync.Once
	return func(piece string, cancel func()) {
		if strings.Contains(piece, "one ") {
			once.Do(func() { do(cancel) })
		}
	}
}

func (c caller) latestRun(slug string) string {
	return c.get("/call-records?agent=" + slug).is(200).at("items.0.id")
}

func expectSuccess(c caller, call surface, slug, text string, heard func(string, func())) {
	c.t.Helper()
	told, succeeded := call(c, slug, text, heard)
	contains(c.t, told, "done")
	equal(c.t, succeeded, true)
	c.get("/runs/"+c.latestRun(slug)).is(200, "status", "success", "input.text", text)
}

func expectFailure(c caller, call surface, slug, text, cause string) {
	c.t.Helper()
	told, succeeded := call(c, slug, text, nil)
	contains(c.t, told, cause)
	equal(c.t, succeeded, false)
	c.get("/runs/"+c.latestRun(slug)).is(200, "status", "failed")
}

func expectCancel(c caller, call surface, slug, text string, first func()) {
	c.t.Helper()
	_, succeeded := call(c, slug, text, onFirstPiece(func(cancel func()) {
		first()
		cancel()
	}))
	equal(c.t, succeeded, false)
	c.ended(c.latestRun(slug)).is(200, "status", "canceled")
}

func viaREST(c caller, slug, text string, heard func(string, func())) (string, bool) {
	run := c.startRun(slug, obj{"text": text})
	for events := c.stream("/runs/" + run + "/stream"); heard != nil; {
		frame := events.next()
		if frame == nil {
			break
		}
		heard(gjson.Get(frame["data"], "payload").Raw, func() { c.post("/runs/"+run+"/cancel", nil).is(200) })
	}
	ended := c.ended(run)
	return ended.at("output.text") + ended.at("error_message"), ended.at("status") == "success"
}

func (c caller) command(args ...string) *exec.Cmd {
	self, _ := os.Executable()
	command := exec.CommandContext(c.t.Context(), self, append([]string{"patchbay"}, args...)...)
	command.Env = []string{"OPENLINKER_URL=" + c.base, "OPENLINKER_USER_TOKEN=" + c.token, "HOME=" + c.t.TempDir(), "GORACE=" + quickExit}
	return command
}

func viaCLI(c caller, slug, text string, heard func(string, func())) (string, bool) {
	command := c.command("run", slug, text)
	output, _ := command.StdoutPipe()
	command.Stderr = command.Stdout
	equal(c.t, command.Start(), nil)
	var told strings.Builder
	for piece := make([]byte, 4096); ; {
		n, err := output.Read(piece)
		if told.Write(piece[:n]); err != nil {
			return told.String(), command.Wait() == nil
		}
		if heard != nil {
			heard(told.String(), func() { equal(c.t, c.command("runs", "cancel", c.latestRun(slug)).Run(), nil) })
		}
	}
}

func asJSON(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

func viaA2A(binding string) surface {
	return func(c caller, slug, text string, heard func(string, func())) (string, bool) {
		client := c.a2aClient(binding, slug)
		if heard == nil {
			result, err := client.SendMessage(c.t.Context(), saying(text))
			equal(c.t, err, nil)
			task := result.(*a2a.Task)
			return asJSON(task.Artifacts) + asJSON(task.Status), task.Status.State == a2a.TaskStateCompleted
		}
		var artifacts string
		var last a2a.Event
		for event, err := range client.SendStreamingMessage(c.t.Context(), saying(text)) {
			equal(c.t, err, nil)
			if update, ok := event.(*a2a.TaskArtifactUpdateEvent); ok {
				artifacts += asJSON(update.Artifact)
			}
			last = event
			heard(asJSON(event), func() {
				task, err := client.CancelTask(c.t.Context(), &a2a.CancelTaskRequest{ID: event.TaskInfo().TaskID})
				equal(c.t, err, nil)
				equal(c.t, task.Status.State, a2a.TaskStateCanceled)
			})
		}
		return artifacts, last.(*a2a.TaskStatusUpdateEvent).Status.State == a2a.TaskStateCompleted
	}
}

func viaMCP(revision string, byRunAgent bool) surface {
	return func(c caller, slug, text string, heard func(string, func())) (string, bool) {
		ctx, cancel := context.WithCancel(c.t.Context())
		defer cancel()
		params := &mcp.CallToolParams{Name: slug, Arguments: obj{"text": text}}
		if byRunAgent {
			params = &mcp.CallToolParams{Name: "run_agent", Arguments: obj{"agent_id": slug, "input": params.Arguments}}
		}
		if heard != nil {
			params.SetProgressToken("p")
		}
		result, err := c.mcpClient(revision, func(progress *mcp.ProgressNotificationParams) { heard(progress.Message, cancel) }).CallTool(ctx, params)
		if ctx.Err() != nil {
			return "", false
		}
		equal(c.t, err, nil)
		told := result.Content[0].(*mcp.TextContent).Text
		return told, !result.IsError && (!byRunAgent || gjson.Get(told, "status").String() == "success")
	}
}

func viaAGUI(c caller, slug, text string, heard func(string, func())) (string, bool) {
	events := c.streamOf("POST", aguiPath(slug), aguiSaying(text))
	var told, run string
	var last gjson.Result
	for frame := events.next(); frame != nil; frame = events.next() {
		if frame["data"] == "" {
			continue
		}
		last = gjson.Parse(frame["data"])
		run = cmp.Or(run, last.Get("metadata.run_id").String())
		if told += last.Get("delta").String() + last.Get("message").String(); heard != nil {
			heard(last.Raw, func() { c.post("/runs/"+run+"/cancel", nil).is(200) })
		}
	}
	equal(c.t, slices.Contains(aguiEndings, last.Get("type").String()), true)
	return told, last.Get("outcome.type").String() == "success"
}

// imported adds what an endpoint offers, and returns the slug that it was given.
func (c caller) imported(spec obj) string {
	c.t.Helper()
	spec["slug"] = unique()
	c.post("/creator/agents/import", spec).is(201)
	return spec["slug"].(string)
}

func playingA2A(form string) func(caller) string {
	return func(c caller) string {
		e, _ := a2aEndpoint(c.t, form)
		return c.imported(obj{"connection_mode": "a2a", "endpoint_url": e.url})
	}
}

func playingWorker(c caller) string {
	slug := unique()
	self, _ := os.Executable()
	worker := c.command("worker", "--token", c.hire(c.workerAgent(obj{"slug": slug, "max_attempts": 1}), 1).client.Token, "--", self, "script")
	log, _ := worker.StderrPipe()
	equal(c.t, worker.Start(), nil)
	c.t.Cleanup(func() { _ = worker.Wait() })
	firstLine, _ := bufio.NewReader(log).ReadString('\n')
	contains(c.t, firstLine, "connected")
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return slug
}
