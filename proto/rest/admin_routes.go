package rest

import (
	"patchbay/app/access"
	"patchbay/app/admin"
	"patchbay/proto/route"
	"patchbay/store"
)

// Administration is the API's routes for looking after users and agents.
type Administration struct {
	*API
	Overviews *admin.Overviews
}

// Routes returns its part of the route table.
func (a Administration) Routes() (routes []route.Route) {
	add := func(method, path, needs string, handle func(*route.Call) error) {
		routes = append(routes, route.Route{Method: method, Path: Prefix + path, Needs: needs, Handle: handle})
	}
	add("GET", "/admin/summary", access.Admin, a.summary)
	add("GET", "/admin/agents", access.Admin, a.listAllAgents)
	add("GET", "/admin/agents/pending", access.Admin, a.listPendingAgents)
	add("DELETE", "/admin/users/{id}", access.Admin, withID(a.deleteUser))
	add("PATCH", "/admin/agents/{id}/moderation", access.Admin, withID(a.moderate))
	add("POST", "/admin/agents/{id}/certify", access.Admin, withID(a.certify))
	add("POST", "/admin/agents/{id}/reject-certification", access.Admin, withID(a.rejectCertification))
	add("POST", "/creator/agents/{id}/request-certification", access.Session, withID(a.requestCertification))
	add("GET", "/creator/dashboard", access.AgentsRead, a.creatorDashboard)

	const approvals = "/creator/approvals"
	add("GET", approvals, access.AgentsRead, a.listCreatorApprovals)
	add("POST", approvals, route.Anyone, a.forUserOrAgent(a.requestCreatorApproval))
	add("GET", approvals+"/{id}", route.Anyone, a.forUserOrAgent(withID(a.getCreatorApproval)))
	add("POST", approvals+"/{id}/confirm", access.Session, withID(a.decideCreatorApproval(store.CreatorConfirmed)))
	add("POST", approvals+"/{id}/reject", access.Session, withID(a.decideCreatorApproval(store.CreatorRejected)))
	return routes
}
