package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"patchbay/app/access"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/outbox"
	"patchbay/app/run"
	"patchbay/store"
)

const (
	maxCallbacks = 50
	maxBatch     = 50
	maxSecret    = 1000
)

// NewCallback implements run.Callbacks. Like its run, a callback that comes with one outlives the caller's token.
func (s *Service) NewCallback(ctx context.Context, p *access.Principal, runID store.ID, c run.Callback) (*run.Subscribed, error) {
	events, err := chooseEvents(c.EventTypes, slices.Sorted(slices.Values(store.CallbackEvents)))
	if err = cmp.Or(err, fault.Length("secret", c.Secret, 0, maxSecret),
		fault.Line("the authentication scheme", c.Scheme, 0, 80), fault.Line("the credentials or token", c.Credentials, 0, 8000)); err != nil {
		return nil, err
	}
	c.URL = strings.TrimSpace(c.URL)
	if err := checkURL(ctx, s.Outbox.Egress, c.URL, p.IsAdmin()); err != nil {
		return nil, err
	}
	callback := &store.Subscription{
		ID: store.NewID(), Kind: store.ReceiverCallback, RunID: runID, UserID: p.User.ID, URL: c.URL, URLTrusted: p.IsAdmin(),
		// A lane for each would let one dead host take every connection.
		Lane:       egress.Origin(c.URL) + " " + p.User.ID.String(),
		EventTypes: events, Status: store.SubscriptionActive, CreatedAt: s.now(), UpdatedAt: s.now(),
	}
	secrets := outbox.Secrets{Signing: cmp.Or(c.Secret, keys.NewSecret())}
	if c.Credentials != "" {
		secrets.Scheme, secrets.Credentials = cmp.Or(c.Scheme, "Bearer"), c.Credentials
		callback.Name = secrets.Scheme
	}
	s.Outbox.Seal(callback, secrets)
	return &run.Subscribed{Subscription: callback, Secret: secrets.Signing}, nil
}

// AddCallback gives one of the caller's runs a callback, which is at once sent the latest event that it asks for.
func (s *Service) AddCallback(ctx context.Context, p *access.Principal, runID store.ID, c run.Callback) (*run.Subscribed, error) {
	if err := requireSender(p); err != nil {
		return nil, err
	}
	if _, err := s.Runs.Deliverable(ctx, p, runID); err != nil {
		return nil, err
	}
	made, err := s.NewCallback(ctx, p, runID, c)
	if err != nil {
		return nil, err
	}
	made.TokenID = outbox.TokenOf(p)
	switch err := s.db().AddCallback(made.Subscription, maxCallbacks); {
	case errors.Is(err, store.ErrStale):
		return nil, fault.BadRequest.New("a run may have at most %d callbacks; delete one first", maxCallbacks)
	case err != nil:
		return nil, err
	}
	// Whatever happens from here on reaches it by itself.
	return made, s.db().CatchUp(context.WithoutCancel(ctx), made.Subscription, s.now())
}

// CallbacksOf lists those of one of the caller's runs, newest first.
func (s *Service) CallbacksOf(ctx context.Context, p *access.Principal, runID store.ID) ([]*store.Subscription, error) {
	if err := p.RequireAll(access.DeliveriesManage); err != nil {
		return nil, err
	}
	if _, err := s.Runs.Deliverable(ctx, p, runID); err != nil {
		return nil, err
	}
	return s.db().Callbacks(ctx, p.User.ID, runID, "", maxCallbacks)
}

// Callbacks lists the caller's, newest first. An empty status means any.
func (s *Service) Callbacks(ctx context.Context, p *access.Principal, status string, limit int) ([]*store.Subscription, error) {
	if err := p.RequireAll(access.DeliveriesManage); err != nil {
		return nil, err
	}
	return s.db().Callbacks(ctx, p.User.ID, store.ID{}, status, limit)
}

// What can be done to a callback.
const (
	Pause  = "pause"
	Resume = "resume"
	Delete = "delete"
)

// ChangeCallback pauses, resumes or deletes one of the caller's. If a run is given, it must be that run's.
func (s *Service) ChangeCallback(ctx context.Context, p *access.Principal, runID, id store.ID, action string) (*store.Subscription, error) {
	if err := p.RequireAll(access.DeliveriesManage); err != nil {
		return nil, err
	}
	callback, err := s.db().UpdateSubscription(ctx, id, func(callback *store.Subscription) error {
		if own(p, callback, store.ReceiverCallback) != nil || cmp.Or(runID, callback.RunID) != callback.RunID {
			return store.ErrNotFound
		}
		switch action {
		case Pause:
			callback.Status, callback.UpdatedAt = store.SubscriptionPaused, s.now()
		case Resume:
			callback.Status, callback.UpdatedAt, callback.Failures = store.SubscriptionActive, s.now(), 0
		}
		return nil
	})
	if err == nil && action == Delete {
		callback.Status, callback.UpdatedAt = store.SubscriptionDeleted, s.now()
		err = s.db().DeleteSubscription(id, callback.UpdatedAt)
	}
	return callback, fault.Missing(err, "callback")
}

// ChangeCallbacks is ChangeCallback for several. It passes over those that are not the caller's.
func (s *Service) ChangeCallbacks(ctx context.Context, p *access.Principal, ids []store.ID, action string) ([]*store.Subscription, error) {
	if err := cmp.Or(fault.OneOf("action", action, Pause, Resume, Delete), fault.Range("the number of subscription_ids", len(ids), 1, maxBatch)); err != nil {
		return nil, err
	}
	var changed []*store.Subscription
	for i, id := range ids {
		if slices.Contains(ids[:i], id) {
			continue
		}
		switch callback, err := s.ChangeCallback(ctx, p, store.ID{}, id, action); {
		case err == nil:
			changed = append(changed, callback)
		case !fault.NotFound.Is(err):
			return nil, err
		}
	}
	return changed, nil
}
