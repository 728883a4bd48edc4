package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"patchbay/proto/rest"
	"patchbay/store"
)

func (c *console) runs() *cobra.Command {
	return group("runs", "List, inspect, watch and cancel runs", c.listRuns(),
		c.runCommand("get", "Show a run", func(ctx context.Context, r *remote, id store.ID) error {
			var found rest.Run
			if err := r.call(ctx, http.MethodGet, "/runs/"+id.String(), nil, &found); err != nil {
				return err
			}
			return r.show(found, func(w io.Writer) { describeRun(w, &found) })
		}),
		c.runCommand("watch", "Stream a run's answer (with --json, its events); exit 1 unless it succeeds", watchRun),
		c.runCommand("cancel", "Cancel a run", func(ctx context.Context, r *remote, id store.ID) error {
			var canceled rest.Run
			if err := r.call(ctx, http.MethodPost, "/runs/"+id.String()+"/cancel", nil, &canceled); err != nil {
				return err
			}
			return r.report(canceled, "canceled %s", id)
		}))
}

func (c *console) runCommand(name, short string, do func(context.Context, *remote, store.ID) error) *cobra.Command {
	return c.remoteCommand(name+" ID", short, cobra.ExactArgs(1), func(ctx context.Context, r *remote, args []string) error {
		id, isID := store.ParseID(args[0])
		if !isID {
			return misuse("%q is not a run's id; `patchbay runs list` shows them", args[0])
		}
		return do(ctx, r, id)
	})
}

func watchRun(ctx context.Context, r *remote, id store.ID) error {
	// A server that is away from the start is not waited for.
	var watched rest.RunState
	if err := r.call(ctx, http.MethodGet, "/runs/"+id.String(), nil, &watched); err != nil {
		return err
	}
	if !r.json {
		return r.streamAnswer(ctx, watched)
	}
	end, err := r.follow(ctx, id, func(event *rest.Event) error { return r.report(event, "") })
	return cmp.Or(err, end.failure())
}

func duration(state rest.RunState) string {
	if state.Status == store.Running {
		return ""
	}
	return (time.Duration(state.DurationMS) * time.Millisecond).String()
}

func describeRun(w io.Writer, run *rest.Run) {
	row(w, "Run", run.RunID)
	row(w, "Agent", run.AgentSlug)
	row(w, "Status", fmt.Sprintf("%s (%s)", run.Status, run.DispatchState))
	if run.TaskState != "" {
		row(w, "Task", run.TaskState)
	}
	row(w, "Attempts", fmt.Sprintf("%d of %d", run.AttemptCount, run.MaxAttempts))
	row(w, "Started", when(&run.StartedAt))
	row(w, "Took", duration(run.RunState))
	if run.Usage.Total() > 0 {
		row(w, "Tokens", fmt.Sprintf("%d in, %d out", run.Usage.Input, run.Usage.Output))
	}
	for _, a := range run.Approvals {
		row(w, "Approval", fmt.Sprintf("%s, for %s", a.ID, a.Tool))
	}
	if run.ErrorCode != "" {
		row(w, "Error", run.ErrorCode+": "+run.ErrorMessage)
	}
	fmt.Fprint(w, "\nInput\n", asLine(readable(run.Input)))
	if run.Output != nil {
		fmt.Fprint(w, "\nOutput\n", asLine(readable(run.Output)))
	}
}

func (c *console) listRuns() *cobra.Command {
	var agent, status string
	var limit int
	command := c.remoteCommand("list", "List the runs that you made or your agents received, newest first", cobra.NoArgs,
		func(ctx context.Context, r *remote, _ []string) error {
			if limit < 1 {
				return misuse("--limit must be at least 1")
			}
			query := url.Values{"agent": {agent}, "status": {status}, "size": {strconv.Itoa(limit)}}
			var runs []rest.CallRecord
			for number := 1; len(runs) < limit; number++ {
				query.Set("page", strconv.Itoa(number))
				var page rest.NumberedPage[rest.CallRecord]
				if err := r.call(ctx, http.MethodGet, "/call-records?"+query.Encode(), nil, &page); err != nil {
					return err
				}
				if runs = append(runs, page.Items.Items...); number*page.Size >= page.Total {
					break
				}
			}
			return showTable(&r.output, runs[:min(len(runs), limit)], "ID\tAGENT\tSTATUS\tSTARTED\tTOOK\tERROR", func(run rest.CallRecord) []any {
				return []any{run.ID, run.AgentSlug, run.Status, when(&run.StartedAt), duration(run.RunState), run.ErrorCode}
			})
		})
	command.Flags().StringVar(&agent, "agent", "", "only the runs of the agent with this slug")
	command.Flags().StringVar(&status, "status", "", "only running, success, failed, timeout or canceled runs")
	command.Flags().IntVar(&limit, "limit", 20, "how many to list")
	return command
}
