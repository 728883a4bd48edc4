package agent

import (
	"cmp"
	"context"
	"slices"

	"patchbay/app/access"
	"patchbay/store"
)

// Detail is all that is shown about one agent.
type Detail struct {
	*store.Listing
	Examples []*store.Example
}

// Listing reads an agent with its present health. It checks no permission.
func (r *Registry) Listing(ctx context.Context, id store.ID) (*store.Listing, error) {
	listing, err := r.db.Listing(ctx, id, r.now())
	if err != nil {
		return nil, err
	}
	return listing, r.Skills.Fill(ctx, &listing.Agent)
}

func (r *Registry) detail(ctx context.Context, id store.ID) (*Detail, error) {
	listing, err := r.Listing(ctx, id)
	if err != nil {
		return nil, err
	}
	examples, err := r.db.Examples(ctx, id)
	return &Detail{Listing: listing, Examples: examples}, err
}

// Visible finds an agent in service that the caller may know of. With no caller, that is one that anyone may.
func (r *Registry) Visible(ctx context.Context, p *access.Principal, ref string) (*Target, error) {
	target, err := r.Find(ctx, ref)
	if err == nil && (target == nil || target.Disabled || target.Visibility == store.Private && (p == nil || !p.Owns(target.Agent))) {
		return nil, NotFound(ref)
	}
	return target, err
}

// Detail reads all that is shown about a Visible agent.
func (r *Registry) Detail(ctx context.Context, p *access.Principal, ref string) (*Detail, error) {
	target, err := r.Visible(ctx, p, ref)
	if err != nil {
		return nil, err
	}
	return r.detail(ctx, target.ID)
}

// Chosen reports whether the caller may run an agent, and either owns it or was granted it by name.
// Only such an agent may describe itself to the caller's model unasked.
func Chosen(p *access.Principal, agent *store.Agent) bool {
	named := p.Token != nil && slices.Contains(p.Token.Grants, store.Grant{Permission: access.AgentsRun, ResourceID: agent.ID})
	return !agent.Disabled && (named && p.Sees(agent) || p.Owns(agent) && p.Require(access.AgentsRun, agent.ID) == nil)
}

// AllChosen lists the Chosen agents, oldest first.
func (r *Registry) AllChosen(ctx context.Context, p *access.Principal) ([]*store.Agent, error) {
	var named []store.ID
	for _, grant := range cmp.Or(p.Token, &store.Token{}).Grants {
		if grant.Permission == access.AgentsRun && !grant.ResourceID.IsZero() {
			named = append(named, grant.ResourceID)
		}
	}
	agents, err := r.db.ActiveAgents(ctx, p.User.ID, named)
	return slices.DeleteFunc(agents, func(agent *store.Agent) bool { return !Chosen(p, agent) }), err
}

// OwnDetail finds one of the caller's agents, in any state.
func (r *Registry) OwnDetail(ctx context.Context, p *access.Principal, ref string) (*Detail, error) {
	target, err := r.Owned(ctx, p, access.AgentsRead, ref)
	if err != nil {
		return nil, err
	}
	return r.detail(ctx, target.ID)
}

// Search lists public agents, the most dependable first.
func (r *Registry) Search(ctx context.Context, filter store.AgentFilter) (store.List[store.Listing], error) {
	filter.OwnerID, filter.SortBy = store.ID{}, "rank"
	return r.listings(ctx, filter)
}

func (r *Registry) listings(ctx context.Context, filter store.AgentFilter) (list store.List[store.Listing], err error) {
	if filter.Now = r.now(); filter.Text != "" {
		catalogue, err := r.Skills.All(ctx)
		if err != nil {
			return list, err
		}
		filter.SkillsWithText = catalogue.Containing(filter.Text).IDs()
	}
	list, err = r.db.Listings(ctx, filter)
	return store.MapList(list, err, func(l *store.Listing) (*store.Listing, error) { return l, r.Skills.Fill(ctx, &l.Agent) })
}

// Mine lists the caller's agents, and counts the active ones regardless of the filter.
func (r *Registry) Mine(ctx context.Context, p *access.Principal, filter store.AgentFilter) (list store.List[store.Listing], counts *store.AgentCounts, err error) {
	if err := p.RequireAll(access.AgentsRead); err != nil {
		return list, nil, err
	}
	filter.OwnerID = p.User.ID
	if list, err = r.listings(ctx, filter); err != nil {
		return list, nil, err
	}
	counts, err = r.db.CountAgents(ctx, p.User.ID)
	return list, counts, err
}

// SlugAvailable reports whether a new agent could take the slug.
func (r *Registry) SlugAvailable(ctx context.Context, slug string) (bool, error) {
	if wellFormed := checkSlug(slug) == nil; !wellFormed {
		return false, nil
	}
	target, err := r.Find(ctx, slug)
	return target == nil, err
}
