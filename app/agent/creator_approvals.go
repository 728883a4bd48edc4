package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

const (
	maxPendingApprovals = 100
	maxApprovalPayload  = 16 << 10
)

// ApprovalRequest asks an agent's owner to confirm an action.
type ApprovalRequest struct {
	// AgentID may be left out by the agent itself.
	AgentID          store.ID       `json:"agent_id"`
	Action           string         `json:"action"`
	Payload          jsontext.Value `json:"payload"`
	ExpiresInMinutes int            `json:"expires_in_minutes"`
}

func (request ApprovalRequest) check() error {
	switch {
	case request.AgentID.IsZero():
		return fault.Invalid.New("agent_id is required")
	case !payload.IsObject(request.Payload):
		return fault.BadRequest.New("payload must be an object")
	case len(request.Payload) > maxApprovalPayload:
		return fault.Invalid.New("payload may have at most %d bytes, and has %d", maxApprovalPayload, len(request.Payload))
	}
	return cmp.Or(fault.Length("action", request.Action, 1, 80), fault.Range("expires_in_minutes", request.ExpiresInMinutes, 5, 1440))
}

// requester finds the agent, if the caller may ask for approvals of it. An Agent Token may for its own agent alone.
func (r *Registry) requester(ctx context.Context, p *access.Principal, id store.ID) (*Target, error) {
	if p.Token == nil || p.Token.Kind == store.UserToken {
		return r.Owned(ctx, p, access.AgentsRead, id.String())
	}
	if p.Token.AgentID != id {
		return nil, NotFound(id.String())
	}
	return r.Target(ctx, id)
}

// RequestApproval records an action for the owner to decide. It changes nothing else.
func (r *Registry) RequestApproval(ctx context.Context, p *access.Principal, request ApprovalRequest) (*store.CreatorApproval, error) {
	token := cmp.Or(p.Token, &store.Token{})
	request.AgentID, request.Action = cmp.Or(request.AgentID, token.AgentID), strings.TrimSpace(request.Action)
	if request.ExpiresInMinutes = cmp.Or(request.ExpiresInMinutes, 60); payload.Absent(request.Payload) {
		request.Payload = jsontext.Value(`{}`)
	}
	if err := request.check(); err != nil {
		return nil, err
	}
	target, err := r.requester(ctx, p, request.AgentID)
	if err != nil {
		return nil, err
	}
	if target.Disabled {
		return nil, Disabled(target.Slug)
	}
	approval := &store.CreatorApproval{
		ID: store.NewID(), AgentID: target.ID, OwnerID: target.OwnerID, TokenID: token.ID, Action: request.Action, Payload: request.Payload,
		Status: store.ApprovalPending, CreatedAt: r.now(), ExpiresAt: store.At(r.clock.Now().Add(time.Duration(request.ExpiresInMinutes) * time.Minute)),
	}
	err = r.db.AddCreatorApproval(approval, maxPendingApprovals, r.approvalEvent(p, "requested", approval))
	if errors.Is(err, store.ErrStale) {
		return nil, fault.Conflict.New("an agent may have at most %d pending approvals; wait until its owner decides some, or they expire", maxPendingApprovals)
	}
	return approval, err
}

func (r *Registry) approvalEvent(p *access.Principal, what string, approval *store.CreatorApproval) *store.AuditEvent {
	return audit.Action{
		Type: "creator_approval." + what, Subject: approval.ID, AgentID: approval.AgentID, Changes: map[string]string{"action": approval.Action},
	}.By(audit.Caller(p), r.now())
}

func (r *Registry) noteExpiry(approval *store.CreatorApproval) (*store.CreatorApproval, error) {
	if approval.Status == store.ApprovalPending && approval.ExpiresAt <= r.now() {
		approval.Status = store.ApprovalExpired
	}
	return approval, nil
}

// Approval finds one that the caller could have requested.
func (r *Registry) Approval(ctx context.Context, p *access.Principal, id store.ID) (*store.CreatorApproval, error) {
	approval, err := r.db.CreatorApproval(ctx, id)
	if err == nil {
		_, err = r.requester(ctx, p, approval.AgentID)
	}
	if fault.NotFound.Is(err) {
		err = store.ErrNotFound // without naming the agent
	}
	if err != nil {
		return nil, fault.Missing(err, "approval")
	}
	return r.noteExpiry(approval)
}

// Approvals lists those of the caller's agents.
func (r *Registry) Approvals(ctx context.Context, p *access.Principal, page store.Page) (store.List[store.CreatorApproval], error) {
	if err := p.RequireAll(access.AgentsRead); err != nil {
		return store.List[store.CreatorApproval]{}, err
	}
	list, err := r.db.CreatorApprovals(ctx, p.User.ID, page)
	return store.MapList(list, err, r.noteExpiry)
}

// DecideApproval lets the owner confirm or reject, once. If the action is refused, the approval stays pending.
func (r *Registry) DecideApproval(ctx context.Context, p *access.Principal, id store.ID, decision, note string) error {
	note = strings.TrimSpace(note)
	if err := cmp.Or(p.RequireAll(access.Session), p.RequirePerson(), fault.Length("note", note, 0, maxReason)); err != nil {
		return err
	}
	approval, err := r.Approval(ctx, p, id)
	if err != nil {
		return err
	}
	approval.Status, approval.Note, approval.DecidedAt = decision, note, r.now()
	return r.db.DecideCreatorApproval(ctx, approval, func(stored *store.CreatorApproval, agent *store.Agent) error {
		if stored, _ = r.noteExpiry(stored); stored.Status != store.ApprovalPending {
			return fault.Conflict.New("the approval is already %s; request a new one", stored.Status)
		}
		if decision != store.CreatorConfirmed {
			return nil
		}
		return r.carryOut(stored.Action, agent)
	}, r.approvalEvent(p, decision, approval))
}

// carryOut does no more than the owner could do directly. Any other action is only recorded.
func (r *Registry) carryOut(action string, agent *store.Agent) error {
	switch action {
	case "request_certification", "request-certification":
		agent.UpdatedAt = r.now()
		return r.requestCertification(agent)
	case "set_visibility_public", "set-visibility-public", "set_visibility=public":
		switch {
		case agent.Disabled:
			return Disabled(agent.Slug)
		case agent.Declared:
			return fault.Declared("agent")
		}
		agent.Visibility, agent.UpdatedAt = store.Public, r.now()
		return checkHold(agent)
	}
	return nil
}
