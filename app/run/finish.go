package run

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/store"
)

// backoffCap is where doubling stops, unless the agent's first delay is longer.
const backoffCap = 5 * time.Minute

// settle is Conclude for an attempt that the engine made. It holds on until the outcome is stored.
func (e *Engine) settle(target *agent.Target, run *store.Run, outcome Outcome) {
	insist := e.insist
	if outcome.Output != nil {
		insist = e.insistOnWrite
	}
	switch err := insist(run.ID, e.concluder(target, run, outcome)); {
	case err == nil && !run.Ended():
		e.awaitRetry(target, run)
	case errors.Is(err, errNoRoom):
		e.fail(run, notStored(err))
	case err != nil && !errors.Is(err, store.ErrStale):
		e.log.Error("a run's end could not be stored; the next start will settle it", "run", run.ID, "error", err)
	}
}

// fail ends a run, unless something else has.
func (e *Engine) fail(run *store.Run, failure *Failure) {
	final := *failure
	final.Retryable = false
	e.settle(nil, run, Outcome{Failure: &final})
}

// Conclude stores the outcome of a run's attempt, and applies it to run, which then has ended or
// waits for a retry. It returns store.ErrStale if something else ended the run first.
func (e *Engine) Conclude(target *agent.Target, run *store.Run, outcome Outcome) error {
	return e.concluder(target, run, outcome)()
}

// concluder returns Conclude as an operation that can be repeated. The target is needed only for a retry.
func (e *Engine) concluder(target *agent.Target, run *store.Run, outcome Outcome) func() error {
	if failure := outcome.Failure; failure != nil && failure.Retryable && run.Attempts < run.MaxAttempts {
		return e.stepper(run, e.retrying(target, run, outcome))
	}
	finish := e.ending(run, outcome)
	return func() error { return e.finish(run, finish) }
}

// Stored returns the failure's code and message, within their limits and fit to keep.
func (f *Failure) Stored() (code, message string) {
	return cmp.Or(payload.Clip(strings.TrimSpace(f.Code), 120), CodeAgentError),
		cmp.Or(payload.Clip(strings.TrimSpace(f.Message), 500), "the agent gave no reason")
}

func (e *Engine) ending(run *store.Run, outcome Outcome) store.Finish {
	finish := e.endingNow(run, store.Success)
	if report := outcome.Report; report != nil {
		finish.Attempt, finish.ResultID, finish.DurationMS = report.Attempt, report.Attempt.ResultID, report.DurationMS
	}
	failure := outcome.Failure
	if failure == nil {
		finish.Output, finish.TaskState, finish.Verdict = outcome.Output, DeclaredState(outcome.Output), store.AgentUp
		return finish
	}

	if finish.Status = store.Failed; failure.timedOut {
		finish.Status = store.TimedOut
	}
	if failure.AgentDown {
		finish.Verdict = store.AgentDown
	}
	if failure.Retryable && run.MaxAttempts > 1 {
		finish.Dispatch = store.DeadLetter
		if run.Mode == store.ModeRuntime { // the worker protocol has one code for this
			finish.Status, failure = store.Failed, Fail(CodeRetryExhausted, "%v", failure)
		}
	}
	finish.ErrorCode, finish.ErrorMessage = failure.Stored()
	return finish
}

func (e *Engine) endingNow(run *store.Run, status string) store.Finish {
	finish := store.Finish{Dispatch: store.Terminal}
	finish.Status, finish.FinishedAt = status, max(e.now(), run.CreatedAt) // the clock may have been put back
	// OpenLinker's Go client reads durations as 32-bit numbers.
	finish.DurationMS = min(finish.FinishedAt.Std().Sub(run.CreatedAt.Std()).Milliseconds(), 1<<31-1)
	return finish
}

// finish is the only way in which a run ends.
func (e *Engine) finish(run *store.Run, finish store.Finish) error {
	if run.Delegated {
		finish.ForParent = childEvent(EventChildCompleted, run, finish.FinishedAt, map[string]any{"status": finish.Status})
	}
	finish.ForTarget = !run.Delegated && run.Source != store.SourceCheck && run.AgentID != e.transient
	err := e.db.FinishRun(run, finish)
	if err == nil {
		run.Ending, run.Dispatch, run.NextAttemptAt = finish.Ending, finish.Dispatch, 0
		e.eraseLater(run)
		e.cancelAbandoned(run)
	}
	return err
}

// RetryDelay is the wait that follows so many attempts.
func RetryDelay(limits agent.Limits, attemptsMade int) time.Duration {
	return max(limits.RetryDelay, min(limits.RetryDelay<<max(attemptsMade-1, 0), backoffCap))
}

func (e *Engine) retrying(target *agent.Target, run *store.Run, outcome Outcome) Change {
	due := store.At(e.clock.Now().Add(RetryDelay(target.Limits, run.Attempts)))
	code, message := outcome.Failure.Stored()
	var events []store.Event
	// The worker protocol has no such event, so its runs get one only if there is text to discard.
	if run.Mode != store.ModeRuntime || run.LastSequence > createdSequence+1 {
		events = append(events, store.Event{Type: EventRetry, CreatedAt: e.now(), Payload: payload.Encode(map[string]any{
			"attempt": run.Attempts, "error_code": code, "error_message": message, "next_attempt_at": due,
		})})
	}
	return func(progress store.Progress) store.Step {
		step := Appending(events...)(progress)
		step.Dispatch, step.NextAttemptAt = store.RetryWait, due
		if outcome.Report != nil {
			step.Attempt = outcome.Report.Attempt
		}
		return step
	}
}

func (e *Engine) awaitRetry(target *agent.Target, run *store.Run) {
	id := run.ID
	e.timers.After(e.until(run.NextAttemptAt.Std(), RetryDelay(target.Limits, run.Attempts)), func() {
		// The agent's limit may have changed during the wait.
		latest, _ := e.agents.Target(e.life, target.ID)
		e.lanes.enqueue(cmp.Or(latest, target), id)
	})
}
