package agent

import (
	"cmp"
	"context"
	"strings"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/store"
)

func (r *Registry) setCertification(agent *store.Agent, status, reason string) error {
	if status != agent.Certification {
		agent.Certification, agent.CertificationAt = status, r.now()
	}
	if status != store.CertificationRejected {
		agent.RejectionReason = ""
		return nil
	}
	agent.RejectionReason = cmp.Or(reason, agent.RejectionReason)
	return fault.Length("rejection_reason", agent.RejectionReason, 1, maxReason)
}

// RequestCertification puts one of the caller's agents before the admins.
func (r *Registry) RequestCertification(ctx context.Context, p *access.Principal, id store.ID) error {
	if _, err := r.Owned(ctx, p, access.Session, id.String()); err != nil {
		return err
	}
	return r.changeStanding(ctx, p, id, "agent.certification_requested", nil, r.requestCertification)
}

func (r *Registry) requestCertification(agent *store.Agent) error {
	switch {
	case agent.Disabled:
		return fault.Conflict.New("the agent %q is disabled, so it cannot be certified", agent.Slug)
	case agent.Certification == store.CertificationPending, agent.Certification == store.Certified:
		return fault.Conflict.New("the agent is already %s; only an unreviewed or rejected one can ask for certification", agent.Certification)
	}
	return r.setCertification(agent, store.CertificationPending, "")
}

// Certify lets an admin grant a request for certification.
func (r *Registry) Certify(ctx context.Context, p *access.Principal, id store.ID) error {
	if err := p.RequireAll(access.Admin); err != nil {
		return err
	}
	return r.decideCertification(ctx, p, id, "agent.certified", Moderation{Certification: store.Certified})
}

// RejectCertification lets an admin refuse one. The owner is shown the reason, and may ask again.
func (r *Registry) RejectCertification(ctx context.Context, p *access.Principal, id store.ID, reason string) error {
	reason = strings.TrimSpace(reason)
	if err := cmp.Or(p.RequireAll(access.Admin), fault.Length("reason", reason, 5, maxReason)); err != nil {
		return err
	}
	return r.decideCertification(ctx, p, id, "agent.certification_rejected", Moderation{Certification: store.CertificationRejected, RejectionReason: reason})
}

func (r *Registry) decideCertification(ctx context.Context, p *access.Principal, id store.ID, action string, verdict Moderation) error {
	return r.changeStanding(ctx, p, id, action, verdict, func(agent *store.Agent) error {
		if agent.Certification != store.CertificationPending {
			return fault.Conflict.New("the agent is %s, not pending; its owner must ask first, or you can use its moderation route", agent.Certification)
		}
		return r.setCertification(agent, verdict.Certification, verdict.RejectionReason)
	})
}
