package store

import (
	"cmp"
	"context"
)

// The statuses of a proposal.
const (
	ProposalPending  = "pending"
	ProposalMerged   = "merged"
	ProposalRejected = "rejected"
)

// SkillProposal asks for a skill to be added.
type SkillProposal struct {
	ID, UserID, AgentID ID
	Skill               Skill
	Source, Status      string
	// MatchedSkillID is set once it is merged, and Reason if it is rejected.
	MatchedSkillID, Reason string
	CreatedAt, UpdatedAt   Time

	foldedName string
}

var skillProposals = table[SkillProposal]{
	name: "skill_proposals",
	columns: `id, user_id, agent_id, skill_id, category, name, folded_name, description, source, status, matched_skill_id, reason,
		created_at, updated_at`,
	fields: func(p *SkillProposal) []any {
		return []any{&p.ID, &p.UserID, &p.AgentID, &p.Skill.ID, &p.Skill.Category, &p.Skill.Name, &p.foldedName, &p.Skill.Description,
			&p.Source, &p.Status, &p.MatchedSkillID, &p.Reason, &p.CreatedAt, &p.UpdatedAt}
	},
	derive: func(p *SkillProposal) { p.foldedName = fold(p.Skill.Name) },
}

// CreateSkillProposal returns ErrDuplicate if the user has already proposed that id.
func (s *Store) CreateSkillProposal(proposal *SkillProposal) error {
	return s.commit([]Statement{skillProposals.insert(proposal)})
}

// UpdateSkillProposal applies change atomically. It may call change more than once.
func (s *Store) UpdateSkillProposal(ctx context.Context, id ID, change func(*SkillProposal) error, events ...*AuditEvent) (*SkillProposal, error) {
	return skillProposals.audited(events).modify(ctx, s, id, change)
}

// SkillProposal finds a proposal by id.
func (s *Store) SkillProposal(ctx context.Context, id ID) (*SkillProposal, error) {
	return skillProposals.get(ctx, s, `id = $1`, id)
}

// SkillProposalOf finds a user's proposal of a skill.
func (s *Store) SkillProposalOf(ctx context.Context, user ID, skillID string) (*SkillProposal, error) {
	return skillProposals.get(ctx, s, `user_id = $1 AND skill_id = $2`, user, skillID)
}

// ProposalFilter narrows a list of proposals. Without UserID, they are everyone's.
type ProposalFilter struct {
	UserID             ID
	Text, Status, Sort string
	Page
}

// ProposalSorts are the orders of a list of proposals. The first is the default.
var ProposalSorts = []string{"updated_desc", "updated_asc", "created_desc", "created_asc", "name_asc", "status_asc", "status_desc"}

var proposalOrders = map[string]string{
	"updated_asc": `updated_at, seq`, "created_desc": `seq DESC`, "created_asc": `seq`,
	"name_asc": `folded_name, seq`, "status_asc": `status, seq DESC`, "status_desc": `status DESC, seq DESC`,
}

// SkillProposals lists proposals.
func (s *Store) SkillProposals(ctx context.Context, filter ProposalFilter) (List[SkillProposal], error) {
	var q query
	if !filter.UserID.IsZero() {
		q.where(`user_id = ` + q.arg(filter.UserID))
	}
	if filter.Status != "" {
		q.where(`status = ` + q.arg(filter.Status))
	}
	if filter.Text != "" {
		q.where(q.contains(filter.Text, "skill_id", "folded_name"))
	}
	order := cmp.Or(proposalOrders[filter.Sort], `updated_at DESC, seq DESC`)
	return readPage(ctx, s, skillProposals.fields, skillProposals.columns, skillProposals.name, q, order, filter.Page)
}
