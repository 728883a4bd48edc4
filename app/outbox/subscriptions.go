package outbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"unicode"

	"patchbay/app/access"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/store"
)

const maxSubscriptions = 50

// Check says why the caller could not subscribe a receiver to any task.
func (o *Outbox) Check(ctx context.Context, p *access.Principal, r Receiver) error {
	if strings.ContainsFunc(r.Name+r.Token+r.Scheme+r.Credentials, unicode.IsControl) {
		return fault.Invalid.New("a receiver's id, token and authentication must each be one line, without control characters")
	}
	if err := p.RequireAll(access.RunsRead); err != nil { // it is told of every turn, whoever sends that
		return err
	}
	return cmp.Or(
		fault.Length("the receiver's id", r.Name, 0, 200), fault.Length("the receiver's token", r.Token, 0, 8000),
		fault.Length("authentication.scheme", r.Scheme, 0, 80), fault.Length("authentication.credentials", r.Credentials, 0, 8000),
		o.Egress.CheckURL(ctx, "the receiver's url", r.URL, p.IsAdmin()))
}

func (r Receiver) nameIn(task store.ID) string { return cmp.Or(r.Name, task.Derive(r.URL, 0).String()) }

func noRoom() error {
	return fault.Invalid.New("a task may have at most %d receivers; delete one first", maxSubscriptions)
}

// CheckRoom says why a task that the caller has been given could not take a receiver.
func (o *Outbox) CheckRoom(ctx context.Context, task store.ID, r Receiver) error {
	subscriptions, err := o.Store.Subscriptions(ctx, task)
	name := r.nameIn(task)
	if len(slices.DeleteFunc(subscriptions, func(s *store.Subscription) bool { return s.Name == name })) >= maxSubscriptions {
		return noRoom()
	}
	return err
}

// Subscribe has a checked receiver told each time that one of the caller's tasks ends or waits, and at once if it has.
// It replaces any receiver of the same name. One that was promised room gets it, even if another has since taken the last.
func (o *Outbox) Subscribe(ctx context.Context, p *access.Principal, latest *store.Run, r Receiver, promised bool) (Receiver, error) {
	task, most := latest.Task(), maxSubscriptions
	if r.Name = r.nameIn(task); promised {
		most++
	}
	subscription := &store.Subscription{
		ID: store.NewID(), TaskID: task, UserID: p.User.ID, TokenID: TokenOf(p), Name: r.Name, URL: r.URL, Lane: egress.Origin(r.URL), URLTrusted: p.IsAdmin(),
	}
	o.Seal(subscription, r.Secrets)
	err := o.Store.Subscribe(subscription, most)
	if errors.Is(err, store.ErrStale) {
		return r, noRoom()
	}
	if err != nil {
		return r, err
	}
	// Whatever happens from here on reaches the new receiver by itself.
	if latest, err = o.Store.RunState(context.WithoutCancel(ctx), latest.ID); err != nil || !latest.Ended() || latest.TaskState == store.TaskAnswered {
		return r, err
	}
	return r, o.Store.Announce(latest, store.At(o.Clock.Now()))
}

// TokenOf returns the id of the caller's token, which is unset for a credential that is not stored.
func TokenOf(p *access.Principal) store.ID { return cmp.Or(p.Token, &store.Token{}).ID }

// Recheck says why a caller that follows a task may no longer be told about it.
func (o *Outbox) Recheck(ctx context.Context, p *access.Principal) error {
	return o.CheckReader(ctx, p.User.ID, TokenOf(p))
}

// Receivers lists those of a task that the caller has been given, oldest first.
func (o *Outbox) Receivers(ctx context.Context, task store.ID) ([]Receiver, error) {
	subscriptions, err := o.Store.Subscriptions(ctx, task)
	receivers := make([]Receiver, len(subscriptions))
	for i := 0; i < len(subscriptions) && err == nil; i++ {
		receivers[i], err = o.Open(subscriptions[i])
	}
	return receivers, err
}

// Unsubscribe stops all deliveries to a receiver of a task that the caller has been given.
func (o *Outbox) Unsubscribe(task store.ID, name string) error {
	return o.Store.Unsubscribe(task, name)
}
