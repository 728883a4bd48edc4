// Package delivery manages where users' runs are sent: their delivery targets, and their runs' callbacks.
// The outbox does the sending.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"

	"patchbay/app/access"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/outbox"
	"patchbay/app/run"
	"patchbay/store"
)

// Service holds no state of its own.
type Service struct {
	Outbox *outbox.Outbox
	Runs   *run.Engine
}

func (s *Service) db() *store.Store { return s.Outbox.Store }

func (s *Service) now() store.Time { return store.At(s.Outbox.Clock.Now()) }

// requireSender checks a caller that says where runs go, which is a way to read them.
func requireSender(p *access.Principal) error {
	return cmp.Or(p.RequireAll(access.DeliveriesManage), p.RequireAll(access.RunsRead))
}

// endings are what a receiver is told unless it asks for something else.
var endings = []string{run.EventCompleted, run.EventFailed, run.EventCanceled}

// chooseEvents returns those wanted, each once and in the order of those allowed.
func chooseEvents(wanted, allowed []string) ([]string, error) {
	if len(wanted) == 0 {
		wanted = endings
	}
	for _, eventType := range wanted {
		if err := fault.OneOf("event_types", eventType, allowed...); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(allowed), func(eventType string) bool { return !slices.Contains(wanted, eventType) }), nil
}

// checkURL tells, as OpenLinker does, what is no URL from one that is not allowed. Neither error quotes it.
func checkURL(ctx context.Context, policy *egress.Policy, address string, trusted bool) error {
	err := policy.CheckURL(ctx, "url", address, trusted)
	if parsed, malformed := url.Parse(address); err != nil && malformed == nil && parsed.Host != "" {
		return fault.BadRequest.New("%v", err)
	}
	return err
}

// own says why a subscription is not one that the caller has, of these kinds.
func own(p *access.Principal, found *store.Subscription, kinds ...string) error {
	if found.UserID != p.User.ID || found.Status == store.SubscriptionDeleted || !slices.Contains(kinds, found.Kind) {
		return store.ErrNotFound
	}
	return nil
}

// Deliver sends one of the caller's ended runs to a target, whichever events that asks for. No id means the default.
func (s *Service) Deliver(ctx context.Context, p *access.Principal, runID, targetID store.ID) (*store.Delivery, error) {
	if err := requireSender(p); err != nil {
		return nil, err
	}
	ended, err := s.Runs.Deliverable(ctx, p, runID)
	if err != nil {
		return nil, err
	}
	if !ended.Ended() {
		return nil, fault.BadRequest.New("the run has not ended; deliver it once it has")
	}
	var target *store.Subscription
	if !targetID.IsZero() {
		target, err = s.target(ctx, p, targetID)
	} else if target, err = s.db().DefaultTarget(ctx, p.User.ID); errors.Is(err, store.ErrNotFound) {
		err = fault.BadRequest.New("you have no default delivery target; give target_id, or make one the default")
	}
	if err != nil {
		return nil, err
	}
	made, err := s.db().Deliver(ctx, target.ID, ended, s.now())
	return made, fault.Missing(err, "delivery target")
}

// Deliveries lists the caller's, newest first.
func (s *Service) Deliveries(ctx context.Context, p *access.Principal, filter store.DeliveryFilter) ([]*store.Delivery, error) {
	if err := p.RequireAll(access.DeliveriesManage); err != nil {
		return nil, err
	}
	filter.UserID = p.User.ID
	return s.db().Deliveries(ctx, filter)
}

// DeliveriesOf is Deliveries for a run, which must be the caller's.
func (s *Service) DeliveriesOf(ctx context.Context, p *access.Principal, filter store.DeliveryFilter) ([]*store.Delivery, error) {
	if _, err := s.Runs.Deliverable(ctx, p, filter.RunID); err != nil {
		return nil, err
	}
	return s.Deliveries(ctx, p, filter)
}

// Retry gives a failed delivery one more attempt, or has one that waits for its next make that now.
func (s *Service) Retry(ctx context.Context, p *access.Principal, id store.ID) error {
	if err := requireSender(p); err != nil {
		return err
	}
	found, err := s.db().Delivery(ctx, id)
	if err == nil && found.To.UserID != p.User.ID {
		err = store.ErrNotFound
	}
	if err != nil {
		return fault.Missing(err, "delivery")
	}
	if err = s.db().RetryDelivery(found, s.now()); errors.Is(err, store.ErrStale) {
		return fault.NotFound.New("there is nothing to retry: the delivery succeeded, or its receiver is deleted; deliver the run again instead")
	}
	return err
}
