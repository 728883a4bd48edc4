// Package dispatch hands runs to workers: sessions, offers, leases, events and results. Offers and
// leases are in memory. Whatever a worker is promised is committed, through the run engine, first.
package dispatch

import (
	"container/list"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/account"
	"patchbay/app/agent"
	"patchbay/app/keys"
	"patchbay/app/run"
	"patchbay/app/timer"
	"patchbay/store"
)

// Options are what a dispatcher is made of.
type Options struct {
	Store      *store.Store
	Runs       *run.Engine
	Agents     *agent.Registry
	Accounts   *account.Service
	Keys       *keys.Ring
	Clock      clockwork.Clock
	Log        *slog.Logger
	InstanceID store.ID
	// UnclaimedTimeout is how long a run waits for a worker.
	UnclaimedTimeout time.Duration
}

// Dispatcher implements run.Workers, and serves the workers themselves.
//
// Locks are taken in this order: a node's turn, or a job's mu; then the dispatcher's mu.
// Only the last is never held while waiting for the database.
type Dispatcher struct {
	Options
	timers *timer.Set
	// notBefore spares the runs that a start takes up: their workers need time to return.
	notBefore   time.Time
	nodeOfToken *store.Cache[store.ID, *store.Node]
	// Changes to one node's sessions take turns, and so do changes to one agent's presence.
	nodeTurns, presenceTurns turns

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu    sync.Mutex
	pools map[store.ID]*pool
	jobs  map[store.ID]*job
	// links are by attachment, and linkOf by session.
	links, linkOf map[store.ID]*Link
	// slots holds each session's offers and attempts, whether or not it is attached.
	slots map[store.ID]map[*hold]struct{}
}

// turns is a lock for each of many ids.
type turns [64]sync.Mutex

func (t *turns) take(id store.ID) (done func()) {
	turn := &t[int(id[len(id)-1])%len(t)]
	turn.Lock()
	return turn.Unlock
}

// pool is one agent's waiting runs and attached workers.
type pool struct {
	target *agent.Target // the latest seen
	// waiting holds each *job that is due, oldest first; ready each *Link that may have room.
	waiting, ready list.List
	links, held    int
	// published is what the database says of whether links is above 0.
	published bool
}

// outdated is the failure of the pool's waiting runs, if their agent can no longer take them. It needs mu.
func (p *pool) outdated() *run.Failure { return run.Outdated(p.target, store.ModeRuntime) }

// New returns a dispatcher.
func New(options Options) *Dispatcher {
	d := &Dispatcher{
		Options: options, timers: timer.NewSet(options.Clock), notBefore: options.Clock.Now().Add(LeaseTTL),
		nodeOfToken: store.NewCache(options.Store.Bus(), store.NodesChanged(), options.Store.NodeByToken),
		pools:       map[store.ID]*pool{}, jobs: map[store.ID]*job{}, links: map[store.ID]*Link{}, linkOf: map[store.ID]*Link{},
		slots: map[store.ID]map[*hold]struct{}{},
	}
	if err := d.Store.ForgetWorkers(d.now()); err != nil {
		d.Log.Error("agents may be shown with workers that they had before the start", "error", err)
	}
	d.life, d.stop = context.WithCancel(context.Background())
	d.background.Go(store.Watch(d.life, d.Store.Bus(), store.AccountsChanged(), d.dropRevokedTokens))
	d.background.Go(store.Watch(d.life, d.Store.Bus(), store.AgentsChanged(), d.refreshPools))
	return d
}

// Close detaches every worker. Their attempts go on, and the next start takes them up.
func (d *Dispatcher) Close() {
	d.mu.Lock()
	d.stop()
	for _, link := range d.links {
		d.void(link, shuttingDown())
	}
	d.mu.Unlock()
	d.timers.Stop()
	d.background.Wait()
}

func (d *Dispatcher) now() store.Time { return store.At(d.Clock.Now()) }

// Deadlines are kept on the monotonic clock, so that setting the wall clock ends no lease.
// These two convert to and from the times that are sent and stored.

func (d *Dispatcher) wallTime(t time.Time) store.Time {
	now := d.Clock.Now()
	return store.At(now.Add(t.Sub(now)))
}

// monotonic also limits the wait to longest, in case the clock has been put back.
func (d *Dispatcher) monotonic(t time.Time, longest time.Duration) time.Time {
	now := d.Clock.Now()
	return now.Add(min(t.Sub(now), longest))
}

func (d *Dispatcher) passed(t time.Time) bool { return !d.Clock.Now().Before(t) }

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// poolOf needs mu. A pool stays once made: there is at most one for each agent.
func (d *Dispatcher) poolOf(target *agent.Target) *pool {
	p := d.pools[target.ID]
	if p == nil {
		p = &pool{target: target}
		d.pools[target.ID] = p
	}
	if target.Revision > p.target.Revision {
		p.target = target
	}
	return p
}

// refreshPools lets waiting runs go out as soon as their agent's limit is raised, and ends them if it can no longer take them.
func (d *Dispatcher) refreshPools() {
	var busy []store.ID
	d.mu.Lock()
	for id, p := range d.pools {
		if p.waiting.Len() > 0 {
			busy = append(busy, id)
		}
	}
	d.mu.Unlock()
	for _, id := range busy {
		target, err := d.Agents.Target(d.life, id)
		if err != nil {
			continue
		}
		d.mu.Lock()
		p := d.poolOf(target)
		d.assign(p)
		for place := p.waiting.Front(); place != nil && p.outdated() != nil; place = place.Next() {
			d.wakeAt(place.Value.(*job), d.Clock.Now())
		}
		d.mu.Unlock()
	}
}

// Attendance implements run.Workers.
func (d *Dispatcher) Attendance(agent store.ID) (attached bool, waiting int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.pools[agent]; p != nil {
		return p.links > 0, p.waiting.Len()
	}
	return false, 0
}

// publishPresence writes whether an agent has a worker, if that has changed.
func (d *Dispatcher) publishPresence(p *pool, agent store.ID) {
	defer d.presenceTurns.take(agent)()
	d.mu.Lock()
	has, unchanged := p.links > 0, p.published == (p.links > 0)
	d.mu.Unlock()
	if unchanged || d.life.Err() != nil {
		return
	}
	if d.Store.SetHasWorker(agent, has) != nil {
		d.timers.After(time.Second, func() { d.publishPresence(p, agent) })
		return
	}
	d.mu.Lock()
	p.published = has
	d.mu.Unlock()
}
