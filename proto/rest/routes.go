// Package rest is OpenLinker's REST API. It translates, and decides nothing.
package rest

import (
	"context"
	"net/http"

	"patchbay/app/access"
	"patchbay/app/account"
	"patchbay/app/agent"
	"patchbay/app/audit"
	"patchbay/app/check"
	"patchbay/app/dispatch"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// Prefix starts every path of the API.
const Prefix = "/api/v1"

// API is what the routes translate onto.
type API struct {
	Accounts *account.Service
	Agents   *agent.Registry
	Runs     *run.Engine
	Checks   *check.Checker
	Workers  *dispatch.Dispatcher
	Audit    *audit.Log
	// Reload applies the config file again.
	Reload func(context.Context) (*Reloaded, error)
	// DescribeWorkers gives discovery the URL that workers use, and what they need to know.
	DescribeWorkers func(baseURL string) (url string, facts any)
	// Ping reports whether the database answers.
	Ping       func(context.Context) error
	InstanceID store.ID
	// FrontendURL and InternalToken may be empty.
	FrontendURL, InternalToken string
}

// Routes returns the route table.
func (a *API) Routes() []route.Route {
	const (
		anyone, session, admin = route.Anyone, access.Session, access.Admin
		mine                   = Prefix + "/creator/agents"
	)
	routes := []route.Route{
		{Method: "GET", Path: "/healthz", Handle: a.health, Unlimited: true},
		{Method: "GET", Path: "/healthz/db", Handle: a.databaseHealth, Unlimited: true},
		{Method: "GET", Path: "/readyz", Handle: a.readiness, Unlimited: true},
	}
	add := func(method, path, needs string, handle func(*route.Call) error) {
		routes = append(routes, route.Route{Method: method, Path: path, Needs: needs, Handle: handle})
	}

	add("GET", "/", anyone, a.home)
	add("GET", "/.well-known/openlinker.json", anyone, a.discovery)
	add("GET", "/skill/publish-agent", anyone, guide("publish-agent.md"))
	add("GET", "/skill/consume-agent", anyone, guide("consume-agent.md"))
	add("GET", SetUpPath, anyone, a.setUpForm)
	add("POST", SetUpPath, anyone, a.submitSetUpForm)
	add("POST", "/internal/user-tokens/introspect", anyone, a.introspect)

	add("POST", Prefix+"/auth/setup", anyone, a.setUp)
	add("POST", Prefix+"/auth/register", anyone, a.signUp)
	add("POST", Prefix+"/auth/login", anyone, a.signIn)
	add("POST", Prefix+"/auth/refresh", session, a.refresh)
	add("GET", Prefix+"/me", session, a.me)
	add("PATCH", Prefix+"/me", session, a.rename)
	add("POST", Prefix+"/me/password", session, a.changePassword)
	add("POST", Prefix+"/me/become-creator", session, a.becomeCreator)

	add("GET", Prefix+"/admin/users", admin, a.listUsers)
	add("POST", Prefix+"/admin/users", admin, a.createUser)
	add("PATCH", Prefix+"/admin/users/{id}/flags", admin, withID(a.setFlags))
	add("POST", Prefix+"/admin/users/{id}/password", admin, withID(a.resetPassword))

	add("GET", Prefix+"/user-tokens", session, a.listUserTokens)
	add("POST", Prefix+"/user-tokens", session, a.issueUserToken)
	add("GET", Prefix+"/user-tokens/{id}", session, withID(a.getUserToken))
	add("PATCH", Prefix+"/user-tokens/{id}", session, withID(a.narrowUserToken))
	add("DELETE", Prefix+"/user-tokens/{id}", session, withID(a.revokeUserToken))

	add("GET", Prefix+"/creator/agent-tokens", access.AgentTokensRead, a.listAgentTokens)
	add("POST", Prefix+"/creator/agent-tokens", access.AgentTokensIssue, a.issueAgentToken)
	add("DELETE", Prefix+"/creator/agent-tokens/{id}", access.AgentTokensRevoke, withID(a.revokeAgentToken))
	add("POST", Prefix+"/agent-registration/agents", anyone, a.registerAgent)

	add("GET", Prefix+"/agents", anyone, a.searchAgents)
	add("GET", Prefix+"/agents/check-slug", anyone, a.checkSlug)
	add("GET", Prefix+"/agents/{slug}", anyone, a.publicAgent)

	add("GET", mine, access.AgentsRead, a.listAgents)
	add("POST", mine, access.AgentsCreate, a.createAgent)
	add("POST", mine+"/import", access.AgentsCreate, a.importAgents)
	add("GET", mine+"/by-slug/{slug}", access.AgentsRead, a.agentBySlug)
	add("GET", mine+"/{id}", access.AgentsRead, withID(a.getAgent))
	add("PATCH", mine+"/{id}", access.AgentsCreate, withID(a.updateAgent))
	add("DELETE", mine+"/{id}", access.AgentsCreate, withID(a.disableAgent))
	add("PATCH", mine+"/{id}/visibility", access.AgentsCreate, withID(a.setVisibility))
	add("PUT", mine+"/{id}/capabilities", access.AgentsCreate, withID(a.publishCapability))
	add("POST", mine+"/{id}/examples", access.AgentsCreate, withID(a.addExample))
	add("DELETE", mine+"/{id}/examples/{example}", access.AgentsCreate, withID(a.deleteExample))
	add("GET", mine+"/{id}/onboarding", access.AgentsRead, withID(a.onboarding))
	add("POST", mine+"/{id}/dry-run", access.AgentsCreate, withID(a.checkAgent))
	add("POST", mine+"/{id}/health-check", access.AgentsCreate, withID(a.checkAgent))
	add("GET", mine+"/{id}/runs", access.AgentsRead, withID(a.listAgentRuns))
	add("GET", Prefix+"/creator/availability-alerts", access.AgentsRead, a.listAlerts)
	add("POST", Prefix+"/creator/availability-alerts/{id}/read", access.AgentsCreate, withID(a.readAlert))

	add("POST", Prefix+"/run", access.AgentsRun, a.startRun(run.Forever))
	add("POST", Prefix+"/runs", access.AgentsRun, a.startRun(0))
	add("GET", Prefix+"/runs", access.RunsRead, a.listRuns)
	add("GET", Prefix+"/runs/{id}", access.RunsRead, withID(a.getRun))
	add("GET", Prefix+"/runs/{id}/events", access.RunsRead, withID(a.listEvents))
	add("GET", Prefix+"/runs/{id}/stream", access.RunsRead, withID(a.streamEvents))
	add("GET", Prefix+"/runs/{id}/messages", access.RunsRead, withID(a.listMessages))
	add("GET", Prefix+"/runs/{id}/artifacts", access.RunsRead, withID(a.listArtifacts))
	add("POST", Prefix+"/runs/{id}/cancel", access.RunsCancel, withID(a.cancelRun))
	add("POST", Prefix+"/runs/{id}/replay", access.AgentsRun, withID(a.replayRun))
	add("GET", Prefix+"/call-records", access.RunsRead, a.listCallRecords)
	add("GET", Prefix+"/dashboard", access.RunsRead, a.dashboard)

	add("GET", Prefix+"/approvals", access.RunsRead, a.listApprovals)
	add("GET", Prefix+"/approvals/{id}", access.RunsRead, withID(a.getApproval))
	add("POST", Prefix+"/approvals/{id}/approve", access.AgentsRun, withID(a.answerApproval(true)))
	add("POST", Prefix+"/approvals/{id}/deny", access.AgentsRun, withID(a.answerApproval(false)))
	add("GET", Prefix+"/admin/audit", admin, a.readAudit)
	add("POST", Prefix+"/admin/reload", admin, a.reload)

	add("GET", mine+"/{id}/a2a-policy", access.AgentsRead, withID(a.getCallPolicy))
	add("PUT", mine+"/{id}/a2a-policy", access.AgentsCreate, withID(a.setCallPolicy))
	add("GET", Prefix+"/runs/{id}/children", access.RunsRead, withID(a.listChildren))
	add("GET", Prefix+"/a2a/parents", access.RunsRead, a.listParents)

	add("GET", Prefix+NodesPath, admin, a.listNodes)
	add("POST", Prefix+NodesPath, admin, a.registerNode)
	add("POST", Prefix+NodesPath+"/{id}/drain", admin, withID(a.drainNode))
	add("POST", Prefix+NodesPath+"/{id}/activate", admin, withID(a.activateNode))
	add("POST", Prefix+NodesPath+"/{id}/revoke", admin, withID(a.revokeNode))
	add("GET", Prefix+"/admin/runtime/dead-letters", admin, a.listDeadLetters)
	return routes
}

// withID adapts a handler whose path's first parameter is a UUID.
func withID(handle func(*route.Call, store.ID) error) func(*route.Call) error {
	return func(c *route.Call) error {
		id, err := c.ID(0)
		if err != nil {
			return err
		}
		return handle(c, id)
	}
}

// object is a small answer that no other code reads.
type object = map[string]any

// send answers with the view of a record, unless getting the record failed.
func send[R, V any](c *route.Call, status int, view func(R) V, record R, err error) error {
	if err != nil {
		return err
	}
	return c.JSON(status, view(record))
}

// sendNothing answers with 204, unless err is set.
func sendNothing(c *route.Call, err error) error {
	if err != nil {
		return err
	}
	return c.Empty(http.StatusNoContent)
}
