package cli

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"patchbay/proto/rest"
	"patchbay/store"
)

func (c *console) deliveries() *cobra.Command {
	return group("deliveries", "List, send and retry deliveries of your runs", c.listDeliveries(), c.sendDelivery(),
		c.remoteCommand("retry ID", "Try a failed or waiting delivery again now", cobra.ExactArgs(1), retryDelivery))
}

func (c *console) listDeliveries() *cobra.Command {
	var status, run string
	var limit int
	command := c.remoteCommand("list", "List the latest deliveries to your targets, callbacks and A2A receivers", cobra.NoArgs,
		func(ctx context.Context, r *remote, _ []string) error {
			query := url.Values{"kind": {"all"}, "status": {status}, "run_id": {run}, "limit": {strconv.Itoa(limit)}}
			var list rest.Items[rest.Delivery]
			if err := r.call(ctx, http.MethodGet, "/deliveries?"+query.Encode(), nil, &list); err != nil {
				return err
			}
			return showTable(&r.output, list.Items, "ID\tRUN\tEVENT\tTO\tSTATUS\tATTEMPTS\tNEXT\tERROR", func(d rest.Delivery) []any {
				return []any{d.ID, d.RunID, d.EventType, d.TargetURL, d.Status, d.AttemptCount, when(&d.NextRetryAt), d.ErrorMessage}
			})
		})
	command.Flags().StringVar(&status, "status", "", "only those that are pending, success or failed")
	command.Flags().StringVar(&run, "run", "", "only those of the run with this id")
	command.Flags().IntVar(&limit, "limit", 20, "how many, at most 100")
	return command
}

func (c *console) sendDelivery() *cobra.Command {
	var target string
	command := c.runCommand("send", "Send the result of the run with this id to a target", func(ctx context.Context, r *remote, run store.ID) error {
		body := map[string]store.ID{}
		if target != "" {
			id, err := r.deliveryTargetID(ctx, target)
			if err != nil {
				return err
			}
			body["target_id"] = id
		}
		var made rest.Delivery
		if err := r.call(ctx, http.MethodPost, "/runs/"+run.String()+"/deliver", body, &made); err != nil {
			return err
		}
		return r.report(made, "%s", made.ID)
	})
	command.Flags().StringVar(&target, "to", "", "a target's name or id (default: your default target)")
	return command
}

func retryDelivery(ctx context.Context, r *remote, args []string) error {
	id, isID := store.ParseID(args[0])
	if !isID {
		return misuse("%q is not a delivery's id; see `patchbay deliveries list`", args[0])
	}
	if err := r.call(ctx, http.MethodPost, "/deliveries/"+id.String()+"/retry", nil, nil); err != nil {
		return err
	}
	return r.report(map[string]any{"id": id, "retrying": true}, "retrying %s", id)
}
