package run

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// maxChain is how many delegations may follow one another.
const maxChain = 8

// Delegation is an agent's request to run another.
type Delegation struct {
	// Agent is an id or a slug.
	Agent    string         `json:"target_agent_id"`
	Input    jsontext.Value `json:"input"`
	Metadata jsontext.Value `json:"metadata,omitzero"`
	Reason   string         `json:"reason,omitzero"`
	// IdempotencyKey belongs to the parent run, so a later attempt finds the same child.
	IdempotencyKey string `json:"-"`
}

// ChildResult is what an agent learns of a run that it delegated.
type ChildResult struct {
	RunID        store.ID       `json:"run_id"`
	Status       string         `json:"status"`
	Output       jsontext.Value `json:"output,omitzero"`
	ErrorCode    string         `json:"error_code,omitzero"`
	ErrorMessage string         `json:"error_message,omitzero"`
}

// Delegate starts a child of a running run. The right to run the target is that of the calling
// agent's owner, so an agent can do nothing with its caller's rights. The child is the caller's.
func (e *Engine) Delegate(ctx context.Context, parentID store.ID, d Delegation) (*Run, error) {
	parent, err := e.db.RunState(ctx, parentID)
	if err != nil {
		return nil, err
	}
	request := Request{
		Agent: d.Agent, Input: d.Input, Metadata: d.Metadata, IdempotencyKey: d.IdempotencyKey, Protocol: "runtime", Method: "call-agent",
		MustNotQueueForWorker: true, Source: parent.Source, parent: parent,
	}
	if err := cmp.Or(request.check(), request.checkKey(), fault.Length("reason", d.Reason, 0, 500)); err != nil {
		return nil, err
	}
	caller, err := e.agents.Target(ctx, parent.AgentID)
	if err != nil {
		return nil, err
	}
	owner := &access.Principal{}
	if owner.User, err = e.db.User(ctx, caller.OwnerID); err != nil {
		return nil, err
	}
	target, err := e.agents.Find(ctx, d.Agent)
	if err != nil || target == nil || !owner.Sees(target.Agent) {
		return nil, cmp.Or(err, agent.NotFound(d.Agent))
	}

	request.Context = childContext(parent, d.Reason)
	stored := request.stored(parent.ID, target.ID)
	if err := cmp.Or(checkPolicy(owner, target), e.checkChain(ctx, parent, target)); err != nil {
		return e.repeat(ctx, stored, err)
	}
	child, err := e.acceptOnce(ctx, owner, target, request, stored)
	if errors.Is(err, store.ErrStale) {
		return nil, fault.Conflict.New("the calling run has ended").WithCode("RUN_ALREADY_TERMINAL", nil)
	}
	return child, err
}

// AwaitChild is Delegate, and then waits so long for the child to end.
func (e *Engine) AwaitChild(ctx context.Context, parent store.ID, d Delegation, patience time.Duration) (*ChildResult, error) {
	child, err := e.Delegate(ctx, parent, d)
	if err != nil {
		return nil, err
	}
	err = e.await(ctx, child, patience, false)
	return &ChildResult{child.ID, child.Status, child.Output, child.ErrorCode, child.ErrorMessage}, err
}

func checkPolicy(owner *access.Principal, target *agent.Target) error {
	var refusal *fault.Error
	switch {
	case owner.User.DisabledAt != 0:
		refusal = fault.Forbidden.New("the calling agent's owner is disabled")
	case target.CallableBy == agent.CallableByNone, target.CallableBy == agent.CallableBySameOwner && !owner.Owns(target.Agent):
		refusal = fault.Forbidden.New("the callable_by of %q is %s, so this agent may not call it", target.Slug, target.CallableBy)
	default:
		return nil
	}
	return refusal.WithCode("PERMISSION_DENIED", nil)
}

func (e *Engine) checkChain(ctx context.Context, ancestor *store.Run, target *agent.Target) (err error) {
	for length := 1; err == nil; length++ {
		switch {
		case ancestor.AgentID == target.ID:
			return fault.Invalid.New("%q is already in this chain of calls, which may have no cycle", target.Slug)
		case length > maxChain:
			return fault.Invalid.New("a chain of calls may be at most %d deep", maxChain)
		case !ancestor.Delegated:
			return nil
		}
		ancestor, err = e.db.RunState(ctx, ancestor.ParentID)
	}
	return err
}

func childContext(parent *store.Run, reason string) *Context {
	inherited := cmp.Or(ContextOf(parent), &Context{})
	task := protocolTaskID(parent)
	return &Context{Reason: reason, PublicContext: PublicContext{Source: "agent_delegation", Lineage: Lineage{
		ProtocolContextID: inherited.ProtocolContextID, ParentContextID: inherited.ProtocolContextID,
		RootContextID: parent.Conversation(), TraceID: inherited.TraceID,
		ParentTaskID: task, ReferenceTaskIDs: []string{task}, ParentRunID: parent.ID, CallerAgentID: parent.AgentID,
	}}}
}

// BillingMode is what OpenLinker's clients expect of a delegation. Nothing is charged.
const BillingMode = "free_delegation"

func childCreatedEvent(run *store.Run) *store.Event {
	if !run.Delegated {
		return nil
	}
	c := ContextOf(run)
	return childEvent(EventChildCreated, run, run.CreatedAt, map[string]any{"reason": c.Reason, "billing_mode": BillingMode, "a2a_context": &c.PublicContext})
}

func childEvent(eventType string, child *store.Run, at store.Time, more map[string]any) *store.Event {
	fields := map[string]any{"child_run_id": child.ID, "caller_agent_id": ContextOf(child).CallerAgentID, "target_agent_id": child.AgentID}
	maps.Copy(fields, more)
	return &store.Event{Type: eventType, CreatedAt: at, Payload: payload.Encode(fields)}
}
