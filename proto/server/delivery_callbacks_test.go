package server_test

import (
	"strings"
	"testing"
	"time"
)

func (c caller) runWithCallback(agent string, callback obj) reply {
	return c.post("/runs", obj{"agent_id": agent, "input": obj{}, "task_callback": callback})
}

var everyCallbackEvent = strings.Fields(`run.created run.started run.dispatch.pending run.message.delta run.status.changed
	run.child.created run.child.completed run.completed run.failed run.canceled`)

// calledBackWithLog checks that a receiver gets a run's events from this one on, exactly as the run's log has them.
func (c caller) calledBackWithLog(hook *endpoint, run, secret, from string) {
	c.t.Helper()
	c.ended(run)
	log := c.get("/runs/" + run + "/events")
	for range strings.Count(log.at("items.#(sequence>="+from+")#.sequence"), ",") + 1 {
		told := hook.notified(c.t).deliverySignedWith(c.t, secret)
		const fields = "[event_id,event_type,payload,created_at]"
		equal(c.t, told.Get(fields).Raw, log.at("items.#(sequence=="+told.Get("sequence").Raw+")."+fields))
	}
	c.get("/runs/"+run+"/task-callbacks/deliveries").is(200, "items.#.run_event_id|@reverse", log.at("items.#(sequence>="+from+")#.event_id"))
}

func TestAnInlineCallbackGetsEveryEvent(t *testing.T) {
	s, hook := start(t), newEndpoint(t, answeringJSON("{}"))
	agent := s.addAgent(obj{"mode_settings": obj{"chunks": []string{"a", "b"}}})
	runner, callback := s.tokenWith("agents:run").with("Idempotency-Key", "once"), obj{"url": hook.url, "eventTypes": everyCallbackEvent}
	runner.runWithCallback(agent, callback).refused(400, "egress.allow")

	keyed := s.with("Idempotency-Key", "once")
	started := keyed.runWithCallback(agent, callback).is(201)
	s.calledBackWithLog(hook, started.at("run_id"), started.at("task_callback.secret"), "1")
	keyed.runWithCallback(agent, callback).is(200, "task_callback", "")
	keyed.runWithCallback(agent, obj{"url": hook.url + "/other"}).is(409)
	s.runWithCallback(agent, obj{"url": hook.url, "event_types": []string{"run.eaten"}}).refused(400, "run.completed")
	s.runWithCallback(agent, obj{"url": hook.url, "token": "a\r\nX: y"}).refused(400, "one line")
	s.get("/runs").is(200, "total", "1")
}

func TestAQueuedRunsCallbackOutlivesARestart(t *testing.T) {
	s, hook := start(t, allowLoopback), newEndpoint(t, answeringJSON("{}"))
	held, release, _ := heldEndpoint(t)
	agent := s.addAgent(obj{"endpoint_url": held.url, "max_concurrency": 1})
	s.startRun(agent, obj{})
	await(t, held.calls, "the first run has the slot")
	queued := s.tokenWith("agents:run").runWithCallback(agent, obj{"url": hook.url, "event_types": everyCallbackEvent[1:], "secret": "mine"}).is(201).at("run_id")
	equal(t, s.Stop(), nil)
	release()
	s.restart(allowLoopback).calledBackWithLog(hook, queued, "mine", "2")
}

func TestACallbackAddedToARunningRunCatchesUpAndFollowsIt(t *testing.T) {
	s, hook := start(t), newEndpoint(t, answeringJSON("{}"))
	agent := s.workerAgent(nil)
	worker := s.hire(agent, 1).attach(transports[0])
	run := s.startRun(agent, obj{})
	offer := worker.take()
	worker.event(offer, 1)
	secret := s.post("/runs/"+run+"/task-callbacks", obj{"target_url": hook.url, "event_types": everyCallbackEvent}).is(201).at("secret")
	worker.event(offer, 2)
	worker.finish(offer, 2, "{}")
	equal(t, s.eventTypes(run), "[created,dispatch.pending,message.delta,message.delta,completed]")
	s.calledBackWithLog(hook, run, secret, "3")
}

func TestACallbackFailsPausesAndResumes(t *testing.T) {
	clock, onClock := fakeClock()
	s := start(t, onClock)
	hook, mend := flakyReceiver(t)
	started := s.runWithCallback("echo", obj{"url": hook.url, "authentication": obj{"scheme": "Basic", "credentials": "dTpw"}, "token": "loses"})
	run, id := started.is(201, "task_callback.auth_scheme", "Basic").at("run_id"), started.at("task_callback.id")
	path := "/runs/" + run + "/task-callbacks"
	equal(t, hook.notified(t).header.Get("Authorization"), "Basic dTpw")
	s.until(path, "items.0.status", "failed", func() { clock.Advance(time.Second) })
	s.get("/task-callbacks?status=failed").is(200, "items.0.id", id, "items.0.secret", "")

	mend()
	s.until(path+"/deliveries", "items.0.status", "success", func() { clock.Advance(time.Minute) })
	s.post(path+"/"+id+"/resume", nil).is(200, "status", "active", "consecutive_failures", "0")
	s.post("/runs/"+id+"/task-callbacks/"+id+"/pause", nil).is(404)
	batch := obj{"subscription_ids": []string{id, id, run}, "action": "delete"}
	s.member().post("/task-callbacks/batch", batch).is(200, "updated_count", "0")
	s.post("/task-callbacks/batch", batch).is(200, "updated_count", "1")
	s.get(path).is(200, "items", "[]")
	s.get(path+"/deliveries").is(200, "items.#", "1")

	for range 50 {
		s.post(path, obj{"target_url": hook.url, "event_types": []string{"run.canceled"}}).is(201)
	}
	s.post(path, obj{"target_url": hook.url}).refused(400, "at most 50")
}

func TestAChildIsDeliveredOnlyToItsParentsCallback(t *testing.T) {
	s, hook := start(t), newEndpoint(t, answeringJSON("{}"))
	s.addDeliveryTarget(newEndpoint(t, answeringJSON("{}")).url, nil)
	worker, offer := executing(s.caller, s.caller)
	parent := offer.Attempt.RunID.String()
	secret := s.post(pathOf(offer)+"/task-callbacks", obj{"target_url": hook.url, "event_types": everyCallbackEvent}).is(201).at("secret")
	s.ended(worker.delegate(offer, "echo", "key")).is(200, "status", "success")
	s.post(pathOf(offer)+"/cancel", nil).is(200)
	equal(t, s.eventTypes(parent), "[created,dispatch.pending,child.created,child.completed,canceled]")
	s.calledBackWithLog(hook, parent, secret, "2")
	s.get("/deliveries").is(200, "items.#.[run_id,event_type]", `[["`+parent+`","run.canceled"]]`)
}
