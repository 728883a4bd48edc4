package server_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

const (
	plainJSON   = "application/json"
	eventStream = "text/event-stream"
	ndjson      = "application/x-ndjson"
	maxReply    = 4 << 20
)

func TestEveryReplyEndsItsRun(t *testing.T) {
	s := start(t)
	for _, c := range []struct {
		status            int
		contentType, body string
		// want is the output, or the error code and the start of its message.
		want string
	}{
		{200, plainJSON, `{"output":{"a":1},"other":2}`, `{"a":1}`},
		{200, plainJSON, `{"output":null}`, `{}`},
		{200, plainJSON, `{"output":"x"}`, `{"text":"x"}`},
		{200, plainJSON, `{"output":[1]}`, `{"response":[1]}`},
		{201, plainJSON, "\ufeff" + ` {"a":1,"metadata":{},"error":null,"cost_usd":1} `, `{"a":1}`},
		{200, plainJSON, `7`, `{"response":7}`},
		{200, plainJSON, `{"output":{"a":"\ud83d","a":"\u0000"}}`, `{"a":"\ud83d","a":"\u0000"}`},
		{200, "text/plain", `{"output":{"a":1}}`, `{"a":1}`},
		{200, "text/html", `{"a":1}`, `{"a":1}`},
		{200, "", `{"a":1}`, `{"a":1}`},
		{200, "text/plain", "42\n", `{"text":"42\n"}`},
		{200, "text/plain", "[note] hi", `{"text":"[note] hi"}`},
		{200, "text/plain", strings.Repeat("✅", 9000), `{"text":"` + strings.Repeat("✅", 9000) + `"}`},
		{200, "text/plain", "", `{"text":""}`},
		{200, "text/plain;charset=iso-8859-1", "caf\xe9", `{"text":"café"}`},
		{200, eventStream, "data: a\r\n\r\n: comment\n\nevent: ping\ndata: {}\n\ndata:  7\n\ndata: {\"text\":\"b\"}\n\ndata: [DONE]\n\ndata: late\n\n", `{"text":"a 7b"}`},
		{200, eventStream, "data: a\n\ndata: {\"output\":{\"done\":true}}", `{"done":true}`},
		{200, eventStream, "event: run.status.changed\ndata: {\"message\":\"busy\"}\n\ndata: \"a\"\n\n", `{"text":"a"}`},
		{200, ndjson, "\"a\"\r\n\n{\"event_type\":\"run.message.delta\",\"payload\":{\"text\":\"b\"}}\n{\"content\":\"c\"}", `{"text":"abc"}`},
		{200, ndjson, "{\"step\":1}\n{\"sum\":3}\n", `{"response":[{"step":1},{"sum":3}]}`},
		{200, ndjson, `{"sum":3}`, `{"sum":3}`},
		{200, ndjson, "{\"text\":\"a\",\"output\":null}\n{\"output\":{\"b\":1}}", `{"b":1}`},
		{200, ndjson, "\"draft\"\n{\"output\":\"final\"}", `{"text":"final"}`},
		{200, ndjson, `{"event_type":"run.completed","payload":{"output":{"b":1}}}`, `{"b":1}`},
		{200, eventStream, "data: {\"output\":\"Hel\"}\n\ndata: {\"output\":\"lo\"}\n\n", `{"text":"Hello"}`},
		{200, eventStream, "data: Hello\n\nevent: done\ndata: done\n\n", `{"text":"Hello"}`},
		{200, plainJSON, "\n\ufeff{\"a\":1}", `{"a":1}`},
		{200, "text/plain", "\n" + strings.Repeat("é", 6000), `{"text":"\n` + strings.Repeat("é", 6000) + `"}`},

		{200, plainJSON, `{"error":"boom","output":{}}`, `AGENT_ERROR: boom`},
		{200, plainJSON, `{"error":{"code":42,"message":"boom"}}`, `42: boom`},
		{200, plainJSON, `{"error":{"code":"\u0000","message":"a\u0000\ud83d"}}`, "\ufffd: a\ufffd\ufffd"},
		{200, plainJSON, `{"error":{"code":"` + strings.Repeat("é", 999) + `"}}`, strings.Repeat("é", 120) + ": "},
		{500, plainJSON, `{"error":{"code":"OWN","message":"mine"}}`, `OWN: mine`},
		{502, "text/html", "<h1>Bad \xff\x00Gateway", "HTTP_502: <h1>Bad \ufffd\ufffdGateway"},
		{404, "", "", `HTTP_404: the agent answered 404 Not Found`},
		{500, "text/plain", "bad token the-secret", `HTTP_500: bad token […]`},
		{500, "text/html", "bad token the&#45;secret", `HTTP_500: bad token the&#45;[…]`},
		{200, eventStream, ": nothing\n\n", `INVALID_RESPONSE: the agent's reply cannot be read: its stream ended with nothing`},
		{200, ndjson, `{"event_type":"run.failed","payload":{"error_code":"X","error_message":"boom"}}`, `X: boom`},
		{204, "", "", `INVALID_RESPONSE: the agent's reply cannot be read: it is empty`},
		{200, "text/html", "<!doctype html>", `INVALID_RESPONSE: the agent's reply cannot be read: it is a web page`},
		{200, plainJSON, `{"a":1} trailing`, `INVALID_RESPONSE`},
		{200, plainJSON, "{\"a\":\"\xff\"}", `INVALID_RESPONSE: the agent's reply cannot be read: it is not UTF-8`},
		{200, plainJSON, strings.Repeat("[", 100_000), `INVALID_RESPONSE: the agent's reply cannot be read: the JSON nests deeper than the limit of 128`},
		{200, "image/png", "\x89PNG", `INVALID_RESPONSE`},
		{200, ndjson, "\"a\"\nnot json\n", `INVALID_RESPONSE: the agent's reply cannot be read: line 2`},
		{200, ndjson, "\"a\"\n{\"error\":\"boom\"}\n", `AGENT_ERROR: boom`},
		{200, eventStream, "data: a\n\nevent: error\ndata: boom\n\n", `AGENT_ERROR: boom`},
		{200, eventStream, "event: error\ndata: {\"code\":\"X\",\"message\":\"boom\"}\n\n", `X: boom`},
		{200, plainJSON, `"` + strings.Repeat("x", maxReply) + `"`, `RESPONSE_TOO_LARGE: the agent's reply is larger than the limit of 4194304`},
		{200, "text/plain", strings.Repeat("x", maxReply+1), `RESPONSE_TOO_LARGE`},
		{200, ndjson, strings.Repeat("{\"event_type\":\"run.status.changed\",\"payload\":{}}\n", 100_001), `RESPONSE_TOO_LARGE: the agent sent more than the limit of 100000 events`},
	} {
		e := newEndpoint(t, answering(c.status, c.contentType, c.body))
		run := s.run(s.addAgent(obj{"endpoint_url": e.url, "endpoint_auth_header": "the-secret"}), obj{}).is(201, "dispatch_state", "terminal")
		if got := run.at("output"); got != c.want && !strings.HasPrefix(run.at("error_code")+": "+run.at("error_message"), c.want) {
			t.Errorf("%d %s %.80q gave %.200s %s: %s", c.status, c.contentType, c.body, got, run.at("error_code"), run.at("error_message"))
		}
		s.get("/runs/" + run.at("run_id") + "/artifacts").is(200)
	}
}

func TestStreamsPassThroughAsTheyArrive(t *testing.T) {
	s := start(t)
	for contentType, pieces := range map[string][2]string{
		"text/plain": {"one ", "✅"},
		eventStream:  {"data: one \n\ndata: \xe2", "\x9c\x85\n\n"},
		ndjson:       {"{\"text\":\"one \"}\n{\"te", "xt\":\"✅\"}\n"},
	} {
		proceed := make(chan struct{})
		e := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
			answering(200, contentType, pieces[0])(w, r)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-proceed:
				_, _ = io.WriteString(w, pieces[1])
			case <-r.Context().Done():
			}
		})
		events := s.stream("/runs/" + s.startRun(s.addAgent(obj{"endpoint_url": e.url}), obj{}) + "/stream")
		equal(t, events.until("run.message.delta").Get("payload.text").String(), "one ")
		close(proceed)
		equal(t, events.until("run.message.delta").Get("payload.text").String(), "✅")
		equal(t, events.until("run.completed").Get("payload.output.text").String(), "one ✅")
	}
}

func TestLargeEventsArriveWholeOrNameTheLimit(t *testing.T) {
	s := start(t)
	for contentType, frame := range map[string]string{eventStream: "data: %s\n\n", ndjson: "%s\n"} {
		for _, size := range []int{65 << 10, 1 << 20, maxReply, maxReply + 1} {
			text := strings.Repeat("x", size-len(`{"text":""}`))
			e := newEndpoint(t, answering(200, contentType, fmt.Sprintf(frame, `{"text":"`+text+`"}`)))
			run := s.run(s.addAgent(obj{"endpoint_url": e.url}), obj{}).is(201)
			if size > maxReply {
				contains(t, run.is(201, "error_code", "RESPONSE_TOO_LARGE").at("error_message"), "4194304")
			} else {
				equal(t, s.stream("/runs/"+run.at("run_id")+"/stream").until("run.message.delta").Get("payload.text").String(), text)
			}
		}
	}
}

func TestAFailureSaysWhetherTheAgentWasReached(t *testing.T) {
	s := start(t)
	contains(t, s.run(s.addAgent(obj{"endpoint_url": "http://127.0.0.1:1"}), obj{}).is(201, "error_code", "ENDPOINT_UNREACHABLE").at("error_message"), "refused")
	for contentType, start := range map[string]string{
		"": "", plainJSON: `{"output":`, "text/plain": "half", eventStream: "data: half\n\n", ndjson: "\"half\"\n{\"out",
	} {
		e := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
			if start != "" {
				answering(200, contentType, start)(w, r)
				_ = http.NewResponseController(w).Flush()
			}
			panic(http.ErrAbortHandler)
		})
		run := s.run(s.addAgent(obj{"endpoint_url": e.url}), obj{}).is(201, "error_code", "ENDPOINT_RESULT_UNKNOWN")
		equal(t, len(e.calls), 1)
		equal(t, strings.Contains(s.eventTypes(run.at("run_id")), "message.delta"), strings.Contains(start, "half"))
	}
}

func TestAFailedReplyKeepsItsEvents(t *testing.T) {
	s := start(t)
	for _, status := range []int{200, 500} {
		e := newEndpoint(t, answering(status, plainJSON, `{"error":"boom","events":[{"event_type":"run.message.delta","payload":{"text":"so far"}}]}`))
		equal(t, s.eventTypes(s.run(s.addAgent(obj{"endpoint_url": e.url}), obj{}).at("run_id")), "[created,started,message.delta,failed]")
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	s := start(t)
	elsewhere := newEndpoint(t, echoing)
	for _, status := range []int{302, 307} {
		e := newEndpoint(t, http.RedirectHandler(elsewhere.url, status).ServeHTTP)
		contains(t, s.run(s.addAgent(obj{"endpoint_url": e.url}), obj{}).is(201, "error_code", fmt.Sprint("HTTP_", status)).at("error_message"), "redirect")
	}
	equal(t, len(elsewhere.calls), 0)
}

func TestAnAgentGetsASignedCallAndNotTheCallersIdentity(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	spec := obj{"endpoint_url": e.url, "endpoint_signing_secret": "key", "visibility": "public"}
	first, second, member := s.addAgent(spec), s.addAgent(spec), s.member()
	call := func(c caller, agent string) received {
		metadata := obj{"locale": "fi", "User_ID": "forged", "principal_scope_id": "forged", "conversation": "forged", "nested": obj{"user_id": 1}}
		c.post("/run", obj{"agent_id": agent, "input": obj{}, "metadata": metadata}).is(201)
		return <-e.calls
	}
	got := call(member, first)
	equal(t, got.Get("metadata.@keys").Raw, `["locale","nested","principal_scope_id"]`)
	for _, secret := range []string{"forged", member.token, member.get("/me").at("user_id")} {
		lacks(t, got.Raw+fmt.Sprint(got.header), secret)
	}
	pseudonym := func(r received) string { return r.Get("metadata.principal_scope_id").String() }
	equal(t, pseudonym(call(member, first)), pseudonym(got))
	equal(t, pseudonym(call(member, second)) != pseudonym(got) && pseudonym(call(s.caller, first)) != pseudonym(got), true)

	sign := func(prefix string) string {
		mac := hmac.New(sha256.New, []byte("key"))
		mac.Write(append([]byte(prefix), got.raw...))
		return fmt.Sprintf("sha256=%x", mac.Sum(nil))
	}
	timestamp := got.header.Get("X-OpenLinker-Timestamp")
	equal(t, got.header.Get("X-OpenLinker-Signature"), sign(""))
	equal(t, got.header.Get("X-Patchbay-Signature"), "t="+timestamp+","+sign(timestamp+"."))
}
