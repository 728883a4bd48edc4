package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"patchbay/app/payload"
	"patchbay/proto/rest"
)

const myAgents = "/creator/agents"

func (c *console) agent() *cobra.Command {
	return group("agent", "Add, change, list, check and remove agents", c.addAgent(), c.setAgent(), c.listAgents(), c.checkAgent(),
		c.remoteCommand("token SLUG", "Make another token for a worker agent, and print the line that starts a worker", cobra.ExactArgs(1), addWorkerToken),
		c.remoteCommand("rm SLUG", "Disable an agent for good, keeping its runs and its slug; to correct one, use set", cobra.ExactArgs(1), removeAgent))
}

func (r *remote) ownAgent(ctx context.Context, slug string) (*rest.OwnDetail, error) {
	var found rest.OwnDetail
	return &found, r.call(ctx, http.MethodGet, myAgents+"/by-slug/"+url.PathEscape(slug), nil, &found)
}

func (c *console) addAgent() *cobra.Command {
	var flags agentFlags
	command := c.remoteCommand("add SLUG [URL]", "Add an agent", cobra.RangeArgs(1, 2), func(ctx context.Context, r *remote, args []string) error {
		spec, err := flags.spec(ctx, c, args[1:])
		if err != nil {
			return err
		}
		if spec.Mode == "" {
			return misuse("say how to reach the agent: with its URL, --worker or --mock (--url is the Patchbay server's)")
		}
		spec.Slug = args[0]
		var added rest.Agent
		if err := r.call(ctx, http.MethodPost, myAgents, spec, &added); err != nil {
			return err
		}
		if flags.worker {
			return r.showWorkerLine(ctx, &added)
		}
		return r.report(added, "added %s (%s); try `patchbay run %[1]s hello`", added.Slug, added.Visibility)
	})
	command.Example = "  patchbay agent add weather http://127.0.0.1:9000/run\n  patchbay agent add temp --worker\n" + `  patchbay agent add flaky --mock='{"fail_first": 2}' --attempts 3`
	flags.bind(command)
	return command
}

func (c *console) setAgent() *cobra.Command {
	var flags agentFlags
	command := c.remoteCommand("set SLUG [URL]", "Change an agent", cobra.RangeArgs(1, 2), func(ctx context.Context, r *remote, args []string) error {
		spec, err := flags.spec(ctx, c, args[1:])
		if err != nil {
			return err
		}
		found, err := r.ownAgent(ctx, args[0])
		if err != nil {
			return err
		}
		var changed rest.Agent
		if err := r.call(ctx, http.MethodPatch, myAgents+"/"+found.ID.String(), spec, &changed); err != nil {
			return err
		}
		if found.HasSecret && !changed.HasSecret && !spec.ClearAuthHeader {
			r.note("The agent's secret was dropped, as it was meant for the old address. Set one with --secret.")
		}
		return r.report(changed, "changed %s", changed.Slug)
	})
	flags.bind(command)
	return command
}

func (c *console) listAgents() *cobra.Command {
	var disabled bool
	command := c.remoteCommand("list", "List your agents", cobra.NoArgs, func(ctx context.Context, r *remote, _ []string) error {
		query := url.Values{"sort_by": {"name"}}
		if disabled {
			query.Set("status", "disabled")
		}
		agents, err := listAll[rest.Agent](ctx, r, myAgents, query)
		if err != nil {
			return err
		}
		return showTable(&r.output, agents, "SLUG\tMODE\tVISIBILITY\tHEALTH\tSUCCESSES\tENDPOINT", func(a rest.Agent) []any {
			return []any{a.Slug, a.ConnectionMode, a.Visibility, a.Availability.Status, a.TotalCalls, a.EndpointURL}
		})
	})
	command.Flags().BoolVar(&disabled, "disabled", false, "list the disabled agents instead")
	return command
}

func (c *console) checkAgent() *cobra.Command {
	var inputFlag string
	command := c.remoteCommand("check SLUG [TEXT]", "Call an agent once, without recording a run; exit 1 unless it passes", cobra.MinimumNArgs(1),
		func(ctx context.Context, r *remote, args []string) error {
			input, err := c.runInput(ctx, inputFlag, args[1:])
			if err != nil {
				return err
			}
			found, err := r.ownAgent(ctx, args[0])
			if err != nil {
				return err
			}
			if input == nil && (found.Capability == nil || len(found.Examples) == 0) {
				input = payload.Text("ping")
			}
			var result rest.CheckResult
			if err := r.call(ctx, http.MethodPost, myAgents+"/"+found.ID.String()+"/health-check", rest.CheckRequest{Input: input}, &result); err != nil {
				return err
			}
			err = r.show(result, func(w io.Writer) {
				fmt.Fprintf(w, "%s: %s is %s\n%s", result.Result, found.Slug, result.Availability.Status, asLine(readable(result.Output)))
			})
			if result.Error != "" {
				return cmp.Or(err, errors.New(result.Error))
			}
			return err
		})
	command.Long = command.Short + ".\n" + `It sends TEXT or --input, else the agent's first example, else {"text": "ping"}.`
	command.Flags().StringVar(&inputFlag, "input", "", inputHelp)
	return command
}

func removeAgent(ctx context.Context, r *remote, args []string) error {
	found, err := r.ownAgent(ctx, args[0])
	if err != nil {
		return err
	}
	var answer map[string]string
	if err := r.call(ctx, http.MethodDelete, myAgents+"/"+found.ID.String(), nil, &answer); err != nil {
		return err
	}
	return r.report(answer, "disabled %s; its runs and its slug are kept", found.Slug)
}
