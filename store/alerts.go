package store

import "context"

// The types of alert.
const (
	AlertFailed    = "availability_failed"
	AlertRecovered = "availability_recovered"
)

// Alert tells an owner that an agent's availability changed.
type Alert struct {
	ID, AgentID                  ID
	Type, Availability           string
	Failures                     int
	LastError                    string
	ReadAt, CreatedAt, UpdatedAt Time

	AgentSlug, AgentName string // read only
}

const (
	alertColumns = `alerts.id, agent_id, type, availability, failures, last_error, read_at, alerts.created_at, alerts.updated_at, slug, name`
	alertFrom    = `alerts JOIN agents ON agents.id = agent_id`
)

func alertFields(a *Alert) []any {
	return []any{&a.ID, &a.AgentID, &a.Type, &a.Availability, &a.Failures, &a.LastError, &a.ReadAt, &a.CreatedAt, &a.UpdatedAt,
		&a.AgentSlug, &a.AgentName}
}

// RaiseAlert adds an alert, or updates the agent's unread alert of the same type.
func (s *Store) RaiseAlert(a *Alert) error {
	return s.commit([]Statement{{
		SQL: `INSERT INTO alerts (id, agent_id, type, availability, failures, last_error, read_at, created_at, updated_at)
			VALUES ($1, $2, $3, $4, $5, $6, 0, $7, $7)
			ON CONFLICT (agent_id, type) WHERE read_at = 0 DO UPDATE SET availability = excluded.availability,
				failures = excluded.failures, last_error = excluded.last_error, updated_at = excluded.updated_at`,
		Args: []any{a.ID, a.AgentID, a.Type, a.Availability, a.Failures, a.LastError, a.CreatedAt},
	}})
}

// Alerts lists the alerts on one user's agents, unread first, and counts the unread.
func (s *Store) Alerts(ctx context.Context, owner ID, page Page) (list List[Alert], unread int, err error) {
	var q query
	q.where(`owner_id = ` + q.arg(owner))
	if list, err = readPage(ctx, s, alertFields, alertColumns, alertFrom, q, `read_at <> 0, alerts.seq DESC`, page); err != nil {
		return list, 0, err
	}
	err = s.readRow(ctx, `SELECT COUNT(*) FROM `+alertFrom+` WHERE owner_id = $1 AND read_at = 0`, []any{owner}, &unread)
	return list, unread, err
}

// ReadAlert marks one of a user's alerts as read, and returns it.
func (s *Store) ReadAlert(ctx context.Context, owner, id ID, at Time) (*Alert, error) {
	alert, err := readOne(ctx, s, alertFields, `SELECT `+alertColumns+` FROM `+alertFrom+` WHERE owner_id = $1 AND alerts.id = $2`, owner, id)
	if err != nil || alert.ReadAt != 0 {
		return alert, err
	}
	alert.ReadAt = at
	return alert, s.commit([]Statement{{SQL: `UPDATE alerts SET read_at = $2 WHERE id = $1`, Args: []any{id, at}}})
}
