package run

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/store"
)

// Run is a run as it stood at one moment, with its agent.
type Run struct {
	*store.Run
	Agent *store.Agent
	// Replayed means that an earlier request with the same idempotency key made it.
	Replayed bool
	// HideInput is set for a caller that did not send the input, and may not read runs.
	HideInput bool
	// Callback is set only for the request that made the run with one.
	Callback *Subscribed

	// ending, if set, saves a waiter from reading: it yields the ended run, or closes once a read is needed.
	ending <-chan *store.Run
}

// Start accepts a run, and returns once it is on disk. From then on it does not depend on ctx.
func (e *Engine) Start(ctx context.Context, p *access.Principal, request Request) (*Run, error) {
	if err := cmp.Or(p.RequireSome(access.AgentsRun), request.check()); err != nil {
		return nil, err
	}
	target, err := e.agents.Find(ctx, request.Agent)
	if err != nil {
		return nil, err
	}
	agentID, byID := store.ParseID(request.Agent)
	if target != nil {
		agentID = target.ID
	}
	hidden := target == nil || !p.Sees(target.Agent)
	if err := p.Require(access.AgentsRun, agentID); err != nil {
		if hidden && !byID {
			return nil, agent.NotFound(request.Agent) // the refusal would give its id away
		}
		return nil, err
	}
	if err := request.checkKey(); err != nil {
		return nil, err
	}

	if request.Source = cmp.Or(request.Source, sourceOf(p.Token)); hidden {
		return e.repeat(ctx, request.stored(p.User.ID, agentID), agent.NotFound(request.Agent))
	}
	return e.acceptOnce(ctx, p, target, request, request.stored(p.User.ID, agentID))
}

// acceptOnce lets a stored key outrank any refusal. Looking for it only after one saves new runs a read.
func (e *Engine) acceptOnce(ctx context.Context, p *access.Principal, target *agent.Target, request Request, stored store.RunRequest) (*Run, error) {
	run, err := e.accept(ctx, p, target, request, stored)
	if err == nil {
		return run, nil
	}
	if run, err = e.repeat(ctx, stored, err); err != nil || stored.Message == nil || !overtaken(run.Run) {
		return run, err
	}
	if err := e.db.ReleaseKey(run.ID); err != nil {
		return nil, err
	}
	return e.acceptOnce(ctx, p, target, request, stored)
}

// CodeKeyReused refuses a request whose idempotency key another has taken.
const CodeKeyReused = "IDEMPOTENCY_KEY_REUSED"

// repeat returns the run that holds the request's key or, if none does, the refusal.
func (e *Engine) repeat(ctx context.Context, request store.RunRequest, refusal error) (*Run, error) {
	if request.KeyHash == nil {
		return nil, refusal
	}
	earlier, err := e.db.RunByKey(ctx, request.KeyHash)
	switch {
	case errors.Is(err, store.ErrNotFound), errors.Is(refusal, store.ErrUnavailable):
		return nil, refusal
	case err != nil:
		return nil, err
	case !bytes.Equal(earlier.Fingerprint, request.Fingerprint):
		return nil, fault.Conflict.New("that Idempotency-Key was used for a different request; use a new key").
			WithCode(CodeKeyReused, nil)
	}
	target, err := e.agents.Target(ctx, earlier.AgentID)
	if err != nil {
		return nil, err
	}
	run := e.present(earlier, target)
	run.Replayed = true
	return run, nil
}

func (e *Engine) checkRunnable(target *agent.Target, request Request) error {
	if target.Disabled {
		return agent.Disabled(target.Slug)
	}
	if mismatch := target.Input.Check("input", request.Input); mismatch != nil {
		return fault.Invalid.New("the input does not fit the agent's input_schema: %s", mismatch).
			WithCode("RUN_INPUT_SCHEMA_MISMATCH", map[string]any{
				"agent_id": target.ID, "capability_version": target.Capability.Version, "path": mismatch.Path, "reason": mismatch.Reason,
			})
	}
	if target.Mode == store.ModeRuntime {
		if err := e.checkForWorker(target, request); err != nil {
			return err
		}
	}
	return target.Blocked
}

func (e *Engine) accept(ctx context.Context, p *access.Principal, target *agent.Target, request Request, stored store.RunRequest) (*Run, error) {
	if err := e.checkRunnable(target, request); err != nil {
		return nil, err
	}
	record := &store.Run{
		ID: store.NewID(), UserID: p.User.ID, AgentID: target.ID, ReplayOf: request.replayOf,
		Mode: target.Mode, Source: request.Source, Delegated: request.parent != nil, CreatedAt: e.now(), Transient: target.ID == e.transient,
		Progress:   store.Progress{Dispatch: store.Pending, MaxAttempts: target.Limits.MaxAttempts, LastSequence: createdSequence},
		Ending:     store.Ending{Status: store.Running},
		RunRequest: stored,
	}
	if record.Delegated {
		record.UserID = request.parent.UserID
	} else if request.Context != nil {
		if err := e.checkLineage(ctx, p, request.Context.Lineage); err != nil {
			return nil, err
		}
	}
	if err := e.claimTask(ctx, record); err != nil {
		return nil, err
	}
	callback, err := e.attachCallback(ctx, p, record, request.Callback)
	if err != nil {
		return nil, err
	}
	conversation, err := e.joinTask(ctx, record, request)
	if err != nil {
		return nil, err
	}
	if conversation != nil {
		joinConversation(target, record, *conversation)
	}

	hasSlot, err := e.lanes.admit(target, request.parent)
	if err != nil {
		return nil, err
	}
	defer e.lanes.busy.Done()
	run := &Run{Run: record, Agent: target.Agent, Callback: callback}
	if hasSlot {
		run.ending, err = e.createStarted(target, record)
	} else if err = e.create(record, e.announceToWorkers(record)...); err == nil {
		run.ending = e.queue(target, record)
	}
	if err != nil {
		return nil, err
	}
	return run, nil
}

// createStarted stores a run as already executing, so that accepting and starting it share one commit.
func (e *Engine) createStarted(target *agent.Target, record *store.Run) (ending <-chan *store.Run, err error) {
	record.Progress = nextAttempt(record.Progress, record.CreatedAt)
	ctx, done := e.attemptContext(record.ID)
	if err := e.create(record); err != nil {
		done()
		e.lanes.release(target)
		return nil, err
	}
	ended := make(chan *store.Run, 1)
	own := new(*record) // the caller keeps the other
	e.lanes.busy.Go(func() {
		defer close(ended)
		e.execute(ctx, target, own, false)
		done()
		e.lanes.release(target)
		if own.Ended() {
			ended <- own
		}
	})
	return ended, nil
}

func (e *Engine) create(record *store.Run, events ...store.Event) error {
	err := e.db.CreateRun(record, childCreatedEvent(record), events...)
	// If only the commit's answer was lost, the run exists, and nothing else would end it.
	if errors.Is(err, store.ErrCommitUnknown) {
		e.lanes.busy.Go(func() {
			e.fail(record, Fail(CodeInternal, "the database failed as the run was accepted, and the agent was not called"))
		})
	}
	if errors.Is(err, store.ErrStale) && !record.ReplyTo.IsZero() {
		return fault.Conflict.New("another reply, or a cancel, reached the task first")
	}
	return err
}

// Replay makes a new run from one of the caller's whose attempts ran out.
func (e *Engine) Replay(ctx context.Context, p *access.Principal, id store.ID, idempotencyKey string) (*Run, error) {
	original, err := e.own(ctx, p, access.AgentsRun, id, e.db.Run)
	if err != nil {
		return nil, err
	}
	if original.Dispatch != store.DeadLetter {
		return nil, fault.Conflict.New("only a run whose retries ran out can be replayed; start a new run instead")
	}
	request := Request{
		Agent: original.AgentID.String(), Input: original.Input, Metadata: original.Metadata, Context: ContextOf(original),
		IdempotencyKey: idempotencyKey, Protocol: original.Protocol, Method: "runs.replay", MustNotQueueForWorker: true, replayOf: id,
	}
	if original.Delegated { // the replay is the user's own call
		request.Context.ParentRunID, request.Context.CallerAgentID = store.ID{}, store.ID{}
	}
	run, err := e.Start(ctx, p, request)
	if err == nil {
		run.HideInput = p.RequireAll(access.RunsRead) != nil
	}
	return run, err
}
