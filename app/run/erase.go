package run

import (
	"context"
	"errors"
	"time"

	"patchbay/store"
)

const (
	// readingGrace is how long a transient run's answer is kept for a caller that did not wait for it.
	readingGrace = time.Minute
	// scrubDelay lets the erasures of a busy server share one pass over the database's log.
	scrubDelay = time.Second
)

// Erase removes the payloads of a transient run, if it has ended. A surface calls it once the caller has the answer.
func (e *Engine) Erase(run store.ID) {
	if e.transient.IsZero() {
		return
	}
	if e.insist(run, func() error { return e.db.EraseRun(run) }) == nil && e.scrubDue.CompareAndSwap(false, true) {
		e.timers.After(scrubDelay, func() {
			e.scrubDue.Store(false)
			if err := e.db.Scrub(); err != nil {
				e.log.Warn("erased payloads may stay in the database's log for now", "error", err)
			}
		})
	}
}

func (e *Engine) eraseLater(run *store.Run) {
	if id := run.ID; run.AgentID == e.transient {
		e.timers.After(readingGrace, func() { e.Erase(id) })
	}
}

// eraseEnded does at a start or a stop what the timers have not.
func (e *Engine) eraseEnded(ctx context.Context) {
	due, err := e.db.EndedTransientRuns(ctx)
	if len(due) == 0 && e.transient.IsZero() {
		return
	}
	err = errors.Join(err, e.db.Scrub())
	for _, run := range due {
		err = errors.Join(err, e.db.EraseRun(*run))
	}
	if err = errors.Join(err, e.db.Scrub()); err != nil {
		e.log.Error("some payloads could not be erased; the next start will try again", "error", err)
	}
}
