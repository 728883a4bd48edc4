package agent

import (
	"context"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/skill"
	"patchbay/store"
)

const maxSkills = 20

func (r *Registry) checkSkills(ctx context.Context, ids []string) ([]string, error) {
	if err := fault.Count("skill_ids", len(ids), maxSkills); err != nil {
		return nil, fault.BadRequest.New("%v", err)
	}
	if len(ids) == 0 {
		return nil, nil
	}
	return r.Skills.Known(ctx, ids)
}

// SetSkills makes these the only skills of one of the caller's agents. That may be a declared one, as the config file says nothing of skills.
func (r *Registry) SetSkills(ctx context.Context, p *access.Principal, id store.ID, skillIDs []string) (skill.Entries, error) {
	target, err := r.Owned(ctx, p, access.AgentsCreate, id.String())
	switch {
	case err != nil:
		return nil, err
	case target.Disabled:
		return nil, Disabled(target.Slug)
	case skillIDs == nil:
		return nil, fault.Invalid.New("skill_ids is required; send [] to remove every skill")
	}
	if skillIDs, err = r.checkSkills(ctx, skillIDs); err != nil {
		return nil, err
	}
	if _, err := r.db.UpdateAgentAndSkills(ctx, id, skillIDs, r.touching(func(*store.Agent) error { return nil })); err != nil {
		return nil, err
	}
	catalogue, err := r.Skills.All(ctx)
	return catalogue.Select(skillIDs), err
}
