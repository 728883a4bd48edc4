package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// The statuses of an approval. It leaves ApprovalPending exactly once.
const (
	ApprovalPending  = "pending"
	ApprovalApproved = "approved"
	ApprovalDenied   = "denied"
	ApprovalExpired  = "expired"
	ApprovalCanceled = "canceled"
)

// Approval is a run's request to call a tool.
type Approval struct {
	ID, RunID, UserID, AgentID ID
	// CallID and SubagentID are as in the run's events.
	CallID, SubagentID   ID
	Tool                 string
	Arguments            jsontext.Value
	CreatedAt, ExpiresAt Time

	Status, Reason string
	// AnswerKey names the message that answered it, so that a resend answers no later one.
	AnswerKey  string
	AnsweredAt Time
}

var approvals = table[Approval]{
	name: "approvals",
	columns: `id, run_id, user_id, agent_id, call_id, subagent_id, tool, arguments, created_at, expires_at,
		status, reason, answer_key, answered_at`,
	fields: func(a *Approval) []any {
		return []any{&a.ID, &a.RunID, &a.UserID, &a.AgentID, &a.CallID, &a.SubagentID, &a.Tool, raw(&a.Arguments), &a.CreatedAt, &a.ExpiresAt,
			&a.Status, &a.Reason, &a.AnswerKey, &a.AnsweredAt}
	},
}

// Checkpoint is what a paused run goes on from.
type Checkpoint struct {
	// State is its connector's own.
	State jsontext.Value
	// SpentMS is how much of its timeout the attempt has used.
	SpentMS int64
}

// Pause is the part of a Step that leaves a run waiting for approvals.
type Pause struct {
	Checkpoint
	Approvals []*Approval
}

// Paused reports whether the run waits for an approval.
func (r *Run) Paused() bool { return r.Dispatch == AwaitingApproval }

func (w *write) pause(r *Run, p *Pause) {
	if p == nil {
		return
	}
	w.topics = append(w.topics, RunPaused(r.ID))
	w.statements = append(w.statements,
		Statement{SQL: `UPDATE runs SET task_state = 'input_required' WHERE id = $1`, Args: []any{r.ID}},
		Statement{
			SQL: `INSERT INTO checkpoints (run_id, spent_ms, state) VALUES ($1, $2, $3)
				ON CONFLICT (run_id) DO UPDATE SET spent_ms = excluded.spent_ms, state = excluded.state`,
			Args: []any{r.ID, p.SpentMS, []byte(p.State)},
		},
		// A receiver is told of each wait, not only of the run's first.
		Statement{
			SQL: `DELETE FROM deliveries WHERE subscription_id IN (SELECT id FROM subscriptions WHERE task_id = $1)
				AND run_id = $2 AND event = 'input_required'`,
			Args: []any{r.Task(), r.ID},
		})
	for _, approval := range p.Approvals {
		w.statements = append(w.statements, approvals.insert(approval))
	}
	w.announce(r, TaskInputRequired, p.Approvals[0].CreatedAt)
}

// endPauses withdraws what an ending run still asks for.
func (w *write) endPauses(r *Run, at Time) {
	if r.Mode == ModeHosted {
		w.statements = append(w.statements,
			Statement{SQL: `DELETE FROM checkpoints WHERE run_id = $1`, Args: []any{r.ID}},
			Statement{SQL: `UPDATE approvals SET status = 'canceled', answered_at = $2 WHERE run_id = $1 AND status = 'pending'`, Args: []any{r.ID, at}},
			auditAnswers(`run_id = $1 AND status = 'canceled'`, r.ID))
	}
}

// auditAnswers ends the lifecycles of approvals, which have their ids, in the commit that answers them.
func auditAnswers(condition string, id ID) Statement {
	return Statement{
		SQL: `INSERT INTO audit_events (` + auditColumns + `)
			SELECT run_id, id, user_id, agent_id, 'approval.' || status, answered_at, $2 FROM approvals WHERE ` + condition,
		Args: []any{id, []byte("{}")},
	}
}

// Checkpoint finds that of a run's latest pause.
func (s *Store) Checkpoint(ctx context.Context, run ID) (*Checkpoint, error) {
	fields := func(c *Checkpoint) []any { return []any{&c.SpentMS, raw(&c.State)} }
	return readOne(ctx, s, fields, `SELECT spent_ms, state FROM checkpoints WHERE run_id = $1`, run)
}

// Approval finds one.
func (s *Store) Approval(ctx context.Context, id ID) (*Approval, error) {
	return approvals.get(ctx, s, `id = $1`, id)
}

// ApprovalsOf lists a run's, oldest first.
func (s *Store) ApprovalsOf(ctx context.Context, run ID) ([]*Approval, error) {
	return approvals.all(ctx, s, `run_id = $1 ORDER BY seq + 0`, run)
}

// Approvals lists a user's, newest first. An empty status means any.
func (s *Store) Approvals(ctx context.Context, user ID, status string, page Page) (List[Approval], error) {
	var q query
	q.where(`user_id = ` + q.arg(user))
	if status != "" {
		q.where(`status = ` + q.arg(status))
	}
	return readPage(ctx, s, approvals.fields, approvals.columns, approvals.name, q, `seq DESC`, page)
}

// AnswerApproval stores the answer that a has, and adds the event to its run. With the last
// answer, the run becomes Resuming. It returns ErrStale unless the approval is pending.
func (s *Store) AnswerApproval(a *Approval, event *Event) error {
	w := &write{}
	w.tell(a.RunID, event, true) // the run's row comes first, as in every write that holds both
	w.statements = append(w.statements,
		Statement{
			SQL:  `UPDATE approvals SET status = $2, reason = $3, answer_key = $4, answered_at = $5 WHERE id = $1 AND status = 'pending'`,
			Args: []any{a.ID, a.Status, a.Reason, a.AnswerKey, a.AnsweredAt}, MustMatch: true,
		},
		auditAnswers(`id = $1`, a.ID),
		Statement{
			SQL: `UPDATE runs SET dispatch_state = 'resuming', task_state = '' WHERE id = $1 AND dispatch_state = 'waiting_approval'
				AND NOT EXISTS (SELECT 1 FROM approvals WHERE run_id = $1 AND status = 'pending')`,
			Args: []any{a.RunID},
		})
	return s.writer.submit(w)
}
