package agent

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

// The lifecycle statuses.
const (
	StatusActive   = "active"
	StatusDisabled = "disabled"
)

const maxReason = 500

// visibilities go from the narrowest to the widest.
var visibilities = []string{store.Private, store.Unlisted, store.Public}

func wider(a, b string) bool { return slices.Index(visibilities, a) > slices.Index(visibilities, b) }

func checkHold(agent *store.Agent) error {
	if agent.VisibilityHold != "" && wider(agent.Visibility, agent.VisibilityHold) {
		return fault.Forbidden.New("an admin has limited this agent's visibility to %s; ask an admin to lift the hold", agent.VisibilityHold).
			WithCode("MODERATION_HOLD", nil)
	}
	return nil
}

// Moderation is an admin's change to anyone's agent. What is empty stays as it is.
type Moderation struct {
	Lifecycle  string `json:"lifecycle_status,omitzero"`
	Visibility string `json:"visibility,omitzero"`
	// Hold keeps the owner from widening the visibility. Narrowing that sets it, unless it is given.
	Hold            *bool  `json:"hold,omitzero"`
	Certification   string `json:"certification_status,omitzero"`
	RejectionReason string `json:"rejection_reason,omitzero"`
}

// Moderate lets an admin change an agent's lifecycle, visibility and certification.
func (r *Registry) Moderate(ctx context.Context, p *access.Principal, id store.ID, m Moderation) (*store.Listing, error) {
	m.RejectionReason = strings.TrimSpace(m.RejectionReason)
	err := cmp.Or(p.RequireAll(access.Admin),
		fault.OneOf("lifecycle_status", cmp.Or(m.Lifecycle, StatusActive), StatusActive, StatusDisabled),
		fault.OneOf("visibility", cmp.Or(m.Visibility, store.Public), visibilities...),
		fault.OneOf("certification_status", cmp.Or(m.Certification, store.Unreviewed), store.Certifications...),
		fault.Length("rejection_reason", m.RejectionReason, 0, maxReason))
	if err != nil {
		return nil, err
	}
	err = r.changeStanding(ctx, p, id, "agent.moderated", m, func(agent *store.Agent) error {
		return cmp.Or(m.restrict(agent), r.setCertification(agent, cmp.Or(m.Certification, agent.Certification), m.RejectionReason))
	})
	if err != nil {
		return nil, err
	}
	return r.Listing(ctx, id)
}

func (m Moderation) restrict(agent *store.Agent) error {
	if m.Lifecycle == StatusActive && agent.OwnerDisabled {
		return fault.Conflict.New("the agent's owner is disabled or deleted, and it stays out of service while that is so")
	}
	retired := m.Lifecycle == StatusDisabled || m.Lifecycle == "" && agent.Retired
	visibility, hold := cmp.Or(m.Visibility, agent.Visibility), agent.VisibilityHold
	switch {
	case m.Hold != nil && !*m.Hold:
		hold = ""
	case m.Hold != nil, wider(agent.Visibility, visibility), hold != "" && wider(visibility, hold):
		hold = visibility
	}
	if hold == store.Public {
		hold = ""
	}
	// The next start would undo it.
	if agent.Declared && (retired != agent.Retired || visibility != agent.Visibility || hold != "") {
		return fault.Declared("agent")
	}
	agent.Retired, agent.Visibility, agent.VisibilityHold = retired, visibility, hold
	return nil
}

// changeStanding commits a change to an agent with its audit event.
func (r *Registry) changeStanding(ctx context.Context, p *access.Principal, id store.ID, action string, changes any, change func(*store.Agent) error) error {
	event := audit.Action{Type: action, Subject: id, AgentID: id, Changes: changes}.By(audit.Caller(p), r.now())
	_, err := r.db.UpdateAgent(ctx, id, func(agent *store.Agent) error {
		agent.UpdatedAt = r.now()
		return change(agent)
	}, event)
	return fault.Missing(err, "agent")
}
