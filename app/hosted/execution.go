package hosted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/audit"
	"patchbay/app/deployment"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// state is all that a run needs in order to go on after an approval. It is stored, so its form must stay readable.
type state struct {
	// Settings pin the definition that the run began with.
	Settings jsontext.Value `json:"settings"`
	Root     *frame         `json:"root"`
	Steps    int            `json:"steps"`
	Tokens   int64          `json:"tokens"`
}

// execution is one stretch of a run: from its start or an approval, to its end or the next.
type execution struct {
	*Connector
	attempt *run.Attempt
	// plan is the one that the run began with.
	plan   *plan
	model  *Model
	client ClientInput
	trail  *audit.Trail
	// provenance is what every audit event of the run says.
	provenance audit.Details

	mu      sync.Mutex // guards the rest, as calls run side by side
	emitter run.Emit
	state   state
	asked   []*store.Approval
}

func (c *Connector) newExecution(ctx context.Context, attempt *run.Attempt, emit run.Emit) (x *execution, err error) {
	x = &execution{Connector: c, attempt: attempt, emitter: emit}
	var endUser string
	if attempt.Protocol == run.ProtocolAGUI { // on any other surface, a caller could have made these up
		if err := json.Unmarshal(attempt.Metadata.Get(run.ClientMember), &x.client, payload.Lenient); err != nil {
			return nil, err
		}
		endUser = attempt.Metadata.FirstText(run.EndUserMember)
	}
	if x.plan, err = c.planOf(attempt.Target); err != nil {
		return nil, err
	}
	if attempt.Resumed != nil {
		if err := json.Unmarshal(attempt.Resumed.State, &x.state, payload.Lenient); err != nil {
			return nil, fmt.Errorf("reading a checkpoint: %w", err)
		}
		if x.plan, err = newPlan(attempt.Target, x.state.Settings); err != nil {
			return nil, err
		}
	} else {
		x.state = state{Settings: x.plan.stored, Root: &frame{Visits: []*visit{{Agent: x.plan.Deployment.Entrypoint}}, Messages: x.opening()}}
	}
	if x.model, err = c.modelOf(x.plan); err != nil {
		return nil, err
	}

	x.trail = c.Audit.Trail(attempt.RunID, x.caller(), attempt.Target.ID)
	x.provenance = audit.Details{
		RootRunID: attempt.RunID, Protocol: attempt.Protocol, Definition: x.plan.Deployment.Identity,
		EndUser: endUser,
	}
	if in := attempt.Context; in != nil {
		x.provenance.ThreadID, x.provenance.TraceID = in.ProtocolContextID, in.TraceID
		for parent := in.ParentRunID; !parent.IsZero(); {
			ancestor, err := c.Audit.Store.RunState(ctx, parent)
			if err != nil {
				return nil, err
			}
			x.provenance.RootRunID, parent = ancestor.ID, ancestor.ParentID
		}
	}
	return x, nil
}

func (x *execution) caller() store.ID { return cmp.Or(x.attempt.Caller, x.attempt.Target.OwnerID) }

// about starts the details of an audit event about something that an agent does.
func (x *execution) about(a *deployment.Agent) audit.Details {
	details := x.provenance
	details.Agent = a.Identity
	return details
}

func (x *execution) emit(eventType string, fields any) error {
	encoded := payload.Encode(fields)
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.emitter(eventType, encoded)
}

// Definition is the payload of run.EventDefinition.
type Definition struct {
	deployment.Identity
	SkillsDigest string `json:"skills_digest,omitzero"`
}

// Output is that of a run that succeeds.
type Output struct {
	Text string `json:"text"`
	// Data is set by an agent with structured output.
	Data      jsontext.Value   `json:"data,omitzero"`
	ToolCalls []run.ClientCall `json:"tool_calls,omitempty"`
	Truncated bool             `json:"truncated,omitzero"`
}

func (x *execution) run(ctx context.Context) (jsontext.Value, error) {
	d := x.plan.Deployment
	details := x.about(d.Root())
	details.Payload.SkillsDigest = d.SkillsDigest
	x.trail.Start(audit.Run, details)

	var output *Output
	var err error
	if x.attempt.Resumed == nil {
		err = x.emit(run.EventDefinition, &Definition{d.Identity, d.SkillsDigest})
	}
	if err == nil {
		output, err = x.converse(ctx, x.state.Root)
	}
	if errors.Is(err, run.ErrPaused) {
		pause := &run.Pause{Approvals: x.asked, State: payload.Encode(&x.state), Patience: time.Duration(x.plan.ApprovalTimeoutSeconds) * time.Second}
		return nil, cmp.Or(auditFailure(x.trail.Suspend()), error(pause))
	}
	if err = cmp.Or(err, auditFailure(x.trail.Close(codeOf(ctx, err)))); err != nil {
		return nil, err
	}
	return payload.Encode(output), nil
}

func auditFailure(err error) error {
	if err != nil {
		return run.Fail(CodeAuditFailed, "the run stopped, as the audit trail could not be written")
	}
	return nil
}

// codeOf names an error for the audit trail, which keeps no message, as one may quote a prompt.
func codeOf(ctx context.Context, err error) string {
	failure, isFailure := errors.AsType[*run.Failure](err)
	switch cause := context.Cause(ctx); {
	case err == nil:
		return ""
	case errors.Is(cause, run.ErrTimedOut):
		return CodeTimeout
	case errors.Is(cause, run.ErrShutDown):
		return audit.CodeInterrupted
	case cause != nil:
		return CodeCanceled
	case isFailure:
		return failure.Code
	}
	return CodeFailed
}

// takeStep counts a call of the model, unless the run has reached a cap.
func (x *execution) takeStep() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch x.state.Steps++; {
	case x.state.Steps > x.plan.MaxSteps:
		return run.Fail(CodeStepLimit, "the agent had not finished after its max_steps, %d calls of the model", x.plan.MaxSteps)
	case x.state.Tokens >= int64(x.plan.MaxTokens):
		return run.Fail(CodeTokenLimit, "the agent had not finished within its max_tokens, %d", x.plan.MaxTokens)
	}
	return nil
}

// complete is the only place where a model is called. It streams the text, unless the speaker's output is structured.
func (x *execution) complete(ctx context.Context, f *frame, tools []ToolSpec, schema jsontext.Value) (*Reply, error) {
	if err := x.takeStep(); err != nil {
		return nil, err
	}
	speaker := x.speaker(f)
	prompt := &Prompt{
		ModelID: cmp.Or(speaker.Model, x.model.ID), Tools: tools, Schema: schema,
		Temperature: cmp.Or(speaker.Temperature, x.plan.Temperature, x.model.Temperature), MaxOutputTokens: cmp.Or(speaker.MaxOutputTokens, x.model.MaxOutputTokens),
		Messages: append([]Message{{Role: RoleSystem, Text: x.systemPrompt(f)}}, f.Messages...),
	}
	details := x.about(speaker)
	details.Model, details.Provider, details.Payload.PromptVersion = prompt.ModelID, x.model.Provider, speaker.InstructionDigest
	call, began := x.trail.Start(audit.ModelCall, details), x.Clock.Now()
	x.trail.FlushSoon()

	pieces := &joiner{send: func(text string) error {
		switch {
		case speaker.Schema != nil:
			return nil
		case f.isRoot():
			return x.emit(run.EventMessage, payload.Text(text))
		}
		return x.emit(run.EventSubagentDelta, &run.Activity{SubagentID: f.id(), Delta: text})
	}}
	reply, err := x.Models.Complete(ctx, x.model, prompt, pieces.add)
	if err = cmp.Or(err, pieces.close()); err != nil {
		call.End(codeOf(ctx, err))
		return nil, err
	}
	used, facts := reply.Usage, &call.Payload
	facts.PromptTokens, facts.CompletionTokens, facts.ThoughtTokens, facts.TotalTokens = used.Input, used.Output, used.Reasoning, used.Total()
	call.End("")
	x.mu.Lock()
	x.state.Tokens += used.Total()
	x.mu.Unlock()
	return reply, x.emit(run.EventModelCalled, &run.ModelCall{
		Agent: speaker.Name, Provider: x.model.Provider, Model: prompt.ModelID, TokenUsage: used, DurationMS: x.Clock.Since(began).Milliseconds(),
	})
}
