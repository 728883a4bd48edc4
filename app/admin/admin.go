// Package admin gathers the overviews that span users, agents, runs and tasks. It changes nothing.
package admin

import (
	"cmp"
	"context"

	"github.com/jonboulle/clockwork"

	"patchbay/app/access"
	"patchbay/app/skill"
	"patchbay/store"
)

// Overviews reads them.
type Overviews struct {
	Store  *store.Store
	Skills *skill.Catalogue
	Clock  clockwork.Clock
}

func (o *Overviews) now() store.Time { return store.At(o.Clock.Now()) }

// Summary is the whole server in numbers.
type Summary struct {
	*store.Census
	Tasks *store.PrivateTaskCounts
}

// Summary counts for an admin.
func (o *Overviews) Summary(ctx context.Context, p *access.Principal) (*Summary, error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return nil, err
	}
	census, err := o.Store.Census(ctx)
	if err != nil {
		return nil, err
	}
	tasks, err := o.Store.CountPrivateTasks(ctx, store.PrivateTaskFilter{})
	return &Summary{census, tasks}, err
}

// Agent is an agent with its owner and activity.
type Agent struct {
	*store.OwnedListing
	Tasks *store.PrivateTaskCounts
}

// Agents lets an admin list everyone's agents.
func (o *Overviews) Agents(ctx context.Context, p *access.Principal, filter store.ModerationFilter) (store.List[Agent], error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return store.List[Agent]{}, err
	}
	filter.Now = o.now()
	list, err := o.Store.AllListings(ctx, filter)
	return store.MapList(list, err, func(agent *store.OwnedListing) (*Agent, error) {
		tasks, err := o.Store.CountPrivateTasks(ctx, store.PrivateTaskFilter{AgentID: agent.ID})
		return &Agent{agent, tasks}, cmp.Or(err, o.Skills.Fill(ctx, &agent.Agent))
	})
}

// CreatorDashboard is how a creator's agents are doing.
type CreatorDashboard struct {
	Received *store.RunUsage
	Counts   *store.AgentCounts
	Agents   store.List[store.Listing]
}

// CreatorDashboard reads the caller's, with one page of their agents.
func (o *Overviews) CreatorDashboard(ctx context.Context, p *access.Principal, page store.Page) (*CreatorDashboard, error) {
	err := cmp.Or(p.RequireAll(access.AgentsRead), p.RequireCreator())
	if err != nil {
		return nil, err
	}
	var board CreatorDashboard
	if board.Received, err = o.Store.Usage(ctx, store.RunFilter{ReceivedBy: p.User.ID, Status: store.Success}, o.now()); err != nil {
		return nil, err
	}
	if board.Counts, err = o.Store.CountAgents(ctx, p.User.ID); err != nil {
		return nil, err
	}
	board.Agents, err = o.Store.OwnListings(ctx, p.User.ID, o.now(), page)
	return &board, err
}
