package store

import (
	"context"
	"fmt"
)

// The statuses of a delivery.
const (
	DeliveryPending = "pending"
	DeliverySuccess = "success"
	DeliveryFailed  = "failed"
)

// Subscription is a receiver that is to be told how a task goes.
type Subscription struct {
	ID, TaskID ID
	// UserID and TokenID say who asked. TokenID is unset for a credential that is not stored.
	UserID, TokenID ID
	// Name is the caller's, and is unique within the task.
	Name        string
	URL, Origin string
	// URLTrusted means that an admin saved the URL.
	URLTrusted    bool
	SealedSecrets []byte
}

const subscriptionColumns = `id, task_id, name, url, origin, url_trusted, sealed_secrets, user_id, token_id`

func subscriptionFields(s *Subscription) []any {
	return []any{&s.ID, &s.TaskID, &s.Name, &s.URL, &s.Origin, &s.URLTrusted, &s.SealedSecrets, &s.UserID, &s.TokenID}
}

// Subscribe adds a subscription, or replaces the one of its name. It returns ErrStale if the task has so many others.
// One with another URL starts afresh. One with the same may be told again what was given up.
func (s *Store) Subscribe(subscription *Subscription, most int) error {
	return s.commit([]Statement{{
		SQL: `DELETE FROM deliveries WHERE subscription_id IN (SELECT id` + namedSubscription + `)
			AND (status = 'failed' OR $3 <> (SELECT url` + namedSubscription + `))`,
		Args: []any{subscription.TaskID, subscription.Name, subscription.URL},
	}, {
		SQL: `INSERT INTO subscriptions (` + subscriptionColumns + `) SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9
			WHERE (SELECT COUNT(*) FROM subscriptions WHERE task_id = $2 AND name <> $3) < $10
			ON CONFLICT (task_id, name) DO UPDATE SET id = CASE WHEN subscriptions.url = excluded.url THEN subscriptions.id ELSE excluded.id END,
				url = excluded.url, origin = excluded.origin, url_trusted = excluded.url_trusted,
				sealed_secrets = excluded.sealed_secrets, token_id = excluded.token_id`,
		Args: append(subscriptionFields(subscription), most), MustMatch: true,
	}})
}

const namedSubscription = ` FROM subscriptions WHERE task_id = $1 AND name = $2`

// Subscriptions lists a task's, oldest first.
func (s *Store) Subscriptions(ctx context.Context, task ID) ([]*Subscription, error) {
	return readAll(ctx, s, subscriptionFields, `SELECT `+subscriptionColumns+` FROM subscriptions WHERE task_id = $1 ORDER BY seq`, task)
}

// Unsubscribe removes a subscription, if there is one, with its deliveries.
func (s *Store) Unsubscribe(task ID, name string) error {
	return s.commit([]Statement{
		{SQL: `DELETE FROM deliveries WHERE subscription_id IN (SELECT id` + namedSubscription + `)`, Args: []any{task, name}},
		{SQL: `DELETE` + namedSubscription, Args: []any{task, name}},
	})
}

// announce puts an event of a run in the outbox, once for each subscription to its task.
func (w *write) announce(r *Run, event string, at Time) {
	w.statements = append(w.statements, Statement{
		SQL: `INSERT INTO deliveries (subscription_id, origin, run_id, event, created_at)
			SELECT id, origin, $2, $3, $4 FROM subscriptions WHERE task_id = $1 ON CONFLICT DO NOTHING`,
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

// pendingOrigins finds each origin that has a pending delivery, by one step in the index.
const pendingOrigins = `WITH RECURSIVE origins (origin) AS (
	SELECT MIN(origin) FROM deliveries WHERE status = 'pending'
	UNION ALL SELECT (SELECT MIN(origin) FROM deliveries WHERE status = 'pending' AND origin > o.origin) FROM origins o WHERE o.origin IS NOT NULL) `

// PendingDeliveries lists, soonest first, the oldest pending delivery of each subscription that is not at one of
// these origins, and at most perOrigin for each. Its cost follows the number of origins, and not their backlogs.
func (s *Store) PendingDeliveries(ctx context.Context, except []string, perOrigin, limit int) ([]*Delivery, error) {
	var q query
	for _, origin := range except {
		q.where(`o.origin <> ` + q.arg(origin))
	}
	const queue = `SELECT seq FROM deliveries h WHERE origin = o.origin AND status = 'pending'
		AND h.seq = (SELECT MIN(CASE WHEN status = 'pending' THEN seq END) FROM deliveries WHERE subscription_id = h.subscription_id)
		ORDER BY next_attempt_at, seq LIMIT `
	const order = ` ORDER BY next_attempt_at, d.seq`
	soonest := order + ` LIMIT ` + q.arg(limit)
	heads := func(n string) string { return `d.seq ` + fmt.Sprintf(s.driver.Dialect().InCorrelated, queue+n) }
	// Only the origins whose first deliveries are soonest can have any on the list.
	q.where(heads(`1`))
	origins := `SELECT o.origin FROM origins o CROSS JOIN deliveries d` + q.clause() + soonest
	fields := func(d *Delivery) []any {
		return append(subscriptionFields(&d.To), &d.Seq, &d.RunID, &d.Event, &d.Status, &d.Attempts, &d.NextAttemptAt)
	}
	sql := pendingOrigins + `SELECT ` + subscriptionColumns + `, d.seq, run_id, event, status, attempts, next_attempt_at
		FROM (SELECT d.seq, subscription_id, run_id, event, status, attempts, next_attempt_at FROM (` + origins + `) o
			CROSS JOIN deliveries d WHERE ` + heads(q.arg(perOrigin)) + soonest + `) d
		CROSS JOIN subscriptions WHERE id = subscription_id` + order
	return readAll(ctx, s, fields, sql, q.args...)
}

// RecordAttempt stores how a delivery stands after an attempt.
func (s *Store) RecordAttempt(d *Delivery) error {
	var heldUntil Time
	if d.Status == DeliveryPending {
		heldUntil = d.NextAttemptAt
	}
	return s.commit([]Statement{{
		SQL:  `UPDATE deliveries SET status = $3, attempts = $4, next_attempt_at = $5, last_error = $6 WHERE seq = $1 AND subscription_id = $2`,
		Args: []any{d.Seq, d.To.ID, d.Status, d.Attempts, d.NextAttemptAt, d.LastError},
	}, { // Those that wait for it stay behind it in the index, where no search has to pass them.
		SQL:  `UPDATE deliveries SET next_attempt_at = $3 WHERE subscription_id = $2 AND status = 'pending' AND seq > $1`,
		Args: []any{d.Seq, d.To.ID, heldUntil},
	}})
}
