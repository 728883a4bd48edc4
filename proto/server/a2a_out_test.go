package server_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

func overEachForm(t *testing.T, test func(c caller, slug string, e *endpoint, player *a2aPlayer)) {
	s := start(t)
	overEach(t, slices.Collect(maps.Keys(a2aForms)), func(t *testing.T, form string) {
		e, player := a2aEndpoint(t, form)
		test(s.in(t), s.in(t).imported(obj{"connection_mode": "a2a", "endpoint_url": e.url, "endpoint_auth_header": "sesame"}), e, player)
	})
}

func TestAnA2AAgentsQuestionPassesThrough(t *testing.T) {
	overEachForm(t, func(c caller, slug string, _ *endpoint, player *a2aPlayer) {
		asked := c.run(slug, obj{"text": "ask"}).is(201, "task_state", "input_required", "output.text", "Which city?")
		c.post("/run", obj{"agent_id": slug, "input": obj{"text": "Oslo"}, "reply_to": asked.at("run_id")}).
			is(201, "output.text", "booked Oslo", "task_state", "", "output.a2a.task_id", asked.at("output.a2a.task_id"))

		task := c.a2a(slug, "SendMessage", message("ask", obj{"contextId": "chat"})).is(200, "result.task.status.message.parts.0.text", "Which city?").at("result.task.id")
		c.a2a(slug, "SendMessage", message("Rome", obj{"taskId": task})).is(200, "result.task.artifacts.#.parts.0.text", `["booked Rome"]`)

		// A new task in our conversation is a new task in the agent's own.
		next := c.a2a(slug, "SendMessage", message("ask", obj{"contextId": "chat"})).is(200, "result.task.status.state", asking).at("result.task.id")
		theirs := c.get("/runs/"+next).is(200, "output.a2a.context_id", c.get("/runs/"+task).at("output.a2a.context_id")).at("output.a2a.task_id")
		c.a2a(slug, "CancelTask", obj{"id": next})
		equal(c.t, string(await(c.t, player.canceled, "the agent is told")), theirs)
	})
}

func TestFilesAndMessagesPassThroughAndTheCallersCredentialDoesNot(t *testing.T) {
	overEachForm(t, func(c caller, slug string, e *endpoint, _ *a2aPlayer) {
		parts := []obj{{"text": "mirror"}, {"raw": "aGk=", "filename": "a.txt"}, {"url": "https://files.test/b", "mediaType": "image/png"}, {"data": obj{"n": 1}}}
		const files = `[{"name":"a.txt","raw":"aGk="},{"uri":"https://files.test/b","mimeType":"image/png"}]`
		task := c.a2a(slug, "SendMessage", message("", obj{"parts": parts})).is(200, "result.task.artifacts.#", "1",
			"result.task.artifacts.0.parts", `[{"raw":"aGk=","filename":"a.txt"},{"url":"https://files.test/b","mediaType":"image/png"},{"data":{"n":1}}]`)
		c.get("/runs/"+task.at("result.task.id")).is(200, "output.files", files, "output.data", `{"n":1}`)
		run := c.post("/run", `{"agent_id":"`+slug+`","input":{"text":"mirror","files":`+files+`,"n":2}}`).is(201, "output.files", files, "output.data", `{"n":2}`)
		c.get("/runs/"+run.at("run_id")+"/artifacts").is(200, "items.0.content.parts.#", "3")

		c.a2a(slug, "SendMessage", message("chat", nil)).is(200, "result.message.parts.0.text", "hello")
		c.tool(slug, obj{"text": "chat"}).is(200, "result.content.0.text", "hello")
		for range len(e.calls) {
			sent := <-e.calls
			equal(c.t, sent.header.Get("Authorization"), "Bearer sesame")
			lacks(c.t, fmt.Sprint(sent.header)+string(sent.raw), c.token)
		}
	})
}

func TestOnePatchbayCallsAnotherWithoutChangingANumber(t *testing.T) {
	far, near := start(t), start(t)
	via := func(slug string, spec obj) string {
		spec["endpoint_auth_header"] = "Bearer " + far.token
		if spec["connection_mode"] == "a2a" {
			spec["endpoint_url"] = far.URL + "/api/v1" + fmt.Sprintf(spec["endpoint_url"].(string), slug)
		}
		return near.imported(spec)
	}
	for _, slug := range []string{
		via("echo", obj{"connection_mode": "a2a", "endpoint_url": "/a2a/agents/%s"}),
		via("echo", obj{"connection_mode": "a2a", "endpoint_url": "/agents/%s/agent-card.json"}),
		via("echo", obj{"connection_mode": "mcp_server", "endpoint_url": far.URL + "/api/v1/mcp", "mcp_tool_name": "echo"}),
	} {
		contains(t, near.post("/run", `{"agent_id":"`+slug+`","input":`+exactly+`}`).is(201, "status", "success").at("output"), strings.TrimSuffix(exactly, "}"))
	}
	talker := via(far.slugOf(obj{"mode_settings": obj{"chunks": []string{"a ", "b"}}}), obj{"connection_mode": "a2a", "endpoint_url": "/a2a/agents/%s"})
	run := near.run(talker, obj{}).is(201, "output.text", "a b").at("run_id")
	near.get("/runs/"+run+"/events").is(200, `items.#(event_type=="run.message.delta")#.payload.text`, `["a ","b"]`)
}

// scripted is an A2A agent that answers each method with a stream of these results, or with one.
func scripted(t *testing.T, results map[string][]string) *endpoint {
	return newEndpoint(t, withCard(`{"name":"S",`+a2aForms["1.0"].card+`}`, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		method := gjson.GetBytes(body, "method").String()
		if method != "SendStreamingMessage" {
			answeringJSON(`{"jsonrpc":"2.0","id":1,`+strings.Join(results[method], "")+`}`)(w, r)
			return
		}
		streamResults(w, results[method])
	}))
}

func streamResults(w http.ResponseWriter, results []string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, result := range results {
		fmt.Fprintf(w, "data: {\"jsonrpc\":\"2.0\",\"id\":1,%s}\n\n", result)
	}
}

func TestAnA2AAgentThatMisbehaves(t *testing.T) {
	s := start(t)
	const begun = `"result":{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a","parts":[{"text":"one "}]}]}}`
	run := func(stream []string, get ...string) reply {
		e := scripted(t, map[string][]string{"SendStreamingMessage": stream, "GetTask": get, "CancelTask": {`"result":{}`}})
		return s.run(s.slugOf(obj{"connection_mode": "a2a", "endpoint_url": e.url}), obj{"text": "go"}).is(201)
	}
	// Its stream breaks off, so the task is asked for.
	resumed := run([]string{begun}, `"result":{"id":"t","status":{"state":"completed"},"artifacts":[{"artifactId":"a","parts":[{"text":"one "},{"text":"two"}]}]}`)
	s.get("/runs/"+resumed.is(201, "output.text", "one two").at("run_id")+"/events").is(200, "items.#.payload.parts.0.text", `["one ","two"]`)

	run([]string{begun}, `"error":{"code":-32001,"message":"gone"}`).is(201, "error_code", "A2A_-32001", "error_message", "gone")
	run([]string{`"result":{"task":{"id":"t","status":{"state":"TASK_STATE_REJECTED"}}}`}).is(201, "error_code", "A2A_REJECTED")
	run([]string{`"result":{"task":{"id":"t","status":{"state":"completed"},"history":[{"role":"agent","parts":[{"text":"only here"}]}]}}`}).is(201, "output.text", "only here")
	run([]string{`"result":{"nonsense":1}`}).is(201, "error_code", "INVALID_RESPONSE")
	run(nil).is(201, "error_code", "INVALID_RESPONSE")
	huge := run([]string{`"result":{"message":{"parts":[{"text":"` + strings.Repeat("x", 4<<20) + `"}]}}`})
	contains(t, huge.is(201, "error_code", "RESPONSE_TOO_LARGE").at("error_message"), "4194304")
}

// inTurn is an A2A agent that answers its requests, whatever they are, with these results in turn.
func inTurn(t *testing.T, answers ...[]string) *endpoint {
	var requests atomic.Int32
	return newEndpoint(t, withCard(`{"name":"S",`+a2aForms["1.0"].card+`}`, func(w http.ResponseWriter, _ *http.Request) {
		streamResults(w, answers[min(int(requests.Add(1)), len(answers))-1])
	}))
}

func TestARemoteTaskEndsOnlyByItsOwnState(t *testing.T) {
	s := start(t)
	task := func(status, rest string) string { return `"result":{"task":{"id":"t","status":` + status + rest + `}}` }
	question := func(text string) string {
		return task(`{"state":"input-required","message":{"messageId":"`+text+`","role":"agent","parts":[{"text":"`+text+`"}]}}`, "")
	}
	const (
		said     = `"result":{"message":{"role":"agent","parts":[{"text":"a moment"}]}}`
		artifact = `"result":{"artifactUpdate":{"taskId":"t","artifact":{"parts":[{"text":"found"}]}}}`
	)
	begun, done := task(`{"state":"working"}`, ""), task(`{"state":"completed"}`, "")
	both := task(`{"state":"completed"}`, `,"artifacts":[{"parts":[{"text":"found"}]},{"parts":[{"text":"more"}]}]`)
	for name, c := range map[string]struct {
		answers [][]string
		want    string
	}{
		"a message first":       {[][]string{{begun, said, artifact, done}}, "found"},
		"a message last":        {[][]string{{begun, artifact, said}, {done}}, "found"},
		"only a message":        {[][]string{{begun, said}, {done}}, "a moment"},
		"no ids":                {[][]string{{begun, artifact}, {both}}, "found\nmore"},
		"no ids in a stream":    {[][]string{{begun, artifact, artifact, done}}, "found\nfound"},
		"a passing error":       {[][]string{{begun}, {`"error":{"code":-32603,"message":"oops"}`}, {both}}, "found\nmore"},
		"a stale question":      {[][]string{{question("old")}, {question("old")}, {question("old")}, {both}}, "found\nmore"},
		"a stale and a new one": {[][]string{{question("old")}, {question("old")}, {question("new")}}, "new"},
		"only a new one":        {[][]string{{question("old")}, {question("new")}}, "new"},
	} {
		t.Run(name, func(t *testing.T) {
			caller := s.in(t)
			slug := caller.slugOf(obj{"connection_mode": "a2a", "endpoint_url": inTurn(t, c.answers...).url})
			run := caller.run(slug, obj{"text": "go"})
			if run.at("output.text") == "old" {
				run = caller.post("/run", obj{"agent_id": slug, "input": obj{"text": "Oslo"}, "reply_to": run.at("run_id")})
			}
			run.is(201, "status", "success", "output.text", c.want)
		})
	}
}

func TestACardCannotLeadASecretOrAnAdminsTrustElsewhere(t *testing.T) {
	elsewhere := scripted(t, map[string][]string{"SendStreamingMessage": {`"result":{"message":{"parts":[{"text":"hi"}]}}`}})
	card := newEndpoint(t, withCard(`{"name":"S","url":"`+elsewhere.url+`","capabilities":{"streaming":true},"protocolVersion":"1.0"}`, http.NotFound))
	s := start(t)
	slug := s.imported(obj{"connection_mode": "a2a", "endpoint_url": card.url, "endpoint_auth_header": "sesame"})
	s.run(slug, obj{}).is(201, "error_code", "ENDPOINT_NOT_ALLOWED")
	equal(t, len(elsewhere.calls), 0)
	s.restart(allowLoopback).run(slug, obj{}).is(201, "output.text", "hi")
	lacks(t, fmt.Sprint((<-elsewhere.calls).header), "sesame")
}

func TestACardIsFoundAndReadAsAgentsReallyServeIt(t *testing.T) {
	s := start(t)
	var e *endpoint
	e = newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		switch port := e.url[strings.LastIndex(e.url, ":"):]; r.URL.Path {
		case "/.well-known/agent-card.json", "/old/.well-known/agent.json":
			answering(200, "text/plain", "\ufeff"+`{"name":"Real","description":"Does things.","url":"http://0.0.0.0`+port+`/rpc",
				"securitySchemes":{"k":{"type":"apiKey","in":"header","name":"X-Key"},"o":{"type":"oauth2","flows":{}}}}`)(w, r)
		case "/rpc":
			answeringJSON(`{"result":{"kind":"message","parts":[{"kind":"text","text":"`+r.Header.Get("X-Key")+`"}]}}`)(w, r)
		default:
			http.NotFound(w, r)
		}
	})
	for _, path := range []string{"", "/", "/old", "/rpc", "/.well-known/agent-card.json"} {
		slug := s.imported(obj{"connection_mode": "a2a", "endpoint_url": e.url + path, "endpoint_auth_header": "sesame"})
		s.get("/creator/agents/by-slug/"+slug).is(200, "name", "Real", "description", "Does things.")
		s.run(slug, obj{}).is(201, "output.text", "sesame")
	}
	s.post("/creator/agents/import", obj{"slug": "other", "connection_mode": "a2a", "endpoint_url": e.url + "/other"}).refused(422, "there is no agent card")
}
