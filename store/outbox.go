package store

import "context"

// The statuses of a delivery.
const (
	DeliveryPending = "pending"
	DeliverySuccess = "success"
	DeliveryFailed  = "failed"
)

// Subscription is a receiver that is to be told how a task goes.
type Subscription struct {
	ID, TaskID ID
	// Name is the caller's, and is unique within the task.
	Name        string
	URL, Origin string
	// URLTrusted means that an admin saved the URL.
	URLTrusted    bool
	SealedSecrets []byte
}

const subscriptionColumns = `id, task_id, name, url, origin, url_trusted, sealed_secrets`

func subscriptionFields(s *Subscription) []any {
	return []any{&s.ID, &s.TaskID, &s.Name, &s.URL, &s.Origin, &s.URLTrusted, &s.SealedSecrets}
}

// Subscribe adds a subscription, or replaces the one of its name. It returns ErrStale if the task has so many others.
func (s *Store) Subscribe(subscription *Subscription, most int) error {
	return s.commit([]Statement{{
		SQL: `INSERT INTO subscriptions (` + subscriptionColumns + `) SELECT $1, $2, $3, $4, $5, $6, $7
			WHERE (SELECT COUNT(*) FROM subscriptions WHERE task_id = $2 AND name <> $3) < $8
			ON CONFLICT (task_id, name) DO UPDATE SET url = excluded.url, origin = excluded.origin,
				url_trusted = excluded.url_trusted, sealed_secrets = excluded.sealed_secrets`,
		Args: append(subscriptionFields(subscription), most), MustMatch: true,
	}})
}

// Subscriptions lists a task's, oldest first.
func (s *Store) Subscriptions(ctx context.Context, task ID) ([]*Subscription, error) {
	return readAll(ctx, s, subscriptionFields, `SELECT `+subscriptionColumns+` FROM subscriptions WHERE task_id = $1 ORDER BY seq`, task)
}

// Unsubscribe removes a subscription, if there is one, with its deliveries.
func (s *Store) Unsubscribe(task ID, name string) error {
	const named = ` FROM subscriptions WHERE task_id = $1 AND name = $2`
	return s.commit([]Statement{
		{SQL: `DELETE FROM deliveries WHERE subscription_id IN (SELECT id` + named + `)`, Args: []any{task, name}},
		{SQL: `DELETE` + named, Args: []any{task, name}},
	})
}

// announce puts an event of a run in the outbox, once for each subscription to its task.
func (w *write) announce(r *Run, event string, at Time) {
	w.statements = append(w.statements, Statement{
		SQL: `INSERT INTO deliveries (subscription_id, run_id, event, created_at)
			SELECT id, $2, $3, $4 FROM subscriptions WHERE task_id = $1 ON CONFLICT DO NOTHING`,
		Args:    []any{r.Task(), r.ID, event, at},
		OnMatch: func() { w.topics = append(w.topics, OutboxChanged()) },
	})
}

// Announce tells the state in which a run has left its task to the subscriptions that have not been told.
func (s *Store) Announce(r *Run, at Time) error {
	var w write
	w.announce(r, r.State(), at)
	return s.writer.submit(&w)
}

// Delivery is one event on its way to one receiver.
type Delivery struct {
	Seq   int64
	To    Subscription
	RunID ID
	// Event is the state in which the run left its task.
	Event, Status, LastError string
	Attempts                 int
	NextAttemptAt            Time
}

// PendingDeliveries lists, soonest first, the oldest pending delivery of each subscription that is not at one of these origins.
func (s *Store) PendingDeliveries(ctx context.Context, except []string, limit int) ([]*Delivery, error) {
	var q query
	q.where(`status = 'pending' AND id = subscription_id`)
	q.where(`NOT EXISTS (SELECT 1 FROM deliveries o WHERE o.subscription_id = d.subscription_id AND o.seq < d.seq AND o.status = 'pending')`)
	for _, origin := range except {
		q.where(`origin <> ` + q.arg(origin))
	}
	fields := func(d *Delivery) []any {
		return append(subscriptionFields(&d.To), &d.Seq, &d.RunID, &d.Event, &d.Status, &d.Attempts, &d.NextAttemptAt)
	}
	sql := `SELECT ` + subscriptionColumns + `, d.seq, run_id, event, status, attempts, next_attempt_at
		FROM deliveries d CROSS JOIN subscriptions` + q.clause() + ` ORDER BY next_attempt_at, d.seq` + q.limit(Page{Limit: limit})
	return readAll(ctx, s, fields, sql, q.args...)
}

// RecordAttempt stores how a delivery stands after an attempt.
func (s *Store) RecordAttempt(d *Delivery) error {
	return s.commit([]Statement{{
		SQL:  `UPDATE deliveries SET status = $3, attempts = $4, next_attempt_at = $5, last_error = $6 WHERE seq = $1 AND subscription_id = $2`,
		Args: []any{d.Seq, d.To.ID, d.Status, d.Attempts, d.NextAttemptAt, d.LastError},
	}})
}
