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

// queue makes a stored run wait for its turn.
func (e *Engine) queue(target *agent.Target, run *store.Run) (ending <-chan *store.Run) {
	if run.Mode == store.ModeRuntime {
		return e.workers.Take(target, new(*run))
	}
	e.lanes.enqueue(target, run.ID)
	return nil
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
	resumes := progress.Dispatch == store.Resuming
	if progress.Dispatch, progress.NextAttemptAt = store.Executing, 0; resumes {
		return progress
	}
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
	case e.life.Err() != nil || run == nil || run.Ended() || run.Paused() || run.Dispatch == store.Executing:
	case err != nil:
		e.fail(run, e.internalFailure(id, err))
	case Outdated(target, run.Mode) != nil:
		e.fail(run, Outdated(target, run.Mode))
	default:
		resumes := run.Dispatch == store.Resuming
		if e.insist(id, e.stepper(run, func(p store.Progress) store.Step { return store.Step{Progress: nextAttempt(p, e.now())} })) == nil {
			e.execute(ctx, target, run, resumes)
		}
	}
}

// Outdated returns the failure of a waiting run that its agent can no longer take, or nil.
func Outdated(target *agent.Target, mode string) *Failure {
	if target.Disabled || target.Mode != mode {
		return Fail(CodeAgentChanged, "the agent was disabled, or its connection mode changed, while the run waited")
	}
	return nil
}

// execute makes the attempt that run is stored as executing, and settles it.
func (e *Engine) execute(ctx context.Context, target *agent.Target, run *store.Run, resumes bool) {
	var attempt *Attempt
	err := e.insist(run.ID, func() (err error) {
		ctx := context.WithoutCancel(ctx)
		if attempt, err = e.Prepare(ctx, target, run, maxHistoryBytes); err == nil && resumes {
			attempt.Resumed, err = e.resumption(ctx, run.ID)
		}
		return err
	})
	if resumes && errors.Is(err, store.ErrNotFound) {
		return // a cancel has taken the checkpoint
	}
	if err != nil {
		e.fail(run, e.internalFailure(run.ID, err))
		return
	}
	log, began := &recorder{engine: e, run: run}, e.clock.Now()
	outcome := e.call(ctx, attempt, log.emit)
	if err := log.close(); err != nil {
		outcome = Outcome{Failure: notStored(err)}
	}
	if outcome.pause != nil {
		e.pause(run, outcome.pause, attempt.spent()+e.clock.Since(began))
		return
	}
	e.settle(target, run, outcome)
}

// spent is how much of its timeout the attempt used before it paused.
func (a *Attempt) spent() time.Duration {
	if a.Resumed == nil {
		return 0
	}
	return time.Duration(a.Resumed.SpentMS) * time.Millisecond
}

// Prepare gathers what an agent is told about a run, which must have its request, with at most so much history.
func (e *Engine) Prepare(ctx context.Context, target *agent.Target, run *store.Run, historyBytes int) (attempt *Attempt, err error) {
	id := run.ID
	attempt = &Attempt{
		Target: target, RunID: id, Input: run.Input, Metadata: e.forwardedMetadata(run.Metadata, run.UserID, target.ID),
		Protocol: run.Protocol, Method: run.Method, Context: ContextOf(run),
		Message: run.Message, IsReply: !run.ReplyTo.IsZero(), Caller: run.UserID,
		Delegate: func(ctx context.Context, d Delegation) (*ChildResult, error) {
			return e.AwaitChild(ctx, id, d, Forever)
		},
	}
	// A hosted agent takes the history from an AG-UI client, which sends all of it. A transient run has none.
	if attempt.Context != nil && run.AgentID != e.transient && (run.Mode != store.ModeHosted || run.Protocol != ProtocolAGUI) {
		attempt.Conversation, err = e.conversation(ctx, run, attempt.Context, historyBytes)
	}
	return attempt, err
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

// Why an attempt's context ends, unless its run was canceled.
var (
	ErrTimedOut = errors.New("the attempt timed out")
	ErrShutDown = errors.New("the server shut down")
)

// call is the only place where a connector is called.
func (e *Engine) call(ctx context.Context, attempt *Attempt, emit Emit) (outcome Outcome) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := attempt.Target.Limits.Timeout
	defer e.clock.AfterFunc(timeout-attempt.spent(), func() { cancel(ErrTimedOut) }).Stop()
	defer func() {
		if bug := recover(); bug != nil {
			outcome = Outcome{Failure: e.internalFailure(attempt.RunID, bug, "stack", string(debug.Stack()))}
		}
	}()

	output, err := e.connectors[attempt.Target.Mode].Call(ctx, attempt, emit)
	failure, _ := errors.AsType[*Failure](err)
	pause, _ := errors.AsType[*Pause](err)
	switch cause := context.Cause(ctx); {
	case err == nil:
		return Outcome{Output: output}
	case pause != nil:
		return Outcome{pause: pause}
	case errors.Is(cause, ErrTimedOut):
		return Outcome{Failure: Outage(CodeTimeout, "the agent did not finish within its timeout_seconds, %v", timeout).AsTimeout()}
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
		return e.probeWorker(ctx, target, input)
	}
	hasSlot, err := e.lanes.admit(target, nil)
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
	var allowance Allowance
	outcome := e.call(ctx, attempt, func(_ string, event jsontext.Value) error { return allowance.Spend(len(event)) })
	if outcome.pause != nil {
		return Outcome{}, fault.Conflict.New("the agent wants to call %s, which needs an approval; check it with another input", outcome.pause.Approvals[0].Tool)
	}
	return outcome, ctx.Err() // a call that was cut short says nothing about the agent
}
