package run

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/store"
)

// Attempt is all that an agent may be told about a run.
type Attempt struct {
	Target *agent.Target
	RunID  store.ID
	Input  jsontext.Value
	// Message is what the input does not keep of an A2A message. IsReply means that the agent asked for this input.
	Message jsontext.Value
	IsReply bool
	// Caller lets a connector keep callers' sessions apart, and is not for the agent. It is zero for a check.
	Caller store.ID
	// Metadata is the caller's, less what could pass for ours, plus a pseudonym for the caller.
	Metadata payload.Object
	// Protocol and Method say how the run was started. They are empty for a check.
	Protocol, Method string
	// Context and Conversation are nil unless the run is in a conversation.
	Context      *Context
	Conversation *Conversation
	// Resumed is set if the attempt goes on after a Pause.
	Resumed *Resumption
	// Delegate runs another agent on this one's behalf, and waits for its end. It is nil for a check.
	Delegate func(context.Context, Delegation) (*ChildResult, error)
}

// CallInfo is the a2a object that an agent is sent.
type CallInfo struct {
	CurrentRunID store.ID `json:"current_run_id"`
	Protocol     string   `json:"protocol,omitzero"`
	Method       string   `json:"method,omitzero"`
	Lineage
	Hints
}

// CallInfo says how the run came about.
func (a *Attempt) CallInfo() *CallInfo {
	info := &CallInfo{CurrentRunID: a.RunID, Protocol: a.Protocol, Method: a.Method}
	if a.Context != nil {
		info.Lineage, info.Hints = a.Context.Lineage, a.Context.Hints
	}
	return info
}

// MetadataWithContext returns the metadata with, in a conversation, the history and the call's info.
func (a *Attempt) MetadataWithContext() payload.Object {
	if a.Context == nil {
		return a.Metadata
	}
	info := struct {
		*CallInfo
		ContextID string `json:"context_id"`
		TaskID    string `json:"task_id"`
	}{a.CallInfo(), a.Context.ProtocolContextID, a.Context.ProtocolTaskID}
	return slices.Clone(a.Metadata).With("conversation", a.Conversation).With("a2a", &info)
}

// Body returns the attempt as the JSON that an HTTP agent is sent.
func (a *Attempt) Body() jsontext.Value {
	info := a.CallInfo()
	return payload.Encode(&struct {
		Input         jsontext.Value `json:"input"`
		Metadata      payload.Object `json:"metadata"`
		RunID         store.ID       `json:"run_id"`
		A2A           *CallInfo      `json:"a2a"`
		Conversation  *Conversation  `json:"conversation,omitzero"`
		ParentRunID   store.ID       `json:"parent_run_id,omitzero"`
		CallerAgentID store.ID       `json:"caller_agent_id,omitzero"`
	}{a.Input, a.MetadataWithContext(), a.RunID, info, a.Conversation, info.ParentRunID, info.CallerAgentID})
}
