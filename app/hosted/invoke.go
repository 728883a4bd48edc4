package hosted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/audit"
	"patchbay/app/deployment"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// invoke is the only place where a tool is called. A tool's failure is a result for the model, and not an error.
func (x *execution) invoke(ctx context.Context, f *frame, c *call, t *tool) error {
	if t.kind == subagentTool {
		return x.askSubagent(ctx, f, c, x.plan.Deployment.Agent(t.Name))
	}
	if refusal, err := x.permit(ctx, f, c); err != nil {
		return err
	} else if refusal != "" {
		return x.refuse(f, c, refusal)
	}
	lifecycle := x.trail.Start(audit.ToolCall, x.callDetails(f, c))
	// Nothing is done in the world that the trail does not show.
	if err := cmp.Or(auditFailure(x.trail.Flush()), ctx.Err()); err != nil {
		return err
	}
	result, err := x.callTool(ctx, f, c, t)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		lifecycle.End(CodeToolFailed)
		c.Failure = payload.Clip(err.Error(), 2000)
		return x.refuse(f, c, c.Failure+" (If other arguments could help, call again. Otherwise tell the user.)")
	}
	lifecycle.Payload.OutputDigest, lifecycle.Payload.OutputBytes = measure(result)
	lifecycle.End("")
	return x.answer(f, c, "output", result)
}

func measure(value jsontext.Value) (digest string, bytes int) {
	value = sorted(value)
	return deployment.Digest(value), len(value)
}

// callDetails never has a name that the model made up.
func (x *execution) callDetails(f *frame, c *call) audit.Details {
	details := x.about(x.speaker(f))
	details.ToolCallID, details.ToolName, details.Payload.MCPServer, details.Payload.ApprovalID = c.EventID, c.Tool.Name, c.Tool.Server, c.Approval
	details.Payload.InputDigest, details.Payload.InputBytes = measure(c.Arguments)
	return details
}

// permit says why a call may not be made, or returns run.ErrPaused if the caller must first be asked.
// A tool that has been taken away, or guarded, since the run began is so for this run too.
func (x *execution) permit(ctx context.Context, f *frame, c *call) (refusal string, err error) {
	target, err := x.Agents.Target(ctx, x.attempt.Target.ID)
	if err != nil {
		return "", err
	}
	const takenAway = "the tool has been taken away from this agent"
	if run.Outdated(target, Mode) != nil {
		return takenAway, nil
	}
	latest, err := x.planOf(target)
	if err != nil {
		return "", err
	}
	name := c.Tool.String()
	switch {
	case !slices.Contains(latest.allTools(), c.Tool):
		return takenAway, nil
	case c.Approval.IsZero() && !slices.Contains(x.plan.NeedsApproval, name) && !slices.Contains(latest.NeedsApproval, name):
		return "", nil
	case c.Approval.IsZero():
		c.Approval = store.NewID()
		x.trail.AskApproval(x.callDetails(f, c))
		subagent, _ := store.ParseID(f.id())
		x.mu.Lock()
		defer x.mu.Unlock()
		x.asked = append(x.asked, &store.Approval{ID: c.Approval, CallID: c.EventID, SubagentID: subagent, Tool: name, Arguments: c.Arguments})
		return "", run.ErrPaused
	}
	answers := x.attempt.Resumed.Approvals
	answer := answers[slices.IndexFunc(answers, func(a *store.Approval) bool { return a.ID == c.Approval })]
	switch {
	case answer.Status == store.ApprovalApproved:
		return "", nil
	case answer.Status == store.ApprovalExpired:
		return "the call was not made, as nobody approved it in time", nil
	case answer.Reason != "":
		return "the call was not made, as the user refused it, saying: " + answer.Reason, nil
	}
	return "the call was not made, as the user refused it", nil
}

func (x *execution) callTool(ctx context.Context, f *frame, c *call, t *tool) (jsontext.Value, error) {
	switch t.kind {
	case skillTool:
		result, err := skillTools[t.Name].call(x.speaker(f).Skills, payload.Open(c.Arguments))
		return payload.Encode(result), err
	case agentTool:
		return x.callAgent(ctx, c)
	}
	timely, cancel := context.WithTimeout(ctx, t.server.Timeout)
	defer cancel()
	result, err := x.Tools.Call(timely, t.server, x.caller(), t.Name, c.Arguments)
	if err != nil && timely.Err() != nil {
		return nil, fmt.Errorf("the tool did not answer within %v, so it may or may not have done the work", t.server.Timeout)
	}
	return result, err
}

func (x *execution) callAgent(ctx context.Context, c *call) (jsontext.Value, error) {
	if x.attempt.Delegate == nil {
		return nil, errors.New("other agents cannot be called during a check")
	}
	child, err := x.attempt.Delegate(ctx, run.Delegation{Agent: c.Tool.Name, Input: c.Arguments})
	switch {
	case err != nil:
		return nil, fault.From(err)
	case child.Status != store.Success:
		return nil, fmt.Errorf("its run ended as %s: %s: %s", child.Status, child.ErrorCode, child.ErrorMessage)
	}
	if text, isPlain := run.PlainText(child.Output); isPlain {
		return payload.Encode(text), nil
	}
	return payload.Encode(payload.Open(run.Answer(child.Output)).Without(run.SharedIDs()...)), nil
}

// askSubagent gives a child a conversation of its own, or goes on with the one that it has.
func (x *execution) askSubagent(ctx context.Context, f *frame, c *call, child *deployment.Agent) error {
	if c.Child == nil {
		request := payload.Open(c.Arguments).FirstText("request")
		if request == "" {
			return x.refuse(f, c, "request is required: what the agent is to do, as text")
		}
		v, err := x.announce(f, c, child)
		if err != nil {
			return err
		}
		c.Child = &frame{Visits: []*visit{v}, Above: f.path(), Messages: []Message{{Role: RoleUser, Text: request}}}
	}
	output, err := x.converse(ctx, c.Child)
	if err != nil {
		return err
	}
	switch c.Child = nil; {
	case output.Data == nil:
		return x.answer(f, c, "result", output.Text)
	case child.Mode == deployment.Task && len(output.Data) <= x.plan.MaxToolResultBytes:
		return x.settle(f, c, output.Data, false)
	}
	return x.answer(f, c, "result", output.Data)
}
