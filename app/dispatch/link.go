package dispatch

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"time"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/store"
)

// Link is a session's attachment, for as long as it is the current one.
type Link struct {
	name       SessionName
	attachment store.ID
	tokenID    store.ID
	transport  string
	pool       *pool
	gone       chan struct{}

	// The rest is guarded by the dispatcher's mu.
	session      store.Session
	nodeDraining bool
	// voided is why the link ended. It is set before gone is closed.
	voided error
	offers []*hold
	place  *list.Element // in the pool's ready list
	// claims counts the long polls that wait for an offer.
	claims     int
	lastSeen   time.Time
	paused     bool
	rejections int
	// changed, if anyone is waiting, is closed when there may be something to send.
	changed chan struct{}
}

// SessionID names the link's session.
func (l *Link) SessionID() store.ID { return l.name.SessionID }

func (l *Link) signal() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *Link) whenChanged() <-chan struct{} {
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed
}

// attach makes a stored session's attachment the current one. It needs the node's turn.
func (d *Dispatcher) attach(w *Worker, target *agent.Target, node *store.Node, session store.Session) (*Link, error) {
	link := &Link{
		name: SessionName{session.NodeID, target.ID, session.WorkerID, session.ID}, attachment: session.AttachmentID, tokenID: w.Token.ID,
		transport: session.Transport, gone: make(chan struct{}), session: session, nodeDraining: node.DrainingAt != 0, lastSeen: d.Clock.Now(),
	}
	d.mu.Lock()
	if d.life.Err() != nil {
		d.mu.Unlock()
		return nil, shuttingDown()
	}
	link.pool = d.poolOf(target)
	link.pool.links++
	d.links[link.attachment], d.linkOf[session.ID] = link, link
	d.offerWork(link)
	d.mu.Unlock()

	if session.Transport == LongPoll {
		d.watchForSilence(link, StaleAfter)
	}
	d.publishPresence(link.pool, target.ID)
	// A revocation since the request came in would have found no link to end.
	if err := d.Accounts.CheckAgentToken(d.life, link.tokenID, access.AgentPull); fault.Unauthorized.Is(err) {
		d.Detach(link)
		return nil, err
	}
	return link, nil
}

// void ends a link, and returns its open offers to the queue. Its attempts go on. It needs mu.
func (d *Dispatcher) void(link *Link, why error) {
	if link == nil || link.voided != nil {
		return
	}
	link.voided = why
	close(link.gone)
	link.signal()
	delete(d.links, link.attachment)
	delete(d.linkOf, link.name.SessionID)
	if link.place != nil {
		link.pool.ready.Remove(link.place)
	}
	for _, h := range slices.Clone(link.offers) {
		if !h.confirming {
			d.withdraw(h)
		}
	}
	if link.pool.links--; link.pool.links == 0 && d.life.Err() == nil {
		d.background.Go(func() { d.publishPresence(link.pool, link.name.AgentID) })
	}
}

// Detach ends a link whose connection has gone.
func (d *Dispatcher) Detach(link *Link) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.void(link, fault.Unavailable.New("the connection was lost; connect again"))
}

// watchForSilence detaches a long-poll worker that has gone quiet. Nothing is stored, so if it was
// only asleep, its next request brings it back: being told otherwise would make it exit.
func (d *Dispatcher) watchForSilence(link *Link, after time.Duration) {
	d.timers.After(after, func() {
		d.mu.Lock()
		voided, left := link.voided != nil, d.Clock.Until(link.lastSeen.Add(StaleAfter))
		d.mu.Unlock()
		if left <= 0 {
			d.Detach(link)
		} else if !voided {
			d.watchForSilence(link, left)
		}
	})
}

// Attached finds the link that a long-poll request belongs to, even one from before a restart.
func (d *Dispatcher) Attached(ctx context.Context, w *Worker, attachment store.ID) (*Link, error) {
	if link := d.current(w, attachment); link != nil {
		return link, nil
	}
	defer d.nodeTurns.take(w.NodeID)()
	if link := d.current(w, attachment); link != nil {
		return link, nil
	}
	node, err := d.nodeOfToken.Get(ctx, w.Token.ID)
	if errors.Is(err, store.ErrNotFound) || err == nil && (node.ID != w.NodeID || node.RevokedAt != 0) {
		return nil, notAttached()
	}
	if err != nil {
		return nil, err
	}
	sessions, err := d.Store.AttachedSessions(ctx, w.NodeID)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(sessions, func(s *store.Session) bool { return s.AttachmentID == attachment && s.Transport == LongPoll })
	switch {
	case len(sessions) == 0:
		return nil, notAttached()
	case i < 0:
		return nil, superseded()
	}
	target, err := d.Agents.Target(ctx, w.Token.AgentID)
	if err != nil {
		return nil, err
	}
	return d.attach(w, target, node, *sessions[i])
}

func notAttached() error {
	return fault.Unauthorized.New("the session is not attached; start with a hello")
}

func (d *Dispatcher) current(w *Worker, attachment store.ID) *Link {
	d.mu.Lock()
	defer d.mu.Unlock()
	link := d.links[attachment]
	if link == nil || link.tokenID != w.Token.ID || link.transport != LongPoll {
		return nil
	}
	link.lastSeen = d.Clock.Now()
	return link
}

// check refuses a message that came through a link that has since ended.
func (l *Link) check() error {
	select {
	case <-l.gone:
		return l.voided
	default:
		return nil
	}
}

// linksWhere lists the current links that match.
func (d *Dispatcher) linksWhere(matches func(*Link) bool) []*Link {
	d.mu.Lock()
	defer d.mu.Unlock()
	var found []*Link
	for _, link := range d.links {
		if matches(link) {
			found = append(found, link)
		}
	}
	return found
}

func (d *Dispatcher) dropRevokedTokens() {
	for _, link := range d.linksWhere(func(*Link) bool { return true }) {
		// A fault of the database's must not pass for a revocation.
		if err := d.Accounts.CheckAgentToken(d.life, link.tokenID, access.AgentPull); fault.Unauthorized.Is(err) {
			d.mu.Lock()
			d.void(link, err)
			d.mu.Unlock()
		}
	}
}
