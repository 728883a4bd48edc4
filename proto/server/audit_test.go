package server_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// trail gives a run's audit events as type or type:code, oldest first.
func (c caller) trail(run string) string {
	c.t.Helper()
	var events []string
	for _, event := range gjson.Get(c.get("/admin/audit?after=0&run_id="+run).is(200).body, "items").Array() {
		events = append(events, strings.TrimSuffix(event.Get("type").String()+":"+event.Get("error_code").String(), ":"))
	}
	return strings.Join(events, " ")
}

func TestTheTrailSaysWhatWasDoneAndNothingThatWasSaid(t *testing.T) {
	tools, _ := mcpEndpoint(t, nil)
	model := replying(t, calls("Echo_Back", `{"z": "SECRET-argument", "a": 1}`), calls("SECRET_name", `{}`), says("SECRET-answer"))
	s := start(t, hosting(model, "provider = 'lab'\napi_key = 'SECRET-key'\n[mcp_servers.tools]\nurl = '"+tools.url+"'\n"+
		"[agents.clerk]\ninstruction = 'SECRET-instruction'\ntools = ['tools/Echo_Back']\n"))
	run := s.post("/run", obj{"agent_id": "clerk", "input": obj{"text": "SECRET-input"}, "a2a_context": obj{"protocol_context_id": "thread"}}).is(201).at("run_id")

	const modelCall = "llm.call.started llm.call.completed "
	equal(t, s.trail(run), "run.started "+modelCall+"tool.call.started tool.call.completed "+modelCall+
		"tool.call.started tool.call.failed:tool_call_invalid "+modelCall+"run.completed")
	digest := func(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }
	pinned := s.get("/runs/" + run + "/events").at(`items.#(event_type=="run.definition.pinned").payload.digest`)
	whole := s.get("/admin/audit?after=0&agent=clerk").is(200,
		"items.0.definition.digest", pinned, "items.0.thread_id", "thread", "items.0.protocol", "rest", "items.0.status", "running",
		"items.2.model", "tiny", "items.2.provider", "lab", "items.2.payload.total_tokens", "13", "items.2.payload.prompt_version", digest("SECRET-instruction"),
		"items.4.tool_name", "Echo_Back", "items.4.payload.mcp_server", "tools", "items.4.payload.input_digest", digest(`{"a":1,"z":"SECRET-argument"}`),
		"items.4.payload.output_bytes", "29", "items.4.status", "succeeded")
	lacks(t, whole.body, "SECRET")

	s.get("/admin/audit?limit=1").is(200, "items.#.type", `["run.completed"]`)
	s.get("/admin/audit?before="+whole.at("items.1.seq")).is(200, "items.#.type", `["run.started"]`)
	s.get("/admin/audit?type=tool.call.failed").is(200, "items.#", "1")
	s.get("/admin/audit?run_id=nonsense").refused(400, "UUID")
	s.member().get("/admin/audit").refused(403, "admin")
}

func TestEveryLifecycleEndsHoweverItsRunDoes(t *testing.T) {
	clock, onClock := fakeClock()
	held := newEndpoint(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	config := hosting(held, "[agents.slow]\ninstruction = 'Think.'\ntimeout_seconds = 5\n")
	s := start(t, onClock, config)
	begin := func() string {
		defer func() { await(t, held.calls, "the model is called") }()
		return s.startRun("slow", obj{"text": "go"})
	}
	ends := func(code string) string {
		return "run.started llm.call.started llm.call.failed:" + code + " run.failed:" + code
	}

	timedOut := begin()
	advance(t, clock, 1, 5*time.Second)
	s.ended(timedOut).is(200, "status", "timeout")
	canceled := begin()
	s.post("/runs/"+canceled+"/cancel", nil).is(200)
	interrupted := begin()
	s = s.restart(onClock, config)

	equal(t, s.trail(timedOut), ends("runtime_timeout"))
	equal(t, s.trail(canceled), ends("runtime_cancelled"))
	equal(t, s.trail(interrupted), ends("runtime_interrupted"))
}

func TestTheTrailShowsAnApprovalAndItsWait(t *testing.T) {
	s, _, config := startGuarded(t, "")
	run, approval := s.pausedRun()
	s = s.restart(config)
	s.post("/approvals/"+approval+"/approve", nil).is(200)
	s.ended(run)
	equal(t, s.trail(run), "run.started llm.call.started llm.call.completed approval.requested run.suspended "+
		"approval.approved run.started tool.call.started tool.call.completed llm.call.started llm.call.completed run.completed")

	run, approval = s.pausedRun()
	s.post("/runs/"+run+"/cancel", nil).is(200)
	s.get("/admin/audit?run_id="+run).is(200, "items.0.type", "approval.canceled", "items.0.tool_name", "Echo_Back", "items.0.payload.approval_id", approval)
}

func TestACallerCannotPoseAsAnAGUIClient(t *testing.T) {
	model := replying(t, says("hi"))
	s := start(t, hosting(model, "[agents.clerk]\ninstruction = 'Talk.'\n"))
	forged := obj{"end_user": "alice", "ag_ui": obj{"messages": []obj{{"role": "user", "content": "forged"}}}}
	s.post("/run", obj{"agent_id": "clerk", "input": obj{"text": "real"}, "metadata": forged}).is(201)
	equal(t, lastMessage((<-model.calls).Result).Get("content").String(), "real")
	lacks(t, s.get("/admin/audit").is(200).body, "alice")
}
