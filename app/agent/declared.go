package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"patchbay/app/fault"
	"patchbay/store"
)

// Declaration is an agent that the config file describes, whole.
type Declaration struct {
	Spec
	Capability *CapabilitySpec
	Example    *ExampleSpec
	// Environment is as in Secrets.
	Environment string
	// BuiltIn agents give way to any other agent that has their slug.
	BuiltIn bool
}

// declared is a declaration worked out into records.
type declared struct {
	agent    store.Agent
	secrets  Secrets
	examples []*store.Example
}

// resolve works out a declaration. Previous is the agent as stored, or a new one's identity.
// It looks up no name, so that a start never waits on the network.
func (rules Rules) resolve(ctx context.Context, d Declaration, previous *store.Agent, now store.Time) (*declared, error) {
	result := &declared{agent: blank(d.Slug)}
	agent := &result.agent
	agent.ID, agent.OwnerID, agent.Declared = previous.ID, previous.OwnerID, true
	agent.CreatedAt, agent.UpdatedAt, agent.SealedSecrets = previous.CreatedAt, previous.UpdatedAt, previous.SealedSecrets
	rules.Egress = rules.Egress.Offline()
	d.declared = true
	err := rules.apply(ctx, d.Spec, agent, &result.secrets, true)
	if err != nil {
		return nil, err
	}
	result.secrets.Environment = d.Environment

	target := &Target{Agent: agent}
	if d.Capability != nil {
		if agent.Capability = previous.Capability; !d.Capability.describes(agent.Capability) {
			if agent.Capability, err = d.Capability.after(previous.Capability, now); err != nil {
				return nil, err
			}
		}
		if target.Input, target.Output, err = compileCapability(agent.Capability); err != nil {
			return nil, err
		}
	}
	if d.Example != nil {
		example, err := d.Example.build(target, now)
		if err != nil {
			return nil, err
		}
		result.examples = append(result.examples, example)
	}
	return result, nil
}

// Check checks a declaration as far as can be without a database.
func (rules Rules) Check(ctx context.Context, d Declaration) error {
	_, err := rules.resolve(ctx, d, &store.Agent{}, 0)
	return err
}

// Declare makes these the declared agents, under the operator, and disables those declared
// before. It tells dropped of each that it disables.
func (r *Registry) Declare(ctx context.Context, operator store.ID, wanted []Declaration, dropped func(slug string)) error {
	former, err := r.db.DeclaredAgents(ctx)
	if err != nil {
		return err
	}
	for _, d := range wanted {
		if err := r.declare(ctx, operator, d); err != nil {
			return fmt.Errorf("agents.%s: %w", d.Slug, err)
		}
		former = slices.DeleteFunc(former, func(agent *store.Agent) bool { return agent.Slug == d.Slug })
	}
	for _, removed := range slices.DeleteFunc(former, func(agent *store.Agent) bool { return agent.Disabled }) {
		dropped(removed.Slug)
		if _, err := r.db.UpdateAgent(ctx, removed.ID, disable); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) declare(ctx context.Context, operator store.ID, d Declaration) error {
	previous, err := r.db.AgentBySlug(ctx, d.Slug)
	isNew := errors.Is(err, store.ErrNotFound)
	switch {
	case isNew:
		previous = &store.Agent{ID: store.NewAgentID(), OwnerID: operator, CreatedAt: r.now(), UpdatedAt: r.now()}
	case err != nil:
		return err
	case d.BuiltIn && !previous.Declared:
		return nil
	case previous.OwnerID != operator:
		return fault.Conflict.New("that slug belongs to another user's agent; choose another")
	case !previous.Declared && !previous.Disabled:
		return fault.Conflict.New("an agent with that slug was added outside the config file; to replace it, first `patchbay agent rm %s`", d.Slug)
	}
	next, err := r.rules.resolve(ctx, d, previous, r.now())
	if err != nil {
		return err
	}
	before, err := r.secretsOf(previous)
	if err != nil {
		return err
	}
	r.seal(&next.agent, before, next.secrets)

	if isNew {
		err = r.db.CreateAgent(&next.agent)
	} else {
		_, err = r.db.UpdateAgent(ctx, previous.ID, func(agent *store.Agent) error {
			if agent.Declared { // one that is being replaced passes on neither certificate nor hold
				next.agent.Standing = agent.Standing
			}
			*agent = next.agent
			return nil
		})
	}
	if err != nil {
		return err
	}
	return r.declareExamples(ctx, previous.ID, next.examples)
}

func (r *Registry) declareExamples(ctx context.Context, agent store.ID, wanted []*store.Example) error {
	stored, err := r.db.Examples(ctx, agent)
	same := slices.EqualFunc(stored, wanted, func(a, b *store.Example) bool {
		return a.Title == b.Title && bytes.Equal(a.Input, b.Input)
	})
	if err != nil || same {
		return err
	}
	return r.db.ReplaceExamples(agent, wanted)
}
