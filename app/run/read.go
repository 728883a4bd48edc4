package run

import (
	"cmp"
	"context"
	"time"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/store"
)

// own finds a run that the caller started.
func (e *Engine) own(ctx context.Context, p *access.Principal, permission string, id store.ID,
	read func(context.Context, store.ID) (*store.Run, error),
) (*store.Run, error) {
	if err := p.RequireSome(permission); err != nil {
		return nil, err
	}
	run, err := read(ctx, id)
	if err == nil && run.UserID != p.User.ID {
		err = store.ErrNotFound
	}
	return run, fault.Missing(err, "run")
}

// Get finds a run that the caller started, or that one of the caller's agents received.
func (e *Engine) Get(ctx context.Context, p *access.Principal, id store.ID) (*Run, error) {
	if err := p.RequireAll(access.RunsRead); err != nil {
		return nil, err
	}
	run, err := e.db.Run(ctx, id)
	if err != nil {
		return nil, fault.Missing(err, "run")
	}
	target, err := e.agents.Target(ctx, run.AgentID)
	if err != nil {
		return nil, err
	}
	if run.UserID != p.User.ID && !p.Owns(target.Agent) {
		return nil, fault.Missing(store.ErrNotFound, "run")
	}
	return e.present(run, target), nil
}

// present pairs a run that has just been read with its agent.
func (e *Engine) present(run *store.Run, target *agent.Target) *Run {
	e.showOffer(run)
	return &Run{Run: run, Agent: target.Agent}
}

// Forever is the patience of a caller that waits for the run to end.
const Forever time.Duration = 1<<63 - 1

// Await brings a run up to date once it has ended or stopped for an approval, patience has run out, or the
// engine has stopped. A run that is known to be paused is waited for, or a caller that polls would spin.
func (e *Engine) Await(ctx context.Context, run *Run, patience time.Duration) error {
	return e.await(ctx, run, patience, true)
}

func (e *Engine) await(ctx context.Context, run *Run, patience time.Duration, untilPause bool) error {
	if run.Ended() || patience <= 0 {
		return nil
	}
	var expired <-chan time.Time
	if patience != Forever {
		timer := e.clock.NewTimer(patience)
		defer timer.Stop()
		expired = timer.Chan()
	}

	giveUp := false
	if run.ending != nil {
		select {
		case ended := <-run.ending:
			if ended != nil {
				ended.RunRequest = run.RunRequest
				run.Run = ended
				return nil
			}
		case <-e.stopped:
			giveUp = true
		case <-expired:
			giveUp = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	ended, cancel := store.Listen(e.db.Bus(), store.RunEnded(run.ID))
	defer cancel()
	paused, cancel := store.Listen(e.db.Bus(), store.RunPaused(run.ID))
	defer cancel()
	for known := run.LastSequence; ; {
		latest, err := e.db.RunState(ctx, run.ID)
		if err != nil {
			return err
		}
		latest.RunRequest = run.RunRequest
		e.showOffer(latest)
		if run.Run = latest; run.Ended() || giveUp || untilPause && run.Paused() && run.LastSequence > known {
			return nil
		}
		select {
		case <-ended:
		case <-paused:
		case <-expired:
			giveUp = true
		case <-e.stopped:
			giveUp = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AwaitEnd is Await without a limit, and does not wait for a paused run. It calls keepAlive each time that so long has passed.
func (e *Engine) AwaitEnd(ctx context.Context, run *Run, every time.Duration, keepAlive func()) error {
	for !run.Ended() && !run.Paused() {
		if err := e.Await(ctx, run, every); err != nil || run.Ended() || run.Paused() {
			return err
		}
		select {
		case <-e.stopped:
			return nil
		default:
			keepAlive()
		}
	}
	return nil
}

// Listed is a run in a list: without its payloads, and with its agents.
type Listed struct {
	*store.ListedRun
	Agent *store.Agent
	// CallerAgent is the agent on whose behalf the run was made, if the viewer may know of it.
	CallerAgent *store.Agent
	// Made and Received say how the viewer stands to the run.
	Made, Received bool
}

// The views of a list of runs.
const (
	Made     = "made"
	Received = "received"
	All      = "all"
)

// List lists the runs that the caller made, that the caller's agents received, or all of those.
func (e *Engine) List(ctx context.Context, p *access.Principal, view string, filter store.RunFilter) (store.List[Listed], error) {
	if err := p.RequireAll(access.RunsRead); err != nil {
		return store.List[Listed]{}, err
	}
	if view != Received {
		filter.MadeBy = p.User.ID
	}
	if view != Made {
		filter.ReceivedBy = p.User.ID
	}
	return e.list(ctx, p, filter)
}

// ListReceived lists the runs of one of the caller's agents.
func (e *Engine) ListReceived(ctx context.Context, p *access.Principal, ref string, page store.Page) (store.List[Listed], error) {
	target, err := e.agents.Owned(ctx, p, access.AgentsRead, ref)
	if err != nil {
		return store.List[Listed]{}, err
	}
	return e.list(ctx, p, store.RunFilter{ReceivedBy: p.User.ID, AgentSlug: target.Slug, Page: page})
}

func (e *Engine) list(ctx context.Context, p *access.Principal, filter store.RunFilter) (store.List[Listed], error) {
	found, err := e.db.Runs(ctx, filter)
	return store.MapList(found, err, func(run *store.ListedRun) (*Listed, error) {
		target, err := e.agents.Target(ctx, run.AgentID)
		if err != nil {
			return nil, err
		}
		e.showOffer(&run.Run)
		listed := &Listed{ListedRun: run, Agent: target.Agent, Made: run.UserID == p.User.ID, Received: p.Owns(target.Agent)}
		if callerID := cmp.Or(ContextOf(&run.Run), &Context{}).CallerAgentID; !callerID.IsZero() {
			caller, err := e.agents.Target(ctx, callerID)
			if err != nil {
				return nil, err
			}
			if p.Sees(caller.Agent) {
				listed.CallerAgent = caller.Agent
			}
		}
		return listed, nil
	})
}

// Overview sums up one user's activity.
type Overview struct {
	Made, Received *store.RunUsage
	Agents         *store.AgentCounts
	Recent         []*Listed
}

// Overview counts the caller's runs and agents, and lists the latest runs.
func (e *Engine) Overview(ctx context.Context, p *access.Principal) (*Overview, error) {
	recent, err := e.List(ctx, p, Made, store.RunFilter{Page: store.Page{Limit: 5}})
	if err != nil {
		return nil, err
	}
	overview := &Overview{Recent: recent.Items}
	if overview.Made, err = e.db.Usage(ctx, store.RunFilter{MadeBy: p.User.ID}, e.now()); err != nil {
		return nil, err
	}
	if overview.Received, err = e.db.Usage(ctx, store.RunFilter{ReceivedBy: p.User.ID, Status: store.Success}, e.now()); err != nil {
		return nil, err
	}
	overview.Agents, err = e.db.CountAgents(ctx, p.User.ID)
	return overview, err
}
