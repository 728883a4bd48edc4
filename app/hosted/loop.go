package hosted

import (
	"context"
	"slices"
	"strings"

	"patchbay/app/audit"
	"patchbay/app/deployment"
	"patchbay/app/run"
	"patchbay/store"
)

// frame is one conversation with the model: the run's own, or that of a sub-agent that was given a request.
type frame struct {
	// Visits starts with the frame's own agent. Each transfer to a child adds one, and the last is speaking.
	Visits []*visit `json:"visits"`
	// Above names the agents from the root to the frame's caller.
	Above    []string  `json:"above,omitempty"`
	Messages []Message `json:"messages"`
	// Calls are those of the latest reply, until all have results.
	Calls []*call `json:"calls,omitempty"`
	// Failures counts, by tool, the replies in a row in which it failed.
	Failures map[string]int `json:"failures,omitempty"`
	Reminded bool           `json:"reminded,omitzero"`
}

// visit is an agent's time in a frame. The entrypoint's has no id.
type visit struct {
	Agent string `json:"agent"`
	ID    string `json:"id,omitzero"`

	lifecycle *audit.Lifecycle
}

func (f *frame) isRoot() bool { return len(f.Above) == 0 }

// id is the sub-agent that the frame's events belong to. Agents that share a conversation share that.
func (f *frame) id() string { return f.Visits[0].ID }

func (f *frame) path() []string {
	path := slices.Clone(f.Above)
	for _, v := range f.Visits {
		path = append(path, v.Agent)
	}
	return path
}

func (f *frame) say(role, text string) {
	f.Messages = append(f.Messages, Message{Role: role, Text: text})
}

func (x *execution) speaker(f *frame) *deployment.Agent {
	return x.plan.Deployment.Agent(f.Visits[len(f.Visits)-1].Agent)
}

// converse calls the model, and the tools that it asks for, until it has an answer.
func (x *execution) converse(ctx context.Context, f *frame) (output *Output, err error) {
	for i := range f.Visits {
		x.auditVisit(f, i)
	}
	for output == nil && err == nil {
		output, err = x.step(ctx, f)
	}
	for err == nil && len(f.Visits) > 0 {
		err = x.leave(f)
	}
	return output, err
}

// step returns no output if the frame needs another.
func (x *execution) step(ctx context.Context, f *frame) (*Output, error) {
	box, err := x.toolbox(ctx, f)
	if err != nil {
		return nil, err
	}
	if f.Calls != nil {
		return x.runCalls(ctx, f, box)
	}
	speaker := x.speaker(f)
	answersInJSON := speaker.Schema != nil && speaker.Mode != deployment.Task
	if answersInJSON && len(box) == 0 {
		return x.concludeStructured(ctx, f, nil)
	}
	// Many servers call no tool once they are given a response format.
	reply, err := x.complete(ctx, f, box.specs(), nil)
	switch {
	case err != nil:
		return nil, err
	case len(reply.Calls) > 0:
		if err := x.takeCalls(f, box, reply); err != nil {
			return nil, err
		}
		return x.runCalls(ctx, f, box)
	case answersInJSON:
		return x.concludeStructured(ctx, f, reply)
	}
	f.say(RoleAssistant, reply.Text)
	if speaker.Mode == deployment.Task && !f.Reminded {
		f.Reminded = true
		f.say(RoleUser, "Nobody can answer you here. Call "+deployment.FinishTool+" with your result.")
		return nil, nil
	}
	return x.conclude(f, &Output{Text: strings.TrimSpace(reply.Text), Truncated: reply.Truncated})
}

// conclude takes the speaker's last word. That of a child never stands in for structured output.
func (x *execution) conclude(f *frame, output *Output) (*Output, error) {
	head := x.plan.Deployment.Agent(f.Visits[0].Agent)
	switch {
	case head.Schema != nil && len(f.Visits) > 1:
		for len(f.Visits) > 1 {
			if err := x.leave(f); err != nil {
				return nil, err
			}
		}
		f.say(RoleUser, "Now give your own final answer.")
		return nil, nil
	case output.Text == "" && f.isRoot() && output.Truncated:
		return nil, run.Fail(CodeEmptyResponse, "the model ran out of tokens before it answered; raise its max_output_tokens, or its server's context size")
	case output.Text == "" && f.isRoot():
		return nil, run.Fail(CodeEmptyResponse, "the model's answer was empty")
	case head.Schema == nil:
		output.Data = nil
	}
	return output, nil
}

// auditVisit opens the lifecycle of a delegation, as it begins or goes on.
func (x *execution) auditVisit(f *frame, n int) {
	path := f.path()[:len(f.Above)+n+1]
	if len(path) == 1 {
		return
	}
	details := x.about(x.plan.Deployment.Agent(f.Visits[n].Agent))
	details.Caller, details.Target, details.Depth = path[len(path)-2], path[len(path)-1], len(path)-1
	details.Payload.AgentPath = strings.Join(path, ".")
	f.Visits[n].lifecycle = x.trail.Start(audit.Delegation, details)
}

// announce begins a child's visit, for a call made in f.
func (x *execution) announce(f *frame, c *call, child *deployment.Agent) (*visit, error) {
	v := &visit{Agent: child.Name, ID: store.NewID().String()}
	return v, x.emit(run.EventSubagentStarted, &run.Activity{
		SubagentID: v.ID, ParentSubagentID: f.id(), CallID: c.EventID.String(), Name: child.Name, Description: child.Description,
	})
}

// leave ends the speaker's visit.
func (x *execution) leave(f *frame) error {
	v := f.Visits[len(f.Visits)-1]
	if f.Visits = f.Visits[:len(f.Visits)-1]; v.ID == "" {
		return nil
	}
	v.lifecycle.End("")
	return x.emit(run.EventSubagentFinished, &run.Activity{SubagentID: v.ID, Name: v.Agent})
}

// transferTargets are the speaker's chat children and, within the frame, its parent.
func (x *execution) transferTargets(f *frame) (targets []*deployment.Agent) {
	d := x.plan.Deployment
	for _, name := range x.speaker(f).SubAgents {
		if child := d.Agent(name); child.Mode == deployment.Chat {
			targets = append(targets, child)
		}
	}
	if len(f.Visits) > 1 {
		targets = append(targets, d.Agent(f.Visits[len(f.Visits)-2].Agent))
	}
	return targets
}

func (x *execution) transfer(f *frame, c *call, name string) error {
	if !slices.Contains(x.speaker(f).SubAgents, name) {
		return x.leave(f)
	}
	v, err := x.announce(f, c, x.plan.Deployment.Agent(name))
	f.Visits = append(f.Visits, v)
	x.auditVisit(f, len(f.Visits)-1)
	return err
}
