package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/proto/a2a"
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
		spec, err := flags.spec(ctx, c, args[1:], nil)
		if err != nil {
			return err
		}
		if spec.Mode == "" {
			return misuse("say how to reach the agent: with its URL, --mcp, --a2a, --model, --worker or --mock (--url is the Patchbay server's)")
		}
		if spec.Slug = args[0]; spec.Mode == agent.MCPMode || spec.Mode == a2a.Mode {
			return r.importAgents(ctx, spec)
		}
		var added rest.Agent
		if err := r.call(ctx, http.MethodPost, myAgents, spec, &added); err != nil {
			return err
		}
		if flags.worker {
			return r.showWorkerLine(ctx, &added)
		}
		return r.report(added, "added %s (%s); try `patchbay run %[1]s hello`", added.Slug, added.Visibility)
	})
	command.Example = "  patchbay agent add weather http://127.0.0.1:9000/run\n  patchbay agent add calc --mcp http://127.0.0.1:3000/mcp\n" +
		"  patchbay agent add shout --a2a http://127.0.0.1:9999\n  patchbay agent add temp --worker\n" +
		"  patchbay agent add helper --model local --instruction @prompt.md --tools files/read_file\n" + `  patchbay agent add flaky --mock='{"fail_first": 2}' --attempts 3`
	command.Long = "Add an agent. With --mcp, each of the server's tools becomes an agent, SLUG-TOOL, unless --tool picks one.\n" +
		"With --mcp or --a2a, repeating the command brings the agents up to date."
	flags.bind(command)
	return command
}

func (r *remote) importAgents(ctx context.Context, spec agent.Spec) error {
	var imported rest.Imported
	if err := r.call(ctx, http.MethodPost, myAgents+"/import", spec, &imported); err != nil {
		return err
	}
	for _, note := range imported.Notes {
		r.note("patchbay: %s", note)
	}
	return r.show(imported, func(w io.Writer) {
		for _, added := range imported.Items {
			row(w, "imported "+added.Slug+" ("+added.Visibility+")", payload.Clip(added.Description, 70))
		}
	})
}

func (c *console) setAgent() *cobra.Command {
	var flags agentFlags
	command := c.remoteCommand("set SLUG [URL]", "Change an agent", cobra.RangeArgs(1, 2), func(ctx context.Context, r *remote, args []string) error {
		found, err := r.ownAgent(ctx, args[0])
		if err != nil {
			return err
		}
		spec, err := flags.spec(ctx, c, args[1:], &found.Agent)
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
			// A tool is not called with arguments that nobody chose.
			if input == nil && (found.Capability == nil || len(found.Examples) == 0) && found.ConnectionMode != agent.MCPMode {
				input = payload.Text("ping")
			}
			var result rest.CheckResult
			if err := r.call(ctx, http.MethodPost, myAgents+"/"+found.ID.String()+"/health-check", rest.CheckRequest{Input: input}, &result); err != nil {
				return err
			}
			err = r.show(result, func(w io.Writer) {
				fmt.Fprintf(w, "%s: %s is %s\n", result.Result, found.Slug, result.Availability.Status)
				if result.Found != "" {
					fmt.Fprintln(w, "found", result.Found)
				}
				if result.Error == "" && result.Output == nil {
					fmt.Fprintln(w, "the tool was not called; give --input to call it")
				}
				fmt.Fprint(w, asLine(readable(result.Output)))
			})
			if result.Error != "" {
				return cmp.Or(err, fmt.Errorf("failed at the %s hop: %s", result.Hop, result.Error))
			}
			return err
		})
	command.Long = command.Short + ".\n" + `It sends TEXT or --input, else the agent's first example, else {"text": "ping"}; an MCP tool is then only looked for.` +
		"\nA failure names the hop: worker, program, address, connection, tls, credentials, card, handshake, tool, model, call or output."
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
