package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

// guardedConfig has the agent "careful", whose tool Echo_Back needs an approval. More adds to its table.
func guardedConfig(model, tools *endpoint, more string) patchbaytest.Option {
	return hosting(model, "[mcp_servers.tools]\nurl = '"+tools.url+"'\n[agents.careful]\nvisibility = 'public'\ninstruction = 'Act.'\n"+
		"tools = ['tools/Echo_Back', 'tools/whoami']\nneeds_approval = ['tools/Echo_Back']\n"+more)
}

func startGuarded(t *testing.T, more string, options ...patchbaytest.Option) (s *site, tools *endpoint, config patchbaytest.Option) {
	tools, _ = mcpEndpoint(t, nil)
	config = guardedConfig(relaying(t, "Echo_Back", `{"n":9007199254740993}`), tools, more)
	return start(t, append(options, config)...), tools, config
}

func (c caller) pausedRun() (run, approval string) {
	c.t.Helper()
	paused := c.run("careful", obj{"text": "go"}).is(202, "status", "running", "dispatch_state", "waiting_approval", "task_state", "input_required")
	return paused.at("run_id"), paused.at("approvals.0.id")
}

func calledTools(t *testing.T, tools *endpoint, want string) {
	t.Helper()
	equal(t, strings.Join(tools.toolCalls(), " "), want)
}

func TestAToolRunsOnlyOnceItIsApproved(t *testing.T) {
	s, tools, _ := startGuarded(t, "max_concurrency = 1\n")
	run, approval := s.pausedRun()
	s.get("/approvals").is(200, "total", "1", "items.0.id", approval, "items.0.tool", "tools/Echo_Back", "items.0.arguments", `{"n":9007199254740993}`)
	s.get("/runs/"+run).is(200, "approvals.0.id", approval)
	other, _ := s.pausedRun() // the first holds no slot
	calledTools(t, tools, "")

	var answers sync.WaitGroup
	for range 8 {
		answers.Go(func() { s.post("/approvals/"+approval+"/approve", nil).is(200, "status", "approved") })
	}
	answers.Wait()
	s.ended(run).is(200, "status", "success", "output.text", `{"output":{"n":9007199254740993}}`, "attempt_count", "1", "task_state", "", "usage.input_tokens", "20")
	calledTools(t, tools, "Echo_Back")
	equal(t, s.eventTypes(run), "[created,started,definition.pinned,model.called,tool.called,approval.requested,approval.resolved,tool.returned,message.delta,model.called,completed]")
	s.post("/approvals/"+approval+"/deny", nil).refused(409, "approved")
	s.get("/approvals").is(200, "items.#.run_id", `["`+other+`"]`)
	s.get("/approvals?status=all").is(200, "total", "2")
}

func TestARefusedExpiredOrCanceledCallIsNeverMade(t *testing.T) {
	clock, onClock := fakeClock()
	s, tools, _ := startGuarded(t, "approval_timeout_seconds = 3600\ntimeout_seconds = 5\n", onClock)

	run, approval := s.pausedRun()
	clock.Advance(time.Minute) // the run's timeout stands still
	s.post("/approvals/"+approval+"/deny", obj{"reason": "too dear"}).is(200, "status", "denied")
	contains(t, s.ended(run).is(200, "status", "success").at("output.text"), "refused it, saying: too dear")

	run, approval = s.pausedRun()
	s.post("/runs/"+run+"/cancel", nil).is(200, "status", "canceled", "task_state", "")
	s.post("/approvals/"+approval+"/approve", nil).refused(409, "canceled")

	run, approval = s.pausedRun()
	advance(t, clock, 3, time.Hour)
	contains(t, s.ended(run).is(200, "status", "success").at("output.text"), "nobody approved it in time")
	s.post("/approvals/"+approval+"/approve", nil).refused(409, "expired")
	calledTools(t, tools, "")
}

func TestOnlyTheCallerAnswersAnApproval(t *testing.T) {
	s, tools, _ := startGuarded(t, "")
	member := s.member()
	run, approval := member.pausedRun()
	for _, stranger := range []caller{s.member(), s.caller} {
		stranger.post("/approvals/"+approval+"/approve", nil).refused(404, "no such approval")
		stranger.get("/approvals/" + approval).is(404)
		stranger.get("/approvals").is(200, "total", "0")
	}
	member.tokenWith("runs:read", "runs:cancel").post("/approvals/"+approval+"/approve", nil).refused(403, "agents:run")
	member.post("/run", obj{"agent_id": "careful", "input": obj{"text": "yes"}, "reply_to": run}).refused(409, "waits for an approval")
	calledTools(t, tools, "")

	member.tokenWith("agents:run").post("/approvals/"+approval+"/approve", nil).is(200)
	member.ended(run).is(200, "status", "success")
}

func TestAnMCPClientIsToldOfAnApprovalAndCannotAnswerIt(t *testing.T) {
	s, tools, _ := startGuarded(t, "")
	told := s.tool("careful", obj{"text": "go"}).is(200, "result.isError", "true", "result.structuredContent.error.code", "APPROVAL_REQUIRED")
	run := told.at("result.structuredContent.run_id")
	s.tool("run_agent", obj{"agent_id": "careful", "reply_to": run, "input": obj{"text": "yes"}}).is(200, "result.isError", "true")
	streamed, succeeded := viaMCP("", false)(s.caller, "careful", "go", func(string, func()) {})
	contains(t, streamed, "APPROVAL_REQUIRED")
	equal(t, succeeded, false)
	calledTools(t, tools, "")
}

func TestAnApprovalOutlivesTheServerAndKeepsItsDefinition(t *testing.T) {
	clock, onClock := fakeClock()
	tools, _ := mcpEndpoint(t, nil)
	model := relaying(t, "Echo_Back", `{}`)
	s := start(t, onClock, guardedConfig(model, tools, ""))
	run, approval := s.pausedRun()
	withdrawn, withdrawnApproval := s.pausedRun()
	forgotten, _ := s.pausedRun()

	reworded := "[mcp_servers.tools]\nurl = '" + tools.url + "'\n[agents.careful]\ninstruction = 'Be new.'\n"
	s = s.restart(onClock, hosting(model, reworded+"tools = ['tools/Echo_Back']\n"))
	s.post("/approvals/"+approval+"/approve", nil).is(200)
	s.ended(run).is(200, "status", "success", "output.text", `{"output":{}}`)
	for len(model.calls) > 0 {
		equal(t, (<-model.calls).Get("messages.0.content").String(), "Act.")
	}
	calledTools(t, tools, "Echo_Back")

	s = s.restart(onClock, hosting(model, reworded))
	s.post("/approvals/"+withdrawnApproval+"/approve", nil).is(200)
	contains(t, s.ended(withdrawn).at("output.text"), "taken away")
	advance(t, clock, 2, 24*time.Hour)
	s.ended(forgotten).is(200, "status", "success")
	calledTools(t, tools, "")
}

func TestCallsWaitTogetherAndHoldUpNoOther(t *testing.T) {
	tools, _ := mcpEndpoint(t, nil)
	model := relaying(t, "Echo_Back", `{"n":1}`, "whoami", `{}`, "Echo_Back", `{"n":2}`)
	s := start(t, guardedConfig(model, tools, ""))
	run, _ := s.pausedRun()
	calledTools(t, tools, "whoami")
	ask := func(n int) string { return s.get("/runs/" + run).at(fmt.Sprintf("approvals.#(arguments.n==%d).id", n)) }

	s.post("/approvals/"+ask(2)+"/approve", nil).is(200)
	s.get("/runs/"+run).is(200, "dispatch_state", "waiting_approval", "approvals.#", "1")
	s.post("/approvals/"+ask(1)+"/deny", nil).is(200)
	s.ended(run).is(200, "output.text", `{"output":{"n":2}}`)
	calledTools(t, tools, "Echo_Back")
}

func TestAParentWaitsThroughItsChildsApproval(t *testing.T) {
	tools, _ := mcpEndpoint(t, nil)
	model := thinking(t, func(request gjson.Result) string {
		if last := lastMessage(request); last.Get("role").String() == "tool" {
			return says("got ", last.Get("content").String())
		}
		return calls(request.Get("tools.0.function.name").String(), `{"text":"go"}`)
	})
	clock, onClock := fakeClock()
	config := guardedConfig(model, tools, "[agents.boss]\ninstruction = 'Delegate.'\ntools = ['careful']\n")
	s := start(t, onClock, config)
	var boss, child, approval string
	begin := func() {
		boss = s.startRun("boss", obj{"text": "go"})
		child = s.stream("/runs/" + boss + "/stream").until("run.child.created").Get("payload.child_run_id").String()
		approval = s.stream("/runs/" + child + "/stream").until("run.approval.requested").Get("payload.approval_id").String()
	}
	// A call that nothing waits for any more cannot be approved.
	for _, endParent := range []func(){func() { clock.Advance(10 * time.Minute) }, func() { s = s.restart(onClock, config) }} {
		begin()
		endParent()
		s.ended(child).is(200, "status", "canceled")
		s.post("/approvals/"+approval+"/approve", nil).refused(409, "canceled")
	}
	calledTools(t, tools, "")

	begin()
	s.post("/approvals/"+approval+"/approve", nil).is(200)
	contains(t, s.ended(boss).is(200, "status", "success").at("output.text"), `got {"output":"got `)
	s.get("/admin/audit?run_id="+child).is(200, "items.0.root_run_id", boss)
}

// twiceGuarded asks for two approvals, one after the other.
func twiceGuarded(t *testing.T) (s *site, tools *endpoint) {
	tools, _ = mcpEndpoint(t, nil)
	model := thinking(t, func(request gjson.Result) string {
		if request.Get("messages.#").Int() > 4 {
			return says("done")
		}
		return calls("Echo_Back", `{}`)
	})
	return start(t, withGRPC, guardedConfig(model, tools, "")), tools
}

func TestAnA2AReplyAnswersAnApproval(t *testing.T) {
	s, tools := twiceGuarded(t)
	overEach(t, a2aBindings, func(t *testing.T, binding string) {
		client := s.in(t).a2aClient(binding, "careful")
		var last a2a.Event
		for event, err := range client.SendStreamingMessage(t.Context(), saying("go")) {
			equal(t, err, nil)
			last = event
		}
		asking := last.(*a2a.TaskStatusUpdateEvent)
		equal(t, asking.Status.State, a2a.TaskStateInputRequired)
		contains(t, asking.Status.Message.Parts[0].Text(), "May the agent call tools/Echo_Back")

		send := func(request *a2a.SendMessageRequest) (a2a.TaskState, error) {
			request.Message.TaskID = asking.TaskID
			result, err := client.SendMessage(t.Context(), request)
			if err != nil {
				return "", err
			}
			return result.(*a2a.Task).Status.State, nil
		}
		for _, unclear := range []string{"maybe", "yes but later", "yesterday"} {
			_, err := send(saying(unclear))
			contains(t, fmt.Sprint(err), "waits for an approval")
		}
		yes, no := a2a.NewDataPart(obj{"approved": true}), a2a.NewDataPart(obj{"approved": false})
		for _, unclear := range [][]*a2a.Part{
			{no, yes}, {a2a.NewTextPart("no"), yes}, {a2a.NewDataPart(obj{"approved": true, "approvalId": "x"})},
			{a2a.NewDataPart(obj{"approved": true, "id": nil})}, {a2a.NewDataPart(obj{"approved": true, "id": string(asking.TaskID)})},
		} {
			_, err := send(&a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, unclear...)})
			contains(t, fmt.Sprint(err), "waits for an approval")
		}
		calledTools(t, tools, "")
		consent := saying("Yes.")
		for range 2 { // the resend must not answer the second
			state, err := send(consent)
			equal(t, err, nil)
			equal(t, state, a2a.TaskStateInputRequired)
		}
		state, _ := send(&a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewDataPart(obj{"approved": false, "reason": "enough"}))})
		equal(t, state, a2a.TaskStateCompleted)
		calledTools(t, tools, "Echo_Back")
	})
}

func TestAPlainYesCannotAnswerAQuestionThatItsSenderMayNotHaveSeen(t *testing.T) {
	s, tools := twiceGuarded(t)
	hook := newEndpoint(t, answeringJSON("{}"))
	const data = "result.task.status.message.parts.1.data.approvals.0.id"
	asked := s.a2a("careful", "SendMessage", pushing("go", obj{"url": hook.url})).is(200, "result.task.status.state", "TASK_STATE_INPUT_REQUIRED")
	task := asked.at("result.task.id")
	equal(t, hook.notified(t).state(), "TASK_STATE_INPUT_REQUIRED")
	s.a2a("careful", "ListTasks", obj{"status": "TASK_STATE_INPUT_REQUIRED"}).is(200, "result.totalSize", "1")
	s.a2a("careful", "ListTasks", obj{"status": "TASK_STATE_WORKING"}).is(200, "result.totalSize", "0")

	s.post("/approvals/"+asked.at(data)+"/deny", nil).is(200)
	equal(t, hook.notified(t).state(), "TASK_STATE_INPUT_REQUIRED")
	contains(t, s.a2a("careful", "SendMessage", message("yes", obj{"taskId": task})).at("error.message"), "the approval's id")
	calledTools(t, tools, "")

	second := s.get("/approvals").at("items.0.id")
	s.a2a("careful", "SendMessage", message("yes "+second, obj{"taskId": task})).is(200, "result.task.status.state", "TASK_STATE_COMPLETED")
	equal(t, hook.notified(t).state(), "TASK_STATE_COMPLETED")
	calledTools(t, tools, "Echo_Back")
}

func TestAWorkersTokenAnswersNoApproval(t *testing.T) {
	s, tools, _ := startGuarded(t, "")
	agent := s.workerAgent(obj{"slug": "turned"})
	h := s.hire(agent, 1).attach("websocket")
	s.do("PATCH", "/creator/agents/"+agent, obj{"connection_mode": "hosted", "mode_settings": obj{
		"instruction": "Act.", "tools": []string{"tools/Echo_Back"}, "needs_approval": []string{"tools/Echo_Back"},
	}}).is(200)
	task := s.run(agent, obj{"text": "go"}).is(202).at("run_id")
	s.as(h.client.Token).with("OpenLinker-Runtime-Node", h.client.NodeID.String()).
		post("/agent-runtime/a2a-proxy/agents/turned/message:send", message("yes", obj{"taskId": task})).refused(403, "an agent may not")
	calledTools(t, tools, "")
}

func TestAGuardHoldsForARunThatBeganWithoutIt(t *testing.T) {
	tools, _ := mcpEndpoint(t, nil)
	g := newGate(t)
	model := thinking(t, func(request gjson.Result) string {
		if lastMessage(request).Get("role").String() == "tool" {
			return says("done")
		}
		_, _ = play(t.Context(), g.url, func(string) {})
		return calls("Echo_Back", `{}`)
	})
	s := start(t, guardedConfig(model, tools, ""))
	settings := func(guarded ...string) obj {
		return obj{"connection_mode": "hosted", "mode_settings": obj{"instruction": "Act.", "tools": []string{"tools/Echo_Back"}, "needs_approval": guarded}}
	}
	agent := s.addAgent(settings())
	run := s.startRun(agent, obj{"text": "go"})
	await(t, g.reached, "the model is called")
	s.do("PATCH", "/creator/agents/"+agent, settings("tools/Echo_Back")).is(200)
	g.open()
	approval := s.stream("/runs/" + run + "/stream").until("run.approval.requested").Get("payload.approval_id").String()

	// Lifting the guard does not undo a refusal.
	s.do("PATCH", "/creator/agents/"+agent, settings()).is(200)
	s.post("/approvals/"+approval+"/deny", nil).is(200)
	s.ended(run).is(200, "status", "success")
	calledTools(t, tools, "")
}
