package server_test

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/tidwall/gjson"

	"patchbay/app/config"
	"patchbay/proto/patchbaytest"
)

const runtimeToken = "the-runtime's-token"

// writeSolo writes a deployment of one agent, with more members, and returns its manifest's path.
func writeSolo(t *testing.T, dir, instruction string, servers []obj, more obj) string {
	only := obj{"name": "solo", "version": "2.0", "description": "Works alone.", "mode": "chat", "instruction": obj{"path": "solo.md"}}
	maps.Copy(only, more)
	for name, text := range (env{
		"solo.md": instruction, "out.json": `{"type":"object","properties":{"say":{"type":"string"}}}`,
		"deployment.json": asJSON(obj{"metadata": obj{"name": "lone", "version": "1"}, "spec": obj{"mcpServers": servers, "agents": []obj{only}}}),
	}) {
		equal(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600), nil)
	}
	return filepath.Join(dir, "deployment.json")
}

func likiEnv(manifest string, model *endpoint, more env) env {
	variables := env{
		"LIKI_AGENT_RUNTIME_DEPLOYMENT_FILE": manifest, "LIKI_AGENT_RUNTIME_INTERNAL_TOKEN": runtimeToken,
		"LIKI_LLM_BASE_URL": model.url + "/v1", "LIKI_LLM_MODEL": "tiny", "LIKI_LLM_PROVIDER": "lab",
	}
	maps.Copy(variables, more)
	return variables
}

func likiInput(runID, text string) obj {
	return obj{"threadId": "thread", "runId": runID, "messages": []obj{{"id": "1", "role": "user", "content": text}}}
}

// lastEvent is that of an AG-UI stream.
func (r reply) lastEvent() reply {
	r.t.Helper()
	r.is(200)
	r.body = r.body[strings.LastIndex(r.body, "data: ")+len("data: "):]
	return r
}

func TestADeploymentIsServedFromTheRuntimesVariablesAlone(t *testing.T) {
	tools, _ := mcpEndpoint(t, nil)
	model := relaying(t, "Echo_Back", `{"a":1}`)
	manifest := writeSolo(t, t.TempDir(), "HIDDEN instruction", []obj{{"name": "kit", "endpointEnv": "LIKI_MCP_KIT_URL", "tokenEnv": "LIKI_MCP_KIT_TOKEN"}},
		obj{"tools": obj{"allow": obj{"kit": []string{"Echo_Back"}}}})
	s := start(t, patchbaytest.WithEnv(likiEnv(manifest, model, env{"LIKI_MCP_KIT_URL": tools.url, "LIKI_MCP_KIT_TOKEN": "kit-token"})))
	anyone, backend := s.as(""), s.as(runtimeToken)

	anyone.get("//readyz").is(200, "status", "ready")
	equal(t, (<-tools.calls).header.Get("Authorization"), "Bearer kit-token")
	anyone.get("//version").is(200, "service", "patchbay", "protocols.a2a", "1.0")
	lacks(t, anyone.get("//.well-known/agent-card.json").is(200, "name", "solo", "version", "2.0",
		"skills.0.tags", `["adk:llm-agent","mode:chat","entrypoint","tool:kit/Echo_Back"]`).body, "HIDDEN")

	user := backend.with("X-Liki-User-ID", "u-7")
	finished := user.post("//ag-ui", likiInput("r1", "go")).lastEvent().is(200, "type", "RUN_FINISHED", "runId", "r1",
		"result.answer", `{"output":{"a":1}}`, "result.definition.name", "lone")
	equal(t, gjson.Get(finished.body, "result.output").Raw, "null")
	equal(t, (<-model.calls).Get("temperature").Raw, "0.2")
	s.get("/admin/audit").is(200, "items.0.end_user", "u-7", "items.0.protocol", "ag_ui", "items.0.thread_id", "thread")
	for _, text := range []string{"go", "other"} {
		user.post("//ag-ui", likiInput("r1", text)).is(409, "code", "run_id_conflict")
	}
	user.post("//ag-ui", "{").is(400, "code", "invalid_agui_request")

	card, err := agentcard.NewResolver(anyone.httpClient()).Resolve(t.Context(), s.URL)
	equal(t, err, nil)
	client, err := a2aclient.NewFromCard(t.Context(), card, a2aclient.WithJSONRPCTransport(backend.httpClient()))
	equal(t, err, nil)
	request := saying("go")
	for range 2 { // nothing is kept by which to know a repeat
		result, err := client.SendMessage(t.Context(), request)
		equal(t, err, nil)
		equal(t, result.(*a2a.Task).Artifacts[0].Parts[0].Text(), `{"output":{"a":1}}`)
	}

	backend.get("/runs").is(401)
	s = s.restart(patchbaytest.WithEnv(likiEnv(manifest, model, env{"LIKI_MCP_KIT_URL": newEndpoint(t, answering(500, "", "")).url, "LIKI_MCP_KIT_TOKEN": "x"})))
	s.get("//readyz").is(503, "status", "unavailable", "dependencies", `["mcp:kit"]`)
	s.as(runtimeToken).with("X-Liki-User-ID", "u-8").post("//ag-ui", likiInput("r1", "go")).is(409, "code", "run_id_conflict")
}

func TestAStructuredDeploymentAnswersWithItsObject(t *testing.T) {
	model := replying(t, says(`{"say": "hi", "n": 9007199254740993}`))
	manifest := writeSolo(t, t.TempDir(), "Sort.", nil, obj{"output": obj{"schema": obj{"path": "out.json"}, "textPointer": "/say"}})
	backend := start(t, patchbaytest.WithEnv(likiEnv(manifest, model, nil))).as(runtimeToken)
	backend.post("//a2a", envelope("SendMessage", message("go", nil))).is(200, "result.task.artifacts.0.parts.0.text", "hi",
		"result.task.artifacts.0.parts.1.data", `{"n":9007199254740993,"say":"hi"}`, "result.task.artifacts.0.parts.1.mediaType", "application/json")
	equal(t, (<-model.calls).Get("response_format.type").String(), "json_object")
	backend.with("X-Liki-User-ID", "u").post("//ag-ui", likiInput("", "go")).lastEvent().is(200, "result.output.say", "hi", "result.answer", "hi")
}

func TestTheRuntimesTokenCannotBeGuessedAt(t *testing.T) {
	clock, onClock := fakeClock()
	s := start(t, onClock, patchbaytest.WithEnv(likiEnv(writeSolo(t, t.TempDir(), "Talk.", nil, nil), replying(t, says("hi")), nil)))
	send := func(token string) reply {
		return s.as(token).post("//a2a", envelope("SendMessage", message("go", nil)))
	}
	guess := func(times int) {
		for range times {
			equal(t, send("wrong").is(401, "code", "unauthorized", "status", "401").header.Get("Content-Type"), "application/problem+json")
		}
	}
	s.as(runtimeToken).post("//ag-ui", likiInput("r", "go")).is(401, "code", "identity_required")
	guess(9)
	send(runtimeToken).is(200)
	send(s.AdminToken).is(401)
	guess(9)
	equal(t, send(runtimeToken).is(429, "code", "rate_limited").header.Get("Retry-After"), "60")
	clock.Advance(time.Minute)
	send(runtimeToken).is(200, "result.task.status.state", "TASK_STATE_COMPLETED")
}

func TestAnEmptyTokenOpensOnlyTheDeployment(t *testing.T) {
	variables := likiEnv(writeSolo(t, t.TempDir(), "Talk.", nil, nil), replying(t, says("hi")), env{"LIKI_AGENT_RUNTIME_INTERNAL_TOKEN": ""})
	s := start(t, patchbaytest.WithEnv(variables))
	other := s.run(s.addAgent(nil), obj{"text": "private"}).at("run_id")
	anyone := s.as("")
	anyone.post("//a2a", envelope("SendMessage", message("go", nil))).is(200, "result.task.artifacts.0.parts.0.text", "hi")
	anyone.post("//a2a", envelope("GetTask", obj{"id": other})).is(200, "error.code", "-32001")
	anyone.get("/runs").is(401)
	anyone.with("Origin", "https://other.example").post("//a2a", envelope("SendMessage", message("go", nil))).is(403)

	loaded, err := config.Load(config.Sources{Getenv: func(name string) string { return variables[name] }})
	equal(t, err, nil)
	equal(t, loaded.Listen, "127.0.0.1:8083")
}

func TestBadRuntimeVariablesAreRefusedByName(t *testing.T) {
	manifest, model := writeSolo(t, t.TempDir(), "Talk.", nil, nil), replying(t, says("hi"))
	for cause, variables := range map[string]env{
		"anyone could run the agent":           {"LIKI_AGENT_RUNTIME_INTERNAL_TOKEN": "", "LIKI_AGENT_RUNTIME_ADDR": ":8083"},
		"LIKI_LLM_MODEL is required":           {"LIKI_LLM_MODEL": ""},
		"LIKI_LLM_API_KEY is required in":      {"LIKI_ENV": "production"},
		"LIKI_LLM_BASE_URL must be https":      {"LIKI_ENV": "production", "LIKI_LLM_API_KEY": "key"},
		"LIKI_LLM_BASE_URL must be an http":    {"LIKI_LLM_BASE_URL": "http://user:word@localhost"},
		"LIKI_ENV must be one of":              {"LIKI_ENV": "staging"},
		"LIKI_AGENT_RUNTIME_TOPOLOGY must be":  {"LIKI_AGENT_RUNTIME_TOPOLOGY": "multi"},
		"LIKI_MAX_CONCURRENT_RUNS must be fro": {"LIKI_MAX_CONCURRENT_RUNS": "2000"},
		"LIKI_RUN_TIMEOUT_SECONDS must be a w": {"LIKI_RUN_TIMEOUT_SECONDS": "10s"},
		"LIKI_LLM_TEMPERATURE must be":         {"LIKI_LLM_TEMPERATURE": "warm"},
	} {
		all := likiEnv(manifest, model, variables)
		_, err := config.Load(config.Sources{Getenv: func(name string) string { return all[name] }})
		contains(t, fmt.Sprint(err), cause)
	}
	_, err := patchbaytest.TryStart(t, patchbaytest.WithEnv(likiEnv(manifest, model, env{"LIKI_LLM_STRUCTURED_OUTPUT": "json_schema"})))
	contains(t, fmt.Sprint(err), "structured_output_capability_invalid")
}

func TestTheDropInKeepsNothingThatWasSaid(t *testing.T) {
	clock, onClock := fakeClock()
	model := replying(t, says("SECRET-", "answer"))
	s := start(t, onClock, patchbaytest.WithEnv(likiEnv(writeSolo(t, t.TempDir(), "Talk.", nil, nil), model, nil)))
	backend, long := s.as(runtimeToken).with("X-Liki-User-ID", "u"), strings.Repeat("SECRET-input ", 2000)
	erased := func(run string) {
		t.Helper()
		lacks(t, s.get("/runs/"+run).is(200, "status", "success", "usage.output_tokens", "3").body+s.get("/runs/"+run+"/stream").is(200).body, "SECRET")
	}

	for _, method := range []string{"SendMessage", "SendStreamingMessage"} {
		contains(t, backend.post("//a2a", envelope(method, message(long, obj{"contextId": "same"}))).body, "SECRET-answer")
		erased(s.latestRun("deployment"))
		backend.post("//a2a", envelope("GetTask", obj{"id": s.latestRun("deployment")})).is(200, "error.code", "-32001")
		equal(t, (<-model.calls).Get("messages.#").Int(), 2)
	}
	contains(t, backend.post("//ag-ui", likiInput("r", long)).body, "SECRET-answer")
	erased(s.latestRun("deployment"))

	// An answer that nobody waited for can be fetched for a minute.
	later := s.startRun("deployment", obj{"text": long})
	s.ended(later).is(200, "output.text", "SECRET-answer")
	backend.post("//a2a", envelope("GetTask", obj{"id": later})).is(200, "error.code", "-32001")
	backend.post("//a2a", envelope("ListTasks", obj{})).is(200, "error.code", "-32004")
	s.until("/runs/"+later, "output", "{}", func() { clock.Advance(time.Minute) })
	erased(later)

	s.run("deployment", obj{"text": long}).is(201)
	equal(t, s.Stop(), nil)
	files, _ := filepath.Glob(filepath.Join(s.DataDir, "*"))
	for _, file := range files {
		content, _ := os.ReadFile(file)
		equal(t, bytes.Contains(content, []byte("SECRET")), false)
	}
}

func TestADropInRunHasNoHistoryAndNeverResumes(t *testing.T) {
	g := newGate(t)
	model := thinking(t, func(request gjson.Result) string {
		answer, _ := play(t.Context(), lastMessage(request).Get("content").String(), func(string) {})
		return says(answer)
	})
	variables := patchbaytest.WithEnv(likiEnv(writeSolo(t, t.TempDir(), "Talk.", nil, nil), model, env{"LIKI_MAX_CONCURRENT_RUNS": "1"}))
	s := start(t, variables)
	for range 2 {
		s.post("/run", obj{"agent_id": "deployment", "input": obj{"text": "hi"}, "a2a_context": obj{"protocol_context_id": "same"}}).is(201)
		equal(t, (<-model.calls).Get("messages.#").Int(), 2)
	}
	s.startRun("deployment", obj{"text": g.url})
	await(t, g.reached, "the model is called")
	queued := s.startRun("deployment", obj{"text": "later"})
	s = s.restart(variables)
	g.open()
	s.ended(queued).is(200, "status", "failed", "attempt_count", "0", "input", "{}")
}
