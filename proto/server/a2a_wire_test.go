package server_test

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

const exactly = `{"a":9007199254740993,"b":[18446744073709551615,1.10],"c":"\u0000"}`

func TestLargeIntegersSurviveA2A(t *testing.T) {
	s := start(t, withGRPC)
	e := newEndpoint(t, answeringJSON(`{"output":`+exactly+`}`))
	slug := s.slugOf(obj{"endpoint_url": e.url})
	for _, form := range []struct{ path, before, after string }{
		{"", `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":`, "}"}, {"", `{"jsonrpc":"2.0","id":1,"method":"message/stream","params":`, "}"},
		{"/message:send", "", ""}, {"/message:stream", "", ""},
	} {
		answer := s.post("/a2a/agents/"+slug+form.path, form.before+`{"message":{"messageId":"`+unique()+`","role":"user","metadata":{"m":`+exactly+`},
			"parts":[{"kind":"data","data":`+exactly+`}]}}`+form.after).is(200)
		equal(t, strings.Count(answer.body, exactly), 4) // the history's part and metadata, the artifact, and the status
		sent := <-e.calls
		contains(t, sent.Get("input").Raw, strings.TrimSuffix(exactly, "}"))
		equal(t, sent.Get("metadata.m").Raw, exactly)
	}
	// Protobuf has only float64, and the library only objects as data.
	task, err := s.a2aClient("gRPC", s.slugOf(obj{"mode_settings": obj{"output": obj{"a2a": obj{"artifact": obj{"parts": []obj{{"data": 9007199254740993}}}}}}})).
		SendMessage(t.Context(), saying("go"))
	equal(t, err, nil)
	equal(t, asJSON(task.(*a2a.Task).Artifacts[0].Parts), `[{"data":{"value":9007199254740992}}]`)
}

func TestPartsBecomeTheInput(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	id := s.addAgent(obj{"slug": "a", "endpoint_url": e.url})
	input := func(method string, parts ...obj) string {
		params := message("", obj{"parts": parts, "metadata": obj{"kept": 1, "task_id": "x", "traceId": "t"}})
		s.a2a("a", method, params).is(200, "error", "")
		sent := <-e.calls
		equal(t, sent.Get("metadata.[kept,task_id,source,a2a.trace_id]").Raw, `[1,"a2a","t"]`)
		own, _, _ := strings.Cut(sent.Get("input").Raw, `,"a2a_context_id"`)
		return own
	}
	equal(t, input("SendMessage", obj{"data": []int{1}}), `{"data":[1]`)
	equal(t, input("SendMessage", obj{"raw": "aGk=", "media_type": "text/plain; charset=utf-8"}), `{"files":[{"mimeType":"text/plain; charset=utf-8","raw":"aGk="}]`)
	equal(t, input("message/send", obj{"kind": "text", "text": "a"}, obj{"kind": "file", "file": obj{"bytes": "aGk=", "name": "n"}}),
		`{"text":"a","message":"a","files":[{"name":"n","bytes":"aGk="}]`)
	s.do("PUT", "/creator/agents/"+id+"/capabilities", obj{"output_schema": obj{"type": "object"},
		"input_schema": obj{"type": "object", "properties": obj{"text": obj{}}, "additionalProperties": false}}).is(200)
	equal(t, input("SendMessage", obj{"text": "strict"}), `{"text":"strict"}`)
	contains(t, s.a2a("a", "SendMessage", message("", obj{"parts": []obj{{"data": obj{"x": 1}}}})).is(200, "error.code", "-32602").at("error.message"), "input_schema")
}

func TestABadRequestIsRefusedForItsOwnCause(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	base := "/a2a/agents/" + s.slugOf(obj{"endpoint_url": e.url})
	part := func(parts ...obj) obj { return envelope("SendMessage", message("", obj{"parts": parts})) }
	configured := func(config obj) obj {
		return envelope("SendStreamingMessage", obj{"message": message("x", nil)["message"], "configuration": config})
	}
	for _, bad := range []struct {
		code, cause string
		body        any
	}{
		{"-32700", "ends too soon", `{"jsonrpc":`},
		{"-32700", "128 levels", `{"params":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`},
		{"-32600", "one JSON-RPC request", `[]`},
		{"-32600", "one JSON-RPC request", `{"id":1,"method":"GetTask"}`},
		{"-32601", "method not found", envelope("Nonsense", nil)},
		{"-32602", "params must be an object", envelope("GetTask", []int{1})},
		{"-32602", "message is required", envelope("SendMessage", nil)},
		{"-32602", "messageId", envelope("SendMessage", message("x", obj{"messageId": "é"}))},
		{"-32602", "role", envelope("SendMessage", message("x", obj{"role": "boss"}))},
		{"-32602", "part 1 of the message is blank", part(obj{"text": " "})},
		{"-32602", "part 2: it must have exactly one", part(obj{"text": "a"}, obj{"text": "a", "url": "https://a.test"})},
		{"-32602", "not base64", part(obj{"raw": "*"})},
		{"-32602", "http or https", part(obj{"url": "file:///etc/passwd"})},
		{"-32602", "from 1 to 1000", part(make([]obj, 1001)...)},
		{"-32005", "video/mp4", part(obj{"raw": "", "mediaType": "video/mp4"})},
		{"-32005", "acceptedOutputModes", configured(obj{"acceptedOutputModes": []string{"image/png"}})},
		{"-32602", "link-local", configured(obj{"taskPushNotificationConfig": obj{"url": "http://169.254.1.1"}})},
	} {
		contains(t, s.post(base, bad.body).is(200, "error.code", bad.code).at("error.message"), bad.cause)
	}
	s.with("A2A-Version", "2.0").post(base, part(obj{"text": "x"})).is(200, "error.code", "-32009", "id", "1")
	s.post(base+"/message:send?a2a_version=9", message("x", nil)).is(400, "error.details.0.reason", "VERSION_NOT_SUPPORTED")
	s.with("Content-Type", "text/xml").post(base+"/message:send", message("x", nil)).is(415, "error.code", "415")
	s.post(base+"/message:stream", "{").is(400, "error.status", "INVALID_ARGUMENT")
	s.get(base + "/tasks/..%2F").is(404)
	s.post(base, strings.Repeat(" ", 8_000_001)).refused(413, "8000000 bytes")
	equal(t, s.as("").post(base, part(obj{"text": "x"})).refused(401, "Authorization: Bearer").header.Get("WWW-Authenticate"), "Bearer")
	equal(t, len(e.calls), 0)
}

func TestOpenLinkersSpellingsWork(t *testing.T) {
	s := start(t)
	slug, _ := s.addAsker()
	base := "/a2a/agents/" + slug
	for sent, echoed := range map[string]string{"": "1.0", "1": "1.0", "v1.0": "1.0", "1.0.0": "1.0", "0.3.0": "1.0"} {
		equal(t, s.with("A2A-Version", sent).post(base+"/", envelope("message:send", message("x", nil))).is(200, "error", "").header.Get("A2A-Version"), echoed)
	}
	task := s.with("Content-Type", "application/a2a+json").post(base+"/message:send", "\ufeff"+asJSON(message("input-required", nil))).is(200).at("task.id")
	old := s.a2a(slug, "tasks/get", obj{"id": task}).is(200, "result.status.state", "input-required", "result.metadata.openlinker.run_id", task)
	equal(t, old.header.Get("A2A-Version"), "0.3")
	s.a2a(slug, "agent/getExtendedCard", nil).is(200, "result.name", slug)

	stream := s.stream(base + "/tasks/" + task + "/subscribe")
	s.post(base+"/tasks/"+task+"/cancel", nil).is(200, "status.state", canceled)
	stream.next()
	contains(t, stream.next()["data"], canceled)
}

func TestGRPCNeedsATokenAndATenant(t *testing.T) {
	s := start(t, withGRPC)
	slug := s.slugOf(obj{"visibility": "public"})
	_, err := s.as("wrong").a2aClient("gRPC", slug).SendMessage(t.Context(), saying("x"))
	equal(t, errors.Is(err, a2a.ErrUnauthenticated), true)
	_, err = s.tokenWith("runs:read").a2aClient("gRPC", slug).SendMessage(t.Context(), saying("x"))
	equal(t, errors.Is(err, a2a.ErrUnauthorized), true)
	_, err = s.a2aClient("gRPC", slug).GetTask(t.Context(), &a2a.GetTaskRequest{Tenant: "nobody", ID: "x"})
	contains(t, err.Error(), `no agent "nobody"`)
	lacks(t, start(t).get(cardOf("echo")).body, "GRPC")
}

func TestAFullQueueIsA503(t *testing.T) {
	s := start(t, patchbaytest.WithEnv(env{"PATCHBAY_RUNS_MAX_QUEUED": "1"}))
	slug := unique()
	s.startRun(s.workerAgent(obj{"slug": slug}), obj{})
	contains(t, s.a2a(slug, "SendMessage", message("x", nil)).at("error.message"), "no worker")
	equal(t, s.post("/a2a/agents/"+slug+"/message:stream", message("x", nil)).refused(503, "runs.max_queued").header.Get("Retry-After"), "1")
}

func TestASilentWaitIsKeptAliveAndADisconnectCancelsNothing(t *testing.T) {
	wait := func(path string, request obj, hangsUp bool) {
		clock, withFakeClock := fakeClock()
		s := start(t, withFakeClock)
		e, release, _ := heldEndpoint(t)
		s.addAgent(obj{"slug": "slow", "endpoint_url": e.url})
		go advance(t, clock, 2, 15*time.Second) // the run's timeout, and the wait
		waiting := s.streamOf("POST", path, request)
		if hangsUp {
			equal(t, waiting.close(), nil)
		}
		release()
		s.ended(s.latestRun("slow")).is(200, "status", "success")
		if whole, _ := io.ReadAll(waiting.lines); !hangsUp {
			equal(t, string(whole[:2])+gjson.GetBytes(whole, "jsonrpc").String(), "\n{2.0")
		}
	}
	for _, hangsUp := range []bool{false, true} {
		wait("/a2a/agents/slow", envelope("SendMessage", message("hi", nil)), hangsUp)
		wait("/mcp", envelope("tools/call", obj{"name": "slow", "arguments": obj{"text": "hi"}}), hangsUp)
	}
}

func TestAWorkerServesA2AForItsOwnAgentOnly(t *testing.T) {
	s := start(t)
	h := s.hire(s.workerAgent(nil), 1).attach("websocket")
	proxy, base := s.as(h.client.Token).with("OpenLinker-Runtime-Node", h.client.NodeID.String()), "/agent-runtime/a2a-proxy/agents/echo"
	task := proxy.post(base+"/message:send", obj{"message": message("hi", nil)["message"], "configuration": obj{"returnImmediately": true}}).is(200).at("task.id")
	equal(t, h.finish(h.take(), 0, `{"text":"mine"}`), "success")
	proxy.get(base+"/tasks/"+task).is(200, "artifacts.0.parts.0.text", "mine")
	proxy.get(base + "/tasks/" + s.run("echo", obj{}).at("run_id")).is(404)
	s.get(base + "/tasks/" + task).is(401)
}

func TestNoMethodOfA2AOrMCPFailsOnHostileParams(t *testing.T) {
	s := start(t)
	slug := s.slugOf(obj{"mode_settings": obj{"output": obj{"a2a": obj{"state": "input_required"}}}})
	task, hook := s.ask(slug), newEndpoint(t, answeringJSON("{}"))
	fields := strings.Fields(`id taskId contextId status pageSize pageToken historyLength statusTimestampAfter url token authentication metadata configuration
		pushNotificationConfig pushNotificationConfigId message messageId parts role extensions referenceTaskIds
		query tags limit slug agent_id input idempotency_key reply_to run_id after_sequence`)
	methods := strings.Fields(`SendMessage GetTask ListTasks CreateTaskPushNotificationConfig GetTaskPushNotificationConfig DeleteTaskPushNotificationConfig
		message/send tasks/get tasks/pushNotificationConfig/set search_agents get_agent start_agent_run list_run_events`)
	for _, value := range []string{`"\u0000"`, `-99999999999999999999`, `[null]`, `[{"data":{"a2a":1e9999}}]`, `{"\u0000":"\u0000"}`, `"9999-12-31T23:59:59-23:59"`} {
		for _, field := range fields {
			with := func(members obj) obj {
				members[field] = json.RawMessage(value)
				return members
			}
			params := asJSON(with(obj{
				"id": task, "taskId": task, "run_id": task, "agent_id": "echo", "input": obj{}, "url": hook.url, "message": with(message("x", nil)["message"].(obj)),
			}))
			for _, method := range methods {
				path, body := "/a2a/agents/"+slug, `{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":`+params+`}`
				if strings.Contains(method, "_") {
					path, body = "/mcp/"+method, params
				}
				if got := s.post(path, body); got.status >= 500 || got.at("error.code") == "-32603" {
					t.Errorf("%s gave %d: %.300s", body, got.status, got.body)
				}
			}
		}
	}
}
