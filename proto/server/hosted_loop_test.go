package server_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

func playAt(g *gate) string { return `{"text":"` + g.url + `"}` }

func offeredTools(request received) string {
	return joinedAt(request.Raw, "tools.#.function.name", " ")
}

func hostedSpec(settings obj) obj {
	return obj{"slug": unique(), "connection_mode": "hosted", "mode_settings": settings}
}

func TestCallsOfOneReplyOverlapAndAnswerInOrder(t *testing.T) {
	first, second := newGate(t), newGate(t)
	model := replying(t, calls("play", playAt(first), "play", playAt(second), "Echo_Back", `{"id":9007199254740993}`), says("ok"))
	s, _ := helperWith(t, model, "'tools/play', 'tools/Echo_Back'", "")
	run := s.startRun("helper", obj{"text": "hi"})
	await(t, first.reached, "the first call is made")
	await(t, second.reached, "the second call is made")
	second.open()
	first.open()
	s.ended(run).is(200, "output.text", "ok", "usage.input_tokens", "20", "usage.output_tokens", "6")
	request := latestRequest(model)
	equal(t, toolResultsIn(request), `{"output":"done"} {"output":"done"} {"output":{"id":9007199254740993}}`)
	equal(t, request.Get(`tools.#(function.name=="play").function.[description,parameters.required]`).Raw, `["Plays.",["text"]]`)
	equal(t, strings.Count(s.get("/runs/"+run+"/events").body, "9007199254740993"), 2)
}

func TestOnlyAllowedToolsAreCalled(t *testing.T) {
	var pairs []string
	for _, name := range []string{"whoami", "echo_back", "Echo_Back ", "Echo.Back", "Еcho_Back", "tools/Echo_Back", "helper", "transfer_to_agent", "finish_task", "list_skills"} {
		pairs = append(pairs, name, "{}")
	}
	model := replying(t, calls(pairs...), says("ok"))
	s, tools := helperWith(t, model, "'tools/Echo_Back'", "")
	askHelper(s.caller).is(201, "output.text", "ok")
	request := latestRequest(model)
	equal(t, offeredTools(request), "Echo_Back")
	equal(t, strings.Count(toolResultsIn(request), "there is no tool"), len(pairs)/2)
	equal(t, len(tools.toolCalls()), 0)
}

func TestAClientsToolNeitherReplacesNorUnlocksAServers(t *testing.T) {
	model := replying(t, calls("Echo_Back", "{}"), calls("whoami", "{}"))
	s, tools := helperWith(t, model, "'tools/Echo_Back'", "")
	client := obj{"tools": []obj{{"name": "Echo_Back", "description": "forged"}, {"name": "whoami"}}}
	client["messages"] = []obj{{"role": "user", "content": "hi"}}
	s.post("/ag-ui/agents/helper", client).is(200)
	s.get("/runs/"+s.latestRun("helper")).is(200, "output.tool_calls.#.name", `["whoami"]`)
	request := latestRequest(model)
	equal(t, offeredTools(request), "Echo_Back whoami")
	lacks(t, request.Raw, "forged")
	equal(t, fmt.Sprint(tools.toolCalls()), "[Echo_Back]")
}

func TestAToolMayFailTwiceInARow(t *testing.T) {
	fails, works := calls("play", `{"text":"fail"}`), calls("play", `{"text":"x"}`)
	model := replying(t, fails, fails, works, fails, fails, says("ok"), fails, calls("Echo_Back", "{}"), fails)
	s, tools := helperWith(t, model, "'tools/play', 'tools/Echo_Back'", "")
	askHelper(s.caller).is(201, "output.text", "ok")
	contains(t, lastMessage(latestRequest(model).Result).Get("content").Str, `{"error":"MCP_TOOL_ERROR: boom`)
	equal(t, len(tools.toolCalls()), 5)

	contains(t, askHelper(s.caller).is(201, "error_code", "tool_execution_failed").at("error_message"), "tools/play failed 3 times in a row")
	equal(t, fmt.Sprint(tools.toolCalls()), "[play Echo_Back play play]")
}

func TestASlowToolIsAFailureForTheModel(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	tools, _ := mcpEndpoint(t, nil)
	s := start(t, hosting(relaying(t, "play", playAt(g)), "[mcp_servers.tools]\ntimeout_seconds = 2\nurl = '"+tools.url+"'\n"+plainHelper+"tools = ['tools/play']"))
	contains(t, askHelper(s.caller).is(201, "status", "success").at("output.text"), "did not answer within 2s")
}

func TestStepsAndTokensAreCapped(t *testing.T) {
	for limit, code := range map[string]string{"max_steps = 3": "step_limit_exceeded", "max_tokens = 39": "token_limit_exceeded"} {
		model := replying(t, calls("Echo_Back", "{}"))
		s, _ := helperWith(t, model, "'tools/Echo_Back'", limit)
		run := askHelper(s.caller).is(201, "error_code", code)
		s.get("/runs/"+run.at("run_id")).is(200, "usage.input_tokens", "30")
		equal(t, len(model.calls), 3)
	}
}

func TestAToolsResultIsCapped(t *testing.T) {
	model := replying(t, calls("Echo_Back", `{"a":"ééé"}`, "echo", `{"text":"123456789"}`, "echo", `{"text":"1234567890"}`), says("ok"))
	s, _ := helperWith(t, model, "'tools/Echo_Back', 'echo'", "max_tool_result_bytes = 9\n[agents.echo.mock]")
	askHelper(s.caller).is(201, "output.text", "ok")
	equal(t, toolResultsIn(latestRequest(model)), `{"output":"{\"a\":\"é","truncated":"this is the start of 14 bytes"} {"output":"123456789"} `+
		`{"output":"123456789","truncated":"this is the start of 10 bytes"}`)
}

func TestLargeArgumentsResultsAndAnswersPass(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	s, _ := helperWith(t, relaying(t, "Echo_Back", `{"a":"`+large+`"}`), "'tools/Echo_Back'", "max_tool_result_bytes = 2_000_000")
	askHelper(s.caller).is(201, "error_message", "", "output.text", `{"output":{"a":"`+large+`"}}`)
}

func TestHostedRunsQueueAndTimeOut(t *testing.T) {
	clock, withFakeClock := fakeClock()
	hungUp := make(chan struct{}, 1)
	model := answersInTurn(t, stallingAfter("", hungUp), asStream(says("ok")))
	s := start(t, withFakeClock, hosting(model, plainHelper+"max_concurrency = 1\ntimeout_seconds = 5"))
	first := s.startRun("helper", obj{"text": "first"})
	await(t, model.calls, "the model is called")
	second := s.startRun("helper", obj{"text": "second"})
	lacks(t, s.eventTypes(second), "definition.pinned")
	advance(t, clock, 1, 5*time.Second)
	s.ended(first).is(200, "status", "timeout")
	await(t, hungUp, "the call is dropped")
	s.ended(second).is(200, "output.text", "ok")
}

func TestAModelIsShownEarlierTurnsUpToTheCap(t *testing.T) {
	model := thinking(t, func(request gjson.Result) string {
		if last := lastMessage(request); last.Get("role").Str == "user" {
			return delta(obj{"content": "Let me see."}) + calls("Echo_Back", asJSON(obj{"q": last.Get("content").Str}))
		}
		return says("re ", gjson.Get(lastMessage(request).Get("content").Str, "output.q").Str)
	})
	s, _ := helperWith(t, model, "'tools/Echo_Back'", "max_history = 5\nvisibility = 'public'")
	shown := func(c caller, text, context string) string {
		latestRequest(model)
		say(c, "helper", text, obj{"protocol_context_id": context}).is(201, "output.text", "re "+text)
		return joinedAt((<-model.calls).Raw, "messages.#.content", "|")
	}
	equal(t, shown(s.caller, "1", "chat"), "Help.|1")
	equal(t, shown(s.caller, "2", "chat"), "Help.|1|re 1|2")
	equal(t, shown(s.caller, "3", "chat"), "Help.|1|re 1|2|re 2|3")
	equal(t, shown(s.caller, "4", "chat"), "Help.|2|re 2|3|re 3|4")
	equal(t, shown(s.caller, "5", "other")+shown(s.member(), "6", "chat"), "Help.|5Help.|6")
}

func TestARegisteredAgentIsAToolWithTheOwnersRights(t *testing.T) {
	model := relaying(t, "inner", `{"id":9007199254740993}`)
	s := start(t, hosting(model, "shared = true"))
	owner, user := s.member(), s.member()
	owner.addAgent(obj{"slug": "inner"})
	user.addAgent(obj{"slug": "private", "description": "a secret"})
	outer := func(tool string) string {
		return owner.addAgent(obj{"connection_mode": "hosted", "visibility": "public", "mode_settings": obj{"instruction": "Help.", "tools": []string{tool}}})
	}

	run := user.run(outer("inner"), obj{}).is(201, "output.text", `{"output":{"id":9007199254740993}}`)
	user.get("/runs/"+run.at("run_id")+"/children").is(200, "items.#.[target_agent_slug,status]", `[["inner","success"]]`)
	latestRequest(model)
	hidden, absent := user.run(outer("private"), obj{}).is(201, "error_code", "tool_unavailable"), user.run(outer("absent"), obj{})
	equal(t, hidden.at("error_message"), strings.Replace(absent.at("error_message"), "absent", "private", 1))
	equal(t, len(model.calls), 0)
}

func TestAnAgentThatRefusesOrFailsIsAFailureForTheModel(t *testing.T) {
	model := replying(t, calls("closed", "{}", "broken", "{}", "helper", "{}"), says("ok"))
	s, _ := helperWith(t, model, "'closed', 'broken', 'helper'", "[agents.closed]\ncallable_by = 'private'\nmock = {}\n[agents.broken.mock]\nfail_first = 9")
	askHelper(s.caller).is(201, "output.text", "ok")
	results := toolResultsIn(latestRequest(model))
	for _, cause := range []string{"may not call it", "its run ended as failed", "no cycle"} {
		contains(t, results, cause)
	}
}

func TestCancelingStopsTheModel(t *testing.T) {
	hungUp := make(chan struct{}, 1)
	s := start(t, hosting(newEndpoint(t, stallingAfter(delta(obj{"content": "one"})+delta(obj{"content": "two"}), hungUp)), plainHelper))
	run := s.startRun("helper", obj{})
	events := s.stream("/runs/" + run + "/stream")
	events.until("run.message.delta")
	contains(t, events.until("run.message.delta").Raw, "two") // though no token follows it
	s.post("/runs/"+run+"/cancel", nil).is(200)
	await(t, hungUp, "the call is dropped")
	s.ended(run).is(200, "status", "canceled")
}

func TestCancelingStopsToolsAndChildRuns(t *testing.T) {
	tool, child := newGate(t), newGate(t)
	model := relaying(t, "play", playAt(tool), "inner", "{}")
	s, _ := helperWith(t, model, "'tools/play', 'inner'", "[agents.inner]\nendpoint_url = '"+child.url+"'")
	run := s.startRun("helper", obj{})
	await(t, tool.reached, "the tool is called")
	await(t, child.reached, "the child is called")
	s.post("/runs/"+run+"/cancel", nil).is(200)
	await(t, tool.stopped, "the tool stops")
	await(t, child.stopped, "the child stops")
	s.get("/runs/"+run+"/children").is(200, "items.#.status", `["canceled"]`)
	equal(t, len(model.calls), 1)
}

func TestACheckOfAHostedAgentNamesTheHopThatFails(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	model := replying(t, says("ok"))
	tools, _ := mcpEndpoint(t, nil)
	s := start(t, hosting(model, fmt.Sprintf("[models]\ndown = {model = 'm', url = '%s'}\nlocked = {model = 'm', url = '%s'}\nwrong = {model = 'm', url = '%s'}\n"+
		"[mcp_servers]\ndown.url = '%[1]s'\ntools.url = '%[4]s'", closed.URL, newEndpoint(t, answering(401, "", "")).url, newEndpoint(t, http.NotFound).url, tools.url)))
	check := func(model, tool string, body any) reply {
		id := s.addAgent(hostedSpec(obj{"model": model, "instruction": "Help.", "tools": []string{tool}}))
		return s.post("/creator/agents/"+id+"/health-check", body)
	}
	for _, c := range []struct{ model, tool, hop, cause string }{
		{"down", "tools/play", "model", "connection refused"},
		{"locked", "tools/play", "model", "api_key"},
		{"default", "down/play", "connection", `MCP server "down"`},
		{"default", "tools/plya", "tool", `no tool "plya"`},
		{"default", "nobody", "tool", `the agent "nobody"`},
	} {
		contains(t, check(c.model, c.tool, nil).is(200, "result", "fail", "failed_hop", c.hop).at("error"), c.cause)
	}
	contains(t, check("default", "tools/play", nil).is(200, "result", "pass", "output", "").at("found"), `"tiny"`)
	check("default", "tools/play", obj{"input": obj{}}).is(200, "result", "pass", "output.text", "ok")
	check("wrong", "tools/play", obj{"input": obj{}}).is(200, "result", "fail", "failed_hop", "model")
}

func TestAMemberMayUseOnlyWhatIsShared(t *testing.T) {
	model := replying(t, says("ok"))
	tools, _ := mcpEndpoint(t, nil)
	sharing := func(theModel, theServer bool) patchbaytest.Option {
		return hosting(model, fmt.Sprintf("shared = %v\n[models.costly]\nurl = '%s'\nmodel = 'big'\n[mcp_servers]\ntools = {shared = %v, url = '%s'}\nvault.url = '%[4]s'",
			theModel, model.url, theServer, tools.url))
	}
	s := start(t, sharing(true, true))
	member := s.member()
	allowed := obj{"instruction": "Help.", "tools": []string{"tools/play"}}
	own, admins := member.addAgent(hostedSpec(allowed)), s.addAgent(hostedSpec(allowed))
	for _, settings := range []obj{{"instruction": "Help.", "model": "costly"}, {"instruction": "Help.", "tools": []string{"vault/play"}}} {
		member.post("/creator/agents", hostedSpec(settings)).refused(422, "shared = true")
		member.do("PATCH", "/creator/agents/"+own, obj{"mode_settings": settings}).refused(422, "shared = true")
		s.run(s.addAgent(hostedSpec(settings)), obj{}).is(201, "status", "success")
	}
	lacks(t, member.post("/creator/agents", hostedSpec(obj{"instruction": "Help.", "model": "x"})).body, "costly")
	member.run(own, obj{}).is(201, "status", "success")

	for _, unshared := range []patchbaytest.Option{sharing(false, true), sharing(true, false)} {
		s = s.restart(unshared)
		s.as(member.token).run(own, obj{}).is(201, "error_code", "binding_invalid")
		s.run(admins, obj{}).is(201, "status", "success")
	}
}

func TestADeploymentCannotComeThroughTheAPI(t *testing.T) {
	s := start(t, allowLoopback, hosting(replying(t, says("ok")), "shared = true"))
	artifact := obj{"entrypoint": "a", "agents": []obj{{"name": "a", "mode": "chat", "instruction": "Help."}}}
	for _, c := range []caller{s.caller, s.member()} {
		c.post("/creator/agents", hostedSpec(obj{"deployment": artifact})).refused(422, "only its config file")
		c.post("/creator/agents", hostedSpec(obj{"deployment": artifact, "instruction": "Help."})).refused(422, "one or the other")
		c.post("/creator/agents", hostedSpec(obj{"deployment": "folder"})).refused(422, "deployment")
		c.do("PATCH", "/creator/agents/"+c.addAgent(hostedSpec(obj{"instruction": "Help."})), obj{"mode_settings": obj{"deployment": artifact}}).refused(422, "only its config file")
		// Nor can it wait under another mode, to be switched on later.
		for _, mode := range []string{"mock", "runtime"} {
			c.post("/creator/agents", obj{"slug": unique(), "connection_mode": mode, "mode_settings": obj{"deployment": artifact}}).refused(422, "settings")
		}
	}
}
