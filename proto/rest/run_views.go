package rest

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/dispatch"
	"patchbay/app/run"
	"patchbay/store"
)

// RunState is what a run shows both alone and in a list.
type RunState struct {
	RunID          store.ID `json:"run_id"`
	AgentID        store.ID `json:"agent_id"`
	AgentSlug      string   `json:"agent_slug"`
	AgentName      string   `json:"agent_name"`
	ConnectionMode string   `json:"agent_connection_mode"`
	Status         string   `json:"status"`
	ErrorCode      string   `json:"error_code,omitzero"`
	Source         string   `json:"source"`

	StartedAt  store.Time `json:"started_at"`
	FinishedAt store.Time `json:"finished_at,omitzero"`
	DurationMS int64      `json:"duration_ms"`

	DispatchState   string     `json:"dispatch_state"`
	AttemptCount    int        `json:"attempt_count"`
	MaxAttempts     int        `json:"max_attempts"`
	NextAttemptAt   store.Time `json:"next_attempt_at,omitzero"`
	LatestAttemptID store.ID   `json:"latest_attempt_id,omitzero"`
	ActiveAttemptID store.ID   `json:"active_attempt_id,omitzero"`
	Transport       string     `json:"runtime_transport,omitzero"`
	TransportReason string     `json:"runtime_transport_reason,omitzero"`
	DeadLetteredAt  store.Time `json:"dead_lettered_at,omitzero"`

	CancelState          string     `json:"cancel_state,omitzero"`
	CancelRequestedAt    store.Time `json:"cancel_requested_at,omitzero"`
	CancelAcknowledgedAt store.Time `json:"cancel_acknowledged_at,omitzero"`
	CancelReason         string     `json:"cancel_reason,omitzero"`

	Usage store.TokenUsage `json:"usage,omitzero"`

	TaskState     string   `json:"task_state,omitzero"`
	ReplyTo       store.ID `json:"reply_to,omitzero"`
	ReplayOfRunID store.ID `json:"replay_of_run_id,omitzero"`
	ParentRunID   store.ID `json:"parent_run_id,omitzero"`
	ContractID    string   `json:"runtime_contract_id"`
	CostCents     int      `json:"cost_cents"` // nothing is charged
}

func runStateView(r *store.Run, agent *store.Agent) RunState {
	view := RunState{
		RunID: r.ID, AgentID: r.AgentID, AgentSlug: agent.Slug, AgentName: agent.Name, ConnectionMode: r.Mode,
		Status: r.Status, ErrorCode: r.ErrorCode, Source: r.Source, StartedAt: r.CreatedAt, FinishedAt: r.FinishedAt, DurationMS: r.DurationMS,
		DispatchState: r.Dispatch, AttemptCount: r.Attempts, MaxAttempts: r.MaxAttempts, NextAttemptAt: r.NextAttemptAt,
		ReplayOfRunID: r.ReplayOf, ParentRunID: r.ParentID, ContractID: dispatch.ContractID,
		Usage: r.Tokens, TaskState: r.TaskState, ReplyTo: r.ReplyTo, Transport: r.Transport, TransportReason: r.TransportReason,
	}
	if r.Attempts > 0 {
		view.LatestAttemptID = cmp.Or(r.AttemptID, r.ID.Derive("attempt", r.Attempts))
	}
	switch {
	case r.Dispatch == store.Executing:
		view.ActiveAttemptID = view.LatestAttemptID
	case r.Dispatch == store.DeadLetter:
		view.DeadLetteredAt = r.FinishedAt
	case r.Status == store.Canceled:
		view.CancelState, view.CancelReason, view.CancelRequestedAt = r.CancelState, r.ErrorMessage, r.FinishedAt
		if r.CancelState != store.CancelRequested && r.CancelState != store.CancelUnconfirmed {
			view.CancelAcknowledgedAt = r.CancelStateAt
		}
	}
	return view
}

// Run is one run, whole.
type Run struct {
	RunState
	Input         jsontext.Value     `json:"input,omitzero"`
	Output        jsontext.Value     `json:"output,omitzero"`
	ErrorMessage  string             `json:"error_message,omitzero"`
	Replayed      bool               `json:"replayed"`
	CallerAgentID store.ID           `json:"caller_agent_id,omitzero"`
	Context       *run.PublicContext `json:"a2a_context,omitzero"`
	// Approvals are those that the run waits for.
	Approvals []Approval `json:"approvals,omitempty"`
	// TaskCallback is only in the answer to the request that made the run.
	TaskCallback *Callback `json:"task_callback,omitzero"`
}

// RunView shows a run.
func RunView(r *run.Run) *Run {
	view := &Run{RunState: runStateView(r.Run, r.Agent), Input: r.Input, Output: r.Output, ErrorMessage: r.ErrorMessage, Replayed: r.Replayed}
	if r.Callback != nil {
		view.TaskCallback = new(subscribedCallbackView(r.Callback))
	}
	if r.HideInput {
		view.Input = nil
	}
	if context := run.ContextOf(r.Run); context != nil {
		view.Context, view.CallerAgentID = &context.PublicContext, context.CallerAgentID
	}
	return view
}

// Summary is a run in a list.
type Summary struct {
	ID store.ID `json:"id"`
	RunState
}

func summaryView(r *run.Listed) Summary { return Summary{r.ID, runStateView(&r.Run, r.Agent)} }

// AgentName names an agent.
type AgentName struct {
	ID   store.ID `json:"id"`
	Slug string   `json:"slug"`
	Name string   `json:"name"`
}

func agentNameView(a *store.Agent) *AgentName {
	if a == nil {
		return nil
	}
	return &AgentName{a.ID, a.Slug, a.Name}
}

// CallRecord is a run in a list, with how it stands to the viewer and to other runs.
type CallRecord struct {
	Summary
	Direction   string       `json:"direction"`
	Relation    string       `json:"relation"`
	TargetAgent *AgentName   `json:"target_agent"`
	CallerAgent *AgentName   `json:"caller_agent,omitzero"`
	ChildCount  int          `json:"child_count"`
	CallID      string       `json:"call_id"`
	Context     *CallContext `json:"a2a_context,omitzero"`
}

// CallContext is a call record's place in its conversation.
type CallContext struct {
	run.PublicContext
	SessionID string `json:"session_id"`
	CallID    string `json:"call_id"`
}

func callRecordView(r *run.Listed) CallRecord {
	view := CallRecord{
		Summary: summaryView(r), Direction: run.Received, Relation: store.Direct,
		TargetAgent: agentNameView(r.Agent), CallerAgent: agentNameView(r.CallerAgent), ChildCount: r.Children, CallID: r.ID.String(),
	}
	if r.Made && r.Received {
		view.Direction = "both"
	} else if r.Made {
		view.Direction = run.Made
	}
	if !r.ParentID.IsZero() {
		view.Relation = store.Child
	} else if r.Children > 0 {
		view.Relation = store.Parent
	}
	if context := run.ContextOf(&r.Run); context != nil {
		view.CallID = cmp.Or(context.ProtocolTaskID, view.CallID)
		view.Context = &CallContext{context.PublicContext, context.RootContextID, view.CallID}
	}
	return view
}
