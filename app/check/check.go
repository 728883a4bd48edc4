// Package check tries agents out, on request and on a schedule, without recording runs.
package check

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// Checker checks agents.
type Checker struct {
	Store  *store.Store
	Agents *agent.Registry
	Runs   *run.Engine
	Clock  clockwork.Clock
	Log    *slog.Logger
}

// Result is what a check found.
type Result struct {
	// Problem is empty if the check passed. Hop says where it lies.
	Problem, Hop string
	// Found says what the endpoint is, if it can tell.
	Found string
	// Output is nil unless the agent was called, and answered.
	Output jsontext.Value
	// Agent has its health as the check left it.
	Agent *store.Listing
}

func (c *Checker) now() store.Time { return store.At(c.Clock.Now()) }

// Check calls one of the caller's agents with input or, if that is absent, with its first example.
// An agent whose endpoint describes itself is first looked for there, which with neither is the whole check.
func (c *Checker) Check(ctx context.Context, p *access.Principal, ref string, input jsontext.Value) (*Result, error) {
	target, err := c.Agents.Owned(ctx, p, access.AgentsCreate, ref)
	if err != nil {
		return nil, err
	}
	if target.Disabled {
		return nil, agent.Disabled(target.Slug)
	}
	// It calls the agent and shows the answer, as a run does.
	if err := p.Require(access.AgentsRun, target.ID); err != nil {
		return nil, err
	}
	return c.check(ctx, target, input)
}

func (r *Result) fail(failure *run.Failure) {
	code, message := failure.Stored()
	r.Problem, r.Hop = code+": "+message, cmp.Or(failure.Hop, r.Hop, run.HopCall)
}

// errNoSample is the refusal of a check that has nothing to send.
var errNoSample = fault.Invalid.New("a check needs an input, or else an agent with a capability and an example")

func (c *Checker) check(ctx context.Context, target *agent.Target, input jsontext.Value) (*Result, error) {
	input, err := c.sample(ctx, target, input)
	if err != nil && (!errors.Is(err, errNoSample) || !c.Agents.Describes(target)) {
		return nil, err
	}
	result := &Result{}
	if err := c.lookFor(ctx, target, result); err != nil {
		return nil, err
	}
	// An MCP endpoint that refuses the handshake may still take a call.
	if input != nil && (result.Problem == "" || result.Hop == run.HopHandshake) {
		if err := c.call(ctx, target, input, result); err != nil {
			return nil, err
		}
	}
	if err := c.Store.RecordCheck(target.ID, result.Problem, c.now()); err != nil {
		return nil, err
	}
	result.Agent, err = c.Agents.Listing(ctx, target.ID)
	return result, err
}

func (c *Checker) lookFor(ctx context.Context, target *agent.Target, result *Result) error {
	if !c.Agents.Describes(target) {
		return nil
	}
	described, err := c.Agents.Describe(ctx, target)
	if failure, failed := errors.AsType[*run.Failure](err); failed {
		result.fail(failure)
		return ctx.Err() // a check that was cut short says nothing about the agent
	}
	if err == nil {
		result.Found = described.Summary
	}
	return err
}

func (c *Checker) call(ctx context.Context, target *agent.Target, input jsontext.Value, result *Result) error {
	outcome, err := c.Runs.Probe(ctx, target, input)
	if outcome.Failure != nil {
		result.fail(outcome.Failure)
	}
	if outcome.Output == nil || err != nil {
		return err
	}
	result.Problem, result.Hop, result.Output = "", "", outcome.Output
	if mismatch := target.Output.Check("output", outcome.Output); mismatch != nil {
		result.Problem, result.Hop = "the answer does not fit the agent's output_schema: "+mismatch.String(), run.HopOutput
	}
	return nil
}

func (c *Checker) sample(ctx context.Context, target *agent.Target, input jsontext.Value) (jsontext.Value, error) {
	if payload.Absent(input) {
		examples, err := c.Store.Examples(ctx, target.ID)
		if err != nil {
			return nil, err
		}
		if target.Capability == nil || len(examples) == 0 {
			return nil, errNoSample
		}
		input = examples[0].Input
	}
	if !payload.IsObject(input) {
		return nil, fault.BadRequest.New("input must be an object")
	}
	if mismatch := target.Input.Check("input", input); mismatch != nil {
		return nil, fault.Invalid.New("the input of the check does not fit the agent's input_schema: %s", mismatch)
	}
	return input, nil
}
