// Package access decides what a caller may do, whatever its credential or surface.
package access

import (
	"slices"

	"patchbay/app/fault"
	"patchbay/store"
)

// The permissions of a User Token. A grant only narrows its user's rights:
// ownership and visibility still apply.
const (
	AgentsRun         = "agents:run"
	AgentsRead        = "agents:read"
	AgentsCreate      = "agents:create"
	AgentTokensRead   = "agent-tokens:read"
	AgentTokensIssue  = "agent-tokens:issue"
	AgentTokensRevoke = "agent-tokens:revoke"
	RunsRead          = "runs:read"
	RunsCancel        = "runs:cancel"
	DeliveriesManage  = "deliveries:manage"
	// Admin allows all that an admin's sign-in does, for as long as the user is an admin.
	Admin = "admin"
)

// Session is required like a permission, but cannot be granted: it takes a sign-in, or Admin.
const Session = "session"

// The scopes of an Agent Token.
const (
	AgentCall = "agent:call"
	AgentPull = "agent:pull"
)

// Permission describes something that can be granted.
type Permission struct {
	Name, ResourceType string
	// PerResource permissions can be limited to one resource.
	PerResource bool
}

// Permissions lists all that a User Token can be granted.
var Permissions = []Permission{
	{Admin, "server", false},
	{AgentsRun, "agent", true},
	{AgentsRead, "agent", false},
	{AgentsCreate, "agent", false},
	{AgentTokensRead, "agent", true},
	{AgentTokensIssue, "agent", true},
	{AgentTokensRevoke, "agent", true},
	{RunsRead, "run", false},
	{RunsCancel, "run", false},
	{DeliveriesManage, "delivery", false},
	{"tasks:read", "task", false},
	{"tasks:create", "task", false},
	{"tasks:run", "task", false},
	{"workflows:read", "workflow", true},
	{"workflows:manage", "workflow", true},
	{"workflows:run", "workflow", true},
}

// Describe looks a permission up by name.
func Describe(name string) (Permission, bool) {
	if i := slices.IndexFunc(Permissions, func(p Permission) bool { return p.Name == name }); i >= 0 {
		return Permissions[i], true
	}
	return Permission{}, false
}

// Principal is an authenticated caller. It is shared between requests, and never changed.
type Principal struct {
	User *store.User
	// Token is nil for a sign-in.
	Token *store.Token
	// ViaAgent means that one of the user's agents holds the credential.
	ViaAgent bool
}

// IsAdmin reports whether the credential itself has an admin's power. An admin's
// narrower tokens do not.
func (p *Principal) IsAdmin() bool {
	return p.User.IsAdmin && (p.Token == nil || Covers(p.Token.Grants, store.Grant{Permission: Admin}))
}

// Require checks a permission on one resource or, with no id, on all.
func (p *Principal) Require(permission string, resource store.ID) error {
	switch {
	case p.IsAdmin():
		return nil
	case permission == Admin:
		return fault.Forbidden.New("this needs an admin's sign-in, or a token with the admin grant")
	case p.Token == nil:
		return nil
	case permission == Session:
		return fault.Unauthorized.New("this needs a sign-in; a User Token will not do")
	case Covers(p.Token.Grants, store.Grant{Permission: permission, ResourceID: resource}):
		return nil
	}
	described, _ := Describe(permission)
	details := map[string]any{"required_permission": permission, "required_resource_type": described.ResourceType}
	scope := ""
	if !resource.IsZero() {
		details["required_resource_id"] = resource
		scope = " for this " + described.ResourceType
	}
	return fault.Forbidden.New("the token lacks the %s grant%s; make a token that has it", permission, scope).
		WithCode("PERMISSION_DENIED", details)
}

// RequireAll checks a permission that is not limited to one resource.
func (p *Principal) RequireAll(permission string) error { return p.Require(permission, store.ID{}) }

// RequireSome checks that a permission is held for at least one resource.
func (p *Principal) RequireSome(permission string) error {
	if p.Token != nil && permission != Admin &&
		slices.ContainsFunc(p.Token.Grants, func(g store.Grant) bool { return g.Permission == permission }) {
		return nil
	}
	return p.RequireAll(permission)
}

// RequireCreator checks that the user may own agents.
func (p *Principal) RequireCreator() error {
	if !p.User.IsCreator {
		return fault.Forbidden.New("only creators can do this; become one with POST /api/v1/me/become-creator, or ask an admin")
	}
	return nil
}

// RequirePerson checks that the user is acting, and not an agent in the user's name.
func (p *Principal) RequirePerson() error {
	if p.ViaAgent {
		return fault.Forbidden.New("an agent may not answer an approval; its owner can, with `patchbay approvals`")
	}
	return nil
}

// Owns reports whether the agent is the caller's.
func (p *Principal) Owns(agent *store.Agent) bool { return agent.OwnerID == p.User.ID }

// Sees reports whether the agent exists, as far as the caller may know.
func (p *Principal) Sees(agent *store.Agent) bool {
	return p.Owns(agent) || agent.Visibility != store.Private
}

// Covers reports whether the grants allow all that wanted does.
func Covers(grants []store.Grant, wanted store.Grant) bool {
	return slices.ContainsFunc(grants, func(g store.Grant) bool {
		return g.Permission == wanted.Permission && (g.ResourceID.IsZero() || g.ResourceID == wanted.ResourceID)
	})
}

// Scopes lists the distinct permissions of sorted grants.
func Scopes(grants []store.Grant) []string {
	scopes := make([]string, len(grants))
	for i, grant := range grants {
		scopes[i] = grant.Permission
	}
	return slices.Compact(scopes)
}
