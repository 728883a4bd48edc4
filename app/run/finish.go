package run

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// backoffCap is where doubling stops, unless the agent's first delay is longer.
const backoffCap = 5 * time.Minute

// settle ends a run with its attempt's outcome, or schedules another attempt.
func (e *Engine) settle(target *agent.Target, run *store.Run, outcome Outcome) {
	switch failure := outcome.Failure; {
	case failure == nil:
		e.finish(run, store.Finish{Ending: store.Ending{Status: store.Success, Output: outcome.Output}, Verdict: store.AgentUp})
	case failure.Retryable && run.Attempts < run.MaxAttempts:
		e.retry(target, run, failure)
	default:
		e.fail(run, failure)
	}
}

// Stored returns the failure's code and message, within their limits and fit to keep.
func (f *Failure) Stored() (code, message string) {
	return cmp.Or(payload.Clip(strings.TrimSpace(f.Code), 120), CodeAgentError),
		cmp.Or(payload.Clip(strings.TrimSpace(f.Message), 500), "the agent gave no reason")
}

func (e *Engine) fail(run *store.Run, failure *Failure) {
	finish := store.Finish{Ending: store.Ending{Status: store.Failed}}
	finish.ErrorCode, finish.ErrorMessage = failure.Stored()
	if failure.timedOut {
		finish.Status = store.TimedOut
	}
	if failure.AgentDown {
		finish.Verdict = store.AgentDown
	}
	if failure.Retryable && run.MaxAttempts > 1 {
		finish.Dispatch = store.DeadLetter
	}
	e.finish(run, finish)
}

// finish ends a run, unless something else has.
func (e *Engine) finish(run *store.Run, finish store.Finish) {
	finish = e.timed(run, finish)
	insist := e.insist
	if finish.Output != nil {
		insist = e.insistOnWrite
	}
	switch err := insist(run.ID, func() error { return e.db.FinishRun(run, finish) }); {
	case err == nil:
		run.Ending, run.Dispatch, run.NextAttemptAt = finish.Ending, finish.Dispatch, 0
	case errors.Is(err, errNoRoom):
		e.fail(run, notStored(err))
	case !errors.Is(err, store.ErrStale):
		e.log.Error("a run's end could not be stored; the next start will settle it", "run", run.ID, "error", err)
	}
}

func (e *Engine) timed(run *store.Run, finish store.Finish) store.Finish {
	finish.Dispatch = cmp.Or(finish.Dispatch, store.Terminal)
	finish.FinishedAt = max(e.now(), run.CreatedAt) // the clock may have been put back
	// OpenLinker's Go client reads durations as 32-bit numbers.
	finish.DurationMS = min(finish.FinishedAt.Std().Sub(run.CreatedAt.Std()).Milliseconds(), 1<<31-1)
	return finish
}

func retryDelay(limits agent.Limits, attemptsMade int) time.Duration {
	return max(limits.RetryDelay, min(limits.RetryDelay<<max(attemptsMade-1, 0), backoffCap))
}

func (e *Engine) retry(target *agent.Target, run *store.Run, failure *Failure) {
	progress := run.Progress
	progress.Dispatch = store.RetryWait
	progress.NextAttemptAt = store.At(e.clock.Now().Add(retryDelay(target.Limits, run.Attempts)))
	code, message := failure.Stored()
	event := store.Event{Type: EventRetry, CreatedAt: e.now(), Payload: payload.Encode(map[string]any{
		"attempt": run.Attempts, "error_code": code, "error_message": message, "next_attempt_at": progress.NextAttemptAt,
	})}
	if e.advance(e.insist, run, appending(progress, event)) == nil {
		e.awaitRetry(target, run)
	}
}

func (e *Engine) awaitRetry(target *agent.Target, run *store.Run) {
	id := run.ID
	e.timers.After(e.until(run.NextAttemptAt.Std(), retryDelay(target.Limits, run.Attempts)), func() {
		// The agent's limit may have changed during the wait.
		latest, _ := e.agents.Target(e.life, target.ID)
		e.lanes.enqueue(cmp.Or(latest, target), id)
	})
}

// Cancel ends one of the caller's runs at once. Any call in progress is aborted, and its result discarded.
func (e *Engine) Cancel(ctx context.Context, p *access.Principal, id store.ID) (*Run, error) {
	run, err := e.own(ctx, p, access.RunsCancel, id, e.db.RunState)
	if err != nil {
		return nil, err
	}
	if !run.Ended() {
		ending := store.Ending{Status: store.Canceled, ErrorCode: CodeCanceled, ErrorMessage: "the caller canceled the run"}
		if err := e.db.FinishRun(run, e.timed(run, store.Finish{Ending: ending})); err != nil && !errors.Is(err, store.ErrStale) {
			return nil, err
		}
	}
	target, err := e.agents.Target(ctx, run.AgentID)
	if err != nil {
		return nil, err
	}
	if run.Dispatch == store.Pending {
		e.lanes.remove(target, id)
	}
	if run, err = e.db.Run(ctx, id); err != nil {
		return nil, err
	}
	if run.Status != store.Canceled {
		return nil, fault.Conflict.New("the run has already ended, as %s", run.Status)
	}
	return &Run{Run: run, Agent: target.Agent, HideInput: p.RequireAll(access.RunsRead) != nil}, nil
}
