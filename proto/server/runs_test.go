package server_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"patchbay/proto/patchbaytest"
)

func TestPayloadsPassThroughUnchanged(t *testing.T) {
	const odd = `{"id":9007199254740993,"max":18446744073709551615,"price":1.10,"nul":"a\u0000b","html":"<&>","e":"\u00e9é"}`
	s := start(t)
	e := newEndpoint(t, echoing)
	run := s.post("/run", `{"agent_id":"`+s.addAgent(obj{"endpoint_url": e.url})+`","input":`+odd+`,"metadata":{"m":`+odd+`}}`).is(201, "output", odd)
	call := <-e.calls
	equal(t, call.Get("input").Raw, odd)
	equal(t, call.Get("metadata.m").Raw, odd)

	path := "/runs/" + run.at("run_id")
	equal(t, run.header.Get("Location"), "/api/v1"+path)
	s = s.restart()
	equal(t, s.get(path).is(200, "input", odd).body, run.body)
	s.get(path+"/events").is(200, "items.2.payload.output", odd)
	s.get(path+"/messages").is(200, "items.0.payload", odd)
	s.get(path+"/artifacts").is(200, "items.0.content", odd)
	equal(t, s.stream(path+"/stream").until("run.completed").Get("payload.output").Raw, odd)
}

func TestAKeyStandsForOneRequestHoweverItIsSpelled(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	id := s.addAgent(obj{"slug": "a", "endpoint_url": e.url, "visibility": "public"})
	keyed := s.with("Idempotency-Key", "key")
	send := func(path, rest string) reply { return keyed.post(path, `{"agent_id":"a",`+rest+`}`) }

	send("/run", `"input":[]`).is(400) // a refusal leaves the key free
	first := send("/run", `"input":{"n":9007199254740993,"m":[1,"é"]},"a2a_context":{"trace_id":"1"}`).is(201, "replayed", "false").at("run_id")
	same := `"input":{"m":[1.0,"\u00e9"],"n":900719925474099.3e1},"metadata":{},"a2a_context":{"trace_id":"2"}`
	equal(t, send("/runs", same).is(200, "run_id", first, "replayed", "true").header.Get("Idempotency-Replayed"), "true")
	for _, different := range []string{
		`"input":{"n":9007199254740992,"m":[1,"é"]},"a2a_context":{}`, `"input":{"n":9007199254740993,"m":[1,"é"]}`,
		`"input":{"n":9007199254740993,"m":[1,"é"]},"a2a_context":{},"metadata":{"a":1}`,
	} {
		send("/run", different).is(409, "error.code", "IDEMPOTENCY_KEY_REUSED")
	}
	s.member().with("Idempotency-Key", "key").run("a", obj{}).is(201, "replayed", "false")
	s.with("Idempotency-Key", "é").run("a", obj{}).is(422, "error.code", "IDEMPOTENCY_KEY_INVALID")

	s.do("DELETE", "/creator/agents/"+id, nil).is(200)
	keyed.post("/run", `{"agent_id":"`+id+`",`+same+`}`).is(200, "run_id", first)
	equal(t, len(e.calls), 2)
}

func TestRacingRepeatsMakeOneRun(t *testing.T) {
	s := start(t)
	e, release, _ := heldEndpoint(t)
	id := s.addAgent(obj{"endpoint_url": e.url, "max_concurrency": 4})
	replies := make([]reply, 24)
	var racing sync.WaitGroup
	for i := range replies {
		racing.Go(func() {
			replies[i] = s.with("Idempotency-Key", "key").post("/runs", obj{"agent_id": id, "input": obj{}})
		})
	}
	racing.Wait()
	created := 0
	for _, r := range replies {
		equal(t, r.at("run_id"), replies[0].at("run_id"))
		if r.status != 202 {
			created += r.is(201).status / 201
		}
	}
	equal(t, created, 1)
	s.with("Idempotency-Key", "key").run(id, obj{}).is(202) // a repeat does not wait
	release()
	s.ended(replies[0].at("run_id")).is(200, "status", "success")
	equal(t, len(e.calls), 1)
}

func TestPreferWait(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	e, release, _ := heldEndpoint(t)
	body := obj{"agent_id": s.addAgent(obj{"endpoint_url": e.url}), "input": obj{}}
	for _, bad := range []string{"wait=-1", "wait=soon", "wait", "wait=1, wait=2"} {
		s.with("Prefer", bad).post("/run", body).refused(400, "Prefer")
	}
	s.get("/runs").is(200, "total", "0")

	answered := make(chan reply)
	go func() { answered <- s.with("Prefer", "respond-async, wait=99").post("/run", body) }()
	advance(t, clock, 2, 30*time.Second) // the attempt's timer, and the wait's
	waited := (<-answered).is(202, "status", "running")
	equal(t, waited.header.Get("Preference-Applied"), "wait=30")
	s.with("Prefer", "wait=0").post("/runs", obj{"agent_id": "echo", "input": obj{}}).is(202)

	go func() { answered <- s.with("Prefer", "wait=10").get("/runs/" + waited.at("run_id")) }()
	release()
	(<-answered).is(200, "status", "success")
	s.with("Prefer", "wait=10").post("/runs", body).is(201, "status", "success")
}

func TestARunOutlivesItsRequest(t *testing.T) {
	s := start(t)
	e, release, aborted := heldEndpoint(t)
	body, keyed := obj{"agent_id": s.addAgent(obj{"endpoint_url": e.url}), "input": obj{"a": 1}}, s.with("Idempotency-Key", "key")
	ctx, disconnect := context.WithCancel(t.Context())
	go func() {
		<-e.calls
		disconnect()
	}()
	_, err := keyed.open(ctx, "POST", "/run", body) //nolint:bodyclose // there is none
	equal(t, err != nil, true)
	watcher := s.stream("/runs/" + keyed.post("/run", body).is(202).at("run_id") + "/stream")
	equal(t, watcher.close(), nil)
	release()
	keyed.with("Prefer", "wait=30").post("/run", body).is(200, "status", "success", "output.a", "1")
	equal(t, len(aborted)+len(e.calls), 0)
}

func TestCancelAbortsTheCallAndWakesTheWaiter(t *testing.T) {
	s := start(t)
	e, _, aborted := heldEndpoint(t)
	id := s.addAgent(obj{"endpoint_url": e.url})
	answered := make(chan reply)
	go func() { answered <- s.run(id, obj{"secret": 1}) }()
	run := (<-e.calls).Get("run_id").String()

	s.member().post("/runs/"+run+"/cancel", nil).is(404)
	s.tokenWith("runs:cancel").post("/runs/"+run+"/cancel", nil).is(200, "status", "canceled", "cancel_state", "stopped", "input", "")
	<-aborted
	(<-answered).is(201, "status", "canceled", "error_code", "CANCELED")
	s.post("/runs/"+run+"/cancel", nil).is(200, "input.secret", "1")
	equal(t, s.eventTypes(run), "[created,started,canceled]")
	s.get("/creator/agents/"+id).is(200, "availability.status", "unknown")
	s.post("/runs/"+s.run("echo", obj{}).at("run_id")+"/cancel", nil).refused(409, "already ended")
}

func TestCancelAndResultRaceToOneEnd(t *testing.T) {
	s := start(t)
	id := s.addAgent(obj{"mode_settings": obj{"chunks": strings.Split("abcdefgh", "")}, "max_concurrency": 3})
	runs, cancels := make([]reply, 60), make([]reply, 60)
	var racing sync.WaitGroup
	for i := range runs {
		racing.Go(func() {
			runs[i] = s.post("/runs", obj{"agent_id": id, "input": obj{}})
			cancels[i] = s.post("/runs/"+runs[i].at("run_id")+"/cancel", nil)
		})
	}
	racing.Wait()
	for i, started := range runs {
		status, last := "success", "run.completed"
		if cancels[i].status != 409 {
			status, last = cancels[i].is(200).at("status"), "run.canceled"
		}
		s.ended(started.at("run_id")).is(200, "status", status)
		events := s.get("/runs/" + started.at("run_id") + "/events")
		events.is(200, "items.#", events.at("meta.latest_available_sequence"), "items.#(payload.terminal==true)#.event_type", `["`+last+`"]`)
	}
	s.get("/call-records?status=running").is(200, "total", "0")
	s.run(id, obj{}).is(201, "status", "success") // no slot has leaked
}

func TestAnAgentsTimeoutEndsItsRun(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	e, _, aborted := heldEndpoint(t)
	quick, usual := s.startRun(s.addAgent(obj{"endpoint_url": e.url, "timeout_seconds": 5}), obj{}), s.startRun(s.addAgent(obj{"endpoint_url": e.url}), obj{})
	<-e.calls
	<-e.calls
	clock.Advance(5 * time.Second)
	contains(t, s.ended(quick).is(200, "status", "timeout", "error_code", "ENDPOINT_TIMEOUT", "duration_ms", "5000").at("error_message"), "timeout_seconds")
	<-aborted
	s.get("/runs/"+usual).is(200, "status", "running")
	clock.Advance(55 * time.Second)
	s.ended(usual).is(200, "status", "timeout")
	equal(t, s.eventTypes(usual), "[created,started,failed]")
}

func TestRunsWaitTheirTurnInOrder(t *testing.T) {
	s := start(t, patchbaytest.WithEnv(env{"PATCHBAY_RUNS_MAX_QUEUED": "3"}))
	e, release, _ := heldEndpoint(t)
	id := s.addAgent(obj{"endpoint_url": e.url, "max_concurrency": 1})
	var runs []string
	for n := range 4 {
		runs = append(runs, s.startRun(id, obj{"n": n}))
	}
	next := func() string { return (<-e.calls).Get("input.n").String() }
	equal(t, next(), "0")
	s.get("/runs/"+runs[1]).is(200, "dispatch_state", "pending", "attempt_count", "0")
	equal(t, s.run(id, obj{}).refused(503, "runs.max_queued").header.Get("Retry-After"), "1")
	s.run("echo", obj{}).is(201, "status", "success")

	s.post("/runs/"+runs[1]+"/cancel", nil).is(200)
	equal(t, s.eventTypes(runs[1]), "[created,canceled]")
	s.post("/creator/agents/"+id+"/dry-run", obj{"input": obj{}}).refused(409, "max_concurrency")
	runs = append(runs, s.startRun(id, obj{"n": 4}))
	s.do("PATCH", "/creator/agents/"+id, obj{"max_concurrency": 2}).is(200)
	equal(t, next(), "2")
	s.post("/runs/"+runs[0]+"/cancel", nil).is(200)
	equal(t, next(), "3")

	s.do("DELETE", "/creator/agents/"+id, nil).is(200)
	release()
	s.ended(runs[3]).is(200, "status", "success")
	s.ended(runs[4]).is(200, "error_code", "AGENT_CHANGED")
	equal(t, len(e.calls), 0)
}

func TestRetriesAreOptInAndBackOff(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	once := s.addAgent(obj{"mode_settings": obj{"fail_first": 1, "output": obj{"ok": true}}})
	s.run(once, obj{}).is(201, "error_code", "MOCK_FAILURE", "attempt_count", "1", "dispatch_state", "terminal")
	s.run(once, obj{}).is(201, "output.ok", "true")

	run := s.startRun(s.addAgent(obj{"mode_settings": obj{"fail_first": 3}, "max_attempts": 3, "retry_delay_ms": 2000}), obj{"a": 1})
	events := s.stream("/runs/" + run + "/stream")
	for _, delay := range []time.Duration{2 * time.Second, 4 * time.Second} {
		due := clock.Now().Add(delay).Format(time.RFC3339)
		equal(t, events.until("run.retry.scheduled").Get("payload.next_attempt_at").String(), due)
		s.get("/runs/"+run).is(200, "dispatch_state", "retry_wait", "next_attempt_at", due)
		s.post("/runs/"+run+"/replay", nil).is(409)
		advance(t, clock, 2, delay) // the retry's timer, and the stream's
	}
	s.ended(run).is(200, "status", "failed", "dispatch_state", "dead_letter", "attempt_count", "3", "error_code", "MOCK_FAILURE")
	equal(t, s.eventTypes(run), "[created,started,retry.scheduled,retry.scheduled,failed]")
	s.with("Prefer", "wait=30").post("/runs/"+run+"/replay", nil).is(201, "replay_of_run_id", run, "output.a", "1")
	s.tokenWith("agents:run").post("/runs/"+run+"/replay", nil).is(201, "input", "")
}

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	s := start(t)
	for _, c := range []struct {
		status         int
		body, attempts string
	}{
		{400, `{}`, "1"}, {200, `{"error":"no"}`, "1"}, {200, `{`, "1"}, {302, ``, "1"},
		{503, ``, "2"}, {429, ``, "2"}, {200, `{"error":{"retryable":true}}`, "2"},
	} {
		e := newEndpoint(t, answering(c.status, "application/json", c.body))
		s.run(s.addAgent(obj{"endpoint_url": e.url, "max_attempts": 2, "retry_delay_ms": 1}), obj{}).is(201, "attempt_count", c.attempts)
		equal(t, fmt.Sprint(len(e.calls)), c.attempts)
	}
}

func TestARunForAnAbsentWorkerWaitsThenTimesOut(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	id := s.addAgent(obj{"connection_mode": "runtime"})
	s.run(id, obj{}).refused(409, "no worker")
	run := s.startRun(id, obj{})
	clock.Advance(9 * time.Minute)
	s = s.restart(withFakeClock)
	s.get("/runs/"+run).is(200, "dispatch_state", "pending")
	clock.Advance(time.Minute)
	s.ended(run).is(200, "status", "timeout", "error_code", "RUNTIME_DISPATCH_TIMEOUT")
}

func TestWhoSeesARun(t *testing.T) {
	s := start(t)
	owner, user := s.member(), s.member()
	id := owner.addAgent(obj{"slug": "shared", "visibility": "public"})
	run := user.run(id, obj{}).is(201, "source", "web").at("run_id")
	own := owner.run(id, obj{}).at("run_id")
	owner.get("/runs/" + run).is(200)
	s.get("/runs/" + run).is(404)
	for _, part := range []string{"/events", "/stream", "/messages", "/artifacts"} {
		owner.get("/runs/" + run + part).is(404)
	}

	user.get("/runs").is(200, "items.#.id", `["`+run+`"]`)
	owner.get("/runs").is(200, "items.#.id", `["`+own+`"]`)
	owner.get("/creator/agents/"+id+"/runs?size=1&page=2").is(200, "items.0.id", run, "total", "2", "page", "2")
	owner.get("/call-records?q=SHAR&sort=started_asc").is(200, "items.#.direction", `["received","both"]`, "items.0.target_agent.slug", "shared")
	user.get("/call-records?view=received").is(200, "total", "0")
	s.get("/call-records?q="+run).is(200, "total", "0")
	owner.get("/dashboard").is(200, "usage.total_calls", "1", "creator.this_month_calls_received", "2", "recent_runs.0.id", own)
}
