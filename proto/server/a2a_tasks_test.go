package server_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/tidwall/gjson"
)

const (
	working, asking     = "TASK_STATE_WORKING", "TASK_STATE_INPUT_REQUIRED"
	completed, canceled = "TASK_STATE_COMPLETED", "TASK_STATE_CANCELED"
)

// asker is an HTTP agent that ends in the state that it is told, such as "input-required", and otherwise echoes.
func asker(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	text := gjson.GetBytes(body, "input.text").String()
	if strings.HasSuffix(text, "required") || text == "rejected" {
		answeringJSON(`{"output":{"text":"Which city?","a2a":{"state":"`+text+`","status_message":"Which city?"}}}`)(w, r)
		return
	}
	answeringJSON(`{"output":{"text":"booked `+text+`"}}`)(w, r)
}

func (c caller) addAsker() (slug string, e *endpoint) {
	e = newEndpoint(c.t, asker)
	return c.slugOf(obj{"endpoint_url": e.url}), e
}

func (c caller) ask(slug string) (task string) {
	c.t.Helper()
	return c.a2a(slug, "SendMessage", message("input-required", nil)).is(200, "result.task.status.state", asking).at("result.task.id")
}

// results reads the rest of an A2A stream.
func (s *stream) results() reply {
	var results []string
	for frame := s.next(); frame != nil; frame = s.next() {
		if frame["data"] != "" {
			results = append(results, gjson.Get(frame["data"], "result").Raw)
		}
	}
	return reply{t: s.t, status: 200, body: "[" + strings.Join(results, ",") + "]"}
}

func (c caller) a2aStream(slug, method string, params any) *stream {
	return c.streamOf("POST", "/a2a/agents/"+slug, envelope(method, params))
}

func TestATaskKeepsEveryTurnAsItWasSent(t *testing.T) {
	s := start(t, withGRPC)
	overEach(t, a2aBindings, func(t *testing.T, binding string) {
		slug, e := s.in(t).addAsker()
		client, first := s.in(t).a2aClient(binding, slug), saying("input-required")
		first.Message.Metadata = obj{"mood": "good"}
		result, err := client.SendMessage(t.Context(), first)
		equal(t, err, nil)
		equal(t, result.(*a2a.Task).Status.Message.Parts[0].Text(), "Which city?")

		second := &a2a.SendMessageRequest{Message: a2a.NewMessageForTask(a2a.MessageRoleUser, result, a2a.NewTextPart("Oslo"), a2a.NewDataPart(obj{"days": 2}))}
		_, err = client.SendMessage(t.Context(), second)
		equal(t, err, nil)
		<-e.calls
		sent := <-e.calls
		equal(t, sent.Get("metadata.a2a.task_id").String(), string(result.TaskInfo().TaskID))
		equal(t, sent.Get("conversation.history_before_current.#.content").Raw, `["input-required","Which city?"]`)

		get := func(history *int) reply {
			task, err := client.GetTask(t.Context(), &a2a.GetTaskRequest{ID: result.TaskInfo().TaskID, HistoryLength: history})
			equal(t, err, nil)
			return reply{t: t, body: asJSON(task)}
		}
		get(nil).is(0, "status.state", completed, "contextId", result.TaskInfo().ContextID, "artifacts.#.name", `["Output"]`,
			"history.#.role", `["ROLE_USER","ROLE_AGENT","ROLE_USER"]`, "history.0.messageId", first.Message.ID, "history.0.metadata.mood", "good",
			"history.2.messageId", second.Message.ID, "history.2.parts", `[{"text":"Oslo"},{"data":{"days":2}}]`)
		get(new(1)).is(0, "history.#.messageId", asJSON([]string{second.Message.ID}))
		get(new(0)).is(0, "history", "")

		_, err = client.SendMessage(t.Context(), &a2a.SendMessageRequest{Message: a2a.NewMessageForTask(a2a.MessageRoleUser, result, a2a.NewTextPart("more"))})
		equal(t, errors.Is(err, a2a.ErrUnsupportedOperation), true)
		s.in(t).a2a(slug, "ListTasks", nil).is(200, "result.totalSize", "1", "result.tasks.#.id", asJSON([]a2a.TaskID{result.TaskInfo().TaskID}))
	})
}

func TestEveryViewShowsTheAgentsOwnState(t *testing.T) {
	s := start(t)
	for said, state := range map[string]string{"input-required": asking, "auth_required": "TASK_STATE_AUTH_REQUIRED", "rejected": "TASK_STATE_REJECTED"} {
		slug, _ := s.addAsker()
		task := s.a2aStream(slug, "SendStreamingMessage", message(said, nil)).results().
			is(200, "#", "2", "0.task.status.state", working, "1.statusUpdate.status.state", state).at("0.task.id")
		s.a2a(slug, "GetTask", obj{"id": task}).is(200, "result.status.state", state)
		s.a2a(slug, "ListTasks", obj{"status": state}).is(200, "result.tasks.#.status.state", `["`+state+`"]`, "result.totalSize", "1")
		s.a2a(slug, "ListTasks", obj{"status": completed}).is(200, "result.tasks", "[]", "result.totalSize", "0")
		s.get("/runs/"+task).is(200, "status", "success", "task_state", strings.ReplaceAll(said, "-", "_"))
		s.a2aStream(slug, "message/stream", message(said, nil)).results().is(200, "1.status.state", strings.ReplaceAll(said, "_", "-"), "1.final", "true")
	}
}

func TestAStreamCarriesChunksAndThenTheOutput(t *testing.T) {
	s := start(t)
	chunk := func(payload string) string { return `{"event_type":"run.artifact.delta","payload":` + payload + "}\n" }
	slug := s.slugOf(obj{"endpoint_url": newEndpoint(t, answering(200, "application/x-ndjson", `{"text":"✅ `+"\u0085\u2028"+`"}`+"\n"+
		chunk(`{"artifact_id":"a","title":"Notes","text":"one "}`)+chunk(`{"artifact_id":"a","text":"two","last_chunk":true}`)+
		`{"output":{"summary":"done","artifacts":[{"title":"Plan","file_uri":"https://files.test/plan.pdf"}]}}`)).url})
	stream := s.a2aStream(slug, "SendStreamingMessage", message("go", nil))
	equal(t, stream.header.Get("Content-Type")+" "+stream.header.Get("X-Accel-Buffering"), "text/event-stream; charset=utf-8 no")
	events := stream.results().is(200, "1.statusUpdate.status.message.parts.0.text", "✅ \u0085\u2028",
		"#.artifactUpdate.artifact.artifactId", `["a","a","output","artifact-1"]`, "2.artifactUpdate.append", "", "3.artifactUpdate.append", "true",
		"6.statusUpdate.status.state", completed, "#", "7")
	equal(t, strings.ContainsAny(events.body, "\u0085\u2028"), false)
	s.a2a(slug, "GetTask", obj{"id": events.at("0.task.id")}).is(200, "result.artifacts.#.name", `["Output","Notes","Plan"]`,
		"result.artifacts.1.parts.#.text", `["one ","two"]`, "result.artifacts.2.parts.0.url", "https://files.test/plan.pdf")
}

func TestASubscriberGetsTheWholeArtifactWheneverItJoins(t *testing.T) {
	s := start(t)
	const chunks = 300
	next := make(chan struct{})
	slug := s.slugOf(obj{"endpoint_url": newEndpoint(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		for i := range chunks {
			if i%50 == 25 {
				<-next
			}
			fmt.Fprintf(w, `{"event_type":"run.artifact.delta","payload":{"artifact_id":"a","text":"%d "}}`+"\n", i)
			w.(http.Flusher).Flush()
		}
		<-next
		fmt.Fprint(w, `{"output":{}}`)
	}).url})
	task := s.startRun(slug, obj{})
	var streams []*stream
	for range chunks/50 + 1 {
		streams = append(streams, s.a2aStream(slug, "SubscribeToTask", obj{"id": task}))
		next <- struct{}{}
	}
	var want strings.Builder
	for i := range chunks {
		fmt.Fprint(&want, i, " ")
	}
	for _, stream := range streams {
		events, got := stream.results(), ""
		for _, text := range gjson.Get(events.body, "[0.task.artifacts.0.parts.#.text,#.artifactUpdate.artifact.parts.0.text]|@flatten").Array() {
			got += text.String()
		}
		equal(t, got, want.String())
	}
	s.a2a(slug, "SubscribeToTask", obj{"id": task}).is(200, "error.code", "-32004")
}

func TestASubscriptionLastsThroughTheWaitForInput(t *testing.T) {
	s := start(t)
	slug, _ := s.addAsker()
	answered, dropped := s.ask(slug), s.ask(slug)
	first, second := s.a2aStream(slug, "SubscribeToTask", obj{"id": answered}), s.a2aStream(slug, "SubscribeToTask", obj{"id": dropped})
	s.a2a(slug, "SendMessage", message("input-required", obj{"taskId": answered}))
	s.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": answered}))
	s.a2a(slug, "CancelTask", obj{"id": dropped}).is(200, "result.status.state", canceled)
	first.results().is(200, "0.task.status.state", asking, "#.statusUpdate.status.state", asJSON([]string{working, asking, working, completed}))
	second.results().is(200, "#.statusUpdate.status.state", asJSON([]string{canceled}))
}

func TestAWaitingTaskAndItsCancellationSurviveARestart(t *testing.T) {
	s := start(t)
	slug, e := s.addAsker()
	kept, dropped := s.ask(slug), s.ask(slug)
	s.a2a(slug, "CancelTask", obj{"id": dropped}).is(200, "result.status.state", canceled)
	s = s.restart()
	s.a2a(slug, "GetTask", obj{"id": dropped}).is(200, "result.status.state", canceled)
	s.a2a(slug, "CancelTask", obj{"id": dropped}).is(200, "error.code", "-32002")
	s.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": dropped})).is(200, "error.code", "-32004")
	s.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": kept, "contextId": "another"})).is(200, "error.code", "-32602")
	equal(t, len(e.calls), 2)
	s.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": kept})).is(200, "result.task.id", kept, "result.task.status.state", completed)
}

func TestOnlyOneOfManyRepliesIsTaken(t *testing.T) {
	s := start(t)
	slug, e := s.addAsker()
	task, codes := s.ask(slug), make(chan string, 8)
	var senders sync.WaitGroup
	for range cap(codes) {
		senders.Go(func() {
			codes <- s.post("/a2a/agents/"+slug, envelope("SendMessage", message("Oslo", obj{"taskId": task}))).at("error.code")
		})
	}
	senders.Wait()
	counts := map[string]int{}
	for range cap(codes) {
		counts[<-codes]++
	}
	equal(t, fmt.Sprint(counts, len(e.calls)), "map[:1 -32004:7] 2")
}

func TestAResendIsTheSameTaskUntilThatMovesOn(t *testing.T) {
	s := start(t)
	slug, e := s.addAsker()
	send := func(text string) string {
		return s.post("/a2a/agents/"+slug, envelope("SendMessage", message(text, obj{"messageId": "same"}))).at("result.task.id")
	}
	ids := make([]string, 8)
	var copies sync.WaitGroup
	for i := range ids {
		copies.Go(func() { ids[i] = send("input-required") })
	}
	copies.Wait()
	equal(t, strings.Join(ids, ""), strings.Repeat(ids[0], 8))
	equal(t, len(e.calls), 1)

	answer := message("Oslo", obj{"taskId": ids[0]})
	for range 2 {
		s.a2a(slug, "SendMessage", answer).is(200, "result.task.id", ids[0], "result.task.status.state", completed)
	}
	equal(t, len(e.calls), 2)
	afterReply := send("input-required")
	s.a2a(slug, "CancelTask", obj{"id": afterReply})
	distinct := map[string]bool{"": true, ids[0]: true, afterReply: true, send("input-required"): true, send("other words"): true}
	equal(t, len(distinct), 5)
}

func TestTasksAreListedByPageAndFilter(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	slug, _ := s.addAsker()
	answered, byREST := s.ask(slug), s.run(slug, obj{"text": "x"}).at("run_id")
	inContext := s.a2a(slug, "SendMessage", message("y", obj{"contextId": "c"})).at("result.task.id")
	waiting := s.ask(slug)
	clock.Advance(time.Hour)
	s.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": answered}))
	s.a2a("echo", "SendMessage", message("another agent's", obj{"contextId": "c"}))

	for filter, want := range map[string][]string{
		"":                         {answered, waiting, inContext, byREST},
		"status=" + completed:      {answered, inContext, byREST},
		"status=" + asking:         {waiting},
		"status=TASK_STATE_FAILED": nil,
		"context_id=c":             {inContext},
		"contextId=c":              {inContext},
		"contextId=ctx-" + byREST:  {byREST},
		"contextId=ctx-" + answered + "&status=" + completed: {answered},
		"statusTimestampAfter=2040-01-15T12:30:00Z":          {answered},
	} {
		var got []string
		for token := ""; ; {
			page := s.get("/a2a/agents/"+slug+"/tasks?pageSize=2&pageToken="+token+"&"+filter).is(200, "totalSize", fmt.Sprint(len(want)), "tasks.0.artifacts", "")
			for _, id := range gjson.Get(page.body, "tasks.#.id").Array() {
				got = append(got, id.String())
			}
			if token = page.at("nextPageToken"); token == "" {
				break
			}
		}
		equal(t, filter+fmt.Sprint(got), filter+fmt.Sprint(want))
	}
	s.a2a(slug, "ListTasks", obj{"page_size": 1, "include_artifacts": true}).is(200, "result.tasks.#.artifacts.0.parts.0.text", `["booked Oslo"]`)
	for _, params := range []obj{{"pageToken": "nonsense"}, {"pageSize": -1}, {"status": "sleepy"}, {"historyLength": -1}} {
		s.a2a(slug, "ListTasks", params).is(200, "error.code", "-32602")
	}
}

func TestATaskIsOnlyItsCallersAndOnlyUnderItsAgent(t *testing.T) {
	s := start(t)
	slug := s.slugOf(obj{"visibility": "public", "endpoint_url": newEndpoint(t, asker).url})
	member := s.member()
	task := member.ask(slug)
	for method, params := range map[string]obj{
		"GetTask": {"id": task}, "CancelTask": {"id": task}, "SubscribeToTask": {"id": task}, "SendMessage": message("x", obj{"taskId": task}),
		"CreateTaskPushNotificationConfig": {"taskId": task, "url": "https://hook.test"}, "ListTaskPushNotificationConfigs": {"taskId": task},
		"GetTaskPushNotificationConfig": {"taskId": task, "id": "a"}, "DeleteTaskPushNotificationConfig": {"taskId": task, "id": "a"},
	} {
		s.a2a(slug, method, params).is(200, "error.code", "-32001") // even for the agent's owner
		member.a2a(member.slugOf(nil), method, params).is(200, "error.code", "-32001")
		member.tokenWith("agents:read").a2a(slug, method, params).is(200, "error.code", "-31403")
	}
	member.tokenWith("agents:run").a2a(slug, "SendMessage", message("input-required", obj{"taskId": task})).is(200, "result.task.history.#", "1")
	member.tokenWith("runs:cancel").a2a(slug, "CancelTask", obj{"id": task}).is(200, "result.status.state", canceled, "result.history", "")
}

func TestAnySurfaceCanAnswerAQuestion(t *testing.T) {
	s := start(t)
	slug, _ := s.addAsker()
	question, answer, inChat := obj{"text": "input-required"}, obj{"text": "Oslo"}, obj{"protocol_context_id": "chat"}
	for name, converse := range map[string]func() (first string){
		"reply_to": func() string {
			first := s.run(slug, question).is(201, "task_state", "input_required").at("run_id")
			s.post("/run", obj{"agent_id": slug, "input": answer, "reply_to": first}).is(201, "reply_to", first)
			s.post("/run", obj{"agent_id": slug, "input": answer, "reply_to": first}).refused(409, "the task has ended")
			return first
		},
		"a conversation": func() string {
			first := s.post("/run", obj{"agent_id": slug, "input": question, "a2a_context": inChat}).at("run_id")
			s.post("/run", obj{"agent_id": slug, "input": answer, "a2a_context": inChat}).is(201, "reply_to", first)
			s.post("/run", obj{"agent_id": slug, "input": answer, "a2a_context": inChat}).is(201, "reply_to", "")
			return first
		},
		"MCP": func() string {
			asked := s.tool(slug, question).is(200, "result.content.0.text", "Which city?")
			first := asked.at("result._meta.run_id")
			contains(t, asked.at("result.content.1.text"), `reply_to "`+first)
			s.tool("run_agent", obj{"agent_id": slug, "input": answer, "reply_to": first}).is(200, "result.structuredContent.status", "success")
			return first
		},
	} {
		t.Log(name)
		s.a2a(slug, "GetTask", obj{"id": converse()}).is(200, "result.status.state", completed, "result.history.#.parts.0.text", `["input-required","Which city?","Oslo"]`)
	}
	s.post("/runs/"+s.ask(slug)+"/cancel", nil).is(200, "status", "success", "task_state", "canceled")
}

func TestTheContextOfAnyRunsTaskCanBeContinued(t *testing.T) {
	s := start(t)
	slug, e := s.addAsker()
	first := s.run(slug, obj{"text": "input-required"}).at("run_id")
	context := s.a2a(slug, "GetTask", obj{"id": first}).at("result.contextId")
	s.get("/call-records?q="+context).is(200, "items.#.id", asJSON([]string{first}))
	s.post("/run", obj{"agent_id": slug, "input": obj{"text": "Oslo"}, "a2a_context": obj{"protocol_context_id": context, "protocol_task_id": first}}).is(201, "reply_to", first)
	s.a2a(slug, "SendMessage", message("Rome", obj{"contextId": context}))
	<-e.calls
	<-e.calls
	equal(t, (<-e.calls).Get("conversation.history_before_current.#.content").Raw, `["input-required","Which city?","Oslo","booked Oslo"]`)
	s.a2a(slug, "ListTasks", obj{"contextId": context}).is(200, "result.totalSize", "2")
}

func TestAnAgentCanShapeItsTaskInEitherVersionsWords(t *testing.T) {
	s := start(t)
	shaped := func(output string) reply {
		return s.a2a(s.slugOf(obj{"endpoint_url": newEndpoint(t, answeringJSON(`{"output":`+output+`}`)).url}), "SendMessage", message("go", nil))
	}
	shaped(`{"a2aTask":{"status":{"state":"TASK_STATE_FAILED","message":{"parts":[{"text":"no"}]}}}}`).
		is(200, "result.task.status.state", "TASK_STATE_FAILED", "result.task.status.message.parts", `[{"text":"no"}]`, "result.task.artifacts", "")
	shaped(`{"a2a":{"artifacts":[{"parts":[{"kind":"file","file":{"bytes":"aGk=","name":"a.txt"}}]},{"parts":[{"raw":"aGk"},7]}],"messages":["hm"]}}`).
		is(200, "result.task.artifacts.#.artifactId", `["output","output-2"]`, "result.task.artifacts.0.parts", `[{"raw":"aGk=","filename":"a.txt"}]`,
			"result.task.artifacts.1.parts", `[{"raw":"aGk="},{"data":7}]`, "result.task.history.1.parts.0.text", "hm")
	shaped(`{"a2a":{"direct_message":"hi"}}`).is(200, "result.message.parts.0.text", "hi", "result.task", "")
	shaped(`{"a2a":{"state":7,"artifacts":"x","status_message":[]}}`).is(200, "result.task.status.state", completed)
}

func TestEachTurnKeepsItsOwnArtifacts(t *testing.T) {
	s := start(t)
	turn := func(name string) obj {
		return obj{"artifacts": []obj{{"title": name}}, "a2a": obj{"state": "input_required", "artifacts": obj{"name": "shaped " + name, "parts": []string{"x"}}}}
	}
	task := s.echoed("", turn("one")).is(200, "result.task.artifacts.#.artifactId", `["output","artifact-1"]`).at("result.task.id")
	s.echoed(task, turn("two"))
	s.echoed(task, obj{}).is(200, "result.task.artifacts.#.name", `["Output","shaped one","one","shaped two","two"]`)
	s.echoed("", obj{"artifacts": []obj{{"id": "output", "title": "mine"}}}).is(200, "result.task.artifacts.#.name", `["mine"]`)

	slug := s.slugOf(obj{"endpoint_url": newEndpoint(t, answering(200, "application/x-ndjson",
		`{"event_type":"run.artifact.delta","payload":{"text":"x"}}`+"\n"+`{"output":{"a2a":{"state":"input_required"}}}`)).url})
	s.a2a(slug, "SendMessage", message("x", obj{"taskId": s.ask(slug)})).is(200, "result.task.artifacts.#", "2")
}

func TestAPageTokenMustBeOfTheCallersOwnList(t *testing.T) {
	s := start(t)
	slug := s.slugOf(obj{"visibility": "public"})
	s.run(slug, obj{})
	for _, token := range []string{
		"0190a000-0000-7000-8000-000000000001", "00000000-0000-0000-0000-000000000000", s.member().run(slug, obj{}).at("run_id"), s.run("echo", obj{}).at("run_id"),
	} {
		s.a2a(slug, "ListTasks", obj{"pageToken": token}).is(200, "error.code", "-32602")
	}
}

func TestAResendWithANewTraceIsTheSameTask(t *testing.T) {
	s := start(t)
	send := func(trace string) string {
		return s.a2a("echo", "SendMessage", message("x", obj{"messageId": "same", "metadata": obj{"traceId": trace}})).is(200, "error", "").at("result.task.id")
	}
	equal(t, send("one"), send("two"))
}

func TestAnOldStreamEndsAsFinalInAnyState(t *testing.T) {
	params := message("", obj{"parts": []obj{{"data": obj{"a2a": obj{"state": "working"}}}}})
	s := start(t)
	for range 2 { // the second finds the run ended
		s.a2aStream("echo", "message/stream", params).results().is(200, "@reverse.0.[status.state,final,metadata]", `["working",true]`)
	}
}

func TestAJSONRPCIdComesBackExactly(t *testing.T) {
	s := start(t)
	for _, method := range []string{"SendMessage", "SendStreamingMessage", "message/stream", "GetTask", "Nonsense"} {
		answer := s.post("/a2a/agents/echo", `{"jsonrpc":"2.0","id":9007199254740993,"method":"`+method+`","params":`+asJSON(message("x", nil))+`}`).body
		equal(t, strings.Count(answer, `"id":9007199254740993`), max(1, strings.Count(answer, `"jsonrpc"`)))
	}
}
