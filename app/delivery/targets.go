package delivery

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"patchbay/app/access"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/outbox"
	"patchbay/app/run"
	"patchbay/store"
)

const maxTargets = 100

// TargetSpec describes a delivery target. In an edit, what is unset stays as it is.
type TargetSpec struct {
	Name *string `json:"name,omitzero"`
	Type string  `json:"type,omitzero"`
	URL  *string `json:"url,omitzero"`
	// Token is ntfy's access token.
	Token      *string  `json:"token,omitzero"`
	EventTypes []string `json:"event_types,omitzero"`
	IsDefault  *bool    `json:"is_default,omitzero"`
	// RotateSecret gives a webhook a new signing secret.
	RotateSecret bool `json:"rotate_secret,omitzero"`
}

// check tidies the spec of a target of some kind, and checks what it sets.
func (spec *TargetSpec) check(ctx context.Context, policy *egress.Policy, kind string, trusted bool) (err error) {
	problems := []error{fault.OneOf("type", kind, store.TargetKinds...)}
	if spec.Name != nil {
		spec.Name = new(strings.TrimSpace(*spec.Name))
		problems = append(problems, fault.Line("name", *spec.Name, 1, 80))
	}
	if spec.Token != nil {
		problems = append(problems, fault.Line("token", *spec.Token, 0, 1000))
	}
	if spec.EventTypes != nil {
		if len(spec.EventTypes) == 0 {
			return fault.Invalid.New("event_types must have at least one of %s", strings.Join(endings, ", "))
		}
		spec.EventTypes, err = chooseEvents(spec.EventTypes, endings)
	}
	switch err = cmp.Or(cmp.Or(problems...), err); {
	case err != nil:
		return err
	case spec.Type != "" && spec.Type != kind:
		return fault.Invalid.New("a target's type cannot be changed; add another target")
	case spec.Token != nil && *spec.Token != "" && kind != store.ReceiverNtfy:
		return fault.Invalid.New("only an ntfy target has a token; leave it out")
	case spec.RotateSecret && kind != store.ReceiverWebhook:
		return fault.Invalid.New("only a webhook has a signing secret; to change this target's secret, set its url")
	case spec.URL == nil:
		return nil
	}
	spec.URL = new(strings.TrimSpace(*spec.URL))
	if err := checkURL(ctx, policy, *spec.URL, trusted); err != nil {
		return err
	}
	// At its root ntfy reads the body as JSON, and ours starts with a name that an agent's owner chose.
	if parsed, _ := url.Parse(*spec.URL); kind == store.ReceiverNtfy && strings.Trim(parsed.Path, "/") == "" {
		return fault.Invalid.New("an ntfy url must end with a topic, like https://ntfy.sh/my-topic")
	}
	return nil
}

// checkWhole is check for a spec that keeps nothing of an earlier one.
func (spec *TargetSpec) checkWhole(ctx context.Context, policy *egress.Policy, trusted bool) error {
	spec.Name, spec.URL, spec.Token = cmp.Or(spec.Name, new("")), cmp.Or(spec.URL, new("")), cmp.Or(spec.Token, new(""))
	if spec.IsDefault = cmp.Or(spec.IsDefault, new(false)); len(spec.EventTypes) == 0 {
		spec.EventTypes = endings
	}
	return spec.check(ctx, policy, spec.Type, trusted)
}

func (spec *TargetSpec) makesDefault() bool { return spec.IsDefault != nil && *spec.IsDefault }

// apply changes a target and its secrets as a checked spec says.
func (spec *TargetSpec) apply(target *store.Subscription, secrets *outbox.Secrets) {
	if spec.URL != nil {
		origin := egress.Origin(*spec.URL)
		if origin != egress.Origin(target.URL) {
			*secrets = outbox.Secrets{}
		}
		if target.URL = *spec.URL; target.Kind != store.ReceiverWebhook {
			if secrets.WholeURL = target.URL; strings.TrimSuffix(target.URL, "/") != origin {
				target.URL = origin + "/..."
			}
		}
	}
	if spec.Name != nil {
		target.Name = *spec.Name
	}
	if spec.Token != nil {
		secrets.Token = *spec.Token
	}
	if spec.EventTypes != nil {
		target.EventTypes = spec.EventTypes
	}
	if spec.makesDefault() {
		target.DefaultFor = target.UserID
	} else if spec.IsDefault != nil {
		target.DefaultFor = store.ID{}
	}
}

// newTarget has a lane to itself, as many users' targets are at one service.
func (s *Service) newTarget(id, user store.ID, kind string) *store.Subscription {
	return &store.Subscription{ID: id, UserID: user, Kind: kind, Lane: id.String(), Status: store.SubscriptionActive, CreatedAt: s.now()}
}

// edit applies a caller's checked spec. It returns the signing secret if it made one.
func (s *Service) edit(p *access.Principal, target *store.Subscription, spec *TargetSpec) (secret string, err error) {
	receiver, err := s.Outbox.Open(target)
	if err != nil {
		return "", err
	}
	if spec.apply(target, &receiver.Secrets); spec.URL != nil {
		target.URLTrusted, target.TokenID = p.IsAdmin(), outbox.TokenOf(p)
	}
	if target.Kind == store.ReceiverWebhook && (spec.RotateSecret || spec.URL != nil && receiver.Signing == "") {
		secret = keys.NewSecret()
		receiver.Signing = secret
	}
	s.Outbox.Seal(target, receiver.Secrets)
	target.UpdatedAt = s.now()
	return secret, nil
}

// AddTarget gives the caller a new one.
func (s *Service) AddTarget(ctx context.Context, p *access.Principal, spec TargetSpec) (*run.Subscribed, error) {
	if err := requireSender(p); err != nil {
		return nil, err
	}
	if err := cmp.Or(spec.checkWhole(ctx, s.Outbox.Egress, p.IsAdmin()), s.checkDefault(ctx, p, &spec)); err != nil {
		return nil, err
	}
	target := s.newTarget(store.NewID(), p.User.ID, spec.Type)
	secret, err := s.edit(p, target, &spec)
	if err != nil {
		return nil, err
	}
	return &run.Subscribed{Subscription: target, Secret: secret}, s.insert(target)
}

func (s *Service) insert(target *store.Subscription) error {
	err := s.db().AddDeliveryTarget(target, maxTargets)
	if errors.Is(err, store.ErrStale) {
		return fault.BadRequest.New("a user may have at most %d delivery targets; delete one first", maxTargets)
	}
	return err
}

// checkDefault keeps the API from displacing a default that the config file chose.
func (s *Service) checkDefault(ctx context.Context, p *access.Principal, spec *TargetSpec) error {
	if !spec.makesDefault() {
		return nil
	}
	current, err := s.db().DefaultTarget(ctx, p.User.ID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil
	case err == nil && current.Declared:
		return fault.Declared("user's default delivery target")
	}
	return err
}

func (s *Service) target(ctx context.Context, p *access.Principal, id store.ID) (*store.Subscription, error) {
	target, err := s.db().Subscription(ctx, id)
	if err == nil {
		err = own(p, target, store.TargetKinds...)
	}
	return target, fault.Missing(err, "delivery target")
}

func (s *Service) editableTarget(ctx context.Context, p *access.Principal, id store.ID) (*store.Subscription, error) {
	target, err := s.target(ctx, p, id)
	if err == nil && target.Declared {
		err = fault.Declared("delivery target")
	}
	return target, err
}

// EditTarget changes one of the caller's. Its pending deliveries go to the new URL, with the new secret.
func (s *Service) EditTarget(ctx context.Context, p *access.Principal, id store.ID, spec TargetSpec) (*run.Subscribed, error) {
	if err := requireSender(p); err != nil {
		return nil, err
	}
	target, err := s.editableTarget(ctx, p, id)
	if err != nil {
		return nil, err
	}
	if spec.Name == nil && spec.URL == nil && spec.Token == nil && spec.EventTypes == nil && spec.IsDefault == nil && !spec.RotateSecret {
		return nil, fault.Invalid.New("give at least one of name, url, token, event_types, is_default and rotate_secret")
	}
	if err := cmp.Or(spec.check(ctx, s.Outbox.Egress, target.Kind, p.IsAdmin()), s.checkDefault(ctx, p, &spec)); err != nil {
		return nil, err
	}
	edited := &run.Subscribed{}
	edited.Subscription, err = s.update(ctx, target, spec.makesDefault(), func(target *store.Subscription) (err error) {
		if err = own(p, target, store.TargetKinds...); err == nil { // it may just have been deleted
			edited.Secret, err = s.edit(p, target, &spec)
		}
		return err
	})
	return edited, fault.Missing(err, "delivery target")
}

func (s *Service) update(ctx context.Context, target *store.Subscription, makesDefault bool, change func(*store.Subscription) error) (*store.Subscription, error) {
	if makesDefault {
		return s.db().UpdateDefaultTarget(ctx, target.UserID, target.ID, change)
	}
	return s.db().UpdateSubscription(ctx, target.ID, change)
}

// DeleteTarget removes one of the caller's, and keeps its history.
func (s *Service) DeleteTarget(ctx context.Context, p *access.Principal, id store.ID) error {
	if err := p.RequireAll(access.DeliveriesManage); err != nil {
		return err
	}
	if _, err := s.editableTarget(ctx, p, id); err != nil {
		return err
	}
	return s.db().DeleteSubscription(id, s.now())
}

// Targets lists the caller's: the default, and then the newest first.
func (s *Service) Targets(ctx context.Context, p *access.Principal) ([]*store.Subscription, error) {
	if err := p.RequireAll(access.DeliveriesManage); err != nil {
		return nil, err
	}
	return s.db().DeliveryTargets(ctx, p.User.ID)
}
