package cli

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/app/delivery"
	"patchbay/proto/rest"
	"patchbay/store"
)

const myTargets = "/delivery-targets"

func (c *console) deliveryTarget() *cobra.Command {
	return group("target", "Manage where your runs' results are sent", c.addDeliveryTarget(), c.setDeliveryTarget(),
		c.remoteCommand("list", "List your delivery targets", cobra.NoArgs, listDeliveryTargets),
		c.remoteCommand("rotate NAME|ID", "Give a webhook a new signing secret, and print it", cobra.ExactArgs(1),
			func(ctx context.Context, r *remote, args []string) error {
				return r.editDeliveryTarget(ctx, args[0], delivery.TargetSpec{RotateSecret: true})
			}),
		c.remoteCommand("rm NAME|ID", "Delete a target; its history stays", cobra.ExactArgs(1), removeDeliveryTarget))
}

// deliveryTargetFlags adds the flags that add and set share. It returns a reader of those that were given.
func deliveryTargetFlags(command *cobra.Command) func() delivery.TargetSpec {
	flags := command.Flags()
	events := flags.StringSlice("on", nil, "completed, failed or canceled; may be repeated (default: all three)")
	isDefault := flags.Bool("default", false, "send it each of your runs as it ends")
	token := flags.String("ntfy-token", "", "an ntfy access token, if the topic needs one")
	return func() (spec delivery.TargetSpec) {
		for _, event := range *events {
			spec.EventTypes = append(spec.EventTypes, "run."+strings.TrimPrefix(event, "run."))
		}
		if flags.Changed("default") {
			spec.IsDefault = isDefault
		}
		if flags.Changed("ntfy-token") {
			spec.Token = token
		}
		return spec
	}
}

func (c *console) addDeliveryTarget() *cobra.Command {
	var kind string
	var given func() delivery.TargetSpec
	command := c.remoteCommand("add NAME URL", "Add a delivery target, and print a webhook's signing secret", cobra.ExactArgs(2),
		func(ctx context.Context, r *remote, args []string) error {
			spec := given()
			spec.Name, spec.URL, spec.Type = &args[0], &args[1], kind
			return r.saveDeliveryTarget(ctx, http.MethodPost, myTargets, spec)
		})
	command.Example = "  patchbay target add phone https://ntfy.sh/my-topic --type ntfy --on failed --default"
	command.Flags().StringVar(&kind, "type", store.ReceiverWebhook, strings.Join(store.TargetKinds, ", "))
	given = deliveryTargetFlags(command)
	return command
}

func (c *console) setDeliveryTarget() *cobra.Command {
	var name string
	var given func() delivery.TargetSpec
	command := c.remoteCommand("set NAME|ID [URL]", "Change a delivery target", cobra.RangeArgs(1, 2),
		func(ctx context.Context, r *remote, args []string) error {
			spec := given()
			if len(args) == 2 {
				spec.URL = &args[1]
			}
			if name != "" {
				spec.Name = &name
			}
			return r.editDeliveryTarget(ctx, args[0], spec)
		})
	command.Flags().StringVar(&name, "name", "", "a new name")
	given = deliveryTargetFlags(command)
	return command
}

func (r *remote) editDeliveryTarget(ctx context.Context, ref string, spec delivery.TargetSpec) error {
	id, err := r.deliveryTargetID(ctx, ref)
	if err != nil {
		return err
	}
	return r.saveDeliveryTarget(ctx, http.MethodPatch, myTargets+"/"+id.String(), spec)
}

func (r *remote) saveDeliveryTarget(ctx context.Context, method, path string, spec delivery.TargetSpec) error {
	var target rest.DeliveryTarget
	if err := r.call(ctx, method, path, spec, &target); err != nil {
		return err
	}
	if method == http.MethodPost && !target.IsDefault && !r.json {
		r.note("It is not your default target, so it gets only the runs that `patchbay deliveries send` gives it.")
	}
	if target.Secret != "" {
		return r.showSecret(target, target.Secret)
	}
	return r.report(target, "saved %s", target.Name)
}

func (r *remote) deliveryTargets(ctx context.Context) ([]rest.DeliveryTarget, error) {
	var list rest.Items[rest.DeliveryTarget]
	err := r.call(ctx, http.MethodGet, myTargets, nil, &list)
	return list.Items, err
}

func (r *remote) deliveryTargetID(ctx context.Context, ref string) (store.ID, error) {
	targets, err := r.deliveryTargets(ctx)
	if err != nil {
		return store.ID{}, err
	}
	targets = slices.DeleteFunc(targets, func(t rest.DeliveryTarget) bool { return t.Name != ref && t.ID.String() != ref })
	if len(targets) != 1 {
		return store.ID{}, fmt.Errorf("%d delivery targets match %q; give one's id, from `patchbay target list`", len(targets), ref)
	}
	return targets[0].ID, nil
}

func listDeliveryTargets(ctx context.Context, r *remote, _ []string) error {
	targets, err := r.deliveryTargets(ctx)
	if err != nil {
		return err
	}
	return showTable(&r.output, targets, "ID\tNAME\tTYPE\tURL\tON\tDEFAULT", func(t rest.DeliveryTarget) []any {
		return []any{t.ID, t.Name, t.Type, t.URL, strings.ReplaceAll(strings.Join(t.EventTypes, ","), "run.", ""), t.IsDefault}
	})
}

func removeDeliveryTarget(ctx context.Context, r *remote, args []string) error {
	id, err := r.deliveryTargetID(ctx, args[0])
	if err != nil {
		return err
	}
	if err := r.call(ctx, http.MethodDelete, myTargets+"/"+id.String(), nil, nil); err != nil {
		return err
	}
	return r.report(map[string]any{"id": id, "deleted": true}, "deleted %s", args[0])
}
