package run

import (
	"context"
	"fmt"
	"sync"
	"time"

	"patchbay/store"
)

// settlingPatience is how long a start waits for interrupted runs to be settled.
// They take a few commits, unless the disk is full: that must not keep the server down.
const settlingPatience = 5 * time.Second

// recoverRuns takes up every unfinished run. A call that was in progress may have reached
// its agent, so it is not made again unless the agent allows retries.
func (e *Engine) recoverRuns(ctx context.Context) error {
	var unfinished []*store.Run
	if err := e.db.UnfinishedRuns(ctx, func(run *store.Run) { unfinished = append(unfinished, run) }); err != nil {
		return fmt.Errorf("reading unfinished runs: %w", err)
	}
	if len(unfinished) == 0 {
		return nil
	}
	e.log.Info("taking up unfinished runs", "runs", len(unfinished))

	var settling sync.WaitGroup
	settled := make(chan struct{})
	defer func() {
		e.background.Go(func() {
			settling.Wait()
			close(settled)
		})
		select {
		case <-settled:
		case <-time.After(settlingPatience):
		}
	}()
	for _, run := range unfinished {
		target, err := e.agents.Target(ctx, run.AgentID)
		if err != nil {
			return fmt.Errorf("resuming run %s: %w", run.ID, err)
		}
		orphaned, err := e.cancelIfOrphaned(ctx, run)
		switch {
		case err != nil:
			return fmt.Errorf("resuming run %s: %w", run.ID, err)
		case orphaned:
		case run.Mode == store.ModeRuntime:
			e.queue(target, run) // its attempt, if it has one, goes on
		case run.AgentID == e.transient: // its caller has gone, and expects it never to resume
			settling.Go(func() { e.fail(run, interrupted()) })
		case run.Dispatch == store.Executing:
			settling.Go(func() { e.settle(target, run, Outcome{Failure: interrupted()}) })
		case run.Dispatch == store.RetryWait:
			e.awaitRetry(target, run)
		case run.Paused():
			approvals, err := e.db.ApprovalsOf(ctx, run.ID)
			if err != nil {
				return fmt.Errorf("resuming run %s: %w", run.ID, err)
			}
			e.awaitExpiry(approvals)
		default:
			e.queue(target, run)
		}
	}
	return nil
}
