package run

import (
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

// Allowance is how much of its limits an attempt has used.
type Allowance struct{ events, bytes int }

// Spend counts an event of this size, and returns a *Failure if that is one too many.
func (a *Allowance) Spend(bytes int) error {
	a.events++
	if a.bytes += bytes; a.events > maxEvents || a.bytes > maxEventBytes {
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
	allowance Allowance

	// These are nil until the first event: most attempts have none.
	incoming chan store.Event
	finished chan struct{}
	lost     error // set before finished is closed
}

func (r *recorder) emit(eventType string, payload jsontext.Value) error {
	if err := r.allowance.Spend(len(payload)); err != nil {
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
		if r.lost = r.engine.insistOnWrite(r.run.ID, r.engine.stepper(r.run, Appending(events...))); r.lost != nil {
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
