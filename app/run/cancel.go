package run

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

// CancellationID names the cancellation of a run, of which there is at most one.
func CancellationID(run store.ID) store.ID { return run.Derive("cancellation", 1) }

// Cancel ends one of the caller's runs at once, and the runs that it delegated. Any call in
// progress is aborted, and its result discarded. If the run has left its task waiting, that wait is canceled.
func (e *Engine) Cancel(ctx context.Context, p *access.Principal, id store.ID) (*Run, error) {
	run, err := e.own(ctx, p, access.RunsCancel, id, e.db.RunState)
	if err != nil {
		return nil, err
	}
	// Once begun, it must reach the whole family, whether or not the caller waits.
	canceled, err := e.cancel(context.WithoutCancel(ctx), run, "the caller canceled the run")
	if err != nil {
		return nil, err
	}
	if canceled.Waiting() {
		if err := e.cancelWait(canceled.Run); errors.Is(err, store.ErrStale) {
			return e.Cancel(ctx, p, id)
		} else if err != nil {
			return nil, err
		}
	}
	if canceled.State() != store.TaskCanceled {
		return nil, fault.Conflict.New("the run has already ended, as %s", canceled.Status)
	}
	if canceled.HideInput = p.RequireAll(access.RunsRead) != nil; canceled.HideInput && canceled.Output != nil {
		canceled.Output = jsontext.Value("{}") // it is a question that the caller may not read
	}
	return canceled, nil
}

const parentCanceled, parentGone = "the run that delegated it was canceled", "the run that delegated it has ended"

// cancel returns the run as it ended, which may be otherwise. Repeating it finishes what a failure left undone.
func (e *Engine) cancel(ctx context.Context, run *store.Run, reason string) (*Run, error) {
	waited := run.Dispatch == store.Pending || run.Dispatch == store.Resuming
	var err error
	if !run.Ended() {
		finish := e.endingNow(run, store.Canceled)
		finish.ErrorCode, finish.ErrorMessage = CodeCanceled, reason
		err = e.finish(run, finish)
	}
	e.workers.Canceled(run.ID) // even after an error, as the commit may have happened
	if err != nil && !errors.Is(err, store.ErrStale) {
		return nil, err
	}
	if run, err = e.db.Run(ctx, run.ID); err != nil {
		return nil, err
	}
	target, err := e.agents.Target(ctx, run.AgentID)
	if err != nil {
		return nil, err
	}
	if run.Status != store.Canceled {
		return e.present(run, target), nil
	}
	if waited && run.Mode != store.ModeRuntime {
		e.lanes.remove(target, run.ID)
	}

	return e.present(run, target), e.cancelChildren(ctx, run.ID, parentCanceled)
}

func (e *Engine) cancelChildren(ctx context.Context, parent store.ID, reason string) error {
	children, err := e.db.Children(ctx, parent)
	for _, child := range children {
		if err == nil && (!child.Ended() || child.Status == store.Canceled) {
			_, err = e.cancel(ctx, child, reason)
		}
	}
	return err
}

// abandonsChildren reports whether a run has ended with no use for its children. A model's
// tool call must not be approved, or made, once nothing waits for its result.
func abandonsChildren(run *store.Run) bool {
	return run.Mode == store.ModeHosted && run.Ended() && run.Status != store.Canceled && (run.Status != store.Success || run.Attempts > 1)
}

func (e *Engine) cancelAbandoned(run *store.Run) {
	if id := run.ID; abandonsChildren(run) {
		e.timers.After(0, func() { _ = e.insist(id, func() error { return e.cancelChildren(e.life, id, parentGone) }) }) // or else the next start does
	}
}

// cancelIfOrphaned finishes a cancellation that a crash cut short between parent and child.
func (e *Engine) cancelIfOrphaned(ctx context.Context, run *store.Run) (bool, error) {
	if !run.Delegated {
		return false, nil
	}
	parent, err := e.db.RunState(ctx, run.ParentID)
	if err != nil || parent.Status != store.Canceled && !abandonsChildren(parent) {
		return false, err
	}
	_, err = e.cancel(ctx, run, parentGone)
	return true, err
}
