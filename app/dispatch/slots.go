package dispatch

import (
	"slices"
	"time"

	"patchbay/store"
)

// Everything in this file needs the dispatcher's mu.

// maxUnanswered is how many offers a socket may have open. Several let their acks share a commit.
const maxUnanswered = 8

func (d *Dispatcher) hasRoom(link *Link) bool {
	open := maxUnanswered
	if link.transport == LongPoll {
		open = min(link.claims, 1)
	}
	return link.voided == nil && !link.paused && !link.nodeDraining && link.session.DrainReason == "" &&
		len(link.offers) < open && len(d.slots[link.session.ID]) < link.session.Capacity
}

// consider gives a link its turn at the waiting runs, if it has room.
func (d *Dispatcher) consider(link *Link) {
	if link != nil && link.place == nil && d.hasRoom(link) {
		link.place = link.pool.ready.PushBack(link)
	}
}

// offerWork follows any change that may have given a link room.
func (d *Dispatcher) offerWork(link *Link) {
	d.consider(link)
	d.assign(link.pool)
}

// assign makes offers for as long as there is both a waiting run and a worker with room. Each change
// that could make that so calls it, so dispatch never polls.
func (d *Dispatcher) assign(p *pool) {
	for p.waiting.Len() > 0 && p.ready.Len() > 0 && p.held < p.target.Limits.MaxConcurrency {
		link := p.ready.Remove(p.ready.Front()).(*Link)
		if link.place = nil; !d.hasRoom(link) {
			continue
		}
		j, now := p.waiting.Front().Value.(*job), d.Clock.Now()
		j.fence++
		h := d.occupy(j, Identity{j.id, store.NewID(), store.NewID(), j.fence, link.name})
		h.link, link.offers = link, append(link.offers, h)
		h.expires, h.deadline = now.Add(OfferTTL), earliest(now.Add(p.target.Limits.Timeout), j.deadline)
		d.schedule(j)
		d.consider(link)
		link.signal()
	}
}

func (d *Dispatcher) occupy(j *job, identity Identity) *hold {
	j.hold = &hold{Identity: identity, job: j}
	if d.slots[identity.SessionID] == nil {
		d.slots[identity.SessionID] = map[*hold]struct{}{}
	}
	d.slots[identity.SessionID][j.hold] = struct{}{}
	j.pool.held++
	return j.hold
}

// answered takes an offer off its link's hands.
func (d *Dispatcher) answered(h *hold) {
	link := h.link
	h.link, link.offers = nil, slices.DeleteFunc(link.offers, func(open *hold) bool { return open == h })
	d.consider(link)
}

// release is the only way in which a slot is freed.
func (d *Dispatcher) release(h *hold) {
	if h.link != nil {
		d.answered(h)
	}
	h.job.hold = nil
	h.job.pool.held--
	if delete(d.slots[h.SessionID], h); len(d.slots[h.SessionID]) == 0 {
		delete(d.slots, h.SessionID)
	}
	d.consider(d.linkOf[h.SessionID])
}

// withdraw returns an offer's run to the queue.
func (d *Dispatcher) withdraw(h *hold) {
	d.release(h)
	d.schedule(h.job)
	d.assign(h.job.pool)
}

// renew starts a full lease. The job's timer need not move: it looks again when it fires.
func (d *Dispatcher) renew(h *hold) { h.expires = earliest(d.Clock.Now().Add(LeaseTTL), h.deadline) }

// pause keeps a worker that turns runs down from being offered them again at once. Others still are.
func (d *Dispatcher) pause(link *Link) {
	if link.paused {
		return
	}
	link.paused = true
	d.timers.After(min(10*time.Millisecond<<min(link.rejections, 10), 5*time.Second), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		link.paused = false
		d.offerWork(link)
	})
	link.rejections++
}
