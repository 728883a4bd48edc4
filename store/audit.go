package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// AuditEvent is one entry of the audit trail, which is only ever added to.
type AuditEvent struct {
	Seq int64
	// Lifecycle is shared by the events that start and end one piece of work.
	RunID, Lifecycle, UserID, AgentID ID
	Type                              string
	CreatedAt                         Time
	// Details, in an event that ends a lifecycle, has only what is new since Opening, which is set by reads.
	Details, Opening jsontext.Value
}

const auditColumns = `run_id, lifecycle_id, user_id, agent_id, type, created_at, details`

func auditFields(e *AuditEvent) []any {
	return []any{&e.RunID, &e.Lifecycle, &e.UserID, &e.AgentID, &e.Type, &e.CreatedAt, raw(&e.Details)}
}

// auditing returns the statements that add events. An action's has no run, so the unique index does not
// catch a repeat of it: it is written once, in its action's commit.
func auditing(events []*AuditEvent) []Statement {
	statements := make([]Statement, 0, len(events)+1)
	for _, e := range events {
		statements = append(statements, Statement{
			SQL:  `INSERT INTO audit_events (` + auditColumns + `) VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`,
			Args: []any{e.RunID, e.Lifecycle, e.UserID, e.AgentID, e.Type, e.CreatedAt, []byte(e.Details)},
		})
	}
	return statements
}

// RecordAction adds the event of an action that has no commit of its own.
func (s *Store) RecordAction(event *AuditEvent) error {
	return s.commit(auditing([]*AuditEvent{event}))
}

// AuditMark says what an append does to the list of runs that have an open lifecycle.
type AuditMark int

// The marks.
const (
	AuditUnchanged AuditMark = iota
	AuditOpens
	AuditCloses
)

// AppendAudit adds a run's events. Repeating it adds nothing.
func (s *Store) AppendAudit(run ID, events []*AuditEvent, mark AuditMark) error {
	statements := auditing(events)
	switch mark {
	case AuditOpens:
		statements = append(statements, Statement{SQL: `INSERT INTO audit_open (run_id) VALUES ($1) ON CONFLICT DO NOTHING`, Args: []any{run}})
	case AuditCloses:
		statements = append(statements, Statement{SQL: `DELETE FROM audit_open WHERE run_id = $1`, Args: []any{run}})
	}
	return s.commit(statements)
}

// RunsWithOpenAudit lists the runs whose last append did not close them.
func (s *Store) RunsWithOpenAudit(ctx context.Context) ([]*ID, error) {
	return readAll(ctx, s, idField, `SELECT run_id FROM audit_open`)
}

// AuditFilter narrows the audit trail. What is zero lets everything through.
type AuditFilter struct {
	RunID, UserID, AgentID ID
	Type                   string
	// ActionsOnly leaves out the events of runs.
	ActionsOnly bool
	// After and Before bound the events' sequence numbers.
	After, Before int64
	OldestFirst   bool
	Limit         int
}

// AuditEvents reads the trail.
func (s *Store) AuditEvents(ctx context.Context, f AuditFilter) ([]*AuditEvent, error) {
	var q query
	narrow := func(wanted bool, test string, value any) {
		if wanted {
			q.where(test + q.arg(value))
		}
	}
	narrow(!f.RunID.IsZero(), `run_id = `, f.RunID)
	narrow(!f.UserID.IsZero(), `user_id = `, f.UserID)
	narrow(!f.AgentID.IsZero(), `agent_id = `, f.AgentID)
	narrow(f.Type != "", `type = `, f.Type)
	narrow(f.After != 0, `seq > `, f.After)
	narrow(f.Before != 0, `seq < `, f.Before)
	if f.ActionsOnly {
		q.where(`run_id IS NULL`)
	}
	order := `seq`
	if !f.RunID.IsZero() {
		order = `seq + 0` // so that planners use the run's index
	}
	sql := `SELECT ` + auditColumns + `, seq,
		(SELECT o.details FROM audit_events o WHERE o.run_id = e.run_id AND o.lifecycle_id = e.lifecycle_id AND o.type <> e.type AND o.seq + 0 < e.seq)
		FROM audit_events e` + q.clause() + ` ORDER BY ` + order + direction(f.OldestFirst) + q.limit(Page{Limit: f.Limit})
	return readAll(ctx, s, func(e *AuditEvent) []any { return append(auditFields(e), &e.Seq, raw(&e.Opening)) }, sql, q.args...)
}
