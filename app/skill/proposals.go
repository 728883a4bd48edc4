package skill

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

const maxPendingProposals = 200

// Proposal is a user's request for a skill.
type Proposal struct {
	SkillID     string   `json:"proposed_skill_id"`
	Category    string   `json:"category"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	AgentID     store.ID `json:"agent_id,omitzero"`
	Source      string   `json:"source"`
}

// Propose stores a proposal, in place of any that the caller has made of the same id.
func (c *Catalogue) Propose(ctx context.Context, p *access.Principal, asked Proposal) (*store.SkillProposal, error) {
	skill := store.Skill{ID: asked.SkillID, Category: asked.Category, Name: asked.Name, Description: asked.Description}
	source := cmp.Or(asked.Source, "manual")
	if err := cmp.Or(p.RequireAll(access.Session), normalize(&skill, "proposed_skill_id"),
		fault.OneOf("source", source, "manual", "imported_text", "imported_json"), c.checkOwner(ctx, p, asked.AgentID)); err != nil {
		return nil, err
	}
	all, err := c.All(ctx)
	if err != nil {
		return nil, err
	}
	proposal := &store.SkillProposal{
		ID: store.NewID(), UserID: p.User.ID, AgentID: asked.AgentID, Skill: skill, Source: source, Status: store.ProposalPending,
		CreatedAt: c.now(), UpdatedAt: c.now(),
	}
	if all.Find(skill.ID) != nil {
		proposal.Status, proposal.MatchedSkillID = store.ProposalMerged, skill.ID
	}
	return c.save(ctx, proposal)
}

func (c *Catalogue) checkOwner(ctx context.Context, p *access.Principal, agentID store.ID) error {
	if agentID.IsZero() {
		return nil
	}
	agent, err := c.db.Agent(ctx, agentID)
	if err == nil && !p.Owns(agent) {
		err = store.ErrNotFound
	}
	return fault.Missing(err, "agent of yours")
}

func (c *Catalogue) save(ctx context.Context, proposal *store.SkillProposal) (*store.SkillProposal, error) {
	earlier, err := c.db.SkillProposalOf(ctx, proposal.UserID, proposal.Skill.ID)
	if err == nil {
		proposal.ID, proposal.CreatedAt = earlier.ID, earlier.CreatedAt
		return c.db.UpdateSkillProposal(ctx, earlier.ID, func(stored *store.SkillProposal) error {
			*stored = *proposal
			return nil
		})
	}
	if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	pending, err := c.db.SkillProposals(ctx, store.ProposalFilter{UserID: proposal.UserID, Status: store.ProposalPending})
	if err != nil {
		return nil, err
	}
	if pending.Total >= maxPendingProposals {
		return nil, fault.Conflict.New("you have the limit of %d pending proposals; ask an admin to decide some", maxPendingProposals)
	}
	if err = c.db.CreateSkillProposal(proposal); errors.Is(err, store.ErrDuplicate) {
		return c.save(ctx, proposal)
	}
	return proposal, err
}

// OwnProposals lists the caller's.
func (c *Catalogue) OwnProposals(ctx context.Context, p *access.Principal, filter store.ProposalFilter) (list store.List[store.SkillProposal], err error) {
	if err := p.RequireAll(access.Session); err != nil {
		return list, err
	}
	filter.UserID = p.User.ID
	return c.db.SkillProposals(ctx, filter)
}

// AllProposals lists everyone's, for an admin.
func (c *Catalogue) AllProposals(ctx context.Context, p *access.Principal, filter store.ProposalFilter) (list store.List[store.SkillProposal], err error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return list, err
	}
	return c.db.SkillProposals(ctx, filter)
}

// Accept adds the proposed skill or, given the id of one that already covers it, merges the proposal into that.
func (c *Catalogue) Accept(ctx context.Context, p *access.Principal, id store.ID, into string) (*store.SkillProposal, error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return nil, err
	}
	known, err := c.Known(ctx, []string{into})
	if err != nil {
		return nil, err
	}
	if len(known) > 0 {
		return c.decide(ctx, p, id, store.ProposalMerged, known[0], "")
	}
	proposal, err := c.db.SkillProposal(ctx, id)
	if err != nil {
		return nil, fault.Missing(err, "proposal")
	}
	if err := checkPending(proposal); err != nil {
		return nil, err
	}
	if _, err := c.add(ctx, p, proposal.Skill, id); err != nil {
		return nil, err
	}
	return c.db.SkillProposal(ctx, id)
}

// Reject turns a proposal down. Its user sees the reason, and may propose again.
func (c *Catalogue) Reject(ctx context.Context, p *access.Principal, id store.ID, reason string) (*store.SkillProposal, error) {
	reason = strings.TrimSpace(reason)
	if err := cmp.Or(p.RequireAll(access.Admin), fault.Length("reason", reason, 0, 500)); err != nil {
		return nil, err
	}
	return c.decide(ctx, p, id, store.ProposalRejected, "", reason)
}

func (c *Catalogue) decide(ctx context.Context, p *access.Principal, id store.ID, status, matched, reason string) (*store.SkillProposal, error) {
	event := audit.Action{Type: "skill_proposal." + status, Subject: id}.By(audit.Caller(p), c.now())
	decided, err := c.db.UpdateSkillProposal(ctx, id, func(proposal *store.SkillProposal) error {
		err := checkPending(proposal)
		proposal.Status, proposal.MatchedSkillID, proposal.Reason, proposal.UpdatedAt = status, matched, reason, c.now()
		return err
	}, event)
	return decided, fault.Missing(err, "proposal")
}

func checkPending(proposal *store.SkillProposal) error {
	if proposal.Status != store.ProposalPending {
		return fault.Conflict.New("the proposal is already %s; only a pending one can be decided", proposal.Status)
	}
	return nil
}
