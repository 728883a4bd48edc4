package rest

import (
	"encoding/hex"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/proto/route"
	"patchbay/store"
)

type creatorApproval struct {
	ID      store.ID       `json:"id"`
	AgentID store.ID       `json:"agent_id"`
	Action  string         `json:"action"`
	Payload jsontext.Value `json:"payload"`
	Status  string         `json:"status"`
	// Slug is how OpenLinker's web app finds an approval in the list. It is no secret.
	Slug      string     `json:"approval_url_slug"`
	TokenID   store.ID   `json:"requested_by_token_id,omitzero"`
	Note      string     `json:"decision_note,omitzero"`
	ExpiresAt store.Time `json:"expires_at"`
	DecidedAt store.Time `json:"decided_at,omitzero"`
	CreatedAt store.Time `json:"created_at"`
}

func creatorApprovalView(a *store.CreatorApproval) creatorApproval {
	slug := a.ID.Derive("slug", 1)
	return creatorApproval{a.ID, a.AgentID, a.Action, a.Payload, a.Status, hex.EncodeToString(slug[:12]), a.TokenID, a.Note, a.ExpiresAt, a.DecidedAt, a.CreatedAt}
}

// forUserOrAgent authenticates a route that takes an Agent Token too, which the router does not.
func (a *API) forUserOrAgent(handle func(*route.Call) error) func(*route.Call) error {
	return func(c *route.Call) (err error) {
		if c.Caller, err = a.Accounts.AuthenticateUserOrAgent(c.Context(), c.Bearer(), c.Source()); err != nil {
			return err
		}
		return handle(c)
	}
}

func (a *API) requestCreatorApproval(c *route.Call) error {
	var body agent.ApprovalRequest
	if err := c.Decode(&body); err != nil {
		return err
	}
	approval, err := a.Agents.RequestApproval(c.Context(), c.Caller, body)
	return send(c, http.StatusCreated, creatorApprovalView, approval, err)
}

func (a *API) getCreatorApproval(c *route.Call, id store.ID) error {
	approval, err := a.Agents.Approval(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, creatorApprovalView, approval, err)
}

func (a *API) listCreatorApprovals(c *route.Call) error {
	page, _ := askedOffsetPage(c, 200, 200)
	list, err := a.Agents.Approvals(c.Context(), c.Caller, page)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, offsetPage(list, page, creatorApprovalView))
}

func (a *API) decideCreatorApproval(decision string) func(*route.Call, store.ID) error {
	return func(c *route.Call, id store.ID) error {
		var body struct {
			Note string `json:"note"`
		}
		if err := c.Decode(&body); err != nil {
			return err
		}
		if err := a.Agents.DecideApproval(c.Context(), c.Caller, id, decision, body.Note); err != nil {
			return err
		}
		return c.JSON(http.StatusOK, object{"status": decision})
	}
}
