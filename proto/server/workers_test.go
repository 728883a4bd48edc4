package server_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"

	"patchbay/app/dispatch"
	"patchbay/app/payload"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/worker"
	"patchbay/store"
	"patchbay/store/storetest"
)

func TestAWorkerTakesQueuedRunsInOrder(t *testing.T) {
	overBothTransports(t, func(t *testing.T, transport string) {
		const exact = `{"id":9007199254740993,"nul":"\u0000"}`
		s := start(t)
		agent := s.workerAgent(nil)
		first := s.post("/runs", `{"agent_id":"`+agent+`","input":`+exact+`,"metadata":{"a":1,"user_id":"forged"}}`).is(201).at("run_id")
		second, third := s.startRun(agent, obj{}), s.startRun(agent, obj{})
		s.get("/creator/agents/"+agent).is(200, "availability.status", "unreachable")

		w := s.hire(agent, 2).attach(transport)
		s.get("/creator/agents/"+agent).is(200, "availability.status", "healthy", "readiness.callable", "true")
		offer := w.offer()
		equal(t, offer.Attempt.RunID.String()+string(offer.Input), first+exact)
		equal(t, gjson.GetBytes(offer.Metadata, "[a,user_id,_openlinker_runtime_authority.source]").Raw, `[1,"core"]`)
		s.get("/runs/"+first).is(200, "dispatch_state", "offered", "attempt_count", "0")
		equal(t, w.ack(offer)+w.ack(offer)+w.renew(offer), "")
		s.get("/runs/"+first).is(200, "dispatch_state", "executing", "runtime_transport", transport, "active_attempt_id", offer.Attempt.AttemptID.String())
		equal(t, w.take().Attempt.RunID.String(), second)
		s.get("/runs/"+third).is(200, "dispatch_state", "pending")

		equal(t, w.event(offer, 1)+w.finish(offer, 1, exact), "success")
		s.get("/runs/"+first).is(200, "output", exact, "duration_ms", "7")
		equal(t, s.eventTypes(first), "[created,dispatch.waiting_runtime,message.delta,completed]")
		equal(t, w.take().Attempt.RunID.String(), third)
		equal(t, s.eventTypes(s.run(agent, obj{}).is(201, "status", "running").at("run_id")), "[created,dispatch.pending]")

		w.Close()
		s.until("/creator/agents/"+agent, "availability.status", "unreachable", runtime.Gosched)
	})
}

func TestAWaitingCallerGetsTheRunAsItIsStored(t *testing.T) {
	s := start(t)
	agent := s.workerAgent(obj{"max_attempts": 1})
	w := s.hire(agent, 1).attach(dispatch.WebSocket)
	for _, ending := range []struct {
		status string
		end    func(*dispatch.Offer)
	}{
		{"success", func(o *dispatch.Offer) { w.finish(o, 1, `{"n":1.10}`) }},
		{"failed", func(o *dispatch.Offer) { w.finish(o, 1, "") }},
		{"canceled", func(o *dispatch.Offer) { s.post(pathOf(o)+"/cancel", nil) }},
	} {
		answered := make(chan reply)
		go func() { answered <- s.with("Prefer", "wait=30").run(agent, obj{"a": 1}) }()
		o := w.take()
		equal(t, w.event(o, 1), "")
		ending.end(o)
		waited, stored := (<-answered).is(201, "status", ending.status), s.get(pathOf(o))
		for name, value := range gjson.Parse(stored.body).Map() {
			equal(t, name+": "+waited.at(name), name+": "+value.String())
		}
	}
}

func TestEventsAndResultsAreStoredOnce(t *testing.T) {
	overBothTransports(t, func(t *testing.T, transport string) {
		s := start(t)
		agent := s.workerAgent(nil)
		w := s.hire(agent, 1).attach(transport)
		s.startRun(agent, obj{})
		o := w.take()
		equal(t, w.event(o, 3)+w.event(o, 3), "")
		otherContent, otherID := eventOf(o, 3), eventOf(o, 3)
		otherContent.Payload, otherID.ID = []byte(`{}`), store.NewID()
		equal(t, w.try(worker.Event, otherContent, nil)+w.try(worker.Event, otherID, nil), "EVENT_ID_CONFLICTEVENT_ID_CONFLICT")
		refusal, _ := errors.AsType[*worker.Refusal](w.Call(t.Context(), worker.Result, resultOf(o, 4, `{}`), nil))
		equal(t, fmt.Sprint(refusal.Code, refusal.Missing), "EVENTS_MISSING[{1 2} {4 4}]")

		s = s.restart() // nothing of that may have been only in memory
		w.follow(s).attach(transport)
		equal(t, w.try(worker.Event, otherID, nil), "EVENT_ID_CONFLICT")
		equal(t, w.event(o, 1)+w.event(o, 2)+w.event(o, 4)+w.finish(o, 4, `{"v":1}`), "success")
		var again dispatch.EventAck
		equal(t, w.try(worker.Event, eventOf(o, 3), &again), "")
		equal(t, fmt.Sprint(again.Sequence, again.Replayed), "3 true")
		equal(t, w.finish(o, 4, `{ "v": 1.0 }`), "success")
		equal(t, w.finish(o, 4, `{"v":2}`), "RESULT_ID_CONFLICT")
		equal(t, w.event(o, 5)+" "+w.renew(o)+" "+w.resume(o, true), "RUN_ALREADY_TERMINAL RUN_ALREADY_TERMINAL result_already_acked")
		s.get(pathOf(o)+"/messages").is(200, "items.#.content", `["{}","1/3","1/1","1/2","1/4"]`)

		unknown := *o
		unknown.Attempt.RunID = store.NewID()
		equal(t, w.event(&unknown, 1)+" "+w.resume(&unknown, false), "STALE_LEASE lease_revoked")
		equal(t, s.hire(agent, 1).attach(transport).event(o, 1), "LEASE_IDENTITY_MISMATCH")
	})
}

func TestALostLeaseIsFencedAndRetriedUntilItIsADeadLetter(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	agent := s.workerAgent(nil)
	w := s.hire(agent, 1).attach(dispatch.WebSocket)
	run := s.startRun(agent, obj{"job": 1})
	first := w.take()
	for range 20 { // well past the time that it had to be claimed in
		clock.Advance(59 * time.Second)
		equal(t, w.renew(first), "")
	}
	equal(t, w.event(first, 1), "")
	clock.Advance(dispatch.LeaseTTL)
	s.until("/runs/"+run, "dispatch_state", "offered", func() { clock.Advance(100 * time.Millisecond) })
	second := w.take()
	equal(t, second.Attempt.Fence > first.Attempt.Fence, true)
	equal(t, w.renew(first)+w.event(first, 2)+w.finish(first, 1, `{}`), "STALE_LEASESTALE_LEASESTALE_LEASE")

	equal(t, w.finish(second, 0, ""), "retryable_failure")
	equal(t, w.renew(second), "STALE_LEASE")
	clock.Advance(2 * time.Second) // and nothing else wakes the socket
	equal(t, w.finish(w.take(), 0, ""), "dead_letter")
	equal(t, w.finish(second, 0, ""), "dead_letter") // a repeat tells of the run as it is now
	s.get("/runs/"+run).is(200, "error_code", "RUNTIME_RETRY_EXHAUSTED", "error_message", "OOPS: it failed", "attempt_count", "3")

	replay := s.post("/runs/"+run+"/replay", nil).is(201).at("run_id")
	equal(t, string(w.take().Input), `{"job":1}`)
	s.get("/admin/runtime/dead-letters").is(200, "total", "1", "items.0.final_attempt_no", "3", "items.0.replayed_as_run_ids", `["`+replay+`"]`)
}

func TestAnAtMostOnceWorkerGetsOneAttemptUnlessItsAgentSaysMore(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	take := func(fields obj) (*hand, *dispatch.Offer) {
		agent := s.workerAgent(fields)
		w := s.hire(agent, 1)
		w.hello.Features = append([]string{dispatch.FeatureAtMostOnce}, dispatch.Features...)
		s.startRun(agent, obj{})
		return w, w.attach(dispatch.WebSocket).take()
	}
	w, failing := take(nil)
	equal(t, w.finish(failing, 0, ""), "non_retryable_failure")
	s.get(pathOf(failing)).is(200, "error_code", "OOPS", "max_attempts", "1")
	w, retried := take(obj{"max_attempts": 2})
	equal(t, w.finish(retried, 0, ""), "retryable_failure")

	_, lost := take(nil)
	_, slow := take(obj{"timeout_seconds": 5})
	clock.Advance(dispatch.LeaseTTL)
	s.ended(lost.Attempt.RunID.String()).is(200, "status", "failed", "error_code", "ENDPOINT_RESULT_UNKNOWN", "attempt_count", "1")
	s.ended(slow.Attempt.RunID.String()).is(200, "status", "timeout", "error_code", "ENDPOINT_TIMEOUT")
}

func TestAnOfferThatIsNotTakenGoesBackToItsPlace(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	agent := s.workerAgent(nil)
	run := s.startRun(agent, obj{})
	s.startRun(agent, obj{})
	w := s.hire(agent, 1).attach(dispatch.WebSocket)
	for range 25 { // rejections use up no offers
		o := w.offer()
		equal(t, o.Attempt.RunID.String()+w.reject(o)+w.reject(o), run)
		s.get("/runs/"+run).is(200, "dispatch_state", "pending") // and the next is not made at once
		clock.Advance(5 * time.Second)
	}
	expired := w.offer()
	clock.Advance(dispatch.OfferTTL)
	equal(t, w.offer().Attempt.RunID.String()+w.ack(expired), run+"STALE_LEASE")

	w.Close()
	s.until("/runs/"+run, "dispatch_state", "pending", runtime.Gosched)
	other := s.hire(agent, 1).attach(dispatch.WebSocket)
	canceled := other.offer()
	s.post("/runs/"+run+"/cancel", nil).is(200, "cancel_state", "stopped", "run_id", canceled.Attempt.RunID.String())
	equal(t, other.ack(canceled), "STALE_LEASE")
	other.take()
}

func TestACanceledAttemptHoldsItsSlotUntilItStops(t *testing.T) {
	overBothTransports(t, func(t *testing.T, transport string) {
		clock, withFakeClock := fakeClock()
		s := start(t, withFakeClock)
		agent := s.workerAgent(nil)
		w := s.hire(agent, 1).attach(transport)
		cancelNext := func() (*dispatch.Offer, dispatch.CancelAck) {
			o := w.take()
			s.post(pathOf(o)+"/cancel", nil).is(200, "status", "canceled", "cancel_state", "requested")
			pushed, _ := w.pushed()
			cancel := pushed.(*dispatch.Cancel)
			equal(t, cancel.About, o.About)
			return o, dispatch.CancelAck{ID: cancel.ID, About: o.About}
		}
		s.startRun(agent, obj{})
		next := s.startRun(agent, obj{})
		o, ack := cancelNext()
		equal(t, w.renew(o)+" "+w.finish(o, 0, `{}`), "RUN_CANCEL_REQUESTED RUN_ALREADY_TERMINAL")
		for _, ack.State = range []string{"stopping", "delivered"} {
			equal(t, w.try(worker.CancelAck, ack, nil)+w.resume(o, false), "lease_revoked")
			s.get(pathOf(o)).is(200, "cancel_state", "stopping")
		}
		s.get("/runs/"+next).is(200, "dispatch_state", "pending")
		ack.State = "stopped"
		equal(t, w.try(worker.CancelAck, ack, nil), "")

		silent, _ := cancelNext()
		s.get(pathOf(o)).is(200, "cancel_state", "stopped")
		equal(t, w.inflight(), 1)
		s.until(pathOf(silent), "cancel_state", "unconfirmed", func() { clock.Advance(5 * time.Second) })
		s.until("/admin/runtime/nodes", "items.0.inflight", "0", runtime.Gosched)
	})
}

func TestAttemptsOutliveBothEnds(t *testing.T) {
	overBothTransports(t, func(t *testing.T, transport string) {
		clock, withFakeClock := fakeClock()
		s := start(t, withFakeClock)
		agent := s.workerAgent(nil)
		w := s.hire(agent, 3).attach(transport)
		var offers []*dispatch.Offer
		for range 3 {
			s.startRun(agent, obj{})
			offers = append(offers, w.take())
		}
		equal(t, s.Stop(), nil)
		clock.Advance(2 * time.Hour)
		s = s.restart(withFakeClock)
		equal(t, w.follow(s).attach(transport).resume(offers[0], false), "continue_execution")
		equal(t, w.inflight(), 3)
		equal(t, w.finish(offers[0], 0, `{}`), "success")

		old := *w
		w.nextProcess().attach(transport)
		equal(t, old.finish(offers[1], 0, `{}`) != "success", true)
		equal(t, code(old.dial(transport)), "RUNTIME_SESSION_CONFLICT")
		equal(t, w.resume(offers[1], true)+" "+w.renew(offers[1]), "upload_spool_only LEASE_IDENTITY_MISMATCH")
		equal(t, w.finish(offers[1], 0, `{}`), "success")
		equal(t, w.resume(offers[2], false), "lease_revoked")
		s.until(pathOf(offers[2]), "dispatch_state", "retry_wait", runtime.Gosched) // without waiting for its lease
	})
}

// byPoll is a caller for a long-poll session's own requests.
func (h *hand) byPoll(c caller, attachment string) caller {
	return c.as(h.client.Token).with("OpenLinker-Runtime-Node", h.client.NodeID.String()).with("OpenLinker-Runtime-Attachment", attachment)
}

func TestALongPollSessionSurvivesSilenceAndRestartsWithoutWriting(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := launch(t, "", []patchbaytest.Option{withFakeClock})
	agent := s.workerAgent(nil)
	w := s.hire(agent, 1)
	hello, session := string(payload.Encode(&w.hello)), "/agent-runtime/sessions/"+w.hello.SessionID.String()
	attachment := w.byPoll(s.caller, "").post("/agent-runtime/sessions", hello).is(200).at("attachment_id")
	logSize := func() int64 {
		info, err := os.Stat(filepath.Join(s.DataDir, "patchbay.db-wal"))
		equal(t, err, nil)
		return info.Size()
	}
	before := logSize()
	for range 30 {
		clock.Advance(dispatch.Heartbeat)
		w.byPoll(s.caller, attachment).post(session+"/heartbeat", hello).is(200, "attachment_id", attachment)
	}
	equal(t, logSize(), before)

	s.until("/creator/agents/"+agent, "availability.status", "unreachable", func() { clock.Advance(5 * time.Second) })
	w.byPoll(s.caller, attachment).post(session+"/heartbeat", hello).is(200)
	s = s.restart(withFakeClock)
	run := s.startRun(agent, obj{})
	claim := func(attachment string) reply {
		return w.byPoll(s.caller, attachment).post("/agent-runtime/runs/claim", obj{"runtime_session_id": w.hello.SessionID, "capacity": 1, "inflight": 0})
	}
	equal(t, claim(attachment).is(200, "attempt_identity.run_id", run).body, claim(attachment).body)
	claim(nobody).is(409, "error.code", "RUNTIME_SESSION_CONFLICT")

	leave := obj{"node_id": w.client.NodeID, "agent_id": agent, "worker_id": "w", "runtime_session_id": w.hello.SessionID, "session_epoch": 1, "status": "closed", "reason": "done"}
	for range 2 {
		w.byPoll(s.caller, attachment).post(session+"/close", leave).is(204)
	}
	claim(attachment).is(401)
	w.byPoll(s.caller, "").post("/agent-runtime/sessions", hello).is(409)
}

func TestOneTokenHasOneNode(t *testing.T) {
	overBothTransports(t, func(t *testing.T, transport string) {
		s := start(t)
		agent := s.workerAgent(nil)
		w, other := s.hire(agent, 1).attach(transport), s.hire(agent, 1)
		w.hello.NodeVersion, w.hello.Features = "2", append([]string{"new"}, dispatch.Features...)
		w.nextProcess().attach(transport)
		s.get("/admin/runtime/nodes").is(200, "total", "1", "items.0.node_version", "2", "items.0.active_session_count", "1")

		for want, change := range map[string]func(*hand){
			"UNAUTHORIZED":                     func(h *hand) { h.client.NodeID, h.hello.NodeID = w.client.NodeID, w.client.NodeID },
			"UNAUTHORIZED ":                    func(h *hand) { h.client.Token = w.client.Token },
			" UNAUTHORIZED":                    func(h *hand) { h.client.Token = s.AdminToken },
			"PERMISSION_DENIED":                func(h *hand) { h.hello.AgentID = store.NewID() },
			"RUNTIME_CLIENT_UPGRADE_REQUIRED":  func(h *hand) { h.hello.ContractDigest = "old" },
			"RUNTIME_REQUIRED_FEATURE_MISSING": func(h *hand) { h.hello.Features = dispatch.Features[1:] },
			"VALIDATION_FAILED":                func(h *hand) { h.hello.Capacity = nil },
		} {
			stranger := *other
			stranger.client = new(*other.client)
			change(&stranger)
			equal(t, code(stranger.dial(transport)), strings.TrimSpace(want))
		}

		s.do("DELETE", "/creator/agent-tokens/"+w.tokenID, nil).is(204)
		_, err := w.pushed()
		equal(t, code(err), "UNAUTHORIZED")
	})
}

func TestAnAdminDrainsAndRevokesANode(t *testing.T) {
	s := start(t)
	owner := s.member()
	agent := owner.workerAgent(nil)
	w := owner.hire(agent, 2).attach(dispatch.WebSocket)
	node := "/admin/runtime/nodes/" + w.client.NodeID.String()
	owner.startRun(agent, obj{})
	o := w.take()
	owner.post(node+"/drain", nil).is(403)
	s.post(node+"/activate", nil).is(409, "error.code", "RUNTIME_NODE_NOT_DRAINING")
	s.post(node+"/drain", nil).is(200, "status", "draining", "inflight", "1")
	waiting := owner.startRun(agent, obj{})
	s.post(node+"/activate", nil).is(409, "error.code", "RUNTIME_NODE_NOT_QUIESCENT")
	equal(t, w.attach(dispatch.WebSocket).finish(o, 0, `{}`)+w.resume(o, true), "successresult_already_acked")
	owner.get("/runs/"+waiting).is(200, "dispatch_state", "pending")
	s.post(node+"/activate", nil).is(200, "status", "active")
	equal(t, w.take().Attempt.RunID.String(), waiting)

	s.post(node+"/revoke", nil).refused(422, "reason")
	s.post(node+"/revoke", obj{"reason": "stolen"}).is(200, "status", "revoked")
	_, err := w.pushed()
	equal(t, code(err)+code(w.dial(dispatch.LongPoll)), "UNAUTHORIZEDUNAUTHORIZED")
	s.post(node+"/drain", nil).is(409, "error.code", "RUNTIME_NODE_REVOKED")
}

func TestABadFrameCostsOnlyItsOwnSocket(t *testing.T) {
	s := start(t)
	agent := s.workerAgent(nil)
	bystander, w := s.hire(agent, 0).attach(dispatch.WebSocket), s.hire(agent, 0)
	wrap := func(kind, content string) string {
		return `{"protocol_version":2,"runtime_contract_id":"openlinker.runtime.v2","message_id":"` + nobody + `","sent_at":"2030-01-01T00:00:00Z","type":"` + kind + `","payload":` + content + `}`
	}
	hello := wrap("runtime.hello", string(payload.Encode(&w.hello)))
	for frame, want := range map[string]websocket.StatusCode{
		`{`: 1002, `{}`: 1002, strings.Repeat("[", 1<<20): 1002, strings.Repeat(" ", dispatch.MaxMessageBytes+1): 1002, "binary": 1002,
		wrap("run.assigned", `{}`): 1002, wrap("run.event", `{"payload":null}`): 1002, wrap("run.result", `{"extra":1}`): 1002,
		strings.Replace(hello, `:2,`, `:3,`, 1): 4406, hello: 4409,
	} {
		header := http.Header{"Authorization": {"Bearer " + w.client.Token}, "Openlinker-Runtime-Node": {w.client.NodeID.String()}}
		conn, _, err := websocket.Dial(t.Context(), s.URL+worker.Prefix+"/ws", &websocket.DialOptions{HTTPHeader: header}) //nolint:bodyclose // Dial closes it
		equal(t, err, nil)
		equal(t, conn.Write(t.Context(), websocket.MessageText, []byte(hello)), nil)
		kind := map[bool]websocket.MessageType{false: websocket.MessageText, true: websocket.MessageBinary}[frame == "binary"]
		for err = conn.Write(t.Context(), kind, []byte(frame)); err == nil; {
			_, _, err = conn.Read(t.Context())
		}
		if websocket.CloseStatus(err) != want {
			t.Errorf("%.200q gave %v, want %d", frame, err, want)
		}
	}
	equal(t, bystander.inflight(), 0)

	poll := w.byPoll(s.caller, "")
	poll.post("/agent-runtime/sessions", strings.Repeat(" ", dispatch.MaxMessageBytes+1)).is(400, "error.@keys", `["code","message"]`, "error.code", "BAD_REQUEST")
	poll.post("/agent-runtime/sessions", `{"capacity":null}`).refused(422, "capacity must be left out, not null")
	poll.get("/agent-runtime/sessions").is(404, "error.code", "NOT_FOUND")
	poll.with("Origin", s.URL).with("Upgrade", "websocket").get("/agent-runtime/ws").is(403)
	s.post("/runs", obj{"agent_id": agent, "input": obj{"text": strings.Repeat("x", dispatch.MaxMessageBytes)}}).refused(413, "a worker takes at most")
}

func TestAFaultOfTheDatabaseNeverTellsAWorkerToStop(t *testing.T) {
	overBothTransports(t, func(t *testing.T, transport string) {
		s := launch(t, "", nil)
		agent := s.workerAgent(nil)
		w, newcomer := s.hire(agent, 1).attach(transport), s.hire(agent, 1)
		s.startRun(agent, obj{})
		o := w.take()
		without := func(table string, request func() string) {
			storetest.WithoutTable(t, filepath.Join(s.DataDir, "patchbay.db"), table, func() { equal(t, table+": "+request(), table+": SERVICE_UNAVAILABLE") })
		}
		for _, table := range []string{"tokens", "nodes", "worker_sessions"} {
			without(table, func() string { return code(newcomer.dial(transport)) })
		}
		without("run_events", func() string { return w.event(o, 1) })
		equal(t, w.attach(transport).resume(o, false)+w.event(o, 1), "continue_execution")
		without("runs", func() string { return w.finish(o, 1, `{}`) })
		equal(t, w.attach(transport).resume(o, false)+" "+w.finish(o, 1, `{}`), "continue_execution success")
		s.get(pathOf(o)).is(200, "status", "success", "attempt_count", "1")
		newcomer.attach(transport)
	})
}

func TestTheAgentsLimitsBindItsWorkers(t *testing.T) {
	s := start(t, patchbaytest.WithEnv(env{"PATCHBAY_RUNS_MAX_QUEUED": "2"}))
	agent := s.workerAgent(obj{"max_concurrency": 1})
	w := s.hire(agent, 5).attach(dispatch.WebSocket)
	s.startRun(agent, obj{})
	second, third := s.startRun(agent, obj{}), s.startRun(agent, obj{})
	s.run(agent, obj{}).refused(503, "runs.max_queued")
	first := w.take()
	s.do("PATCH", "/creator/agents/"+agent, obj{"max_concurrency": 2}).is(200)
	equal(t, w.take().Attempt.RunID.String(), second)
	s.do("DELETE", "/creator/agents/"+agent, nil).is(200)
	equal(t, w.finish(first, 0, `{}`), "success")
	s.ended(third).is(200, "error_code", "AGENT_CHANGED")

	unattended := s.workerAgent(nil)
	waiting := s.startRun(unattended, obj{})
	s.do("PATCH", "/creator/agents/"+unattended, obj{"connection_mode": "mock"}).is(200)
	s.ended(waiting).is(200, "error_code", "AGENT_CHANGED")
}

func TestACheckGoesThroughTheWorkerAndIsInNoList(t *testing.T) {
	s := start(t)
	agent := s.workerAgent(nil)
	check := func() reply { return s.post("/creator/agents/"+agent+"/dry-run", obj{"input": obj{}}) }
	contains(t, check().is(200, "result", "fail").at("error"), "no worker")
	w := s.hire(agent, 1).attach(dispatch.WebSocket)
	checked := make(chan reply)
	go func() { checked <- check() }()
	o := w.take()
	equal(t, w.finish(o, 0, `{"ok":true}`), "success")
	(<-checked).is(200, "result", "pass", "output.ok", "true")
	s.get("/call-records").is(200, "total", "0")
	s.get("/call-records?q="+o.Attempt.RunID.String()).is(200, "total", "0")
}
