package run

import (
	"bytes"
	"context"
	"errors"

	"patchbay/store"
)

// Change makes the step that follows a run's progress.
type Change func(store.Progress) store.Step

// Appending returns the change that numbers these events and adds them to the log.
func Appending(events ...store.Event) Change {
	return func(progress store.Progress) store.Step {
		for i := range events {
			progress.LastSequence++
			events[i].Sequence = progress.LastSequence
			progress.Tokens = progress.Tokens.Plus(usageOf(events[i]))
		}
		return store.Step{Progress: progress, Events: events}
	}
}

// Advance stores a change, and applies it to run. It returns store.ErrStale if the run has ended or moved on.
func (e *Engine) Advance(run *store.Run, change Change) error { return e.stepper(run, change)() }

// stepper returns Advance as an operation that can be repeated, even if a commit's answer was lost.
func (e *Engine) stepper(run *store.Run, change Change) func() error {
	ctx := context.WithoutCancel(e.life)
	unsure := false
	step := change(run.Progress)
	return func() error {
		for {
			err := e.db.AdvanceRun(run, step)
			if err == nil {
				run.Progress = step.Progress
			}
			if unsure = unsure || errors.Is(err, store.ErrCommitUnknown); !errors.Is(err, store.ErrStale) {
				return err
			}
			stored, err := e.db.RunState(ctx, run.ID)
			if err != nil {
				return err
			}
			if unsure {
				if done, err := e.isStored(ctx, stored, step); done || err != nil {
					if done {
						run.Progress = step.Progress
					}
					return err
				}
			}
			// The run's children add events too. Any other difference means that the step is too late.
			if stored.Ended() || stored.Attempts != run.Attempts || stored.Dispatch != run.Dispatch {
				return store.ErrStale
			}
			run.Progress = stored.Progress
			step = change(run.Progress)
		}
	}
}

func (e *Engine) isStored(ctx context.Context, stored *store.Run, step store.Step) (bool, error) {
	// A pause may have been answered since.
	if stored.Attempts != step.Attempts || stored.Dispatch != step.Dispatch && step.Pause == nil {
		return false, nil
	}
	if len(step.Events) == 0 {
		return true, nil
	}
	first := step.Events[0]
	found, err := e.db.Events(ctx, stored.ID, first.Sequence-1, first.Sequence)
	return len(found) == 1 && found[0].Type == first.Type && bytes.Equal(found[0].Payload, first.Payload), err
}
