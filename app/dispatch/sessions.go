package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"patchbay/app/fault"
	"patchbay/store"
)

// Arrival says how a hello came. Reason may be empty.
type Arrival struct{ Transport, Reason string }

// CheckReason checks the reason that a worker gives for its choice of transport.
func CheckReason(reason string) error {
	return fault.OneOf("the fallback reason", cmp.Or(reason, "explicit"), "explicit", "policy_forced", "websocket_unavailable", "recovery")
}

func (a Arrival) reasonAfter(previous string) string {
	switch {
	case a.Reason != "":
		return a.Reason
	case previous == WebSocket && a.Transport == LongPoll:
		return "websocket_unavailable"
	case previous == LongPoll && a.Transport == WebSocket:
		return "recovery"
	default:
		return "explicit"
	}
}

func (w *Worker) checkName(name SessionName) error {
	if name.AgentID != w.Token.AgentID || name.NodeID != w.NodeID {
		return fault.Forbidden.New("agent_id and node_id must be those of the credential").WithCode("PERMISSION_DENIED", nil)
	}
	return nil
}

// Hello attaches a session, and voids the worker's earlier attachment, if it has one.
func (d *Dispatcher) Hello(ctx context.Context, w *Worker, hello *Hello, arrival Arrival) (*Link, error) {
	if err := cmp.Or(hello.check(), CheckReason(arrival.Reason), w.checkName(hello.SessionName)); err != nil {
		return nil, err
	}
	target, err := d.Agents.Target(ctx, hello.AgentID)
	if err != nil {
		return nil, err
	}
	if target.Disabled || target.Mode != store.ModeRuntime {
		return nil, fault.Forbidden.New("the agent %q is disabled, or is not a worker agent", target.Slug)
	}

	defer d.nodeTurns.take(w.NodeID)()
	node, err := d.enrol(ctx, w, hello)
	if err != nil {
		return nil, err
	}
	previous, err := d.Store.LatestSession(ctx, w.NodeID, hello.WorkerID)
	if errors.Is(err, store.ErrNotFound) {
		previous, err = &store.Session{}, nil
	}
	if err != nil {
		return nil, err
	}
	session := store.Session{NodeID: w.NodeID, WorkerID: hello.WorkerID, ID: hello.SessionID, Epoch: hello.Epoch}
	switch same := previous.ID == hello.SessionID; {
	case same && hello.Epoch == previous.Epoch && previous.Status != store.SessionClosed:
		session = *previous
	case same || hello.Epoch <= previous.Epoch:
		return nil, conflict(CodeSessionConflict, "the session has been closed, or the worker has started a later one")
	}
	session.AttachmentID, session.Status, session.Capacity = store.NewID(), store.SessionAttached, *hello.Capacity
	session.Transport, session.TransportReason = arrival.Transport, arrival.reasonAfter(session.Transport)
	session.AtMostOnce = slices.Contains(hello.Features, FeatureAtMostOnce)
	if err := d.Store.SaveSession(session); errors.Is(err, store.ErrDuplicate) {
		return nil, conflict(CodeSessionConflict, "that session id is another worker's")
	} else if err != nil {
		return nil, err
	}

	d.mu.Lock()
	d.void(d.linkOf[previous.ID], superseded())
	d.mu.Unlock()
	return d.attach(w, target, node, session)
}

// Ready is the answer to a link's hello.
func (d *Dispatcher) Ready(link *Link) *Ready {
	return &Ready{d.InstanceID, link.attachment, Features, int(OfferTTL.Seconds()), int(LeaseTTL.Seconds()), d.now()}
}

// Heartbeat takes a long-poll worker's present capacity. It writes nothing.
func (d *Dispatcher) Heartbeat(_ context.Context, link *Link, hello *Hello) (*Ready, error) {
	if err := hello.check(); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if hello.SessionName != link.name || hello.Epoch != link.session.Epoch {
		return nil, superseded()
	}
	link.session.Capacity = *hello.Capacity
	d.offerWork(link)
	return d.Ready(link), nil
}

// Drain stops offers to a session for the rest of its life, and counts the slots that it still holds.
func (d *Dispatcher) Drain(_ context.Context, link *Link, drain *Drain) (*Drain, error) {
	defer d.nodeTurns.take(link.name.NodeID)()
	if err := cmp.Or(drain.check(), link.check()); err != nil {
		return nil, err
	}
	d.mu.Lock()
	session := link.session
	d.mu.Unlock()
	if session.DrainReason == "" {
		session.DrainDeadline, session.DrainReason = drain.Deadline, drain.Reason
		if err := d.Store.SaveSession(session); err != nil {
			return nil, err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	link.session.DrainDeadline, link.session.DrainReason = session.DrainDeadline, session.DrainReason
	return &Drain{session.DrainDeadline, session.DrainReason, Load{new(0), new(len(d.slots[session.ID]))}}, nil
}

// Leave ends a long-poll attachment, or its session. It can be repeated.
func (d *Dispatcher) Leave(ctx context.Context, w *Worker, attachment store.ID, leave *Close) error {
	if err := cmp.Or(leave.check(), w.checkName(leave.SessionName)); err != nil {
		return err
	}
	defer d.nodeTurns.take(w.NodeID)()
	session, err := d.Store.LatestSession(ctx, w.NodeID, leave.WorkerID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return notAttached()
	case err != nil:
		return err
	case session.ID != leave.SessionID || session.Epoch != leave.Epoch || session.AttachmentID != attachment:
		return superseded()
	case session.Status == leave.Status || session.Status == store.SessionClosed:
		return nil
	}
	session.Status = leave.Status
	if err := d.Store.SaveSession(*session); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.void(d.links[attachment], notAttached())
	return nil
}
