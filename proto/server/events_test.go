package server_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

func TestAQuietStreamStartsAtOnceAndIsKeptAlive(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	e, release, _ := heldEndpoint(t)
	run := s.startRun(s.addAgent(obj{"endpoint_url": e.url, "timeout_seconds": 3600}), obj{})
	<-e.calls
	events := s.with("Last-Event-ID", "2").stream("/runs/" + run + "/stream")
	equal(t, events.header.Get("Content-Type"), "text/event-stream; charset=utf-8")
	equal(t, events.header.Get("X-Accel-Buffering"), "no")
	for range 20 { // five minutes
		equal(t, events.next()[""], "heartbeat")
		advance(t, clock, 2, 15*time.Second)
	}
	release()
	equal(t, events.until("run.completed").Get("sequence").Int(), 3)
	equal(t, events.next() == nil, true)
}

func TestResumingALongStreamGivesEachEventOnce(t *testing.T) {
	s := start(t)
	chunks := make([]string, 1200)
	for i := range chunks {
		chunks[i] = strconv.Itoa(i + 3) // its sequence
	}
	run := s.startRun(s.addAgent(obj{"mode_settings": obj{"chunks": chunks}}), obj{})
	cuts := rand.New(rand.NewPCG(1, 1))
	for seen, restarted := 0, false; seen < len(chunks)+3; {
		if seen > 300 && !restarted {
			s.ended(run)
			s, restarted = s.restart(), true
		}
		events := s.stream(fmt.Sprintf("/runs/%s/stream?after_sequence=%d", run, seen))
		for left := cuts.IntN(200); left > 0 && seen < len(chunks)+3; left-- {
			if frame := events.next(); frame[""] == "" {
				seen++
				equal(t, frame["id"], strconv.Itoa(seen))
				equal(t, gjson.Get(frame["data"], "payload.text").String() == frame["id"], frame["event"] == "run.message.delta")
			}
		}
		equal(t, events.close(), nil)
	}
	equal(t, strings.Count(s.get("/runs/"+run+"/stream").body, "\nevent: "), len(chunks)+3)

	s.get("/runs/"+run+"/events?limit=9999").is(200, "items.#", "500", "meta.terminal", "true", "meta.stream_complete", "false")
	s.get("/runs/"+run+"/events?after_sequence=1201").is(200, "items.#.sequence", "[1202,1203]", "meta.stream_complete", "true")
	s.get("/runs/"+run+"/events?after_sequence=99999999999999999999").is(200, "items", "[]", "meta.stream_complete", "true")
	s.get("/runs/"+run+"/stream?after_sequence=-1").refused(400, "after_sequence")
}

func TestAStreamsLinesHoldNothingThatLooksLikeALineEnd(t *testing.T) {
	const text = "✅\u0085\u2028\u2029\r\n"
	s := start(t)
	run := s.post("/run", `{"agent_id":"echo","input":{"text":`+"\n"+`"✅`+"\u0085\u2028\u2029"+`\r\n"}}`).is(201).at("run_id")
	equal(t, strings.ContainsAny(s.get("/runs/"+run+"/stream").body, "\u0085\u2028\u2029\r"), false)
	equal(t, s.stream("/runs/"+run+"/stream").until("run.completed").Get("payload.output.text").String(), text)
}

func TestArtifactsAndMessagesAreViewsOfTheRun(t *testing.T) {
	s := start(t)
	delta := func(kind, payload string) string {
		return `{"event_type":"run.` + kind + `.delta","payload":` + payload + `}`
	}
	events := strings.Join([]string{
		delta("artifact", `{"artifact_id":"s","text":"lost"}`), delta("artifact", `{"artifact_id":"s","text":"a ","append":false,"title":"Story"}`),
		delta("artifact", `{"artifact_id":"s","parts":[{"type":"text","text":"b"}],"last_chunk":true}`),
		delta("artifact", `{"file":{"uri":"urn:f","mimeType":"text/csv","size":7},"data":[1]}`), delta("artifact", `{"id":"r","text":"draft"}`),
		delta("message", `{"content":" hi "}`), delta("message", `{"n":1}`),
		`{"event_type":"run.completed","payload":{"terminal":true}}`, delta("message", `"no object"`), `7`,
	}, ",")
	output := `{"artifacts":[{"id":"r","type":"odd","content":{"v":1}},{"id":"r","data":{"v":"\u0000"},"visibility":"shared"},3]}`
	run := s.run(s.addAgent(obj{"endpoint_url": newEndpoint(t, answeringJSON(`{"output":`+output+`,"events":[`+events+`]}`)).url}), obj{"query": "q"})
	path := "/runs/" + run.is(201, "status", "success").at("run_id")

	s.get(path+"/artifacts").is(200, "items.#.source_artifact_id", `["s","default","r","r"]`, "items.#.artifact_type", `["data","file","json","json"]`,
		"items.0.title", "Story", "items.0.content.text", "a b", "items.0.content.complete", "true",
		"items.1.mime_type", "text/csv", "items.1.file_size_bytes", "7", "items.1.content.parts", `[{"type":"data","data":[1]}]`,
		"items.2.content", `{"v":1}`, "items.3.visibility", "shared")
	s.get(path+"/messages").is(200, "items.#.content", `["q","hi","{\"n\":1}"]`, "items.#.event_sequence", "[8,9]")
	s.get(path+"/events").is(200, "items.#", "10")
}

func TestTheListOfArtifactsIsBounded(t *testing.T) {
	s := start(t)
	run := s.run("echo", obj{"artifacts": make([]struct{}, 1001)}).is(201, "output.artifacts.#", "1001")
	s.get("/runs/"+run.at("run_id")+"/artifacts").is(200, "items.#", "1000", "truncated", "true")
}
