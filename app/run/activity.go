package run

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/store"
)

// The types of event that tell how an agent works. A hosted agent sends them all, and a worker may send the first five.
const (
	EventToolCalled       = "run.tool.called"
	EventToolReturned     = "run.tool.returned"
	EventSubagentStarted  = "run.subagent.started"
	EventSubagentDelta    = "run.subagent.delta"
	EventSubagentFinished = "run.subagent.finished"

	EventDefinition        = "run.definition.pinned"
	EventModelCalled       = "run.model.called"
	EventApprovalRequested = "run.approval.requested"
	EventApprovalResolved  = "run.approval.resolved"
)

// Activity is the payload of the events about tools and sub-agents. Each has the members that it needs.
type Activity struct {
	// SubagentID names the sub-agent that the event is of or about. It is empty for the run's own agent.
	SubagentID       string `json:"subagent_id,omitzero"`
	ParentSubagentID string `json:"parent_subagent_id,omitzero"`
	CallID           string `json:"call_id,omitzero"`
	Name             string `json:"name,omitzero"`
	Description      string `json:"about,omitzero"`
	Server           string `json:"server,omitzero"`
	Delta            string `json:"delta,omitzero"`

	Arguments jsontext.Value `json:"arguments,omitzero"`
	Result    jsontext.Value `json:"result,omitzero"`
	IsError   bool           `json:"is_error,omitzero"`
}

// ModelCall is the payload of EventModelCalled. Its tokens are added to the run's.
type ModelCall struct {
	Agent    string `json:"agent"`
	Provider string `json:"provider,omitzero"`
	Model    string `json:"model"`
	store.TokenUsage
	DurationMS int64 `json:"duration_ms"`
}

func usageOf(event store.Event) store.TokenUsage {
	var call ModelCall
	if event.Type == EventModelCalled {
		_ = json.Unmarshal(event.Payload, &call) // only the server writes it
	}
	return call.TokenUsage
}

// ProtocolAGUI marks a run that an AG-UI client started.
const ProtocolAGUI = "ag_ui"

// ClientMember is where a run's metadata has what an AG-UI client sent.
const ClientMember = "ag_ui"

// ToolCallsMember is where an output asks that client to call its own tools.
const ToolCallsMember = "tool_calls"

// ClientCall is one item of ToolCallsMember.
type ClientCall struct {
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
}

// EndUserMember is where a run's metadata may name the person for whom a shared credential acts.
const EndUserMember = "end_user"
