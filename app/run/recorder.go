package run

import (
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/store"
)

// The most that one attempt may add to a run's log.
const (
	maxEvents     = 100_000
	maxEventBytes = 64 << 20
)

// eventsPerCommit is also how far an agent may run ahead of the disk.
const eventsPerCommit = 256

type eventAllowance struct{ events, bytes int }

func (a *eventAllowance) spend(event jsontext.Value) error {
	a.events++
	if a.bytes += len(event); a.events > maxEvents || a.bytes > maxEventBytes {
		return Fail(CodeTooLarge, "the agent sent more than the limit of %d events or %d bytes of them", maxEvents, maxEventBytes)
	}
	return nil
}

// recorder stores an attempt's events as they come. Those that arrive during one
// commit share the next, so a slow disk does not slow the stream. It has the run to
// itself until it is closed.
type recorder struct {
	engine    *Engine
	run       *store.Run
	allowance eventAllowance

	// These are nil until the first event: most attempts have none.
	incoming chan store.Event
	finished chan struct{}
	lost     error // set before finished is closed
}

func (r *recorder) emit(eventType string, payload jsontext.Value) error {
	if !isAgentEvent(eventType) {
		return nil
	}
	if err := r.allowance.spend(payload); err != nil {
		return err
	}
	if r.incoming == nil {
		r.incoming, r.finished = make(chan store.Event, eventsPerCommit), make(chan struct{})
		go r.store()
	}
	select {
	case r.incoming <- store.Event{Type: eventType, Payload: payload, CreatedAt: r.engine.now()}:
		return nil
	case <-r.finished:
		return interrupted()
	}
}

func (r *recorder) store() {
	defer close(r.finished)
	for first := range r.incoming {
		events := []store.Event{first}
		for size := len(first.Payload); len(r.incoming) > 0 && len(events) < eventsPerCommit && size < 1<<20; {
			events = append(events, <-r.incoming)
			size += len(events[len(events)-1].Payload)
		}
		if r.lost = r.engine.advance(r.engine.insistOnWrite, r.run, appending(r.run.Progress, events...)); r.lost != nil {
			return
		}
	}
}

// close waits for the events, and says why if some could not be stored.
func (r *recorder) close() error {
	if r.incoming != nil {
		close(r.incoming)
		<-r.finished
	}
	return r.lost
}

// appending returns the step that numbers these events and adds them to the log.
func appending(progress store.Progress, events ...store.Event) store.Step {
	for i := range events {
		progress.LastSequence++
		events[i].Sequence = progress.LastSequence
	}
	return store.Step{Progress: progress, Events: events}
}

// advance stores a step and applies it to run. It fails if the run has ended, or the engine stopped.
func (e *Engine) advance(insist func(store.ID, func() error) error, run *store.Run, step store.Step) error {
	unsure := false
	err := insist(run.ID, func() error {
		err := e.db.AdvanceRun(run, step)
		if unsure && errors.Is(err, store.ErrStale) {
			// What came between may be this very step, committed without our hearing of it.
			stored, readErr := e.db.RunState(e.life, run.ID)
			if readErr != nil || stored.Progress == step.Progress {
				return readErr
			}
		}
		unsure = unsure || errors.Is(err, store.ErrCommitUnknown)
		return err
	})
	if err == nil {
		run.Progress = step.Progress
	}
	return err
}
