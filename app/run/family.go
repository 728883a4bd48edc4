package run

import (
	"context"

	"patchbay/app/access"
	"patchbay/store"
)

// Relative is a delegated run, without its payloads, and those that it delegated in turn.
type Relative struct {
	*store.Run
	Caller, Agent *store.Agent
	Children      []*Relative
}

// Children returns the tree of runs below one of the caller's.
func (e *Engine) Children(ctx context.Context, p *access.Principal, id store.ID) ([]*Relative, error) {
	run, err := e.own(ctx, p, access.RunsRead, id, e.db.RunState)
	if err != nil {
		return nil, err
	}
	root, err := e.relative(ctx, run, nil)
	return root.Children, err
}

func (e *Engine) relative(ctx context.Context, run *store.Run, caller *store.Agent) (*Relative, error) {
	relative := &Relative{Run: run, Caller: caller}
	target, err := e.agents.Target(ctx, run.AgentID)
	if err != nil {
		return relative, err
	}
	relative.Agent = target.Agent
	children, err := e.db.Children(ctx, run.ID)
	relative.Children = make([]*Relative, len(children))
	for i := 0; i < len(children) && err == nil; i++ {
		relative.Children[i], err = e.relative(ctx, children[i], target.Agent)
	}
	return relative, err
}

// Parent is a run that delegated, with its agent.
type Parent struct {
	*store.ParentRun
	Agent *store.Agent
	// ActiveTokens counts the agent's usable tokens, if the agent is the viewer's.
	ActiveTokens int
}

// Parents lists the caller's runs that delegated.
func (e *Engine) Parents(ctx context.Context, p *access.Principal, text string, page store.Page) (store.List[Parent], error) {
	if err := p.RequireAll(access.RunsRead); err != nil {
		return store.List[Parent]{}, err
	}
	found, err := e.db.Parents(ctx, p.User.ID, text, page)
	return store.MapList(found, err, func(run *store.ParentRun) (*Parent, error) {
		target, err := e.agents.Target(ctx, run.AgentID)
		if err != nil {
			return nil, err
		}
		tokens, err := e.db.Tokens(ctx, store.TokenFilter{Kind: store.AgentToken, UserID: p.User.ID, AgentID: run.AgentID, Status: "active", Now: e.now()})
		return &Parent{run, target.Agent, tokens.Total}, err
	})
}

// DeadLetter is a run whose attempts ran out, without its payloads.
type DeadLetter struct {
	*store.Run
	Agent   *store.Agent
	Replays []*store.ID
}

// DeadLetters lets an admin list every user's.
func (e *Engine) DeadLetters(ctx context.Context, p *access.Principal, page store.Page) (store.List[DeadLetter], error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return store.List[DeadLetter]{}, err
	}
	found, err := e.db.DeadLetters(ctx, page)
	return store.MapList(found, err, func(run *store.Run) (*DeadLetter, error) {
		target, err := e.agents.Target(ctx, run.AgentID)
		if err != nil {
			return nil, err
		}
		// An error can quote a run's data, which is no admin's business.
		if run.UserID != p.User.ID && !p.Owns(target.Agent) {
			run.ErrorMessage = ""
		}
		replays, err := e.db.Replays(ctx, run.ID)
		return &DeadLetter{run, target.Agent, replays}, err
	})
}
