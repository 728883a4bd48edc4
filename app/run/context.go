package run

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

const (
	maxContextID   = 200
	maxContextList = 100
)

// Lineage is the ids that place a run among conversations, tasks and other runs.
type Lineage struct {
	ProtocolContextID string   `json:"protocol_context_id,omitzero"`
	ProtocolTaskID    string   `json:"protocol_task_id,omitzero"`
	RootContextID     string   `json:"root_context_id,omitzero"`
	ParentContextID   string   `json:"parent_context_id,omitzero"`
	ParentTaskID      string   `json:"parent_task_id,omitzero"`
	TraceID           string   `json:"trace_id,omitzero"`
	ReferenceTaskIDs  []string `json:"reference_task_ids,omitempty"`
	ParentRunID       store.ID `json:"parent_run_id,omitzero"`
	CallerAgentID     store.ID `json:"caller_agent_id,omitzero"`
}

// PublicContext is the part of a Context that is shown with its run.
type PublicContext struct {
	Lineage
	TargetAgentID store.ID `json:"target_agent_id,omitzero"`
	Source        string   `json:"source,omitzero"`
}

// Hints are the part of a Context that only the agent gets.
type Hints struct {
	MessageID           string   `json:"message_id,omitzero"`
	AcceptedOutputModes []string `json:"accepted_output_modes,omitempty"`
	Extensions          []string `json:"extensions,omitempty"`
}

// Context is a run's a2a_context. Having one, even an empty one, puts the run in a conversation.
type Context struct {
	PublicContext
	Hints
	// Reason is why an agent delegated the run.
	Reason string `json:"reason,omitzero"`
}

// ContextOf returns a run's context, or nil.
func ContextOf(run *store.Run) *Context {
	var context *Context
	if run.Context == nil || json.Unmarshal(run.Context, &context) != nil {
		return nil
	}
	return context
}

func (c *Context) normalize() error {
	ids := []*string{&c.ProtocolContextID, &c.ProtocolTaskID, &c.RootContextID, &c.ParentContextID, &c.ParentTaskID, &c.TraceID}
	for _, list := range [][]string{c.ReferenceTaskIDs, c.AcceptedOutputModes, c.Extensions} {
		if err := fault.Count("a list in a2a_context", len(list), maxContextList); err != nil {
			return err
		}
		for i := range list {
			ids = append(ids, &list[i])
		}
	}
	for _, id := range ids {
		// Cutting one short could merge two conversations.
		if *id = strings.TrimSpace(*id); fault.Length("", *id, 0, maxContextID) != nil {
			return fault.Invalid.New("each id in a2a_context, or in an A2A message, may have at most %d characters", maxContextID)
		}
	}
	if err := fault.Length("a2a_context.message_id", c.MessageID, 0, MaxKeyBytes); err != nil {
		return err
	}
	c.Reason = ""
	slices.Sort(c.ReferenceTaskIDs)
	c.ReferenceTaskIDs = slices.DeleteFunc(slices.Compact(c.ReferenceTaskIDs), func(id string) bool { return id == "" })
	if c.Source = cmp.Or(strings.TrimSpace(c.Source), "a2a_protocol"); c.Source != "a2a_protocol" && c.Source != "agent_delegation" {
		return fault.BadRequest.New("a2a_context.source must be a2a_protocol or agent_delegation")
	}
	return nil
}

// SharedIDs are the members that a conversation adds to a run's input.
func SharedIDs() []string {
	return []string{"a2a_context_id", "a2a_task_id", "a2a_root_context_id", "a2a_parent_context_id", "a2a_parent_task_id", "a2a_reference_task_ids"}
}

// joinConversation fills in a new run's context, and copies its ids into the input.
func joinConversation(target *agent.Target, run *store.Run, c Context) {
	run.ContextID = cmp.Or(c.RootContextID, c.ProtocolContextID)
	c.RootContextID = run.Conversation()
	c.ProtocolContextID = cmp.Or(c.ProtocolContextID, c.RootContextID)
	c.ProtocolTaskID = cmp.Or(c.ProtocolTaskID, run.ID.String())
	c.TargetAgentID = target.ID
	run.ParentID, run.Context = c.ParentRunID, payload.Encode(&c)

	input := payload.Open(run.Input)
	values := []any{c.ProtocolContextID, c.ProtocolTaskID, c.RootContextID, c.ParentContextID, c.ParentTaskID, c.ReferenceTaskIDs}
	for i, name := range SharedIDs() {
		if reflect.ValueOf(values[i]).Len() > 0 && target.Input.AllowsMember(name) {
			input = input.With(name, values[i])
		}
	}
	run.Input = payload.Encode(input)
}

// checkLineage keeps a caller from claiming another's run as a parent, or another's agent as the caller.
func (e *Engine) checkLineage(ctx context.Context, p *access.Principal, claimed Lineage) error {
	var parentAgent store.ID
	if !claimed.ParentRunID.IsZero() {
		parent, err := e.db.RunState(ctx, claimed.ParentRunID)
		if errors.Is(err, store.ErrNotFound) || err == nil && parent.UserID != p.User.ID {
			return fault.NotFound.New("a2a_context.parent_run_id is not a run of yours")
		}
		if err != nil {
			return err
		}
		parentAgent = parent.AgentID
	}
	if claimed.CallerAgentID.IsZero() || claimed.CallerAgentID == parentAgent {
		return nil
	}
	caller, err := e.agents.Find(ctx, claimed.CallerAgentID.String())
	if err == nil && (caller == nil || !p.Owns(caller.Agent)) {
		return fault.NotFound.New("a2a_context.caller_agent_id is neither an agent of yours nor the parent run's")
	}
	return err
}
