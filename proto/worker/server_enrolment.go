package worker

import (
	"encoding/hex"
	"net/http"
	"time"

	"patchbay/app/dispatch"
	"patchbay/app/pki"
	"patchbay/proto/route"
	"patchbay/store"
)

const certificateLifetime = 24 * time.Hour

type credentialRequest struct {
	dispatch.Enrolment
	Request string `json:"csr_pem"`
}

// Credential is a node's certificate, and what it needs beside that.
type Credential struct {
	NodeID        store.ID   `json:"node_id"`
	AgentID       store.ID   `json:"agent_id"`
	Certificate   string     `json:"certificate_pem"`
	Chain         string     `json:"certificate_chain_pem"`
	TrustBundle   string     `json:"trust_bundle_pem"`
	Serial        string     `json:"certificate_serial"`
	KeyThumbprint string     `json:"public_key_thumbprint"`
	NotBefore     store.Time `json:"not_before"`
	NotAfter      store.Time `json:"not_after"`
	RenewAfter    store.Time `json:"renew_after"`
	LifetimeHours int        `json:"certificate_lifetime_hours"`
}

// EnrolmentRoutes returns the routes, for the ordinary listener, by which workers get their certificates.
func (s *Server) EnrolmentRoutes() []route.Route {
	if s.Authority == nil {
		return nil
	}
	return []route.Route{
		{Method: "POST", Path: credentialsPath, Handle: s.enrol},
		{Method: "POST", Path: credentialsPath + "/renew", Handle: s.enrol},
		{Method: "GET", Path: trustBundlePath, Handle: func(c *route.Call) error {
			return c.Send(http.StatusOK, "application/x-pem-file", s.Authority.Root)
		}},
	}
}

func (s *Server) enrol(c *route.Call) error {
	holder, err := s.Dispatcher.Accounts.AuthenticateAgent(c.Context(), c.Bearer(), c.Source())
	if err != nil {
		return err
	}
	var body credentialRequest
	if err := c.Decode(&body); err != nil {
		return err
	}
	request, err := pki.ParseRequest(body.Request)
	if err != nil {
		return err
	}
	thumbprint := pki.Thumbprint(request.RawSubjectPublicKeyInfo)
	if err := s.Dispatcher.EnrolKey(c.Context(), holder.Token, &body.Enrolment, thumbprint); err != nil {
		return err
	}
	now := s.Dispatcher.Clock.Now()
	issued, err := s.Authority.IssueNode(body.NodeID, request.PublicKey, now, certificateLifetime)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, Credential{
		NodeID: body.NodeID, AgentID: holder.Token.AgentID,
		Certificate: string(pki.PEM(issued.Raw)), Chain: string(pki.PEM(issued.Raw, s.Authority.Leaf.Raw)), TrustBundle: string(s.Authority.Root),
		Serial: issued.SerialNumber.Text(16), KeyThumbprint: hex.EncodeToString(thumbprint),
		NotBefore: store.At(issued.NotBefore), NotAfter: store.At(issued.NotAfter), RenewAfter: store.At(now.Add(certificateLifetime / 2)),
		LifetimeHours: int(certificateLifetime.Hours()),
	})
}
