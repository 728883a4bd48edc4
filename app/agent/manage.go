package agent

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/payload"
	"patchbay/store"
)

// configure applies a spec to an agent, and seals its secrets if they changed.
func (r *Registry) configure(ctx context.Context, agent *store.Agent, spec Spec, trusted bool) error {
	before, err := r.secretsOf(agent)
	if err != nil {
		return err
	}
	secrets := before
	if err := r.rules.apply(ctx, spec, agent, &secrets, trusted); err != nil {
		return err
	}
	r.seal(agent, before, secrets)
	return nil
}

func (r *Registry) seal(agent *store.Agent, before, secrets Secrets) {
	switch secrets {
	case before:
	case Secrets{}:
		agent.SealedSecrets = nil
	default:
		agent.SealedSecrets = r.keys.Seal(agent.ID, payload.Encode(secrets))
	}
}

// build returns a new agent, not yet stored.
func (r *Registry) build(ctx context.Context, p *access.Principal, spec Spec) (*store.Agent, error) {
	agent := blank(spec.Slug)
	agent.ID, agent.OwnerID, agent.CreatedAt, agent.UpdatedAt = store.NewAgentID(), p.User.ID, r.now(), r.now()
	skillIDs, err := r.checkSkills(ctx, spec.SkillIDs)
	agent.SkillIDs = skillIDs
	return &agent, cmp.Or(err, r.configure(ctx, &agent, spec, p.IsAdmin()))
}

func slugTaken(err error, slug string) error {
	if errors.Is(err, store.ErrDuplicate) {
		return fault.Conflict.New("the slug %q is taken, perhaps by a disabled agent; choose another", slug)
	}
	return err
}

// Create registers an agent of the caller's.
func (r *Registry) Create(ctx context.Context, p *access.Principal, spec Spec) (*store.Listing, error) {
	if err := cmp.Or(p.RequireAll(access.AgentsCreate), p.RequireCreator()); err != nil {
		return nil, err
	}
	agent, err := r.build(ctx, p, spec)
	if err != nil {
		return nil, err
	}
	if err := r.db.CreateAgent(agent); err != nil {
		return nil, slugTaken(err, agent.Slug)
	}
	return r.Listing(ctx, agent.ID)
}

var notSlug = regexp.MustCompile(`[^a-z0-9]+`)

// slugSuffix is how many characters tell apart the slugs that would be alike.
const slugSuffix = 6

// slugStem makes a name into a slug that has room for a suffix. It may be empty.
func slugStem(name string) string {
	return strings.Trim(payload.Clip(notSlug.ReplaceAllString(strings.ToLower(name), "-"), maxSlug-slugSuffix-1), "-")
}

// Register lets the holder of an invitation register an agent under its issuer.
func (r *Registry) Register(ctx context.Context, secret, source string, spec Spec) (*store.Listing, *store.Token, error) {
	if secret == "" {
		return nil, nil, fault.Invalid.New("agent_token is required, in the body or as the bearer")
	}
	invited, err := r.accounts.Invitation(ctx, secret, source)
	if err != nil {
		return nil, nil, err
	}
	if spec.Slug == "" {
		spec.Slug = cmp.Or(slugStem(*cmp.Or(spec.Name, new(""))), "agent") + "-" + keys.NewSecret()[:slugSuffix]
	}
	agent, err := r.build(ctx, invited, spec)
	if err != nil {
		return nil, nil, err
	}
	token, err := r.accounts.Redeem(ctx, invited.Token.ID, agent)
	if err != nil {
		return nil, nil, slugTaken(err, agent.Slug)
	}
	listing, err := r.Listing(ctx, agent.ID)
	return listing, token, err
}

// Owned finds one of the caller's agents by id or slug, in any state.
func (r *Registry) Owned(ctx context.Context, p *access.Principal, permission, ref string) (*Target, error) {
	if err := p.RequireAll(permission); err != nil {
		return nil, err
	}
	target, err := r.Find(ctx, ref)
	if err == nil && (target == nil || !p.Owns(target.Agent)) {
		return nil, NotFound(ref)
	}
	return target, err
}

// editable finds one of the caller's agents that the API may change.
func (r *Registry) editable(ctx context.Context, p *access.Principal, ref string) (*Target, error) {
	target, err := r.Owned(ctx, p, access.AgentsCreate, ref)
	switch {
	case err != nil:
		return nil, err
	case target.Disabled:
		return nil, Disabled(target.Slug)
	case target.Declared:
		return nil, fault.Declared("agent")
	}
	return target, nil
}

// Disabled is the error for using an agent that has been disabled.
func Disabled(slug string) error { return fault.Forbidden.New("the agent %q is disabled", slug) }

// edit also replaces the agent's skills, if any are given.
func (r *Registry) edit(ctx context.Context, p *access.Principal, ref string, change func(*store.Agent) error, skillIDs ...string) (*store.Agent, error) {
	target, err := r.editable(ctx, p, ref)
	if err != nil {
		return nil, err
	}
	if len(skillIDs) == 0 {
		return r.db.UpdateAgent(ctx, target.ID, r.touching(change))
	}
	if skillIDs, err = r.checkSkills(ctx, skillIDs); err != nil {
		return nil, err
	}
	return r.db.UpdateAgentAndSkills(ctx, target.ID, skillIDs, r.touching(change))
}

func (r *Registry) touching(change func(*store.Agent) error) func(*store.Agent) error {
	return func(agent *store.Agent) error {
		agent.UpdatedAt = r.now()
		return change(agent)
	}
}

// Update changes what the spec gives. The slug never changes.
func (r *Registry) Update(ctx context.Context, p *access.Principal, ref string, spec Spec) (*store.Listing, error) {
	agent, err := r.edit(ctx, p, ref, func(agent *store.Agent) error { return r.configure(ctx, agent, spec, p.IsAdmin()) }, spec.SkillIDs...)
	if err != nil {
		return nil, err
	}
	return r.Listing(ctx, agent.ID)
}

// Disable takes an agent out of service. Its slug, runs and tokens stay.
func (r *Registry) Disable(ctx context.Context, p *access.Principal, ref string) error {
	if target, err := r.Owned(ctx, p, access.AgentsCreate, ref); err != nil || target.Retired {
		return err
	}
	_, err := r.edit(ctx, p, ref, disable)
	return err
}

func disable(agent *store.Agent) error {
	agent.Retired = true
	return nil
}
