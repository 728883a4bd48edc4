package cli

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/store"
)

func (c *console) approvals() *cobra.Command {
	return group("approvals", "List and answer the tool calls that wait for you", c.listApprovals(),
		c.answerApproval("approve", "Let a tool call be made"), c.answerApproval("deny", "Refuse a tool call"))
}

func (c *console) listApprovals() *cobra.Command {
	var status string
	command := c.remoteCommand("list", "List your runs' approvals, newest first", cobra.NoArgs, func(ctx context.Context, r *remote, _ []string) error {
		all, err := listAll[rest.Approval](ctx, r, "/approvals", url.Values{"status": {status}})
		if err != nil {
			return err
		}
		return showTable(&r.output, all, "ID\tRUN\tSTATUS\tEXPIRES\tTOOL\tARGUMENTS", func(a rest.Approval) []any {
			return []any{a.ID, a.RunID, a.Status, when(&a.ExpiresAt), a.Tool, spelledOut(a.Arguments)}
		})
	})
	command.Flags().StringVar(&status, "status", store.ApprovalPending, "pending, approved, denied, expired, canceled or all")
	return command
}

func approvalPath(id store.ID) string { return "/approvals/" + id.String() }

func question(a *rest.Approval) string {
	return run.Question(a.Tool, a.Arguments)
}

// noteApproval tells how to answer an approval, once however often it is seen.
func (r *remote) noteApproval(a *rest.Approval) error {
	if !slices.Contains(r.noted, a.ID) {
		r.noted = append(r.noted, a.ID)
		r.note("%s\nAnswer with `patchbay approvals approve %s`, or deny.", question(a), a.ID)
	}
	return nil
}

// askIfPending passes on the approval that an event requests, unless it has been answered since.
func (r *remote) askIfPending(ctx context.Context, event *rest.Event, ask func(*rest.Approval) error) error {
	id, _ := store.ParseID(payload.Open(event.Payload).FirstText("approval_id"))
	var approval rest.Approval
	err := r.callPatiently(ctx, http.MethodGet, approvalPath(id), nil, &approval)
	if err != nil || approval.Status != store.ApprovalPending {
		return err
	}
	return ask(&approval)
}

func (c *console) answerApproval(verb, short string) *cobra.Command {
	var reason string
	command := c.remoteCommand(verb+" ID", short, cobra.ExactArgs(1), func(ctx context.Context, r *remote, args []string) error {
		id, isID := store.ParseID(args[0])
		if !isID {
			return misuse("%q is not an approval's id; `patchbay approvals list` shows them", args[0])
		}
		var answered rest.Approval
		if err := r.call(ctx, http.MethodPost, approvalPath(id)+"/"+verb, rest.Answer{Reason: reason}, &answered); err != nil {
			return err
		}
		return r.report(answered, "%s the call of %s; see `patchbay runs watch %s`", answered.Status, answered.Tool, answered.RunID)
	})
	command.Flags().StringVar(&reason, "reason", "", "why; the model is told that of a refusal")
	return command
}

func (c *console) audit() *cobra.Command {
	var runID, agent, eventType string
	var limit int
	var actions bool
	command := c.remoteCommand("audit", "Show the latest events of the audit trail, oldest first", cobra.NoArgs, func(ctx context.Context, r *remote, _ []string) error {
		if limit < 1 {
			return misuse("--limit must be at least 1")
		}
		if _, isID := store.ParseID(runID); runID != "" && !isID {
			return misuse("--run takes a run's id, not %q", runID)
		}
		query := url.Values{"run_id": {runID}, "agent": {agent}, "type": {eventType}, "actions": {strconv.FormatBool(actions)}}
		events := []rest.AuditEvent{}
		for len(events) < limit {
			query.Set("limit", strconv.Itoa(limit-len(events)))
			var page rest.AuditPage
			if err := r.call(ctx, http.MethodGet, "/admin/audit?"+query.Encode(), nil, &page); err != nil {
				return err
			}
			if len(page.Items) == 0 {
				break
			}
			events = append(events, page.Items...)
			query.Set("before", strconv.FormatInt(events[len(events)-1].Seq, 10))
		}
		slices.Reverse(events)
		if actions {
			return showTable(&r.output, events, "TIME\tUSER\tVIA\tTOKEN\tTYPE\tOF\tCHANGES", func(e rest.AuditEvent) []any {
				return []any{when(&e.Time), idIfAny(e.UserID), e.Via, idIfAny(e.TokenID), e.Type, idIfAny(e.SubjectID), spelledOut(e.Changes)}
			})
		}
		return showTable(&r.output, events, "TIME\tRUN\tTYPE\tAGENT\tOF\tERROR", func(e rest.AuditEvent) []any {
			of := cmp.Or(e.Model, e.ToolName, e.Payload.AgentPath, payload.Clip(e.Definition.Digest, 19), idIfAny(e.SubjectID))
			return []any{when(&e.Time), idIfAny(e.RunID), e.Type, e.Agent.Name, of, e.ErrorCode}
		})
	})
	command.Flags().StringVar(&runID, "run", "", "only the events of the run with this id")
	command.Flags().StringVar(&agent, "agent", "", "only those of the agent with this slug")
	command.Flags().StringVar(&eventType, "type", "", "only those of this type, such as tool.call.failed")
	command.Flags().BoolVar(&actions, "actions", false, "only what was done to users, tokens, nodes and agents, and by whom")
	command.Flags().IntVar(&limit, "limit", 100, "how many to show")
	return command
}

func idIfAny(id store.ID) string {
	if id.IsZero() {
		return ""
	}
	return id.String()
}

func (c *console) reload() *cobra.Command {
	return c.remoteCommand("reload", "Have a running server read its config file and its deployments again", cobra.NoArgs, func(ctx context.Context, r *remote, _ []string) error {
		var reloaded rest.Reloaded
		if err := r.call(ctx, http.MethodPost, "/admin/reload", nil, &reloaded); err != nil {
			return err
		}
		if len(reloaded.NeedRestart) > 0 {
			r.note("patchbay: these settings change only at a restart: %s", strings.Join(reloaded.NeedRestart, ", "))
		}
		return r.report(reloaded, "reloaded (agents: %d)", reloaded.Agents)
	})
}
