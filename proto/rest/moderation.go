package rest

import (
	"net/http"

	"patchbay/app/agent"
	"patchbay/proto/route"
	"patchbay/store"
)

// ModeratedAgent is what an admin is shown of anyone's agent. It leaves out the mode's settings, which are the owner's.
type ModeratedAgent struct {
	Agent
	CreatorID store.ID   `json:"creator_id"`
	UpdatedAt store.Time `json:"updated_at"`
}

func moderatedView(l *store.Listing) ModeratedAgent {
	view := ModeratedAgent{agentView(l), l.OwnerID, l.UpdatedAt}
	view.ModeSettings = nil
	return view
}

func (a *API) moderate(c *route.Call, id store.ID) error {
	var body agent.Moderation
	if err := c.Decode(&body); err != nil {
		return err
	}
	moderated, err := a.Agents.Moderate(c.Context(), c.Caller, id, body)
	return send(c, http.StatusOK, moderatedView, moderated, err)
}

func certificationView(status string) object { return object{"certification_status": status} }

func (a *API) requestCertification(c *route.Call, id store.ID) error {
	return send(c, http.StatusOK, certificationView, store.CertificationPending, a.Agents.RequestCertification(c.Context(), c.Caller, id))
}

func (a *API) certify(c *route.Call, id store.ID) error {
	return send(c, http.StatusOK, certificationView, store.Certified, a.Agents.Certify(c.Context(), c.Caller, id))
}

func (a *API) rejectCertification(c *route.Call, id store.ID) error {
	var body struct {
		Reason string `json:"reason"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	return send(c, http.StatusOK, certificationView, store.CertificationRejected, a.Agents.RejectCertification(c.Context(), c.Caller, id, body.Reason))
}
