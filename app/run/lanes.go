package run

import (
	"maps"
	"slices"
	"sync"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/store"
)

// lanes keeps each agent within its concurrency limit. A waiting run costs only its id.
type lanes struct {
	maxWaiting int
	// start makes the next attempt of a run whose turn has come.
	start func(run store.ID)
	// busy counts the slots that are held, and the runs being accepted.
	busy sync.WaitGroup

	mu       sync.Mutex
	byAgent  map[store.ID]*lane
	draining bool
}

type lane struct {
	target  *agent.Target // the latest seen
	held    int
	waiting []store.ID
}

func (l *lane) hasRoom() bool { return l.held < l.target.Limits.MaxConcurrency }

func newLanes(maxWaiting int, start func(store.ID)) *lanes {
	return &lanes{maxWaiting: maxWaiting, start: start, byAgent: map[store.ID]*lane{}}
}

// update changes an agent's lane, then gives any free slots to the runs that waited longest.
func (l *lanes) update(target *agent.Target, change func(*lane)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	current := l.byAgent[target.ID]
	if current == nil {
		current = &lane{target: target}
		l.byAgent[target.ID] = current
	}
	if target.Revision > current.target.Revision {
		current.target = target
	}
	change(current)
	for !l.draining && current.hasRoom() && len(current.waiting) > 0 {
		next := current.waiting[0]
		current.waiting = current.waiting[1:]
		current.held++
		l.busy.Go(func() {
			defer l.release(target)
			l.start(next)
		})
	}
	if current.held == 0 && len(current.waiting) == 0 {
		delete(l.byAgent, target.ID)
	}
}

// admit decides whether a new run may be accepted, and takes a slot for it if it can
// start at once. Unless it fails, the caller owes busy.Done, and the slot's release.
func (l *lanes) admit(target *agent.Target, parent *store.Run) (hasSlot bool, err error) {
	l.update(target, func(lane *lane) {
		free := target.Mode != store.ModeRuntime && lane.hasRoom() && len(lane.waiting) == 0
		// A stopping server waits for its own attempts, so they may still call agents that can start at once.
		awaited := parent != nil && l.byAgent[parent.AgentID] != nil && l.byAgent[parent.AgentID].held > 0
		if err = l.checkRoom(len(lane.waiting)); l.draining && (!awaited || !free) {
			err = fault.Unavailable.New("the server is shutting down; try again shortly")
		}
		if err != nil {
			return
		}
		if hasSlot = free; free {
			lane.held++
		}
		l.busy.Add(1)
	})
	return hasSlot, err
}

func (l *lanes) checkRoom(waiting int) error {
	if waiting >= l.maxWaiting {
		return fault.Unavailable.New("%d runs are waiting for this agent, the limit of runs.max_queued; try again shortly", l.maxWaiting)
	}
	return nil
}

func (l *lanes) release(target *agent.Target) { l.update(target, func(lane *lane) { lane.held-- }) }

func (l *lanes) enqueue(target *agent.Target, run store.ID) {
	l.update(target, func(lane *lane) {
		lane.waiting = append(lane.waiting, run)
	})
}

func (l *lanes) remove(target *agent.Target, run store.ID) {
	l.update(target, func(lane *lane) {
		lane.waiting = slices.DeleteFunc(lane.waiting, func(id store.ID) bool { return id == run })
	})
}

func (l *lanes) refresh(target *agent.Target) { l.update(target, func(*lane) {}) }

func (l *lanes) agents() []store.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.byAgent))
}

// drain starts nothing more, and waits until no slot is held.
func (l *lanes) drain() {
	l.mu.Lock()
	l.draining = true
	l.mu.Unlock()
	l.busy.Wait()
}

func (l *lanes) isDraining() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.draining
}
