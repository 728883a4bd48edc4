package dispatch

import (
	"cmp"
	"context"
	"strings"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

// NodeStatus is a node, with what it is doing now.
type NodeStatus struct {
	*store.Node
	Sessions, Inflight int
}

func (d *Dispatcher) status(node *store.Node) (*NodeStatus, error) {
	status := &NodeStatus{Node: node}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, link := range d.links {
		if link.name.NodeID != node.ID {
			continue
		}
		status.Sessions++
		if node.LastSeenAt = max(node.LastSeenAt, d.wallTime(link.lastSeen)); link.transport == WebSocket {
			node.LastSeenAt = d.now()
		}
	}
	for _, holds := range d.slots {
		for h := range holds { // all of a session's are on one node
			if h.NodeID == node.ID {
				status.Inflight += len(holds)
			}
			break
		}
	}
	return status, nil
}

// Nodes lets an admin list the nodes.
func (d *Dispatcher) Nodes(ctx context.Context, p *access.Principal, page store.Page) (store.List[NodeStatus], error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return store.List[NodeStatus]{}, err
	}
	found, err := d.Store.Nodes(ctx, page)
	return store.MapList(found, err, d.status)
}

// RegisterNode lets an admin add a node whose certificate was issued elsewhere. Its first hello binds it to a token.
func (d *Dispatcher) RegisterNode(p *access.Principal, enrolment *Enrolment, keyThumbprint []byte) (*NodeStatus, error) {
	node, err := enrolment.Node(keyThumbprint, d.now())
	if err = cmp.Or(p.RequireAll(access.Admin), err); err != nil {
		return nil, err
	}
	return &NodeStatus{Node: node}, createNode(d.Store, audit.Caller(p), node)
}

// changeNode stores an admin's change, and applies it to the node's sessions.
func (d *Dispatcher) changeNode(ctx context.Context, p *access.Principal, action audit.Action, change func(*store.Node) error) (*NodeStatus, error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return nil, err
	}
	id := action.Subject
	defer d.nodeTurns.take(id)()
	node, err := d.Store.UpdateNode(ctx, id, func(node *store.Node) error {
		node.UpdatedAt = d.now()
		return change(node)
	}, action.By(audit.Caller(p), d.now()))
	if err != nil {
		return nil, fault.Missing(err, "node")
	}
	for _, link := range d.linksWhere(func(link *Link) bool { return link.name.NodeID == id }) {
		d.mu.Lock()
		if link.nodeDraining = node.DrainingAt != 0; node.RevokedAt != 0 {
			d.void(link, nodeRevoked())
		}
		d.offerWork(link)
		d.mu.Unlock()
	}
	return d.status(node)
}

func checkNotRevoked(node *store.Node) error {
	if node.RevokedAt != 0 {
		return conflict("RUNTIME_NODE_REVOKED", "the node has been revoked, which is final")
	}
	return nil
}

// DrainNode stops offers to a node's sessions, present and later. Their attempts go on.
func (d *Dispatcher) DrainNode(ctx context.Context, p *access.Principal, id store.ID) (*NodeStatus, error) {
	return d.changeNode(ctx, p, audit.Action{Type: "node.drained", Subject: id}, func(node *store.Node) error {
		node.DrainingAt = cmp.Or(node.DrainingAt, d.now())
		return checkNotRevoked(node)
	})
}

// ActivateNode ends a drain, once the node is idle.
func (d *Dispatcher) ActivateNode(ctx context.Context, p *access.Principal, id store.ID) (*NodeStatus, error) {
	return d.changeNode(ctx, p, audit.Action{Type: "node.activated", Subject: id}, func(node *store.Node) error {
		status, err := d.status(node)
		switch err = cmp.Or(err, checkNotRevoked(node)); {
		case err != nil:
			return err
		case node.DrainingAt == 0:
			return conflict("RUNTIME_NODE_NOT_DRAINING", "the node is not draining")
		case status.Inflight > 0:
			return conflict("RUNTIME_NODE_NOT_QUIESCENT", "the node still has runs; try again once they have ended")
		}
		node.DrainingAt = 0
		return nil
	})
}

// RevokeNode shuts a node out for good, at once. It can be repeated.
func (d *Dispatcher) RevokeNode(ctx context.Context, p *access.Principal, id store.ID, reason string) (*NodeStatus, error) {
	reason = strings.TrimSpace(reason)
	action := audit.Action{Type: "node.revoked", Subject: id, Changes: map[string]string{"reason": reason}}
	return d.changeNode(ctx, p, action, func(node *store.Node) error {
		node.RevokedAt, node.RevokeReason = cmp.Or(node.RevokedAt, d.now()), cmp.Or(node.RevokeReason, reason)
		return fault.Length("reason", reason, 1, 500)
	})
}
