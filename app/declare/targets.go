package declare

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"patchbay/app/account"
	"patchbay/app/config"
	"patchbay/app/delivery"
	"patchbay/app/egress"
)

func (plan *Plan) addTarget(ctx context.Context, policy *egress.Policy, name string, entry *config.Target) error {
	target := delivery.DeclaredTarget{Secret: entry.Secret.Value, Email: entry.User, TargetSpec: delivery.TargetSpec{
		Name: &name, Type: entry.Type, URL: &entry.URL.Value, Token: &entry.Token.Value, EventTypes: entry.EventTypes, IsDefault: &entry.IsDefault,
	}}
	if err := target.Check(ctx, policy); err != nil {
		return err
	}
	if entry.IsDefault && slices.ContainsFunc(plan.targets, func(other delivery.DeclaredTarget) bool { return *other.IsDefault && other.Email == target.Email }) {
		return errors.New("its user has another default target; leave is_default on only one")
	}
	plan.targets = append(plan.targets, target)
	return nil
}

// ApplyTargets is Apply for delivery targets. It follows that, as they may be declared users'.
func (plan *Plan) ApplyTargets(ctx context.Context, accounts *account.Service, deliveries *delivery.Service, log *slog.Logger) error {
	operator, err := accounts.Operator(ctx)
	if err != nil {
		return err
	}
	return deliveries.DeclareTargets(ctx, operator.User.ID, plan.targets, dropped(log, "delivery_target"))
}
