package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

// Worker is an authenticated worker.
type Worker struct {
	Token  *store.Token
	NodeID store.ID
	// keyThumbprint is nil without a certificate.
	keyThumbprint []byte
	user          *store.User
}

// Owner returns the agent's owner, able to run that agent and no other. It is for surfaces that keep to one agent's runs.
func (w *Worker) Owner() *access.Principal {
	return &access.Principal{User: w.user, ViaAgent: true, Token: &store.Token{ID: w.Token.ID, Kind: store.UserToken, UserID: w.user.ID, Grants: []store.Grant{
		{Permission: access.AgentsRun, ResourceID: w.Token.AgentID}, {Permission: access.AgentsRead}, {Permission: access.RunsRead}, {Permission: access.RunsCancel},
	}}}
}

// Credentials are what a worker shows. With a certificate, its key names the node, and NodeID is ignored.
type Credentials struct {
	Secret, Source string
	NodeID         store.ID
	KeyThumbprint  []byte
}

func wrongNode() error {
	return fault.Unauthorized.New("one token belongs to one node, and this token and node are not a pair; make a new token")
}

// Authenticate finds who a worker is. A token and a node that are both free pass, and a hello then binds them.
func (d *Dispatcher) Authenticate(ctx context.Context, shown Credentials) (*Worker, error) {
	holder, err := d.Accounts.AuthenticateAgent(ctx, shown.Secret, shown.Source)
	if err != nil {
		return nil, err
	}
	w := &Worker{Token: holder.Token, NodeID: shown.NodeID, keyThumbprint: shown.KeyThumbprint, user: holder.User}
	if w.keyThumbprint == nil && w.NodeID.IsZero() {
		return nil, fault.Unauthorized.New("the OpenLinker-Runtime-Node header must be the node's UUID")
	}
	node, err := d.nodeOfToken.Get(ctx, w.Token.ID)
	switch {
	case !errors.Is(err, store.ErrNotFound):
	case w.keyThumbprint != nil:
		if node, err = d.Store.NodeByKey(ctx, w.keyThumbprint); errors.Is(err, store.ErrNotFound) {
			return nil, fault.Unauthorized.New("no node has this certificate's key")
		}
	default:
		if node, err = d.Store.Node(ctx, w.NodeID); errors.Is(err, store.ErrNotFound) {
			return w, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if w.keyThumbprint != nil {
		w.NodeID = node.ID
	}
	return w, w.checkNode(node)
}

func (w *Worker) checkNode(node *store.Node) error {
	switch {
	case node.ID != w.NodeID, !bytes.Equal(node.KeyThumbprint, w.keyThumbprint), cmp.Or(node.TokenID, w.Token.ID) != w.Token.ID:
		return wrongNode()
	case node.RevokedAt != 0:
		return nodeRevoked()
	}
	return nil
}

func nodeRevoked() error {
	return fault.Unauthorized.New("an admin has revoked this node; make a new token")
}

// enrol binds a node to its token at the first hello, and keeps what it says of itself up to date.
func (d *Dispatcher) enrol(ctx context.Context, w *Worker, hello *Hello) (*store.Node, error) {
	describe := func(node *store.Node) error {
		if err := w.checkNode(node); err != nil {
			return err
		}
		node.TokenID, node.Version, node.ContractDigest = w.Token.ID, hello.NodeVersion, hello.ContractDigest
		node.Features, node.Capacity, node.LastSeenAt, node.UpdatedAt = hello.Features, *hello.Capacity, d.now(), d.now()
		return nil
	}
	var binding []*store.AuditEvent
	if _, err := d.nodeOfToken.Get(ctx, w.Token.ID); errors.Is(err, store.ErrNotFound) {
		binding = append(binding, audit.Action{Type: "node.bound", Subject: w.NodeID, AgentID: w.Token.AgentID}.By(audit.Holder(w.Token), d.now()))
	} else if err != nil {
		return nil, err
	}
	node, err := d.Store.UpdateNode(ctx, w.NodeID, describe, binding...)
	if errors.Is(err, store.ErrNotFound) {
		node = &store.Node{ID: w.NodeID, DisplayName: "token-only-" + w.NodeID.String(), CreatedAt: d.now()}
		if err = describe(node); err == nil {
			err = d.Store.CreateNode(node, binding...)
		}
	}
	if errors.Is(err, store.ErrDuplicate) {
		return nil, wrongNode()
	}
	if err != nil {
		return nil, err
	}
	return node, d.Store.TouchToken(w.Token.ID, d.now())
}

// Enrolment asks for a node with a key.
type Enrolment struct {
	NodeID          store.ID `json:"node_id"`
	DisplayName     string   `json:"display_name"`
	NodeVersion     string   `json:"node_version"`
	Capacity        int      `json:"capacity"`
	ProtocolVersion int      `json:"protocol_version"`
	ContractID      string   `json:"runtime_contract_id"`
	ContractDigest  string   `json:"runtime_contract_digest"`
	Features        []string `json:"features"`
}

// NewEnrolment describes a node that speaks this contract.
func NewEnrolment(node store.ID, displayName, version string, capacity int) Enrolment {
	return Enrolment{node, displayName, version, capacity, ProtocolVersion, ContractID, ContractDigest, Features}
}

// Node checks the enrolment, and returns its node, not yet stored or bound to a token.
func (e *Enrolment) Node(keyThumbprint []byte, now store.Time) (*store.Node, error) {
	err := cmp.Or(required("node_id", e.NodeID), fault.Length("display_name", e.DisplayName, 1, 200), fault.Length("node_version", e.NodeVersion, 1, 100),
		fault.Range("capacity", e.Capacity, 1, MaxCapacity), checkFeatures(e.Features), rule(len(keyThumbprint) == 32, "the key's thumbprint must be a SHA-256"))
	if err != nil {
		return nil, fault.BadRequest.New("%v", err)
	}
	if e.ProtocolVersion != ProtocolVersion || e.ContractID != ContractID || e.ContractDigest != ContractDigest || missingFeature(e.Features) != "" {
		return nil, conflict("RUNTIME_CONTRACT_UNSUPPORTED", Outdated().Error())
	}
	return &store.Node{
		ID: e.NodeID, KeyThumbprint: keyThumbprint, DisplayName: e.DisplayName, Version: e.NodeVersion, ContractDigest: e.ContractDigest,
		Features: e.Features, Capacity: e.Capacity, CreatedAt: now, UpdatedAt: now,
	}, nil
}

// CreateNode stores a node that has a key, for a command.
func CreateNode(db *store.Store, node *store.Node) error {
	return createNode(db, audit.Actor{Via: audit.ViaCommand}, node)
}

func createNode(db *store.Store, by audit.Actor, node *store.Node) error {
	event := audit.Action{Type: "node.registered", Subject: node.ID}.By(by, node.CreatedAt)
	if err := db.CreateNode(node, event); !errors.Is(err, store.ErrDuplicate) {
		return err
	}
	return conflict("RUNTIME_NODE_ENROLLMENT_CONFLICT", "another node has that id or key")
}

// EnrolKey binds a token, a node and a key together, or checks that they are bound so.
func (d *Dispatcher) EnrolKey(ctx context.Context, token *store.Token, enrolment *Enrolment, keyThumbprint []byte) error {
	wanted, err := enrolment.Node(keyThumbprint, d.now())
	if err != nil {
		return err
	}
	defer d.nodeTurns.take(wanted.ID)()
	switch node, err := d.Store.NodeByToken(ctx, token.ID); {
	case errors.Is(err, store.ErrNotFound):
		wanted.TokenID = token.ID
		return createNode(d.Store, audit.Holder(token), wanted)
	case err != nil:
		return err
	case node.RevokedAt != 0:
		return fault.Forbidden.New("%v", nodeRevoked()).WithCode("RUNTIME_NODE_REVOKED", nil)
	case node.ID != wanted.ID || !bytes.Equal(node.KeyThumbprint, keyThumbprint):
		return conflict("RUNTIME_CREDENTIAL_BOUND", "the token is bound to another node or key; make a new token")
	}
	return nil
}
