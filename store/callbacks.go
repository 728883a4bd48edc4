package store

import (
	"context"
	"errors"
	"slices"
)

// CallbackEvents are the types of event that a callback can ask for.
var CallbackEvents = []string{
	EventCompleted, EventFailed, EventCanceled, EventCreated, EventStarted, EventDispatching, "run.dispatch.claimed",
	"run.requirements.snapshotted", "run.message.delta", "run.artifact.delta", "run.status.changed", "run.child.created", "run.child.completed",
}

// attach makes a callback an Attachment. Its run must be Watched.
func (s *Subscription) attach(w *write, _ *Run) {
	w.statements = append(w.statements, subscriptions.insert(s))
}

// AddCallback gives one to a run that exists. It returns ErrStale if that has so many others.
func (s *Store) AddCallback(callback *Subscription, most int) error {
	return s.commit([]Statement{
		{SQL: `UPDATE runs SET watched = TRUE WHERE id = $1 AND status = 'running'`, Args: []any{callback.RunID}},
		subscriptions.insert(callback), subscriptionLimit(callback.ID, `run_id = $2`, callback.RunID, most),
	})
}

// CatchUp tells a callback the latest event so far of those that it asks for, unless it has been told.
func (s *Store) CatchUp(ctx context.Context, callback *Subscription, at Time) error {
	run, err := s.RunState(ctx, callback.RunID)
	if err != nil {
		return err
	}
	var q query
	q.where(`run_seq = (SELECT seq FROM runs WHERE id = ` + q.arg(run.ID) + `)`)
	q.where(q.anyOfTexts(`type`, callback.EventTypes))
	var latest Event
	err = s.readRow(ctx, `SELECT sequence, type FROM run_events`+q.clause()+` ORDER BY sequence DESC LIMIT 1`, q.args, &latest.Sequence, &latest.Type)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	for _, event := range run.milestones() {
		if event.Sequence > latest.Sequence && slices.Contains(callback.EventTypes, event.Type) {
			latest = event
		}
	}
	if latest.Sequence == 0 {
		return nil
	}
	return s.deliverTo(callback.ID, run.ID, latest.Type, int64(latest.Sequence), at)
}

var wantsEvent = `run_id = $1 AND status = 'active' AND ` + listsEvent(`$2`)

// callBack puts events of a run in the outbox, once for each callback that asks for them.
func (w *write) callBack(run ID, events []Event) {
	for _, e := range events {
		if slices.Contains(CallbackEvents, e.Type) {
			w.enqueue(enqueueSQL(`$2`, `$4`, wantsEvent), run, e.Type, e.CreatedAt, e.Sequence)
		}
	}
}

// callBackLatest is callBack for the event that the database has just numbered, if the run was still running.
func (w *write) callBackLatest(run ID, e *Event) {
	if slices.Contains(CallbackEvents, e.Type) {
		const sequence = `(SELECT last_sequence FROM runs WHERE id = $1 AND status = 'running')`
		w.enqueue(enqueueSQL(`$2`, sequence, wantsEvent+` AND EXISTS `+sequence), run, e.Type, e.CreatedAt)
	}
}

// Callbacks lists a user's, newest first. The run and the status, if set, narrow the list.
func (s *Store) Callbacks(ctx context.Context, user, run ID, status string, limit int) ([]*Subscription, error) {
	var q query
	q.where(q.ofUserAndRun(user, run) + ` AND kind = 'callback' AND status <> 'deleted'`)
	if status != "" {
		q.where(`status = ` + q.arg(status))
	}
	sql := `SELECT ` + subscriptions.columns + ` FROM subscriptions` + q.clause() + ` ORDER BY seq DESC` + q.limit(Page{Limit: limit})
	return readAll(ctx, s, subscriptions.fields, sql, q.args...)
}

// maxCallbackFailures is how many in a row make a callback fail.
const maxCallbackFailures = 3

// countFailure keeps a callback's count after an attempt. Each attempt at the run's last event counts, and otherwise each delivery.
func countFailure(d *Delivery) []Statement {
	const update = `UPDATE subscriptions SET version = version + 1, updated_at = $2, `
	switch {
	case d.Status == DeliverySuccess:
		return []Statement{{SQL: update + `failures = 0 WHERE id = $1 AND failures > 0`, Args: []any{d.To.ID, d.UpdatedAt}}}
	case d.Status == DeliveryFailed, d.Event == EventCompleted, d.Event == EventFailed, d.Event == EventCanceled:
		return []Statement{{
			SQL:  update + `failures = failures + 1, status = CASE WHEN status = 'active' AND failures + 1 >= $3 THEN 'failed' ELSE status END WHERE id = $1`,
			Args: []any{d.To.ID, d.UpdatedAt, maxCallbackFailures},
		}}
	}
	return nil
}
