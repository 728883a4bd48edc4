package run

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// unclaimedTimeout is how long a run waits for a worker.
const unclaimedTimeout = 10 * time.Minute

// queue makes a stored run wait for its turn.
func (e *Engine) queue(target *agent.Target, run *store.Run) {
	if run.Mode != store.ModeRuntime {
		e.lanes.enqueue(target, run.ID)
		return
	}
	waiting := withoutPayloads(run)
	e.timers.After(e.until(run.CreatedAt.Std().Add(unclaimedTimeout), unclaimedTimeout), func() {
		e.fail(waiting, Fail(CodeUnclaimed, "no worker took the run within %v", unclaimedTimeout).asTimeout())
	})
}

func withoutPayloads(run *store.Run) *store.Run {
	light := *run
	light.RunRequest, light.Context = store.RunRequest{}, nil
	return &light
}

// until is the wait for a stored time. It is at most longest, in case the clock has been put back.
func (e *Engine) until(due time.Time, longest time.Duration) time.Duration {
	return min(e.clock.Until(due), longest)
}

// attemptContext ends with the run or the engine. It must be taken before the attempt
// is stored as started, so that no cancellation can fall between the two.
func (e *Engine) attemptContext(run store.ID) (ctx context.Context, done func()) {
	ctx, cancel := context.WithCancel(e.life)
	unsubscribe := e.db.Bus().Subscribe(store.RunEnded(run), cancel)
	return ctx, func() {
		unsubscribe()
		cancel()
	}
}

func nextAttempt(progress store.Progress, now store.Time) store.Progress {
	progress.Dispatch, progress.NextAttemptAt = store.Executing, 0
	if progress.Attempts++; progress.Attempts == 1 {
		progress.LastSequence++
		progress.StartedSequence, progress.StartedAt = progress.LastSequence, now
	}
	return progress
}

// startQueued makes the next attempt of a run that has just been given a slot.
func (e *Engine) startQueued(id store.ID) {
	ctx, done := e.attemptContext(id)
	defer done()
	var run *store.Run
	var target *agent.Target
	err := e.insist(id, func() (err error) {
		if run, err = e.db.Run(e.life, id); err == nil {
			target, err = e.agents.Target(e.life, run.AgentID)
		}
		return err
	})
	switch {
	case e.life.Err() != nil || run == nil || run.Ended():
	case err != nil:
		e.fail(run, e.internalFailure(id, err))
	case target.Disabled || target.Mode != run.Mode:
		e.fail(run, Fail(CodeAgentChanged, "the agent was disabled, or its connection mode changed, while the run waited"))
	case e.advance(e.insist, run, store.Step{Progress: nextAttempt(run.Progress, e.now())}) == nil:
		e.execute(ctx, target, run)
	}
}

// execute makes the attempt that run is stored as executing, and settles it.
func (e *Engine) execute(ctx context.Context, target *agent.Target, run *store.Run) {
	attempt, err := e.prepare(target, run)
	if err != nil {
		e.fail(run, e.internalFailure(run.ID, err))
		return
	}
	log := &recorder{engine: e, run: run}
	outcome := e.call(ctx, attempt, log.emit)
	if err := log.close(); err != nil {
		outcome = Outcome{Failure: notStored(err)}
	}
	e.settle(target, run, outcome)
}

func (e *Engine) prepare(target *agent.Target, run *store.Run) (*Attempt, error) {
	attempt := &Attempt{
		Target: target, RunID: run.ID, Input: run.Input, Metadata: e.forwardedMetadata(run.Metadata, run.UserID, target.ID),
		Protocol: run.Protocol, Method: run.Method, Context: ContextOf(run),
	}
	if attempt.Context == nil {
		return attempt, nil
	}
	return attempt, e.insist(run.ID, func() (err error) {
		attempt.Conversation, err = e.conversation(context.WithoutCancel(e.life), run, attempt.Context)
		return err
	})
}

// reservedMetadata would let a caller pose as someone else, or as the server.
var reservedMetadata = strings.Fields(`a2a conversation principal_scope_id user_id trace_id actor_user_id buyer_user_id
	seller_user_id target_owner_user_id caller_service_id external_order_id external_request_id x-openlinker-user-id
	_openlinker_runtime_authority`)

func (e *Engine) forwardedMetadata(metadata jsontext.Value, user, agent store.ID) payload.Object {
	kept := slices.DeleteFunc(payload.Open(metadata), func(member payload.Member) bool {
		return slices.ContainsFunc(reservedMetadata, func(name string) bool { return strings.EqualFold(name, member.Name) })
	})
	return kept.With("principal_scope_id", e.keys.Pseudonym(user, agent))
}

var errTimedOut = errors.New("the attempt timed out")

// call is the only place where a connector is called.
func (e *Engine) call(ctx context.Context, attempt *Attempt, emit Emit) (outcome Outcome) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := attempt.Target.Limits.Timeout
	defer e.clock.AfterFunc(timeout, func() { cancel(errTimedOut) }).Stop()
	defer func() {
		if bug := recover(); bug != nil {
			outcome = Outcome{Failure: e.internalFailure(attempt.RunID, bug, "stack", string(debug.Stack()))}
		}
	}()

	output, err := e.connectors[attempt.Target.Mode].Call(ctx, attempt, emit)
	failure, _ := errors.AsType[*Failure](err)
	switch cause := context.Cause(ctx); {
	case err == nil:
		return Outcome{Output: output}
	case errors.Is(cause, errTimedOut):
		return Outcome{Failure: Outage(CodeTimeout, "the agent did not finish within its timeout_seconds, %v", timeout).asTimeout()}
	case cause != nil:
		return Outcome{Failure: interrupted()}
	case failure == nil:
		return Outcome{Failure: e.internalFailure(attempt.RunID, err)}
	default:
		return Outcome{Failure: failure}
	}
}

func interrupted() *Failure {
	failure := Fail(CodeResultUnknown, "the server stopped during the call, so the agent may or may not have done the work")
	failure.Retryable = true
	return failure
}

func (e *Engine) internalFailure(run store.ID, cause any, more ...any) *Failure {
	e.log.Error("a run failed inside the server", append([]any{"run", run, "error", cause}, more...)...)
	return Fail(CodeInternal, "something went wrong in the server; its log has the cause")
}

// Probe calls an agent once, outside any run, and discards its events. It keeps to the agent's concurrency limit.
func (e *Engine) Probe(ctx context.Context, target *agent.Target, input jsontext.Value) (Outcome, error) {
	if target.Mode == store.ModeRuntime {
		return Outcome{Failure: Outage(CodeUnreachable, "no worker is attached")}, nil
	}
	hasSlot, err := e.lanes.admit(target)
	if err != nil {
		return Outcome{}, err
	}
	defer e.lanes.busy.Done()
	if !hasSlot {
		return Outcome{}, fault.Conflict.New("the agent is at its max_concurrency; check it once it is less busy")
	}
	defer e.lanes.release(target)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.life, cancel)()
	attempt := &Attempt{Target: target, RunID: store.NewID(), Input: input, Metadata: e.forwardedMetadata(nil, target.OwnerID, target.ID)}
	var allowance eventAllowance
	outcome := e.call(ctx, attempt, func(_ string, event jsontext.Value) error { return allowance.spend(event) })
	return outcome, ctx.Err() // a call that was cut short says nothing about the agent
}
