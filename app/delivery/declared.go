package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/store"
)

// DeclaredTarget is a delivery target in the config file.
type DeclaredTarget struct {
	TargetSpec
	// Secret signs a webhook's bodies.
	Secret string
	// Email names its user. Empty means the operator.
	Email string
}

// Check tidies it, and checks all that can be without a database.
func (d *DeclaredTarget) Check(ctx context.Context, policy *egress.Policy) error {
	d.Email = strings.ToLower(strings.TrimSpace(d.Email))
	switch err := d.checkWhole(ctx, policy.Offline(), true); {
	case err != nil:
		return err
	case d.Type == store.ReceiverWebhook:
		return fault.Length("secret", d.Secret, keys.MinSecretLength, maxSecret)
	case d.Secret != "":
		return fault.Invalid.New("only a webhook has a secret; leave it out")
	}
	return nil
}

// DeclareTargets makes these checked targets the declared ones, and deletes those declared before. It tells dropped of each of those.
func (s *Service) DeclareTargets(ctx context.Context, operator store.ID, wanted []DeclaredTarget, dropped func(name string)) error {
	former, err := s.db().DeclaredTargets(ctx)
	if err != nil {
		return err
	}
	for _, target := range wanted {
		id, err := s.declare(ctx, operator, target)
		if err != nil {
			return fmt.Errorf("delivery_targets.%s: %w", *target.Name, err)
		}
		former = slices.DeleteFunc(former, func(t *store.Subscription) bool { return t.ID == id })
	}
	for _, removed := range former {
		dropped(removed.Name)
		if err := s.db().DeleteSubscription(removed.ID, s.now()); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) declare(ctx context.Context, user store.ID, d DeclaredTarget) (store.ID, error) {
	if d.Email != "" {
		named, err := s.db().UserByEmail(ctx, d.Email)
		if err != nil {
			return store.ID{}, fault.Missing(err, "user: "+d.Email)
		}
		user = named.ID
	}
	describe := func(target *store.Subscription) error {
		receiver, err := s.Outbox.Open(target)
		secrets := receiver.Secrets
		d.apply(target, &secrets)
		// Sealing gives new bytes each time, which would make every start write.
		if secrets.Signing = d.Secret; secrets != receiver.Secrets {
			s.Outbox.Seal(target, secrets)
		}
		target.Declared, target.URLTrusted, target.Status = true, true, store.SubscriptionActive
		return err
	}
	id := user.Derive("delivery target/"+d.Type+"/"+*d.Name, 0)
	target, err := s.db().Subscription(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		target = s.newTarget(id, user, d.Type)
		if err = describe(target); err == nil {
			err = s.insert(target)
		}
	case err == nil:
		_, err = s.update(ctx, target, d.makesDefault() && target.DefaultFor.IsZero(), describe)
	}
	return id, err
}
