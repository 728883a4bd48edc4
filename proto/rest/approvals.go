package rest

import (
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// Approval is a run's request to call a tool.
type Approval struct {
	ID         store.ID       `json:"id"`
	RunID      store.ID       `json:"run_id"`
	AgentID    store.ID       `json:"agent_id"`
	Tool       string         `json:"tool"`
	Arguments  jsontext.Value `json:"arguments,omitzero"`
	Status     string         `json:"status"`
	Reason     string         `json:"reason,omitzero"`
	CreatedAt  store.Time     `json:"created_at"`
	ExpiresAt  store.Time     `json:"expires_at"`
	AnsweredAt store.Time     `json:"answered_at,omitzero"`
}

// ApprovalView shows an approval.
func ApprovalView(a *store.Approval) Approval {
	return Approval{a.ID, a.RunID, a.AgentID, a.Tool, a.Arguments, a.Status, a.Reason, a.CreatedAt, a.ExpiresAt, a.AnsweredAt}
}

// Answer is the body that answers an approval.
type Answer struct {
	Reason string `json:"reason,omitzero"`
}

func (a *API) listApprovals(c *route.Call) error {
	page, err := askedOffsetPage(c, 50, 100)
	if err != nil {
		return err
	}
	status, err := choice(c, "status", store.ApprovalPending, "all", store.ApprovalApproved, store.ApprovalDenied, store.ApprovalExpired, store.ApprovalCanceled)
	if err != nil {
		return err
	}
	if status == "all" {
		status = ""
	}
	list, err := a.Runs.Approvals(c.Context(), c.Caller, status, page)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, offsetPage(list, page, ApprovalView))
}

func (a *API) getApproval(c *route.Call, id store.ID) error {
	found, err := a.Runs.Approval(c.Context(), c.Caller, access.RunsRead, id)
	return send(c, http.StatusOK, ApprovalView, found, err)
}

func (a *API) answerApproval(approves bool) func(*route.Call, store.ID) error {
	return func(c *route.Call, id store.ID) error {
		var body Answer
		if err := c.Decode(&body); err != nil {
			return err
		}
		answered, err := a.Runs.AnswerApproval(c.Context(), c.Caller, id, run.Consent{Approves: approves, Reason: body.Reason})
		return send(c, http.StatusOK, ApprovalView, answered, err)
	}
}

// sendRun answers with a run, and what it waits to have approved.
func (a *API) sendRun(c *route.Call, status int, r *run.Run) error {
	pending, _ := a.Runs.PendingApprovals(c.Context(), r.Run) // whatever happens, the caller must learn the run's id
	view := RunView(r)
	view.Approvals = viewAll(pending, ApprovalView)
	return c.JSON(status, view)
}
