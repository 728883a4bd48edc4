package server_test

import (
	"fmt"
	"strings"
	"testing"
)

func say(c caller, agent, text string, context obj) reply {
	return c.post("/run", obj{"agent_id": agent, "input": obj{"text": text}, "a2a_context": context})
}

func TestHistoryHoldsOnlyThisUsersRunsOfThisAgent(t *testing.T) {
	s := start(t)
	chat := obj{"protocol_context_id": "chat"}
	e := newEndpoint(t, answeringJSON(`{"output":{"text":"answer"}}`))
	id := s.addAgent(obj{"endpoint_url": e.url, "visibility": "public"})
	say(s.caller, "echo", "for another agent", chat).is(201)
	say(s.member(), id, "from another user", chat).is(201)
	say(s.caller, id, "in another chat", obj{}).is(201)
	say(s.caller, id, "one", chat).is(201)
	for range 3 {
		equal(t, (<-e.calls).Get("conversation.history_before_current").Exists(), false)
	}

	run := say(s.caller, id, "two", obj{"root_context_id": " chat ", "message_id": "m", "reference_task_ids": []string{"b", "a", "b"}}).
		is(201, "a2a_context.protocol_context_id", "chat", "a2a_context.message_id", "", "input.a2a_reference_task_ids", `["a","b"]`)
	call := <-e.calls
	equal(t, call.Get("conversation.history_before_current.#.content").Raw, `["one","answer"]`)
	equal(t, call.Get("metadata.conversation").Raw, call.Get("conversation").Raw)
	equal(t, call.Get("[a2a.message_id,metadata.a2a.context_id,input.a2a_task_id]").Raw, `["m","chat","`+run.at("run_id")+`"]`)
	s.get("/call-records?view=made&q=chat").is(200, "total", "3", "items.0.a2a_context.session_id", "chat")
}

func TestHistoryKeepsTheNewest(t *testing.T) {
	s := start(t)
	delta := `{"event_type":"run.message.delta","payload":{"text":"step"}}`
	e := newEndpoint(t, answeringJSON(`{"output":{},"events":[`+strings.Repeat(delta+",", 38)+delta+`]}`))
	id := s.addAgent(obj{"endpoint_url": e.url})
	for turn, want := range []string{`[false,[]]`, `[false,["0"]]`, `[false,["0","1"]]`, `[false,["0","1","2"]]`, `[true,["1","2","3"]]`} {
		say(s.caller, id, fmt.Sprint(turn), obj{"protocol_context_id": "chat"}).is(201)
		if got := (<-e.calls).Get(`conversation.[truncated,history_before_current.#(role=="user")#.content]`).Raw; turn > 0 {
			equal(t, got, want)
		}
	}
}

func TestAStreamedAnswerIsOneMessageInHistory(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, answering(200, "text/event-stream", strings.Repeat("data: ha\n\n", 200)))
	id := s.addAgent(obj{"endpoint_url": e.url})
	say(s.caller, id, "joke", obj{"protocol_context_id": "chat"}).is(201)
	say(s.caller, id, "again", obj{"protocol_context_id": "chat"}).is(201)
	<-e.calls
	equal(t, (<-e.calls).Get("conversation.history_before_current.#.content").Raw, `["joke","`+strings.Repeat("ha", 200)+`"]`)
}

func TestContextIDsStayOutOfAClosedInput(t *testing.T) {
	s := start(t)
	id := s.addAgent(nil)
	publish(s.caller, id, `{"type":"object","additionalProperties":false,"properties":{"text":{},"a2a_context_id":{}}}`, anyObject).is(200)
	say(s.caller, id, "hi", obj{"protocol_context_id": "chat"}).is(201, "output", `{"text":"hi","a2a_context_id":"chat"}`)
}

func TestLineageCannotBeForged(t *testing.T) {
	s := start(t)
	member := s.member()
	own := member.addAgent(nil)
	parent, foreign := member.run(own, obj{}), s.run("echo", obj{})
	say(member, own, "", obj{"parent_run_id": nobody}).refused(404, "parent_run_id")
	say(member, own, "", obj{"parent_run_id": foreign.at("run_id")}).refused(404, "parent_run_id")
	say(member, own, "", obj{"caller_agent_id": foreign.at("agent_id")}).refused(404, "caller_agent_id")
	say(member, own, "", obj{"parent_run_id": "x"}).refused(400, "a2a_context.parent_run_id")
	say(member, own, "", obj{"source": "x"}).refused(400, "source")

	say(member, own, "", obj{"parent_run_id": parent.at("run_id"), "caller_agent_id": own}).is(201, "parent_run_id", parent.at("run_id"))
	member.get("/call-records").is(200, "items.#.relation", `["a2a_child","a2a_parent"]`, "items.0.caller_agent.id", own, "items.1.child_count", "1")
}

func TestCancellingAQuestionDoesNotShowIt(t *testing.T) {
	s := start(t)
	asker := s.addAgent(obj{"mode_settings": obj{"output": obj{"text": "SECRET", "a2a": obj{"state": "input_required"}}}})
	run := s.run(asker, obj{"text": "SECRET"}).at("run_id")
	lacks(t, s.tokenWith("runs:cancel").post("/runs/"+run+"/cancel", nil).is(200, "task_state", "canceled").body, "SECRET")
	s.get("/runs/"+run).is(200, "output.text", "SECRET")
}
