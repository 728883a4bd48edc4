// Package outbox tells receivers about runs. A delivery is stored in the same commit as its event, and
// is sent at least once. Each receiver gets its deliveries in order, and holds up no other.
package outbox

import (
	"context"
	"log/slog"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/egress"
	"patchbay/app/keys"
	"patchbay/app/payload"
	"patchbay/store"
)

const (
	sendTimeout = 15 * time.Second
	// These bound the deliveries being sent.
	maxSending, maxPerOrigin = 256, 8
	// databasePause follows a failure of the database.
	databasePause = time.Second
)

// retryDelays follow the failed attempts in turn. They add up to nearly a day.
var retryDelays = []time.Duration{
	time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour,
}

// Parcel is one attempt at a delivery.
type Parcel struct {
	// ID is the same in each attempt.
	ID store.ID
	To Receiver
	// Trusted means that an admin saved the receiver's URL.
	Trusted bool
	// Run lacks its request, and is as it was when it left its task in State.
	Run   *store.Run
	State string
}

// Outbox holds subscriptions, and makes their deliveries.
type Outbox struct {
	Store  *store.Store
	Keys   *keys.Ring
	Egress *egress.Policy
	Clock  clockwork.Clock
	Log    *slog.Logger
	// Send returns nil if the receiver took the parcel. Its error must not quote a secret.
	Send func(context.Context, *Parcel) error
}

// sending holds the origin of each delivery that is being sent.
type sending map[int64]string

func (s sending) perOrigin() map[string]int {
	counts := map[string]int{}
	for _, origin := range s {
		counts[origin]++
	}
	return counts
}

// Run makes deliveries until ctx ends. With none pending, it does nothing until there is one.
func (o *Outbox) Run(ctx context.Context) {
	added, cancel := store.Listen(o.Store.Bus(), store.OutboxChanged())
	defer cancel()
	busy, finished := sending{}, make(chan int64, maxSending)
	for ctx.Err() == nil {
		var due <-chan time.Time
		stop := func() bool { return false }
		if wait, anyWaits := o.startDue(ctx, busy, finished); anyWaits {
			timer := o.Clock.NewTimer(wait)
			due, stop = timer.Chan(), timer.Stop
		}
		select {
		case seq := <-finished:
			delete(busy, seq)
		case <-added:
		case <-due:
		case <-ctx.Done():
		}
		stop()
		for len(finished) > 0 {
			delete(busy, <-finished)
		}
	}
	for range busy {
		<-finished
	}
}

// startDue starts the deliveries that are due and have room. It returns the time until the next, if one waits for that.
func (o *Outbox) startDue(ctx context.Context, busy sending, finished chan<- int64) (wait time.Duration, anyWaits bool) {
	for started := true; started && len(busy) < maxSending; {
		counts := busy.perOrigin()
		var full []string
		for origin, count := range counts {
			if count == maxPerOrigin {
				full = append(full, origin)
			}
		}
		pending, err := o.Store.PendingDeliveries(ctx, full, len(busy)+2*maxPerOrigin)
		if err != nil {
			return databasePause, true
		}
		started, anyWaits = false, false
		for _, delivery := range pending {
			origin, left := delivery.To.Origin, o.timeLeft(delivery)
			switch _, isBusy := busy[delivery.Seq]; {
			case isBusy, counts[origin] == maxPerOrigin, len(busy) == maxSending:
			case left > 0:
				if !anyWaits {
					wait, anyWaits = left, true
				}
			default:
				busy[delivery.Seq], started = origin, true
				counts[origin]++
				go func() {
					o.attempt(ctx, delivery)
					finished <- delivery.Seq
				}()
			}
		}
	}
	return wait, anyWaits
}

func (o *Outbox) timeLeft(d *store.Delivery) time.Duration {
	left := o.Clock.Until(d.NextAttemptAt.Std())
	if d.Attempts == 0 || left > retryDelays[d.Attempts-1] { // the clock has been put back
		return 0
	}
	return left
}

func (o *Outbox) attempt(ctx context.Context, d *store.Delivery) {
	err := o.send(ctx, d)
	if err != nil && ctx.Err() != nil {
		return // the next start makes it again
	}
	switch d.Attempts++; {
	case err == nil:
		d.Status = store.DeliverySuccess
	case d.Attempts > len(retryDelays):
		d.Status = store.DeliveryFailed
		o.Log.Warn("a notification could not be delivered, and is given up", "run", d.RunID, "to", d.To.Origin, "error", err)
	default:
		d.NextAttemptAt = store.At(o.Clock.Now().Add(retryDelays[d.Attempts-1]))
	}
	if err != nil {
		d.LastError = payload.Clip(err.Error(), 500)
	}
	// Giving up here would send it again and again while the disk is full.
	for o.Store.RecordAttempt(d) != nil {
		select {
		case <-o.Clock.After(databasePause):
		case <-ctx.Done():
			return
		}
	}
}

func (o *Outbox) send(ctx context.Context, d *store.Delivery) (err error) {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	parcel := &Parcel{ID: d.To.ID.Derive(d.RunID.String()+"/"+d.Event, 0), Trusted: d.To.URLTrusted, State: d.Event}
	if parcel.To, err = o.receiver(&d.To); err != nil {
		return err
	}
	if parcel.Run, err = o.Store.RunState(ctx, d.RunID); err != nil {
		return err
	}
	if d.Event != parcel.Run.State() { // its task has moved on since
		parcel.Run.TaskState, parcel.Run.CancelStateAt = d.Event, 0
	}
	return o.Send(ctx, parcel)
}
