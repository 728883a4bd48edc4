package dispatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// Next waits for what to push down a socket: an *Offer or a *Cancel, each once. It fails when the link ends.
func (d *Dispatcher) Next(ctx context.Context, link *Link) (any, error) {
	for {
		var unsent *hold
		d.mu.Lock()
		changed, err := link.whenChanged(), link.voided
		cancels := d.cancelsFor(link, 1, false)
		for _, h := range link.offers {
			if unsent == nil && !h.sent && len(cancels) == 0 {
				unsent, h.sent = h, true
			}
		}
		d.mu.Unlock()

		switch {
		case err != nil:
			return nil, err
		case len(cancels) > 0:
			return cancels[0], nil
		case unsent != nil:
			if offer := d.describe(ctx, unsent); offer != nil {
				return offer, nil
			}
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// poll calls look until it is satisfied, each time that the link changes, for at most wait.
// A link that ends meanwhile just ends the wait: the next request learns why.
func (d *Dispatcher) poll(ctx context.Context, link *Link, wait time.Duration, look func() bool) {
	var timeUp <-chan time.Time
	for {
		d.mu.Lock()
		changed := link.whenChanged()
		d.mu.Unlock()
		if look() || wait == 0 || link.check() != nil {
			return
		}
		if timeUp == nil {
			timer := d.Clock.NewTimer(wait)
			defer timer.Stop()
			timeUp = timer.Chan()
		}
		select {
		case <-changed:
		case <-timeUp:
			return
		case <-ctx.Done():
			return
		}
	}
}

// Claim waits for an offer to a long-poll worker, and returns nil if none comes. Until
// an offer is answered, every claim returns the same one.
func (d *Dispatcher) Claim(ctx context.Context, link *Link, claim *Claim, wait time.Duration) (offer *Offer, err error) {
	if err := cmp.Or(claim.check(), link.CheckSession(claim.SessionID)); err != nil {
		return nil, err
	}
	count := func(claims int) {
		d.mu.Lock()
		defer d.mu.Unlock()
		link.claims += claims
		d.offerWork(link)
	}
	count(1)
	defer count(-1)
	d.poll(ctx, link, wait, func() bool {
		var open *hold
		d.mu.Lock()
		if len(link.offers) > 0 && !link.offers[0].confirming {
			open = link.offers[0]
		}
		d.mu.Unlock()
		if open != nil {
			offer = d.describe(ctx, open)
		}
		return offer != nil
	})
	return offer, nil
}

// CheckSession refuses a request that names another session than its attachment's.
func (l *Link) CheckSession(id store.ID) error {
	if err := required("runtime_session_id", id); err != nil || id == l.name.SessionID {
		return err
	}
	return superseded()
}

// describe returns the message for an offer, or nil if the offer is no more.
func (d *Dispatcher) describe(ctx context.Context, h *hold) *Offer {
	j := h.job
	j.mu.Lock()
	defer j.mu.Unlock()
	d.mu.Lock()
	open, offer := j.hold == h && h.link != nil, &Offer{
		About: About{h.Identity}, Number: h.Fence,
		ExpiresAt: d.wallTime(h.expires), AttemptDeadline: d.wallTime(h.deadline), RunDeadline: d.wallTime(j.deadline),
	}
	d.mu.Unlock()
	if !open {
		return nil
	}
	if h.offer != nil {
		return h.offer
	}
	offer.AttemptDeadline, offer.Authority = min(offer.AttemptDeadline, offer.RunDeadline), d.authorityOf(h.Identity)

	err := d.fill(ctx, j, offer)
	if failure, hopeless := errors.AsType[*run.Failure](err); hopeless {
		err = d.conclude(ctx, j, run.Outcome{Failure: failure})
		if d.reconcile(j); err == nil {
			return nil
		}
	}
	if err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if j.hold == h && h.link != nil {
			d.pause(h.link)
			d.withdraw(h)
		}
		return nil
	}
	h.offer = offer
	return offer
}

// fill adds the run's input and metadata to an offer.
func (d *Dispatcher) fill(ctx context.Context, j *job, offer *Offer) error {
	target, err := d.Agents.Target(ctx, j.run.AgentID)
	if err != nil {
		return err
	}
	if failure := run.Outdated(target, j.run.Mode); failure != nil {
		return failure
	}
	whole := j.request
	if j.request = nil; whole == nil {
		if whole, err = d.Store.Run(ctx, j.id); err != nil {
			return err
		}
	}
	attempt, err := d.Runs.Prepare(ctx, target, whole, run.MaxWorkerBytes-len(whole.Input)-len(whole.Metadata)-2*len(whole.Context))
	if err != nil {
		return err
	}
	authority := payload.Object{{Name: "principal_scope_id", Value: attempt.Metadata.Get("principal_scope_id")}}
	metadata := attempt.MetadataWithContext().With(AuthorityKey, authority.With("source", "core").With("execution_profile", "standard"))
	offer.Input, offer.Metadata = attempt.Input, payload.Encode(metadata)
	return nil
}

// AuthorityKey is the member of an offer's metadata that only the server sets.
const AuthorityKey = "_openlinker_runtime_authority"

// lockOwn is lock for a message that only the attempt's own session may send.
func (d *Dispatcher) lockOwn(ctx context.Context, link *Link, a Identity, invalid error) (*job, error) {
	if err := cmp.Or(invalid, link.check()); err != nil {
		return nil, err
	}
	if a.SessionName != link.name {
		return nil, identityMismatch()
	}
	return d.lock(ctx, a.AgentID, a.RunID)
}

// live returns the job's offer or attempt, if a names it and it has time left. It needs both locks.
func (d *Dispatcher) live(j *job, a Identity) (*hold, error) {
	switch h := j.hold; {
	case h == nil || h.Identity != a || j.run.Ended():
		return nil, staleLease()
	case d.passed(h.expires):
		return nil, leaseExpired()
	default:
		return h, nil
	}
}

// Ack confirms an offer. The worker starts on the answer, so the attempt is committed first.
func (d *Dispatcher) Ack(ctx context.Context, link *Link, ack *About) (*Confirmed, error) {
	j, err := d.lockOwn(ctx, link, ack.Attempt, ack.check())
	if err != nil {
		return nil, err
	}
	defer j.mu.Unlock()

	d.mu.Lock()
	h, err := d.live(j, ack.Attempt)
	if err != nil {
		d.mu.Unlock()
		return nil, err
	}
	h.confirming, link.rejections = h.link != nil, 0
	isNew, session := h.confirming, link.session
	attempt := &store.Attempt{
		Number: j.run.Attempts + 1, ID: h.AttemptID, LeaseID: h.LeaseID, Fence: h.Fence, NodeID: h.NodeID, WorkerID: h.WorkerID,
		SessionID: h.SessionID, TokenID: link.tokenID, DeadlineAt: d.wallTime(h.deadline),
	}
	isLast := session.AtMostOnce && j.pool.target.MaxAttempts == 0
	d.mu.Unlock()

	if isNew {
		err := d.Runs.Advance(j.run, func(p store.Progress) store.Step {
			p.Dispatch, p.NextAttemptAt, p.Attempts, p.AttemptID = store.Executing, 0, attempt.Number, attempt.ID
			if p.Transport, p.TransportReason = session.Transport, session.TransportReason; isLast {
				p.MaxAttempts = p.Attempts
			}
			return store.Step{Progress: p, Attempt: attempt}
		})
		if err != nil {
			return nil, orStale(d.failed(ctx, j, err))
		}
		j.attempts = append(j.attempts, attempt)
		d.reconcile(j)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Confirmed{*ack, j.run.Attempts, d.wallTime(h.expires)}, nil
}

func orStale(err error) error {
	if errors.Is(err, errChanged) {
		return staleLease()
	}
	return err
}

// Reject returns an offer's run to the queue. That costs the run nothing, however often it happens.
func (d *Dispatcher) Reject(ctx context.Context, link *Link, reject *Reject) (*Rejected, error) {
	j, err := d.lockOwn(ctx, link, reject.Attempt, reject.check())
	if err != nil {
		return nil, err
	}
	defer j.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if j.lastRejected != reject.Attempt.AttemptID || j.run.Ended() {
		h, err := d.live(j, reject.Attempt)
		if err != nil || h.link == nil {
			return nil, cmp.Or(err, staleLease())
		}
		j.lastRejected = h.AttemptID
		d.pause(link)
		d.withdraw(h)
		return &Rejected{reject.About, "offer_rejected", store.Pending}, nil
	}
	return &Rejected{reject.About, "offer_rejected", j.run.Dispatch}, nil
}

// executing returns the job's attempt, if a names it, or else why the worker must give it up. It needs both locks.
func (d *Dispatcher) executing(j *job, a Identity) (*hold, error) {
	switch {
	case j.named(a) == nil:
		return nil, staleLease()
	case j.run.Status == store.Canceled:
		return nil, fault.Conflict.New("the run has been canceled").WithCode(CodeCancelRequested, nil)
	case j.run.Ended():
		return nil, alreadyEnded()
	default:
		return d.live(j, a)
	}
}

// Renew extends an attempt's lease. It writes nothing: a start gives every attempt a new one.
func (d *Dispatcher) Renew(ctx context.Context, link *Link, renew *Renew) (*Renewed, error) {
	j, err := d.lockOwn(ctx, link, renew.Attempt, renew.check())
	if err != nil {
		return nil, err
	}
	defer j.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	h, err := d.executing(j, renew.Attempt)
	if err != nil {
		return nil, err
	}
	d.renew(h)
	return &Renewed{renew.About, d.wallTime(h.expires)}, nil
}
