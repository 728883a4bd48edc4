package rest

import (
	"encoding/hex"
	"net/http"

	"patchbay/app/dispatch"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// NodesPath is where an admin manages the machines that run workers.
const NodesPath = "/admin/runtime/nodes"

// Node is a machine that runs workers.
type Node struct {
	dispatch.Enrolment
	Status        string     `json:"status"`
	ContractMatch bool       `json:"contract_match"`
	Inflight      int        `json:"inflight"`
	Sessions      int        `json:"active_session_count"`
	Agents        int        `json:"active_agent_count"`
	LastSeenAt    store.Time `json:"last_seen_at,omitzero"`
	DrainingAt    store.Time `json:"draining_at,omitzero"`
	RevokedAt     store.Time `json:"revoked_at,omitzero"`
	RevokeReason  string     `json:"revoke_reason,omitzero"`
	CreatedAt     store.Time `json:"created_at"`
	UpdatedAt     store.Time `json:"updated_at"`
}

func nodeView(n *dispatch.NodeStatus) Node {
	view := Node{
		Enrolment: dispatch.NewEnrolment(n.ID, n.DisplayName, n.Version, n.Capacity), Status: "active",
		ContractMatch: n.ContractDigest == dispatch.ContractDigest, Inflight: n.Inflight, Sessions: n.Sessions, Agents: min(n.Sessions, 1),
		LastSeenAt: n.LastSeenAt, DrainingAt: n.DrainingAt, RevokedAt: n.RevokedAt, RevokeReason: n.RevokeReason,
		CreatedAt: n.CreatedAt, UpdatedAt: n.UpdatedAt,
	}
	view.ContractDigest, view.Features = n.ContractDigest, n.Features
	if n.RevokedAt != 0 {
		view.Status = "revoked"
	} else if n.DrainingAt != 0 {
		view.Status = "draining"
	}
	return view
}

func (a *API) listNodes(c *route.Call) error {
	page, _ := askedOffsetPage(c, 50, 200)
	list, err := a.Workers.Nodes(c.Context(), c.Caller, page)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, struct {
		OffsetPage[Node]
		ContractID     string     `json:"current_contract_id"`
		ContractDigest string     `json:"current_contract_digest"`
		Now            store.Time `json:"database_time"`
	}{offsetPage(list, page, nodeView), dispatch.ContractID, dispatch.ContractDigest, store.At(a.Workers.Clock.Now())})
}

// NewNode registers a node whose certificate an operator issued.
type NewNode struct {
	dispatch.Enrolment
	KeyThumbprint string `json:"public_key_thumbprint_sha256"`
}

func (a *API) registerNode(c *route.Call) error {
	var body NewNode
	if err := c.Decode(&body); err != nil {
		return err
	}
	thumbprint, _ := hex.DecodeString(body.KeyThumbprint) // its length is checked
	node, err := a.Workers.RegisterNode(c.Caller, &body.Enrolment, thumbprint)
	return send(c, http.StatusCreated, nodeView, node, err)
}

func (a *API) drainNode(c *route.Call, id store.ID) error {
	node, err := a.Workers.DrainNode(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, nodeView, node, err)
}

func (a *API) activateNode(c *route.Call, id store.ID) error {
	node, err := a.Workers.ActivateNode(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, nodeView, node, err)
}

func (a *API) revokeNode(c *route.Call, id store.ID) error {
	var body struct {
		Reason string `json:"reason"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	node, err := a.Workers.RevokeNode(c.Context(), c.Caller, id, body.Reason)
	return send(c, http.StatusOK, nodeView, node, err)
}

type deadLetter struct {
	ID store.ID `json:"dead_letter_id"`
	RunState
	FinalAttemptID store.ID    `json:"final_attempt_id"`
	FinalAttempt   int         `json:"final_attempt_no"`
	ErrorMessage   string      `json:"error_message,omitzero"`
	ReasonCode     string      `json:"reason_code"`
	CreatedAt      store.Time  `json:"created_at"`
	Replays        []*store.ID `json:"replayed_as_run_ids"`
}

func deadLetterView(d *run.DeadLetter) deadLetter {
	state := runStateView(d.Run, d.Agent)
	return deadLetter{d.ID.Derive("dead letter", 1), state, state.LatestAttemptID, d.Attempts, d.ErrorMessage, run.CodeRetryExhausted, d.CreatedAt, d.Replays}
}

func (a *API) listDeadLetters(c *route.Call) error {
	page, _ := askedOffsetPage(c, 50, 200)
	list, err := a.Runs.DeadLetters(c.Context(), c.Caller, page)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, offsetPage(list, page, deadLetterView))
}
