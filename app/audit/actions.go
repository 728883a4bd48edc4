package audit

import (
	"patchbay/app/access"
	"patchbay/app/payload"
	"patchbay/store"
)

// Actor is who took an action, and by what means.
type Actor struct {
	UserID, TokenID store.ID
	Via             string
}

// The means of acting without a credential.
const (
	ViaConfig    = "config"
	ViaCommand   = "command"
	ViaSetUpLink = "setup_link"
	ViaSignUp    = "sign_up"
)

// Caller is the holder of a credential.
func Caller(p *access.Principal) Actor {
	switch {
	case p.Token == nil:
		return Actor{UserID: p.User.ID, Via: "sign_in"}
	case p.Token.ID.IsZero():
		return Actor{UserID: p.User.ID, Via: "operator_token"}
	}
	return Holder(p.Token)
}

// Holder is whoever has a stored token.
func Holder(token *store.Token) Actor {
	return Actor{UserID: token.UserID, TokenID: token.ID, Via: token.Kind + "_token"}
}

// Action is something done to a user, token, node, agent or the like.
type Action struct {
	// Type is the subject's kind, a dot, and what was done, such as token.revoked.
	Type    string
	Subject store.ID
	// AgentID is the agent concerned, if there is one.
	AgentID store.ID
	// Changes is stored as JSON, for good. So it must hold no secret, and no email or name of a person.
	Changes any
}

// By returns the action's event. Give that to the store's write for the action, so that both are committed or neither.
func (a Action) By(actor Actor, at store.Time) *store.AuditEvent {
	details := Details{Via: actor.Via, TokenID: actor.TokenID, SubjectID: a.Subject}
	if a.Changes != nil {
		details.Changes = payload.Encode(a.Changes)
	}
	return &store.AuditEvent{
		Lifecycle: store.NewID(), UserID: actor.UserID, AgentID: a.AgentID, Type: a.Type, CreatedAt: at, Details: payload.Encode(&details),
	}
}

// Record writes an action that has no one commit to share. Call it first, and do not act if it fails.
func (l *Log) Record(p *access.Principal, action Action) error {
	return l.Store.RecordAction(action.By(Caller(p), store.At(l.Clock.Now())))
}

// ReloadRequested is the action of having the config file read again. What that changes has events of its own.
const ReloadRequested = "config.reload_requested"
