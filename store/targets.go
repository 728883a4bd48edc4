package store

import "context"

const isTarget = `kind IN ('webhook', 'slack', 'ntfy')`

// clearDefault makes way for a user's new default target. With no user it does nothing.
func clearDefault(user, except ID) Statement {
	return Statement{SQL: `UPDATE subscriptions SET default_for = NULL, version = version + 1 WHERE default_for = $1 AND id <> $2`, Args: []any{user, except}}
}

// AddDeliveryTarget returns ErrStale if its user has so many others.
func (s *Store) AddDeliveryTarget(target *Subscription, most int) error {
	return s.commit([]Statement{
		clearDefault(target.DefaultFor, target.ID), subscriptions.insert(target),
		subscriptionLimit(target.ID, `user_id = $2 AND `+isTarget, target.UserID, most),
	})
}

// UpdateDefaultTarget is UpdateSubscription for a change that makes a target its user's default.
func (s *Store) UpdateDefaultTarget(ctx context.Context, user, id ID, change func(*Subscription) error) (*Subscription, error) {
	return subscriptions.modify(ctx, s, id, change, clearDefault(user, id))
}

// DeliveryTargets lists a user's: the default, and then the newest first.
func (s *Store) DeliveryTargets(ctx context.Context, user ID) ([]*Subscription, error) {
	return subscriptions.all(ctx, s, `user_id = $1 AND `+isTarget+` AND status <> 'deleted' ORDER BY default_for IS NULL, seq DESC`, user)
}

// DefaultTarget finds a user's.
func (s *Store) DefaultTarget(ctx context.Context, user ID) (*Subscription, error) {
	return subscriptions.get(ctx, s, `default_for = $1`, user)
}

// DeclaredTargets lists those that a config file made.
func (s *Store) DeclaredTargets(ctx context.Context) ([]*Subscription, error) {
	return subscriptions.all(ctx, s, `declared AND status <> 'deleted'`)
}
