package store

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
)

// The kinds of subscription. The last three are delivery targets.
const (
	ReceiverA2A      = "a2a"
	ReceiverCallback = "callback"
	ReceiverWebhook  = "webhook"
	ReceiverSlack    = "slack"
	ReceiverNtfy     = "ntfy"
)

// TargetKinds are those of delivery targets.
var TargetKinds = []string{ReceiverWebhook, ReceiverSlack, ReceiverNtfy}

// The statuses of a subscription. Only an active one gets new events. A deleted one stays for its deliveries' sake.
const (
	SubscriptionActive  = "active"
	SubscriptionPaused  = "paused"
	SubscriptionFailed  = "failed"
	SubscriptionDeleted = "deleted"
)

// Subscription is a receiver that is to be told about runs.
type Subscription struct {
	ID   ID
	Kind string
	// At most one of these says what it follows: an A2A task, a run, or all the runs of a user.
	TaskID, RunID, DefaultFor ID
	// UserID and TokenID say who asked. TokenID is unset for a credential that is not stored.
	UserID, TokenID ID
	// Name is the caller's, and is unique within a task. A callback's is its authentication scheme, if it has one.
	Name string
	// URL is only the part that can be shown, if the whole is a secret.
	URL string
	// Lane names the few connections that its deliveries share with others.
	Lane string
	// URLTrusted means that an admin saved the URL.
	URLTrusted    bool
	SealedSecrets []byte

	// The rest is unused by an A2A task's.
	EventTypes           EventTypes
	Status               string
	Failures             int
	Declared             bool
	CreatedAt, UpdatedAt Time
}

// EventTypes is a list that SQL can search.
type EventTypes []string

// Value implements driver.Valuer.
func (e EventTypes) Value() (driver.Value, error) { return " " + strings.Join(e, " ") + " ", nil }

// Scan implements sql.Scanner.
func (e *EventTypes) Scan(src any) error {
	*e = strings.Fields(fmt.Sprintf("%s", src))
	return nil
}

// listsEvent is a condition: a subscription's event types hold this one.
func listsEvent(eventType string) string { return `event_types LIKE '% ' || ` + eventType + ` || ' %'` }

// receiverColumns are those that every kind uses.
const receiverColumns = `id, task_id, name, url, lane, url_trusted, sealed_secrets, user_id, token_id`

func receiverFields(s *Subscription) []any {
	return []any{&s.ID, &s.TaskID, &s.Name, &s.URL, &s.Lane, &s.URLTrusted, &s.SealedSecrets, &s.UserID, &s.TokenID}
}

var subscriptions = table[Subscription]{
	name:    "subscriptions",
	columns: receiverColumns + `, kind, run_id, default_for, event_types, status, failures, declared, created_at, updated_at`,
	fields: func(s *Subscription) []any {
		return append(receiverFields(s), &s.Kind, &s.RunID, &s.DefaultFor, &s.EventTypes, &s.Status, &s.Failures, &s.Declared, &s.CreatedAt, &s.UpdatedAt)
	},
}

// Subscribe adds a subscription to a task, or replaces the one of its name. It returns ErrStale if the task has so many others.
// One with another URL starts afresh. One with the same may be told again what was given up.
func (s *Store) Subscribe(subscription *Subscription, most int) error {
	return s.commit([]Statement{{
		SQL: `DELETE FROM deliveries WHERE subscription_id IN (SELECT id` + namedSubscription + `)
			AND (status = 'failed' OR $3 <> (SELECT url` + namedSubscription + `))`,
		Args: []any{subscription.TaskID, subscription.Name, subscription.URL},
	}, {
		SQL: `INSERT INTO subscriptions (` + receiverColumns + `, kind) SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, 'a2a'
			WHERE (SELECT COUNT(*) FROM subscriptions WHERE task_id = $2 AND name <> $3) < $10
			ON CONFLICT (task_id, name) DO UPDATE SET id = CASE WHEN subscriptions.url = excluded.url THEN subscriptions.id ELSE excluded.id END,
				url = excluded.url, lane = excluded.lane, url_trusted = excluded.url_trusted,
				sealed_secrets = excluded.sealed_secrets, token_id = excluded.token_id`,
		Args: append(receiverFields(subscription), most), MustMatch: true,
	}})
}

const namedSubscription = ` FROM subscriptions WHERE task_id = $1 AND name = $2`

// Subscriptions lists a task's, oldest first.
func (s *Store) Subscriptions(ctx context.Context, task ID) ([]*Subscription, error) {
	return subscriptions.all(ctx, s, `task_id = $1 ORDER BY seq`, task)
}

// Unsubscribe removes a subscription, if there is one, with its deliveries.
func (s *Store) Unsubscribe(task ID, name string) error {
	return s.commit([]Statement{
		{SQL: `DELETE FROM deliveries WHERE subscription_id IN (SELECT id` + namedSubscription + `)`, Args: []any{task, name}},
		{SQL: `DELETE` + namedSubscription, Args: []any{task, name}},
	})
}

// Subscription finds one, even if it is deleted.
func (s *Store) Subscription(ctx context.Context, id ID) (*Subscription, error) {
	return subscriptions.get(ctx, s, `id = $1`, id)
}

// DeleteSubscription ends a target or a callback, with its pending deliveries. Its history stays, and its secrets do not.
func (s *Store) DeleteSubscription(id ID, at Time) error {
	return s.commit([]Statement{{
		SQL: `UPDATE subscriptions SET status = 'deleted', sealed_secrets = NULL, default_for = NULL, updated_at = $2, version = version + 1
			WHERE id = $1`,
		Args: []any{id, at},
	}, {
		SQL: `UPDATE deliveries SET status = 'failed', last_error = 'its receiver was deleted', updated_at = $2
			WHERE subscription_id = $1 AND status = 'pending'`,
		Args: []any{id, at},
	}})
}

// UpdateSubscription lets change edit a target or a callback.
func (s *Store) UpdateSubscription(ctx context.Context, id ID, change func(*Subscription) error) (*Subscription, error) {
	return subscriptions.modify(ctx, s, id, change)
}

// subscriptionLimit fails the write that added a subscription, if there are now too many that match a condition on $2.
func subscriptionLimit(added ID, condition string, owner ID, most int) Statement {
	return Statement{
		SQL: `UPDATE subscriptions SET version = version WHERE id = $1
			AND (SELECT COUNT(*) FROM subscriptions WHERE ` + condition + ` AND status <> 'deleted') <= $3`,
		Args: []any{added, owner, most}, MustMatch: true,
	}
}
