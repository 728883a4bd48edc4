package account

import (
	"patchbay/app/audit"
	"patchbay/store"
)

// configFile acts for the operator.
func (s *Service) configFile() audit.Actor {
	return audit.Actor{UserID: s.operatorID, Via: audit.ViaConfig}
}

func (s *Service) userEvent(by audit.Actor, action string, user store.ID, changes any) *store.AuditEvent {
	return audit.Action{Type: action, Subject: user, Changes: changes}.By(by, s.now())
}

// flags are all of a new user that the audit trail may hold.
func (u NewUser) flags() Flags {
	return Flags{IsAdmin: &u.IsAdmin, IsCreator: new(u.IsCreator || u.CreatorVerified), CreatorVerified: &u.CreatorVerified}
}

// tokenTerms are all of a token that the audit trail may hold. Its prefix is part of its secret, and its name may be a person's.
type tokenTerms struct {
	Kind      string        `json:"kind,omitzero"`
	UserID    store.ID      `json:"user_id,omitzero"`
	Grants    []store.Grant `json:"grants,omitzero"`
	ExpiresAt store.Time    `json:"expires_at,omitzero"`
}

func (s *Service) tokenEvent(by audit.Actor, action string, token *store.Token) *store.AuditEvent {
	terms := tokenTerms{token.Kind, token.UserID, token.Grants, token.ExpiresAt}
	return audit.Action{Type: action, Subject: token.ID, AgentID: token.AgentID, Changes: terms}.By(by, s.now())
}
