package server_test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

func folderOf(t *testing.T, files env) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		equal(t, cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)), nil)
	}
	return dir
}

// teamAgent is an agent of a manifest. Its instruction is its name.
func teamAgent(name, mode string, more obj, children ...string) obj {
	references := []obj{}
	for _, child := range children {
		references = append(references, obj{"name": child})
	}
	entry := obj{"name": name, "version": "1", "description": "about " + name, "mode": mode, "instruction": obj{"path": name + ".md"}, "sub_agents": references}
	maps.Copy(entry, more)
	return entry
}

// teamConfig declares the helper as a deployment of these agents, which may use the server "tools".
func teamConfig(t *testing.T, agents ...obj) string {
	files, spec := env{"verdict.json": verdictSchema}, obj{"agents": agents}
	for _, a := range agents {
		files[fmt.Sprint(a["name"], ".md")] = fmt.Sprint(a["name"])
	}
	if strings.Contains(asJSON(agents), `"allow":{"tools"`) {
		spec["mcpServers"] = []obj{{"name": "tools", "endpointEnv": "TOOLS_URL", "tokenEnv": "TOOLS_TOKEN"}}
	}
	files["deployment.json"] = asJSON(obj{"metadata": obj{"name": "team", "version": "1"}, "spec": spec})
	return "[agents.helper]\ndeployment = '" + folderOf(t, files) + "'\n"
}

func mayCall(tools ...string) obj { return obj{"tools": obj{"allow": obj{"tools": tools}}} }

func toolsAt(url string) patchbaytest.Option {
	return patchbaytest.WithEnv(env{"TOOLS_URL": url, "TOOLS_TOKEN": "sesame"})
}

func speakerOf(request gjson.Result) string {
	name, _, _ := strings.Cut(request.Get("messages.0.content").Str, "\n")
	return name
}

// teamModel gives each agent its own streams in turn, and then its last again.
func teamModel(t *testing.T, parts map[string][]string) *endpoint {
	var mu sync.Mutex
	return thinking(t, func(request gjson.Result) string {
		mu.Lock()
		defer mu.Unlock()
		left := parts[speakerOf(request)]
		if len(left) > 1 {
			parts[speakerOf(request)] = left[1:]
		}
		return left[0]
	})
}

// requestsBySpeaker drains a model's requests, and also says who made them, in order.
func requestsBySpeaker(model *endpoint) (requests map[string][]received, order string) {
	requests = map[string][]received{}
	for len(model.calls) > 0 {
		request := <-model.calls
		name := speakerOf(request.Result)
		requests[name], order = append(requests[name], request), order+" "+name
	}
	return requests, strings.TrimSpace(order)
}

func transferTo(name string) string { return calls("transfer_to_agent", `{"agent_name":"`+name+`"}`) }

func TestChatAgentsHandOverTheConversation(t *testing.T) {
	model := teamModel(t, map[string][]string{
		"root":  {transferTo("left"), calls("transfer_to_agent", `{"agent_name":"right"}`, "transfer_to_agent", `{"agent_name":"left"}`), says("root again")},
		"left":  {transferTo("right"), transferTo("root")},
		"right": {says(" from the right ")},
	})
	s := start(t, hosting(model, teamConfig(t, teamAgent("left", "chat", nil), teamAgent("root", "chat", nil, "left", "right"), teamAgent("right", "chat", nil))))
	chat := obj{"protocol_context_id": "chat"}
	run := say(s.caller, "helper", "hi", chat).is(201, "output", `{"text":"from the right"}`)
	requests, order := requestsBySpeaker(model)
	equal(t, order, "root left left root right")
	contains(t, requests["root"][0].Get("messages.0.content").Str, "- left: about left\n- right: about right")
	lacks(t, requests["left"][0].Get("messages.0.content").Str, "right")
	equal(t, requests["right"][0].Get("messages.1.content").Str, "hi")
	equal(t, toolResultsIn(requests["right"][0]),
		`{} {"error":"agent_name must be one of root"} {} {} {"error":"an earlier call in the same reply has already ended your turn"}`)
	events := s.get("/runs/" + run.at("run_id") + "/events")
	for _, event := range []string{"started", "finished"} {
		events.is(200, `items.#(event_type=="run.subagent.`+event+`")#.payload.name`, `["left","right"]`)
	}
	say(s.caller, "helper", "and now?", chat).is(201, "output.text", "root again")
}

func TestTransfersCountAsSteps(t *testing.T) {
	model := teamModel(t, map[string][]string{"root": {transferTo("child")}, "child": {transferTo("root")}})
	s := start(t, hosting(model, teamConfig(t, teamAgent("root", "chat", nil, "child"), teamAgent("child", "chat", nil))+"max_steps = 5"))
	askHelper(s.caller).is(201, "error_code", "step_limit_exceeded")
}

func TestTasksRunInSequenceAndEndByFinishing(t *testing.T) {
	model := teamModel(t, map[string][]string{
		"root":   {calls("worker", `{"request":"add"}`, "talker", `{"request":"talk"}`, "worker", `{}`), says("ok")},
		"worker": {calls("finish_task", `{"result":5}`), calls("finish_task", `{"result":"5"}`)},
		"talker": {says("Which one?"), says("No idea.")},
	})
	s := start(t, hosting(model, "temperature = 1\n"+teamConfig(t, teamAgent("root", "chat", nil, "worker", "talker"),
		teamAgent("worker", "task", obj{"model": "other", "temperature": 0, "maxOutputTokens": 7}), teamAgent("talker", "task", nil))))
	run := askHelper(s.caller).is(201, "output.text", "ok")
	equal(t, streamedText(s.caller, run), "ok")
	requests, order := requestsBySpeaker(model)
	equal(t, order, "root worker worker talker talker root")
	equal(t, offeredTools(requests["root"][0])+", "+offeredTools(requests["worker"][0]), "worker talker, finish_task")
	equal(t, requests["worker"][0].Get("[model,temperature,max_tokens,messages.#,messages.1.content]").Raw, `["other",0,7,2,"add"]`)
	contains(t, toolResultsIn(requests["worker"][1]), `{"error":"result is required`)
	contains(t, lastMessage(requests["talker"][1].Result).Raw, "Call finish_task")
	equal(t, toolResultsIn(requests["root"][1]), `{"result":"5"} {"result":"No idea."} {"error":"request is required: what the agent is to do, as text"}`)
}

func TestSingleTurnAgentsOverlapAndKeepToTheirOwnTools(t *testing.T) {
	first, second := newGate(t), newGate(t)
	tools, _ := mcpEndpoint(t, nil)
	model := teamModel(t, map[string][]string{
		"root": {calls("one", `{"request":"a"}`, "two", `{"request":"b"}`, "play", `{"text":"x"}`), says("ok")},
		"one":  {calls("play", playAt(first), "whoami", "{}", "two", `{"request":"c"}`), says("first")},
		"two":  {calls("play", playAt(second)), says("second")},
	})
	s := start(t, toolsAt(tools.url), hosting(model, teamConfig(t, teamAgent("root", "chat", nil, "one", "two"),
		teamAgent("one", "single_turn", mayCall("play")), teamAgent("two", "single_turn", mayCall("play", "whoami")))))
	run := s.startRun("helper", obj{"text": "hi"})
	await(t, first.reached, "one calls its tool")
	await(t, second.reached, "two calls its tool")
	first.open()
	second.open()
	s.ended(run).is(200, "output.text", "ok", "usage.input_tokens", "60")
	requests, _ := requestsBySpeaker(model)
	equal(t, joinedAt(requests["one"][0].Raw, "messages.#.content", "|"), "one|a")
	equal(t, strings.Count(toolResultsIn(requests["one"][1]), "there is no tool"), 2)
	contains(t, toolResultsIn(requests["root"][1]), `{"result":"first"} {"result":"second"} {"error":"there is no tool`)
	equal(t, fmt.Sprint(tools.toolCalls()), "[play play]")
}

func TestADeploymentsServersAreBoundFromVariables(t *testing.T) {
	bound, _ := mcpEndpoint(t, nil)
	named, _ := mcpEndpoint(t, nil)
	model, team := relaying(t, "Echo_Back", "{}"), teamConfig(t, teamAgent("root", "chat", mayCall("Echo_Back")))
	withNamed := hosting(model, team+"[mcp_servers.tools]\nurl = '"+named.url+"'")
	s := start(t, toolsAt(bound.url), withNamed)
	id := askHelper(s.caller).is(201, "output.text", `{"output":{}}`).at("agent_id")
	equal(t, (<-bound.calls).header.Get("Authorization"), "Bearer sesame")
	equal(t, len(named.calls), 0)
	lacks(t, s.get("/creator/agents/"+id).is(200).body, "sesame")

	askHelper(s.restart(withNamed).caller).is(201, "output.text", `{"output":{}}`)
	equal(t, len(named.toolCalls()), 1)
	latestRequest(bound)
	askHelper(start(t, hosting(model, team), patchbaytest.WithEnv(env{"TOOLS_URL": bound.url, "TOOLS_TOKEN": ""})).caller).is(201, "status", "success")
	equal(t, (<-bound.calls).header.Get("Authorization"), "")

	for _, c := range []struct {
		variables env
		cause     string
	}{
		{env{"TOOLS_TOKEN": ""}, "spec.mcpServers.0.endpointEnv: mcp_endpoint_env_missing: set TOOLS_URL"},
		{env{"TOOLS_URL": " ", "TOOLS_TOKEN": ""}, "endpointEnv: mcp_endpoint_env_missing"},
		{env{"TOOLS_URL": bound.url}, "tokenEnv: mcp_endpoint_env_missing: set TOOLS_TOKEN"},
		{env{"TOOLS_URL": "stdio:tools", "TOOLS_TOKEN": ""}, "endpointEnv: mcp_endpoint_invalid"},
		{env{"TOOLS_URL": strings.Replace(bound.url, "//", "//ada:sesame@", 1), "TOOLS_TOKEN": ""}, "endpointEnv: mcp_endpoint_invalid"},
		{env{"TOOLS_URL": bound.url, "TOOLS_TOKEN": "sesame\nopen"}, "tokenEnv: TOOLS_TOKEN"},
	} {
		_, err := patchbaytest.TryStart(t, hosting(model, team), patchbaytest.WithEnv(c.variables))
		contains(t, fmt.Sprint(err), c.cause)
		lacks(t, fmt.Sprint(err), "sesame")
	}
}

func TestSkillsAreListedAndLoadedFromTheirOwnFolders(t *testing.T) {
	root := folderOf(t, env{
		"tea/SKILL.md": "---\nname: tea\ndescription: Brewing.\n---\nBoil water.\n", "tea/notes/green.md": "80 degrees", "tea/swapped.md": "-",
		"tea/.env": "secret", "outside.txt": "secret",
	})
	outside, swapped := filepath.Join(root, "outside.txt"), filepath.Join(root, "tea", "swapped.md")
	equal(t, os.Symlink(outside, filepath.Join(root, "tea", "link.md")), nil)
	pairs := []string{"list_skills", "", "load_skill", `{"name":"tea"}`}
	for _, path := range []string{"notes/green.md", "../outside.txt", outside, "link.md", ".env", "swapped.md"} {
		pairs = append(pairs, "load_skill_resource", asJSON(obj{"skill_name": "tea", "resource_path": path}))
	}
	pairs = append(pairs, "load_skill_resource", `{"skill_name":".","resource_path":"outside.txt"}`)
	model := replying(t, calls(pairs...), says("ok"))
	skilled := func(preload string) *site {
		return start(t, hosting(model, teamConfig(t, teamAgent("root", "chat", obj{
			"skills": obj{"root": root, "preload": preload}, "tools": obj{"allow": obj{"skilltoolset": []string{"load_skill", "list_skills", "load_skill_resource"}}},
		}))))
	}
	s := skilled("frontmatter")
	equal(t, cmp.Or(os.Remove(swapped), os.Symlink("../outside.txt", swapped)), nil)
	askHelper(s.caller).is(201, "output.text", "ok")
	request := latestRequest(model)
	contains(t, request.Get("messages.0.content").Str, "- tea: Brewing.")
	lacks(t, request.Get("messages.0.content").Str, "Boil")
	contains(t, toolResultsIn(request), `{"output":[{"name":"tea","description":"Brewing."}]} `+
		`{"output":{"name":"tea","description":"Brewing.","instructions":"Boil water.","resources":["notes/green.md","swapped.md"]}} {"output":"80 degrees"}`)
	equal(t, strings.Count(toolResultsIn(request), `{"error"`), 6)
	lacks(t, request.Raw, "secret")

	askHelper(skilled("complete").caller).is(201)
	contains(t, latestRequest(model).Get("messages.0.content").Str, "Boil water.")
}
