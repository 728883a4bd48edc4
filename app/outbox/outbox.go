// Package outbox tells receivers about runs. A delivery is stored in the same commit as its event, and
// is sent at least once. An A2A receiver gets its deliveries in order, and the others as each is due. A slow
// receiver holds up only those in its own lane, with which it shares a few connections.
package outbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/semaphore"

	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/payload"
	"patchbay/store"
)

const (
	sendTimeout = 15 * time.Second
	// These bound the deliveries being sent. One user can have enough lanes to take every connection.
	maxSending, maxPerUser, maxPerLane = 256, 128, 8
	// Deliveries larger than smallBytes share maxLargeBytes, as a receiver that stalls keeps them in memory.
	smallBytes, maxLargeBytes = 64 << 10, 16 << 20
	// databasePause follows a failure of the database.
	databasePause = time.Second
)

// retryDelays follow the failed attempts in turn. They add up to nearly a day.
var retryDelays = []time.Duration{
	time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour,
}

// Parcel is one attempt at a delivery.
type Parcel struct {
	*store.Delivery
	// Receiver has the whole URL, and the secrets.
	Receiver Receiver
	// Run has its request only for a webhook. Its task may have moved on since the event.
	Run *store.Run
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
	// Send returns the receiver's HTTP status, if any, and an error unless it took the parcel. That is shown, so must quote no secret.
	Send func(context.Context, *Parcel) (answer int, err error)

	room *semaphore.Weighted
}

// sending holds the receiver of each delivery that is being sent.
type sending map[deliveryKey]*store.Subscription

// deliveryKey tells deliveries apart. The Seq of one that is deleted while it is being sent may be used again.
type deliveryKey struct {
	subscription store.ID
	seq          int64
}

func (s sending) count() (perLane map[string]int, perUser map[store.ID]int) {
	perLane, perUser = map[string]int{}, map[store.ID]int{}
	for _, to := range s {
		perLane[to.Lane]++
		perUser[to.UserID]++
	}
	return perLane, perUser
}

func atLimit[K comparable](counts map[K]int, limit int) (full []K) {
	for key, count := range counts {
		if count == limit {
			full = append(full, key)
		}
	}
	return full
}

// Run makes deliveries until ctx ends. With none pending, it does nothing until there is one.
func (o *Outbox) Run(ctx context.Context) {
	o.room = semaphore.NewWeighted(maxLargeBytes)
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
		perLane, perUser := busy.count()
		pending, err := o.Store.PendingDeliveries(ctx, atLimit(perLane, maxPerLane), atLimit(perUser, maxPerUser), maxPerLane+1, len(busy)+2*maxPerLane)
		if err != nil {
			return databasePause, true
		}
		started, anyWaits = false, false
		for _, delivery := range pending {
			key, to, left := deliveryKey{delivery.To.ID, delivery.Seq}, &delivery.To, o.timeLeft(delivery)
			switch _, isBusy := busy[key]; {
			case isBusy, perLane[to.Lane] == maxPerLane, perUser[to.UserID] == maxPerUser, len(busy) == maxSending:
			case left > 0:
				if !anyWaits {
					wait, anyWaits = left, true
				}
			default:
				busy[key], started = to, true
				perLane[to.Lane]++
				perUser[to.UserID]++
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
	if d.Attempts == 0 || d.LastChance || left > retryDelays[d.Attempts-1] { // the clock has been put back
		return 0
	}
	return left
}

func (o *Outbox) attempt(ctx context.Context, d *store.Delivery) {
	answer, err := o.send(ctx, d)
	if err != nil && ctx.Err() != nil {
		return // the next start makes it again
	}
	d.LastAnswer, d.LastError, d.UpdatedAt = answer, "", store.At(o.Clock.Now())
	switch d.Attempts++; {
	case err == nil:
		d.Status = store.DeliverySuccess
	case d.LastChance, d.Attempts > len(retryDelays), fault.Unauthorized.Is(err), fault.Forbidden.Is(err):
		d.Status = store.DeliveryFailed
	default:
		d.NextAttemptAt = store.At(o.Clock.Now().Add(retryDelays[d.Attempts-1]))
	}
	if err != nil {
		d.LastError = payload.Clip(shown(err), 500)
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
		o.Log.Warn("a notification could not be delivered, and is given up", "run", d.RunID, "delivery", d.ID(), "to", egress.Origin(d.To.URL), "error", err)
	}
}

// shown keeps the database's own words from the receiver's owner.
func shown(err error) string {
	if errors.Is(err, store.ErrUnavailable) {
		return fault.From(err).Message
	}
	return err.Error()
}

func (o *Outbox) send(ctx context.Context, d *store.Delivery) (answer int, err error) {
	size, err := o.Store.DeliveryBytes(ctx, d)
	if err != nil {
		return 0, err
	}
	if size = min(size, maxLargeBytes); size > smallBytes {
		if err := o.room.Acquire(ctx, size); err != nil {
			return 0, err
		}
		defer o.room.Release(size)
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err := o.CheckReader(ctx, d.To.UserID, d.To.TokenID); err != nil {
		if !d.To.TokenID.IsZero() && slices.Contains(store.TargetKinds, d.To.Kind) && (fault.Unauthorized.Is(err) || fault.Forbidden.Is(err)) {
			// The usual advice, to make a new token, would not mend it.
			err = fault.Forbidden.New("the token that saved the target's url may no longer read runs; set the url again, and retry")
		}
		return 0, err
	}
	parcel := &Parcel{Delivery: d}
	if parcel.Receiver, err = o.Open(&d.To); err != nil {
		return 0, err
	}
	if parcel.Receiver.Lacks(d.To.Kind) {
		return 0, fault.Forbidden.New("its secret was dropped with the server's old key; rotate a webhook's secret, set a target's url again, or add a new callback")
	}
	read := o.Store.RunState
	if d.To.Kind == store.ReceiverWebhook {
		read = o.Store.Run
	}
	if parcel.Run, err = read(ctx, d.RunID); err != nil {
		return 0, err
	}
	return o.Send(ctx, parcel)
}
