package dispatch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"patchbay/app/run"
	"patchbay/store"
)

// stoppingStates are those in which a canceled attempt may still be running, in order.
var stoppingStates = []string{store.CancelRequested, store.CancelDelivered, store.CancelStopping}

func isStopping(state string) bool { return slices.Contains(stoppingStates, state) }

// cancelsFor returns up to so many cancellations that the link has not been sent, or with repeat, any. It needs mu.
func (d *Dispatcher) cancelsFor(link *Link, most int, repeat bool) []*Cancel {
	var cancels []*Cancel
	for h := range d.slots[link.name.SessionID] {
		if h.cancel != nil && len(cancels) < most && (repeat || h.cancelSentTo != link.attachment) {
			cancels, h.cancelSentTo = append(cancels, h.cancel), link.attachment
		}
	}
	return cancels
}

// repeatPause slows the polls that only repeat a cancellation, which would otherwise spin.
const repeatPause = time.Second

// Commands waits for cancellations for a long-poll worker. Each is in every answer until it is final.
func (d *Dispatcher) Commands(ctx context.Context, link *Link, wait time.Duration) (cancels []*Cancel, now store.Time) {
	look := func(repeat bool) []*Cancel {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.cancelsFor(link, MaxCapacity, repeat)
	}
	if len(look(false)) == 0 {
		if len(look(true)) > 0 {
			wait = min(wait, repeatPause)
		}
		d.poll(ctx, link, wait, func() bool { return len(look(false)) > 0 })
	}
	return look(true), d.now()
}

// CancelAck records how far a worker has come in stopping a canceled attempt.
func (d *Dispatcher) CancelAck(ctx context.Context, link *Link, ack *CancelAck) (*CancelState, error) {
	j, err := d.lockOwn(ctx, link, ack.Attempt, ack.check())
	if err != nil {
		return nil, err
	}
	defer j.mu.Unlock()
	n := len(j.attempts)
	if j.run.Status != store.Canceled || ack.ID != run.CancellationID(j.id) || n == 0 || j.identityOf(j.attempts[n-1]) != ack.Attempt {
		return nil, staleLease()
	}
	switch present := j.run.CancelState; {
	case present == ack.State, present == store.CancelUnconfirmed, present == store.CancelStopping && ack.State == store.CancelDelivered:
	case !isStopping(present):
		return nil, staleLease()
	default:
		defer d.reconcile(j)
		if err := d.setCancelState(ctx, j, ack.State); err != nil {
			return nil, orStale(err)
		}
	}
	state := &CancelState{ID: ack.ID, State: j.run.CancelState, UpdatedAt: j.run.CancelStateAt}
	if state.State == store.CancelUnconfirmed {
		state.ErrorCode = "CANCEL_UNCONFIRMED"
	}
	if state.State == ack.State {
		state.ErrorCode = cmp.Or(state.ErrorCode, ack.ErrorCode)
	}
	return state, nil
}

func (d *Dispatcher) setCancelState(ctx context.Context, j *job, state string) error {
	now := d.now()
	if err := d.Store.SetCancelState(j.run, state, now); err != nil {
		return d.failed(ctx, j, err)
	}
	j.run.CancelState, j.run.CancelStateAt = state, now
	return nil
}
