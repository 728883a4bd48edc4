package agui

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// agentName keeps from the caller the name of an agent that it may not know of.
func (t *translator) agentName(id string) string {
	if target, err := t.Agents.Visible(context.Background(), t.caller, id); err == nil {
		return target.Slug
	}
	return ""
}

func (t *translator) finishWith(how *outcome, result map[string]any) {
	t.send(event{Type: "RUN_FINISHED", ThreadID: t.ThreadID, RunID: t.RunID, Outcome: how, Result: result, Usage: t.usage})
}

func (t *translator) interrupt() {
	t.unmute()
	t.endAll(event{Type: "SUBAGENT_FINISHED", Outcome: &outcome{Type: "suspended"}})
	how := &outcome{Type: "interrupt"}
	for _, a := range t.approvals {
		how.Interrupts = append(how.Interrupts, interrupt{
			ID: a.ApprovalID, Reason: "tool_call", Message: run.Question(a.Tool, a.Arguments), CallID: a.CallID,
			Subagent:       cmp.Or(t.openCalls[a.CallID.String()], &t.own).id(),
			ResponseSchema: jsontext.Value(consentSchema), ExpiresAt: a.ExpiresAt,
		})
	}
	t.finishWith(how, nil)
}

// likiCodes are liki-agent-runtime's names for the engine's own codes.
var likiCodes = map[string]string{run.CodeTimeout: hosted.CodeTimeout, run.CodeResultUnknown: "runtime_interrupted", run.CodeInternal: hosted.CodeFailed}

func (t *translator) fail(code, message string) {
	if t.endUser != "" {
		code = cmp.Or(likiCodes[code], code)
	}
	t.unmute()
	message = cmp.Or(message, code)
	t.endAll(event{Type: "SUBAGENT_ERROR", Code: code, Message: message})
	t.send(event{Type: "RUN_ERROR", Code: code, Message: message, Usage: t.usage})
}

func (t *translator) finish() {
	output := run.Answer(t.run.Output)
	answer := payload.Open(output).FirstText("text", "answer", "summary", "message", "content")
	switch state := t.run.State(); {
	case state == store.TaskCanceled:
		t.unmute()
		t.endAll(event{Type: "SUBAGENT_ERROR", Message: "the run was canceled"})
		t.finishWith(&outcome{Type: "cancelled"}, nil)
	case t.run.Status != store.Success:
		t.fail(t.run.ErrorCode, t.run.ErrorMessage)
	case state == store.TaskFailed || state == store.TaskRejected:
		t.fail(run.CodeAgentError, cmp.Or(answer, "the agent left its task as "+state))
	default:
		t.succeed(output, answer)
	}
}

func (t *translator) succeed(output jsontext.Value, answer string) {
	t.unmute()
	t.endAll(event{Type: "SUBAGENT_FINISHED"})
	calls := t.clientCalls()
	closing := answer
	if answer == "" && t.own.said.Len() == 0 && calls == nil {
		closing = string(payload.Encode(payload.Open(output).Without(run.SharedIDs()...)))
	}
	if !strings.HasSuffix(withoutSpace(t.own.said.String()), withoutSpace(closing)) {
		t.say(&t.own, closing)
		t.endMessage(&t.own)
	}
	how := &outcome{Type: "success"}
	for _, c := range calls {
		if text, isText := payload.String(c.Arguments); isText { // as models write them
			c.Arguments = jsontext.Value(text)
		}
		c.ID = t.alias(cmp.Or(c.ID, t.newID()))
		t.call(&t.own, &run.Activity{CallID: c.ID, Name: c.Name, Arguments: c.Arguments}) // a worker may have shown it already
		if t.openCalls[c.ID] != nil && !slices.Contains(how.PendingCalls, c.ID) {
			how.PendingCalls = append(how.PendingCalls, c.ID)
		}
	}
	if run.AsksForInput(t.run.TaskState) {
		how = &outcome{Type: "interrupt", Interrupts: []interrupt{{ID: t.run.ID, Reason: t.run.TaskState, Message: answer}}}
	}
	result := map[string]any{"answer": answer, "output": output}
	if t.definition != nil {
		result["definition"], result["output"] = t.definition, nil
		if data := payload.Open(output).Get("data"); data != nil {
			result["output"] = data
		}
	}
	t.finishWith(how, result)
}

// withoutSpace lets an answer match its pieces however they were joined.
func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }

// clientCalls are those in the output that name one of the client's tools. A hosted agent has checked
// its own against the request that began the run, which a resume need not repeat.
func (t *translator) clientCalls() (calls []run.ClientCall) {
	for item := range payload.Elements(payload.Open(t.run.Output).Get(run.ToolCallsMember)) {
		var c run.ClientCall
		isCalled := func(tool hosted.ToolSpec) bool { return tool.Name == c.Name }
		if json.Unmarshal(item, &c, payload.Lenient) == nil && (t.run.Mode == hosted.Mode || slices.ContainsFunc(t.client.Tools, isCalled)) {
			calls = append(calls, c)
		}
	}
	return calls
}
