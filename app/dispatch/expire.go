package dispatch

import (
	"patchbay/app/run"
	"patchbay/store"
)

// maxExpiredOffers ends a run that workers are offered and never answer.
const maxExpiredOffers = 20

// expire does whatever has fallen due for a job.
func (d *Dispatcher) expire(j *job) {
	j.mu.Lock()
	defer j.mu.Unlock()
	err := d.refresh(d.life, j)
	if d.reconcile(j); err != nil {
		return
	}
	switch failure, unconfirmed := d.overdue(j); {
	case failure != nil:
		_ = d.conclude(d.life, j, run.Outcome{Failure: failure}) // after a failure, the timer comes back
	case unconfirmed:
		_ = d.setCancelState(d.life, j, store.CancelUnconfirmed)
	}
	d.reconcile(j)
}

// overdue withdraws an expired offer, and says what else has run out of time.
func (d *Dispatcher) overdue(j *job) (failure *run.Failure, unconfirmed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h := j.hold; h != nil && h.link != nil && d.passed(h.expires) {
		j.expiredOffers++
		d.release(h)
	}
	switch h := j.hold; {
	case j.run.Ended():
		return nil, h != nil && h.cancel != nil && d.passed(h.expires)
	case d.passed(j.deadline):
		return runDeadlineExceeded(), false
	case h == nil && j.pool.outdated() != nil:
		return j.pool.outdated(), false
	case h == nil && (d.passed(j.unclaimedAt) || j.expiredOffers >= maxExpiredOffers):
		return run.Fail(run.CodeUnclaimed, "no worker took the run within workers.dispatch_timeout_seconds, %v, or %d offers",
			d.UnclaimedTimeout, maxExpiredOffers).AsTimeout(), false
	case h == nil || !d.passed(h.expires):
		return nil, false
	case d.passed(h.deadline):
		return run.Outage(run.CodeTimeout, "the worker did not finish within the agent's timeout_seconds, %v", j.pool.target.Limits.Timeout).AsTimeout(), false
	default:
		return run.Outage(run.CodeResultUnknown, "the worker was lost during the run, so it may or may not have done the work"), false
	}
}

func runDeadlineExceeded() *run.Failure {
	return run.Fail(run.CodeRunDeadline, "the run did not end by its deadline").AsTimeout()
}
