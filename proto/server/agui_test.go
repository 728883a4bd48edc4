package server_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"patchbay/app/dispatch"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/worker"
)

var aguiEndings = []string{"RUN_FINISHED", "RUN_ERROR"}

func aguiPath(slug string) string { return "/ag-ui/agents/" + slug }

func aguiSaying(content any) obj {
	return obj{"threadId": unique(), "runId": unique(), "messages": []obj{{"id": "m1", "role": "user", "content": content}}}
}

func aguiWith(body obj, name string, value any) obj {
	body = maps.Clone(body)
	body[name] = value
	return body
}

func aguiResuming(body obj, entries ...obj) obj {
	return aguiWith(aguiWith(body, "runId", unique()), "resume", entries)
}

func aguiAnswer(id string, answer any) obj {
	return obj{"interruptId": id, "status": "resolved", "payload": answer}
}

func aguiCancel(id string) obj { return obj{"interruptId": id, "status": "cancelled"} }

func (c caller) aguiRun(slug string, body obj) reply {
	c.t.Helper()
	return aguiRead(c.streamOf("POST", aguiPath(slug), body))
}

// aguiRead holds a stream to the stock client's rules. It returns its events, the last as end, and its text.
func aguiRead(s *stream) reply {
	s.t.Helper()
	var events []string
	var text string
	var last gjson.Result
	open, used := map[string]string{}, map[string]bool{}
	for frame := s.next(); frame != nil; frame = s.next() {
		if frame["data"] == "" {
			continue
		}
		e := gjson.Parse(frame["data"])
		must := func(holds bool) {
			if !holds {
				s.t.Fatalf("%s may not follow:\n%s", e.Raw, strings.Join(events, "\n"))
			}
		}
		kind, owner := e.Get("type").String(), e.Get("subagentRunId").String()
		id := "subagent " + owner
		_, ownerIsOpen := open[id]
		must((kind == "RUN_STARTED") == (events == nil) && !slices.Contains(aguiEndings, last.Get("type").String()))
		must(owner == "" || ownerIsOpen || kind == "SUBAGENT_STARTED")
		if strings.HasPrefix(kind, "TEXT_") {
			id = "message " + e.Get("messageId").String()
		} else if strings.HasPrefix(kind, "TOOL_") {
			id = "call " + e.Get("toolCallId").String()
		}
		switch opener, isOpen := open[id]; kind {
		case "TEXT_MESSAGE_START", "TOOL_CALL_START", "SUBAGENT_STARTED":
			parent := e.Get("parentSubagentRunId").String()
			must(!used[id] && (parent == "" || used["subagent "+parent]))
			open[id], used[id] = owner, true
		case "TEXT_MESSAGE_CONTENT", "TOOL_CALL_ARGS":
			must(isOpen && opener == owner && e.Get("delta").Exists())
		case "TEXT_MESSAGE_END", "TOOL_CALL_END", "SUBAGENT_FINISHED", "SUBAGENT_ERROR":
			must(isOpen && opener == owner)
			delete(open, id)
		case "TOOL_CALL_RESULT":
			must(e.Get("content").Type == gjson.String)
		case "MESSAGES_SNAPSHOT":
			must(e.Get("messages").IsArray())
			text = ""
		case "RUN_FINISHED":
			must(len(open) == 0)
		}
		if kind == "TEXT_MESSAGE_CONTENT" {
			text += e.Get("delta").String()
		}
		events, last = append(events, e.Raw), e
	}
	equal(s.t, slices.Contains(aguiEndings, last.Get("type").String()), true)
	return reply{t: s.t, status: 200, body: fmt.Sprintf(`{"text":%s,"end":%s,"events":[%s]}`, asJSON(text), last.Raw, strings.Join(events, ","))}
}

// aguiAll is the path to a member of each event of a type.
func aguiAll(kind, member string) string { return `events.#(type=="` + kind + `")#.` + member }

// aguiGuarded has two agents, whose model makes these calls of a tool that needs an approval.
func aguiGuarded(t *testing.T, arguments []string, options ...patchbaytest.Option) (s *site, tools *endpoint) {
	tools, _ = mcpEndpoint(t, nil)
	config := "[mcp_servers.tools]\nurl = '" + tools.url + "'\n"
	for _, slug := range []string{"guarded", "other"} {
		config += "[agents." + slug + "]\nvisibility = 'public'\ninstruction = 'Help.'\ntools = ['tools/Echo_Back']\nneeds_approval = ['tools/Echo_Back']\napproval_timeout_seconds = 600\n"
	}
	var pairs []string
	for _, each := range arguments {
		pairs = append(pairs, "Echo_Back", each)
	}
	return start(t, append(options, hosting(relaying(t, pairs...), config))...), tools
}

const aguiAsks = `{"output":{"a2a":{"state":"input_required","status_message":"Which city?"}}}`

func TestAGUIRefusesBadRequests(t *testing.T) {
	s, _ := aguiGuarded(t, []string{"{}"})
	path, good := aguiPath("guarded"), aguiSaying("hello")
	for _, body := range []any{"", "{", "[]", `{"runId":"a","runId":"b"}`, obj{"messages": "hello"}, obj{"messages": []int{1}}, obj{"threadId": 1},
		aguiWith(good, "tools", slices.Repeat([]obj{{"name": "a"}}, 129)), aguiWith(good, "messages", slices.Repeat([]obj{{"role": "user"}}, 5001)),
	} {
		s.post(path, body).is(400, "error.code", "invalid_agui_request")
	}
	image := []obj{{"type": "text", "text": "What is it?"}, {"type": "image", "source": obj{"type": "data", "value": "cG5n", "mimeType": "image/png"}}}
	for _, bad := range []struct {
		cause string
		body  obj
	}{
		{"threadId", aguiWith(good, "threadId", strings.Repeat("x", 129))},
		{"runId", aguiWith(good, "runId", "a\nb")},
		{"messages.0.role", aguiWith(good, "messages", []obj{{"role": "wizard", "content": "hello"}})},
		{"must end with", aguiWith(good, "messages", []obj{{"role": "user", "content": "hello"}, {"role": "assistant", "content": "hi"}})},
		{"must end with", aguiSaying(" ")},
		{"must end with", obj{}},
		{"must end with", obj{"messages": []obj{}, "forwardedProps": obj{"input": obj{"text": "hello"}}}},
		{"only text", aguiSaying(image)},
		{"status", aguiResuming(good, obj{"interruptId": "a", "status": "maybe"})},
		{"no interrupt", aguiResuming(good, aguiCancel("a"))},
	} {
		s.post(path, bad.body).refused(422, bad.cause).is(422, "error.code", "invalid_agui_message")
	}
	s.as("").post(path, good).is(401)
	s.tokenWith("runs:read").post(path, good).is(403)
	s.post(aguiPath("nobody"), good).is(404)
	s.member().post(aguiPath(s.slugOf(obj{"visibility": "private"})), good).is(404)
	equal(t, s.latestRun("guarded"), "")

	// Any other agent can find the image in its metadata.
	e := newEndpoint(t, echoing)
	s.aguiRun(s.slugOf(obj{"endpoint_url": e.url}), aguiSaying(image)).is(200, "text", "What is it?")
	equal(t, (<-e.calls).Get("metadata.ag_ui.messages.0.content.1.type").String(), "image")
}

func TestAGUIRunsNoToolOnABadResume(t *testing.T) {
	s, tools := aguiGuarded(t, []string{`{"n":1}`, `{"n":2}`})
	body, yes := aguiSaying("go"), obj{"approved": true}
	paused := s.aguiRun("guarded", body).is(200, "end.outcome.interrupts.#", "2")
	first, second := paused.at("end.outcome.interrupts.0.id"), paused.at("end.outcome.interrupts.1.id")
	elsewhere := s.aguiRun("guarded", aguiSaying("go")).at("end.outcome.interrupts.0.id")
	one, both := aguiAnswer(first, yes), aguiResuming(body, aguiAnswer(first, yes), aguiAnswer(second, yes))

	s.member().post(aguiPath("guarded"), both).refused(422, "no interrupt of yours")
	s.post(aguiPath("other"), both).refused(422, "no interrupt of yours")
	refused := func(cause string, body obj) {
		t.Helper()
		s.post(aguiPath("guarded"), body).refused(422, cause)
	}
	refused("no interrupt of yours", aguiWith(both, "threadId", "another"))
	refused("lacks "+second, aguiResuming(body, one))
	refused("twice", aguiResuming(body, aguiCancel(first), aguiAnswer(second, yes), one))
	refused(elsewhere, aguiResuming(body, one, aguiAnswer(second, yes), aguiAnswer(elsewhere, yes)))
	refused("no interrupt of yours", aguiResuming(body, aguiCancel(paused.at("events.0.metadata.run_id"))))
	for _, unusable := range []any{nil, obj{}, 1, "perhaps", []bool{true}, obj{"approved": 1}, obj{"approved": nil}} {
		refused(`{"approved": true}`, aguiResuming(body, one, aguiAnswer(second, unusable)))
	}
	refused("cannot be edited", aguiResuming(body, one, aguiAnswer(second, obj{"approved": true, "editedArgs": obj{"n": 3}})))
	refused("reason", aguiResuming(body, one, aguiAnswer(second, obj{"approved": false, "reason": strings.Repeat("x", 2001)})))
	s.aguiRun("guarded", body).is(200, "end.outcome", paused.at("end.outcome"))
	equal(t, len(tools.toolCalls()), 0)

	resume := aguiResuming(body, one, aguiWith(aguiCancel(second), "payload", yes))
	done := s.aguiRun("guarded", resume).is(200, "end.outcome.type", "success")
	s.aguiRun("guarded", resume).is(200, "events", done.at("events"))
	s.aguiRun("guarded", both).is(200, "text", done.at("text")) // too late to change an answer
	equal(t, len(tools.toolCalls()), 1)
}

func TestAGUIReplaysARepeatedRunID(t *testing.T) {
	s := start(t)
	e, release, aborted := heldEndpoint(t)
	slug, body := s.slugOf(obj{"endpoint_url": e.url}), aguiSaying("hello")
	dropped := s.streamOf("POST", aguiPath(slug), body)
	await(t, e.calls, "the agent is called")
	equal(t, dropped.close(), nil)
	again := s.streamOf("POST", aguiPath(slug), body)
	release()
	first := aguiRead(again).is(200, "text", "hello", "end.runId", body["runId"].(string))
	s.aguiRun(slug, body).is(200, "events", first.at("events"))
	equal(t, len(e.calls)+len(aborted), 0)

	s.post(aguiPath(slug), aguiWith(body, "messages", aguiSaying("other")["messages"])).is(409, "error.code", "run_id_conflict")
	s.aguiRun(slug, aguiWith(body, "threadId", "another"))
	equal(t, len(e.calls), 1)
}

func TestAGUIGoesOnAfterAnApprovalExpires(t *testing.T) {
	clock, option := fakeClock()
	s, tools := aguiGuarded(t, []string{"{}"}, option)
	body := aguiSaying("go")
	paused := s.aguiRun("guarded", body)
	contains(t, paused.at("end.outcome.interrupts.0.expiresAt"), "2040-01-15T12:10:00")
	clock.Advance(10 * time.Minute)
	id := paused.at("end.outcome.interrupts.0.id")
	for _, entry := range []obj{aguiAnswer(id, obj{"approved": true}), aguiCancel(id)} {
		contains(t, s.aguiRun("guarded", aguiResuming(body, entry)).is(200, "end.outcome.type", "success").at("text"), "nobody approved it in time")
	}
	equal(t, len(tools.toolCalls()), 0)
}

func TestAGUIResumeOfACanceledRun(t *testing.T) {
	s, tools := aguiGuarded(t, []string{"{}"})
	body := aguiSaying("go")
	paused := s.aguiRun("guarded", body)
	s.post("/runs/"+paused.at("events.0.metadata.run_id")+"/cancel", nil).is(200)
	s.aguiRun("guarded", aguiResuming(body, aguiAnswer(paused.at("end.outcome.interrupts.0.id"), true))).is(200, "end.outcome.type", "cancelled")
	equal(t, len(tools.toolCalls()), 0)
}

func TestAGUIKeepsLargeIntegersWithOnlyAgentsRun(t *testing.T) {
	const exact = `{"n":9007199254740993}`
	s, _ := aguiGuarded(t, []string{exact})
	c, body := s.tokenWith("agents:run"), aguiSaying("go")
	paused := c.aguiRun("guarded", body).is(200, aguiAll("TOOL_CALL_ARGS", "delta|0"), exact)
	c.aguiRun("guarded", aguiResuming(body, aguiAnswer(paused.at("end.outcome.interrupts.0.id"), obj{"approved": true}))).
		is(200, aguiAll("TOOL_CALL_RESULT", "content|0"), `{"output":`+exact+`}`)
	c.aguiRun(s.slugOf(obj{}), obj{"forwardedProps": obj{"input": obj{"n": 9007199254740993}}}).is(200, "text", exact, "end.result.output.n", "9007199254740993")
}

func TestAGUIQuestions(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, answeringJSON(aguiAsks))
	slug, body := s.slugOf(obj{"endpoint_url": e.url}), aguiSaying("book")
	c, path := s.tokenWith("agents:run"), aguiPath(slug)
	id := c.aguiRun(slug, body).at("end.outcome.interrupts.0.id")
	c.post(path, aguiResuming(body, aguiAnswer(id, 7))).refused(422, "text, or an object")
	c.post(path, aguiResuming(body, aguiAnswer(id, "Oslo"), aguiCancel("other"))).refused(422, "no interrupt")
	c.post(path, aguiResuming(body, aguiCancel(id))).refused(403, "runs:cancel")
	equal(t, len(e.calls), 1)

	next := c.aguiRun(slug, aguiResuming(body, aguiAnswer(id, obj{"city": "Oslo"}))).at("end.outcome.interrupts.0.id")
	<-e.calls
	equal(t, (<-e.calls).Get("input.city").String(), "Oslo")
	// A client that missed the answer can still let go of its interrupt.
	c.aguiRun(slug, aguiResuming(body, aguiCancel(id))).is(200, "end.outcome.type", "cancelled")
	s.aguiRun(slug, aguiResuming(body, aguiCancel(next))).is(200, "end.outcome.type", "cancelled")
	c.post(path, aguiResuming(body, aguiAnswer(next, "Rome"))).refused(409, "canceled")
}

func TestAGUIShowsAnA2AAgent(t *testing.T) {
	s := start(t)
	slug, body := playingA2A("1.0")(s.caller), aguiSaying("ask")
	s.aguiRun(slug, aguiSaying("hello")).is(200, "text", "done", aguiAll("CUSTOM", "name|0"), "run.status.changed")
	id := s.aguiRun(slug, body).is(200, "text", "Which city?").at("end.outcome.interrupts.0.id")
	s.aguiRun(slug, aguiResuming(body, aguiAnswer(id, "Oslo"))).is(200, "text", "booked Oslo")
}

// aguiAttempt plays one attempt. Each event is a type below "run.", a space and a payload.
func (h *hand) aguiAttempt(output string, events ...string) {
	h.t.Helper()
	offer := h.take()
	for i, text := range events {
		kind, fields, _ := strings.Cut(text, " ")
		event := eventOf(offer, int64(i+1))
		event.Type, event.Payload = "run."+kind, []byte(fields)
		equal(h.t, h.try(worker.Event, event, nil), "")
	}
	h.finish(offer, int64(len(events)), output)
}

func aguiWorker(s *site) (string, *hand) {
	slug := unique()
	return slug, s.hire(s.workerAgent(obj{"slug": slug, "max_attempts": 2, "retry_delay_ms": 1}), 1).attach(dispatch.WebSocket)
}

func TestAGUIRetryVoidsTheAttempt(t *testing.T) {
	s := start(t)
	slug, h := aguiWorker(s)
	work := []string{
		`message.delta {"text":"Looking. "}`, `tool.called {"call_id":"1","name":"ask"}`, `subagent.started {"subagent_id":"1","call_id":"1","name":"clerk"}`,
		`subagent.delta {"subagent_id":"1","delta":"Here. "}`, `tool.returned {"call_id":"1","result":""}`, `message.delta {"text":"Found."}`,
	}
	for body, snapshot := range map[string]string{
		`{"messages":[{"id":"m1","role":"user","content":"go"}]}`: `[{"id":"m1","role":"user","content":"go"}]`,
		`{"messages":null,"forwardedProps":{"input":{}}}`:         `[]`,
	} {
		events := s.streamOf("POST", aguiPath(slug), body)
		h.aguiAttempt("", work...)
		h.aguiAttempt(`{"text":"Looking.\nFound."}`, work...)
		aguiRead(events).is(200, "text", "Looking. Here. Found.", aguiAll("MESSAGES_SNAPSHOT", "messages|0"), snapshot,
			aguiAll("TOOL_CALL_RESULT", "content"), `["",""]`, aguiAll("SUBAGENT_STARTED", "name"), `["clerk","clerk"]`)
	}
}

func TestAGUIAsksForAClientToolThatAWorkerHasShown(t *testing.T) {
	s := start(t)
	slug, h := aguiWorker(s)
	events := s.streamOf("POST", aguiPath(slug), aguiWith(aguiSaying("go"), "tools", []obj{{"name": "paint"}}))
	h.aguiAttempt(`{"tool_calls":[{"id":"1","name":"paint"},{"id":"2","name":"paint","arguments":"{\"a\":1}"},{"id":"3","name":"unknown"}]}`,
		`tool.called {"call_id":"1","name":"paint"}`)
	aguiRead(events).is(200, "end.outcome.pendingToolCallIds", `["1","2"]`, aguiAll("TOOL_CALL_ARGS", "delta"), `["{}","{\"a\":1}"]`)
}

func TestAGUIStreamIsValidWhateverAWorkerSends(t *testing.T) {
	s := start(t)
	slug, h := aguiWorker(s)
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // a seed makes a failure repeatable
	pick := func(among ...any) any { return among[random.IntN(len(among))] }
	noise := func() (events []string) {
		for range 30 {
			kind := pick("tool.called", "tool.returned", "subagent.started", "subagent.started", "subagent.delta", "subagent.finished", "message.delta", "status.changed")
			events = append(events, fmt.Sprint(kind, " ", asJSON(obj{
				"subagent_id": pick("", "a", "b", "c"), "parent_subagent_id": pick("", "", "a", "b"), "call_id": pick("", "a", "1", "2"),
				"name": pick("n", "n", "n", "", 7), "delta": pick("", "x"), "text": pick("", "y"), "result": pick(nil, "", obj{}), "arguments": pick(nil, obj{}),
			})))
		}
		return events
	}
	for round := range 12 {
		body := aguiSaying("go")
		events := s.streamOf("POST", aguiPath(slug), body)
		h.aguiAttempt("", noise()...)
		h.aguiAttempt([]string{"", `{"text":"done"}`, gjson.Get(aguiAsks, "output").Raw}[round%3], noise()...)
		if id := aguiRead(events).at("end.outcome.interrupts.0.id"); id != "" {
			s.aguiRun(slug, aguiResuming(body, aguiCancel(id))).is(200, "end.outcome.type", "cancelled")
		}
	}
}

func TestAGUIStreamEndsWithAnErrorWhenTheServerStops(t *testing.T) {
	s := start(t)
	slug, _ := aguiWorker(s)
	events := s.streamOf("POST", aguiPath(slug), aguiSaying("go"))
	equal(t, s.Stop(), nil)
	contains(t, aguiRead(events).is(200, "end.type", "RUN_ERROR").at("end.message"), "shutting down")
}
