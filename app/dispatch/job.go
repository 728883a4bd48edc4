package dispatch

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"patchbay/app/agent"
	"patchbay/app/run"
	"patchbay/store"
)

// minRunDeadline is the least time that a run has, over all its attempts and waits.
const minRunDeadline = time.Hour

// job is a run in the dispatcher's care.
type job struct {
	id   store.ID
	pool *pool // nil for a run that has left its care, and was read only to answer a late message

	// mu makes the messages about one run take turns, and guards the copy of what is stored.
	mu       sync.Mutex
	run      *store.Run // without payloads
	attempts []*store.Attempt
	events   *eventIndex // nil until needed
	// outdated means that the copy must be read again before it is used.
	outdated bool
	// request is kept only if the run was offered as soon as it was made.
	request *store.Run
	// ending is Take's channel, until it is closed.
	ending chan *store.Run

	// The rest is guarded by the dispatcher's mu.
	hold  *hold
	place *list.Element // in the pool's waiting list
	// open means that the run wants an attempt: from dueAt, and by unclaimedAt.
	open                         bool
	dueAt, unclaimedAt, deadline time.Time
	retried                      bool
	fence                        int64
	expiredOffers                int
	lastRejected                 store.ID
	stopTimer                    func()
}

// hold is an offer or an attempt, for as long as it has one of a session's slots.
type hold struct {
	Identity
	job *job
	// link is set while it is only an offer. Confirming means that its ack is being stored.
	link             *Link
	confirming, sent bool
	offer            *Offer // guarded by the job's mu
	// expires is the end of the offer, of the lease, or of the wait for a canceled attempt to stop.
	expires, deadline time.Time
	// cancel is set once the run has been canceled. It was last sent to the attachment cancelSentTo.
	cancel       *Cancel
	cancelSentTo store.ID
}

func (j *job) identityOf(a *store.Attempt) Identity {
	return Identity{j.id, a.ID, a.LeaseID, a.Fence, SessionName{a.NodeID, j.run.AgentID, a.WorkerID, a.SessionID}}
}

// attempt finds a confirmed attempt by its id.
func (j *job) attempt(id store.ID) *store.Attempt {
	for _, a := range j.attempts {
		if a.ID == id {
			return a
		}
	}
	return nil
}

// named finds the confirmed attempt that has this whole identity.
func (j *job) named(a Identity) *store.Attempt {
	if attempt := j.attempt(a.AttemptID); attempt != nil && j.identityOf(attempt) == a {
		return attempt
	}
	return nil
}

// isExecuting reports whether this is the attempt that the run is executing.
func (j *job) isExecuting(a Identity) bool {
	return j.run.Dispatch == store.Executing && j.identityOf(j.attempts[len(j.attempts)-1]) == a
}

func withoutPayloads(whole *store.Run) *store.Run {
	light := *whole
	light.RunRequest, light.Output = store.RunRequest{}, nil
	return &light
}

// Take implements run.Workers.
func (d *Dispatcher) Take(target *agent.Target, taken *store.Run) <-chan *store.Run {
	limits := target.Limits
	allowed := max(minRunDeadline, time.Duration(max(target.MaxAttempts, 1))*
		(d.UnclaimedTimeout+limits.Timeout+run.RetryDelay(limits, limits.MaxAttempts)))
	ending := make(chan *store.Run, 1)
	j := &job{id: taken.ID, run: withoutPayloads(taken), outdated: taken.Attempts > 0, ending: ending}
	j.deadline = latest(d.monotonic(taken.CreatedAt.Std().Add(allowed), allowed), d.notBefore)
	if taken.Attempts == 0 {
		j.events = newEventIndex()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	d.mu.Lock()
	j.pool, d.jobs[j.id] = d.poolOf(target), j
	d.mu.Unlock()

	_ = d.refresh(d.life, j) // if this fails, the job's timer tries again
	if d.reconcile(j); taken.Input != nil && d.IsOffered(j.id) {
		j.request = taken
	}
	return ending
}

// Canceled implements run.Workers.
func (d *Dispatcher) Canceled(id store.ID) {
	d.mu.Lock()
	j := d.jobs[id]
	d.mu.Unlock()
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.run.Ended() {
		j.outdated = true
		_ = d.refresh(d.life, j) // if this fails, the job's timer tries again
		d.reconcile(j)
	}
}

// IsOffered implements run.Workers.
func (d *Dispatcher) IsOffered(id store.ID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	j := d.jobs[id]
	return j != nil && j.hold != nil && j.hold.link != nil
}

// lock finds a run of this agent's, and takes its turn. It returns a stale lease if there is none.
func (d *Dispatcher) lock(ctx context.Context, agent, id store.ID) (*job, error) {
	d.mu.Lock()
	j := d.jobs[id]
	d.mu.Unlock()
	if j == nil {
		j = &job{id: id, outdated: true}
	}
	j.mu.Lock()
	wasOutdated := j.outdated
	err := d.refresh(ctx, j)
	if wasOutdated {
		d.reconcile(j)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && (j.run.AgentID != agent || j.run.Mode != store.ModeRuntime) {
		err = staleLease()
	}
	if err != nil {
		j.mu.Unlock()
		return nil, err
	}
	return j, nil
}

func (d *Dispatcher) refresh(ctx context.Context, j *job) error {
	if !j.outdated {
		return nil
	}
	stored, err := d.Store.RunState(ctx, j.id)
	if err != nil {
		return err
	}
	if j.attempts, err = d.Store.Attempts(ctx, j.id); err == nil {
		j.run, j.events, j.outdated = withoutPayloads(stored), nil, false
	}
	return err
}

// errChanged means that a write lost a race, and that the job now shows how the run stands.
var errChanged = errors.New("the run changed")

// failed handles a write that did not succeed, and so may or may not have happened.
func (d *Dispatcher) failed(ctx context.Context, j *job, err error) error {
	j.outdated = true
	if errors.Is(err, store.ErrStale) {
		if err = d.refresh(ctx, j); err == nil {
			err = errChanged
		}
	}
	d.reconcile(j)
	return err
}

// conclude stores the end of the job's attempt, or of the job. The caller then reconciles.
func (d *Dispatcher) conclude(ctx context.Context, j *job, outcome run.Outcome) error {
	target, err := d.Agents.Target(ctx, j.run.AgentID)
	if err == nil {
		err = d.Runs.Conclude(target, j.run, outcome)
	}
	if err != nil {
		return d.failed(ctx, j, err)
	}
	if j.run.Ended() && j.ending != nil {
		j.ending <- new(*j.run)
	}
	if j.run.Output = nil; outcome.Report != nil {
		j.attempts[len(j.attempts)-1] = outcome.Report.Attempt
	}
	return nil
}
