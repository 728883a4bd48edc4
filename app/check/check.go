// Package check tries agents out, on request and on a schedule, without recording runs.
package check

import (
	"context"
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
	// Problem is empty if the check passed.
	Problem string
	Output  jsontext.Value
	// Agent has its health as the check left it.
	Agent *store.Listing
}

func (c *Checker) now() store.Time { return store.At(c.Clock.Now()) }

// Check calls one of the caller's agents with input or, if that is absent, with its first example.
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

func (c *Checker) check(ctx context.Context, target *agent.Target, input jsontext.Value) (*Result, error) {
	input, err := c.sample(ctx, target, input)
	if err != nil {
		return nil, err
	}
	outcome, err := c.Runs.Probe(ctx, target, input)
	if err != nil {
		return nil, err
	}
	result := &Result{Output: outcome.Output}
	if outcome.Failure != nil {
		code, message := outcome.Failure.Stored()
		result.Problem = code + ": " + message
	} else if mismatch := target.Output.Check("output", outcome.Output); mismatch != nil {
		result.Problem = "the answer does not fit the agent's output_schema: " + mismatch.String()
	}
	if err := c.Store.RecordCheck(target.ID, result.Problem, c.now()); err != nil {
		return nil, err
	}
	result.Agent, err = c.Agents.Listing(ctx, target.ID)
	return result, err
}

func (c *Checker) sample(ctx context.Context, target *agent.Target, input jsontext.Value) (jsontext.Value, error) {
	if payload.Absent(input) {
		examples, err := c.Store.Examples(ctx, target.ID)
		if err != nil {
			return nil, err
		}
		if target.Capability == nil || len(examples) == 0 {
			return nil, fault.Invalid.New("a check needs an input, or else an agent with a capability and an example")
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
