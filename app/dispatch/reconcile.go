package dispatch

import (
	"container/list"
	"time"

	"patchbay/app/run"
	"patchbay/store"
)

// reconcile makes the queue, the slots and the timer agree with what is stored. Every change of
// state goes through here, so none can leak a slot or strand a run. It needs the job's mu.
func (d *Dispatcher) reconcile(j *job) {
	if j.pool == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if j.hold != nil {
		j.hold.confirming = false
	}
	switch state := j.run.Dispatch; {
	case j.outdated:
		d.wakeAt(j, d.Clock.Now().Add(time.Second))
		return
	case j.run.Ended():
		d.retire(j)
	case state == store.Executing:
		d.keepExecuting(j)
	default:
		d.keepWaiting(j)
	}
	d.schedule(j)
	d.assign(j.pool)
}

func (d *Dispatcher) keepWaiting(j *job) {
	if h := j.hold; h != nil && (h.link == nil || h.link.voided != nil) {
		d.release(h)
	}
	if j.open {
		return
	}
	j.open, j.dueAt = true, d.monotonic(j.run.CreatedAt.Std(), 0)
	if n := len(j.attempts); n > 0 {
		j.dueAt = d.monotonic(j.run.NextAttemptAt.Std(), run.RetryDelay(j.pool.target.Limits, n))
		j.fence, j.retried = max(j.fence, j.attempts[n-1].Fence), true
	}
	j.unclaimedAt = earliest(latest(j.dueAt.Add(d.UnclaimedTimeout), d.notBefore), j.deadline)
}

func (d *Dispatcher) keepExecuting(j *job) {
	j.open, j.request = false, nil
	attempt := j.attempts[len(j.attempts)-1]
	h := j.hold
	switch {
	case h == nil || h.AttemptID != attempt.ID: // it was confirmed before a restart
		if h != nil {
			d.release(h)
		}
		h = d.occupy(j, j.identityOf(attempt))
		h.deadline = latest(d.monotonic(attempt.DeadlineAt.Std(), j.pool.target.Limits.Timeout), d.notBefore)
	case h.link != nil:
		d.answered(h)
	default:
		return
	}
	j.fence, h.offer = max(j.fence, h.Fence), nil
	d.renew(h)
}

// retire lets go of a run that has ended. A canceled attempt keeps its slot until it has stopped.
func (d *Dispatcher) retire(j *job) {
	j.open, j.request = false, nil
	if j.ending != nil {
		close(j.ending)
		j.ending = nil
	}
	h := j.hold
	switch {
	case h == nil:
	case j.run.CancelState == store.CancelUnsupported || j.run.CancelState == store.CancelFailed:
		// The handler could not be stopped, so its slot is taken for the rest of the wait.
		if h.cancel = nil; d.passed(h.expires) {
			d.release(h)
		}
	case j.attempt(h.AttemptID) == nil, !isStopping(j.run.CancelState):
		d.release(h)
	case h.cancel == nil:
		if h.link != nil {
			d.answered(h)
		}
		h.expires = d.Clock.Now().Add(CancelPatience)
		h.cancel = &Cancel{run.CancellationID(j.id), About{h.Identity}, "OWNER_CANCEL_REQUESTED", d.wallTime(h.expires)}
		if link := d.linkOf[h.SessionID]; link != nil {
			link.signal()
		}
	}
	if j.hold == nil {
		delete(d.jobs, j.id)
	}
}

// schedule puts a job in the queue if it is due, and sets its one timer. It needs the dispatcher's mu.
func (d *Dispatcher) schedule(j *job) {
	queued := j.open && j.hold == nil && d.passed(j.dueAt) && j.expiredOffers < maxExpiredOffers
	if queued && j.place == nil {
		j.place = enqueue(&j.pool.waiting, j)
	} else if !queued && j.place != nil {
		j.pool.waiting.Remove(j.place)
		j.place = nil
	}

	switch {
	case j.hold != nil:
		d.wakeAt(j, j.hold.expires)
	case queued:
		d.wakeAt(j, j.unclaimedAt)
	case j.open:
		d.wakeAt(j, earliest(j.dueAt, j.deadline))
	case j.stopTimer != nil:
		j.stopTimer()
	}
}

// enqueue adds a new run at the back. One that was offered before goes back to its place, near the front.
func enqueue(waiting *list.List, j *job) *list.Element {
	if j.fence > 0 && !j.retried {
		for e := waiting.Front(); e != nil; e = e.Next() {
			if other := e.Value.(*job); other.fence == 0 || other.dueAt.After(j.dueAt) {
				return waiting.InsertBefore(j, e)
			}
		}
	}
	return waiting.PushBack(j)
}

func (d *Dispatcher) wakeAt(j *job, when time.Time) {
	if j.stopTimer != nil {
		j.stopTimer()
	}
	j.stopTimer = d.timers.After(d.Clock.Until(when), func() { d.expire(j) })
}
