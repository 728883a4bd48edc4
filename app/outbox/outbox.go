// Package outbox tells receivers about runs. A delivery is stored in the same commit as its event, and
// is sent at least once. Each receiver gets its deliveries in order. A slow one holds up only
// those at its own origin, with which it shares a few connections.
package outbox

import (
	"context"
	"log/slog"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/egress"
	"patchbay/app/fault"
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
	// Run lacks its request, and left its task in State. The task may have moved on since.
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
	// CheckReader says why the user, or the token, that subscribed may no longer be told.
	CheckReader func(ctx context.Context, user, token store.ID) error
	// Send returns nil if the receiver took the parcel. Its error must not quote a secret.
	Send func(context.Context, *Parcel) error
}

// sending holds the origin of each delivery that is being sent.
type sending map[deliveryKey]string

// deliveryKey tells deliveries apart. The Seq of one that is deleted while it is being sent may be used again.
type deliveryKey struct {
	subscription store.ID
	seq          int64
}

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
	busy, finished := sending{}, make(chan deliveryKey, maxSending)
	for ctx.Err() == nil {
		var due <-chan time.Time
		stop := func() bool { return false }
		if wait, anyWaits := o.startDue(ctx, busy, finished); anyWaits {
			timer := o.Clock.NewTimer(wait)
			due, stop = timer.Chan(), timer.Stop
		}
		select {
		case key := <-finished:
			delete(busy, key)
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
func (o *Outbox) startDue(ctx context.Context, busy sending, finished chan<- deliveryKey) (wait time.Duration, anyWaits bool) {
	for started := true; started && len(busy) < maxSending; {
		counts := busy.perOrigin()
		var full []string
		for origin, count := range counts {
			if count == maxPerOrigin {
				full = append(full, origin)
			}
		}
		pending, err := o.Store.PendingDeliveries(ctx, full, maxPerOrigin+1, len(busy)+2*maxPerOrigin)
		if err != nil {
			return databasePause, true
		}
		started, anyWaits = false, false
		for _, delivery := range pending {
			key, origin, left := deliveryKey{delivery.To.ID, delivery.Seq}, delivery.To.Origin, o.timeLeft(delivery)
			switch _, isBusy := busy[key]; {
			case isBusy, counts[origin] == maxPerOrigin, len(busy) == maxSending:
			case left > 0:
				if !anyWaits {
					wait, anyWaits = left, true
				}
			default:
				busy[key], started = origin, true
				counts[origin]++
				go func() {
					o.attempt(ctx, delivery)
					finished <- key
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
	case d.Attempts > len(retryDelays), fault.Unauthorized.Is(err), fault.Forbidden.Is(err):
		d.Status = store.DeliveryFailed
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
	if d.Status == store.DeliveryFailed {
		o.Log.Warn("a notification could not be delivered, and is given up", "run", d.RunID, "to", d.To.Origin, "error", err)
	}
}

func (o *Outbox) send(ctx context.Context, d *store.Delivery) (err error) {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err := o.CheckReader(ctx, d.To.UserID, d.To.TokenID); err != nil {
		return err
	}
	parcel := &Parcel{ID: d.To.ID.Derive(d.RunID.String()+"/"+d.Event, 0), Trusted: d.To.URLTrusted, State: d.Event}
	if parcel.To, err = o.receiver(&d.To); err != nil {
		return err
	}
	if parcel.Run, err = o.Store.RunState(ctx, d.RunID); err != nil {
		return err
	}
	return o.Send(ctx, parcel)
}
