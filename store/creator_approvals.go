package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// The decisions on a CreatorApproval, which is otherwise ApprovalPending or ApprovalExpired.
const (
	CreatorConfirmed = "confirmed"
	CreatorRejected  = "rejected"
)

// CreatorApproval is an action on an agent that waits for the agent's owner.
type CreatorApproval struct {
	ID, AgentID, OwnerID ID
	// TokenID is the stored token that asked, if one did.
	TokenID ID
	// Status is never stored as expired, so that nothing need watch the clock.
	Action, Status, Note            string
	ExpiresAt, DecidedAt, CreatedAt Time
	Payload                         jsontext.Value
}

var creatorApprovals = table[CreatorApproval]{
	name:    "creator_approvals",
	columns: `id, agent_id, owner_id, token_id, action, status, note, expires_at, decided_at, created_at, payload`,
	fields: func(a *CreatorApproval) []any {
		return []any{&a.ID, &a.AgentID, &a.OwnerID, &a.TokenID, &a.Action, &a.Status, &a.Note, &a.ExpiresAt, &a.DecidedAt, &a.CreatedAt, raw(&a.Payload)}
	},
}

// AddCreatorApproval returns ErrStale if that would leave its agent with more than most pending.
func (s *Store) AddCreatorApproval(a *CreatorApproval, most int, events ...*AuditEvent) error {
	return s.commit(append(auditing(events), creatorApprovals.insert(a), Statement{
		SQL: `UPDATE creator_approvals SET status = status WHERE id = $1
			AND (SELECT COUNT(*) FROM creator_approvals WHERE agent_id = $2 AND status = 'pending' AND expires_at > $3) <= $4`,
		Args: []any{a.ID, a.AgentID, a.CreatedAt, most}, MustMatch: true,
	}))
}

// CreatorApproval finds one by id.
func (s *Store) CreatorApproval(ctx context.Context, id ID) (*CreatorApproval, error) {
	return creatorApprovals.get(ctx, s, `id = $1`, id)
}

// CreatorApprovals lists those of an owner's agents, newest first.
func (s *Store) CreatorApprovals(ctx context.Context, owner ID, page Page) (List[CreatorApproval], error) {
	var q query
	q.where(`owner_id = ` + q.arg(owner))
	return readPage(ctx, s, creatorApprovals.fields, creatorApprovals.columns, creatorApprovals.name, q, `seq DESC`, page)
}

// DecideCreatorApproval stores a decision and its change to the agent, both or neither. It calls change, perhaps
// more than once, with the approval as it now stands. That must fail unless the approval is pending.
func (s *Store) DecideCreatorApproval(ctx context.Context, decided *CreatorApproval, change func(*CreatorApproval, *Agent) error, events ...*AuditEvent) error {
	// Every decision raises the agent's version, so of two that race, the second starts again and sees the first.
	_, err := agents.audited(events).modify(ctx, s, decided.AgentID, func(agent *Agent) error {
		stored, err := s.CreatorApproval(ctx, decided.ID)
		if err != nil {
			return err
		}
		return change(stored, agent)
	}, Statement{
		SQL:  `UPDATE creator_approvals SET status = $2, note = $3, decided_at = $4 WHERE id = $1`,
		Args: []any{decided.ID, decided.Status, decided.Note, decided.DecidedAt},
	})
	return err
}
