// Package run is the engine. Creating, appending to, finishing, cancelling and
// watching a run each exist once, here; every surface translates onto them.
package run

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/keys"
	"patchbay/app/timer"
	"patchbay/store"
)

// Options are what an engine is made of.
type Options struct {
	Store      *store.Store
	Agents     *agent.Registry
	Connectors Connectors
	Keys       *keys.Ring
	Clock      clockwork.Clock
	Log        *slog.Logger
	// MaxQueued bounds the runs that wait for each agent.
	MaxQueued int
	// Transient, if set, is the agent whose runs keep no payloads after their end.
	Transient store.ID
}

// Engine sees to it that every run that it accepts ends exactly once.
type Engine struct {
	// PrivateTasks must be set before the engine takes a run. They are made after it, as they start runs.
	PrivateTasks PrivateTasks
	// Callbacks must be set by then too.
	Callbacks Callbacks

	db         *store.Store
	agents     *agent.Registry
	connectors Connectors
	workers    Workers
	keys       *keys.Ring
	clock      clockwork.Clock
	log        *slog.Logger

	transient store.ID
	scrubDue  atomic.Bool

	lanes  *lanes
	timers *timer.Set
	// life ends when the engine stops. Attempts hang from it, never from a request.
	life       context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup
	// stopped is closed once nothing more will happen to any run.
	stopped chan struct{}
}

// New returns an engine that takes no run until it is resumed.
func New(options Options) *Engine {
	e := &Engine{
		db: options.Store, agents: options.Agents, connectors: options.Connectors, keys: options.Keys,
		clock: options.Clock, log: options.Log, timers: timer.NewSet(options.Clock), stopped: make(chan struct{}), transient: options.Transient,
	}
	e.lanes = newLanes(options.MaxQueued, e.startQueued)
	e.life, e.stop = context.WithCancelCause(context.Background())
	return e
}

// Resume gives the engine its workers, and takes up the runs that an earlier process left.
func (e *Engine) Resume(ctx context.Context, workers Workers) error {
	e.workers = workers
	e.background.Go(store.Watch(e.life, e.db.Bus(), store.AgentsChanged(), e.refreshLanes))
	defer e.eraseEnded(ctx)
	return e.recoverRuns(ctx)
}

// Close refuses new runs, and lets attempts finish until ctx ends. It then
// interrupts the rest. Queued runs stay on disk, for the next start.
func (e *Engine) Close(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { e.stop(ErrShutDown) })()
	e.lanes.drain()
	e.stop(ErrShutDown)
	e.timers.Stop()
	e.background.Wait()
	close(e.stopped)
}

// Forget erases the transient runs that have ended. It follows Close, once the last answers have gone out.
func (e *Engine) Forget() { e.eraseEnded(context.WithoutCancel(e.life)) }

// Draining reports whether Close has been called.
func (e *Engine) Draining() bool { return e.lanes.isDraining() }

func (e *Engine) now() store.Time { return store.At(e.clock.Now()) }

// refreshLanes lets waiting runs start as soon as their agent's limit is raised.
func (e *Engine) refreshLanes() {
	for _, id := range e.lanes.agents() {
		if target, err := e.agents.Target(e.life, id); err == nil {
			e.lanes.refresh(target)
		}
	}
}

// insist repeats an operation for as long as the database is down or overloaded and
// the engine lives. What it gives up on is settled by the next start.
func (e *Engine) insist(run store.ID, operation func() error) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := operation()
		if !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, store.ErrOverloaded) {
			return err
		}
		if pause == 20*time.Millisecond && errors.Is(err, store.ErrUnavailable) {
			e.log.Error("a run is waiting for the database", "run", run, "error", err)
		}
		select {
		case <-e.clock.After(pause):
		case <-e.life.Done():
			return err
		}
	}
}

// errNoRoom means that the database takes small writes, but not this one.
var errNoRoom = errors.New("the database has no room")

// insistOnWrite is insist for a write of an agent's payloads, which a nearly full disk may
// never take. It tells that from an outage by trying a small write between its failures.
func (e *Engine) insistOnWrite(run store.ID, write func() error) error {
	refusals := 0
	return e.insist(run, func() error {
		err := write()
		if errors.Is(err, store.ErrUnavailable) && e.db.Writable() {
			if refusals++; refusals == 3 {
				return errNoRoom
			}
		}
		return err
	})
}

// notStored is the failure of an attempt whose events or output could not be written.
func notStored(cause error) *Failure {
	if errors.Is(cause, errNoRoom) {
		return Fail(CodeNotStored, "the agent's answer could not be stored; the server's disk may be nearly full")
	}
	return interrupted()
}
