package rest

import (
	"patchbay/app/access"
	"patchbay/proto/route"
	"patchbay/store"
)

// Administration is the API's routes for looking after users and agents.
type Administration struct {
	*API
}

// Routes returns its part of the route table.
func (a Administration) Routes() (routes []route.Route) {
	add := func(method, path, needs string, handle func(*route.Call) error) {
		routes = append(routes, route.Route{Method: method, Path: Prefix + path, Needs: needs, Handle: handle})
	}
	add("DELETE", "/admin/users/{id}", access.Admin, withID(a.deleteUser))
	add("PATCH", "/admin/agents/{id}/moderation", access.Admin, withID(a.moderate))
	add("POST", "/admin/agents/{id}/certify", access.Admin, withID(a.certify))
	add("POST", "/admin/agents/{id}/reject-certification", access.Admin, withID(a.rejectCertification))
	add("POST", "/creator/agents/{id}/request-certification", access.Session, withID(a.requestCertification))

	const approvals = "/creator/approvals"
	add("GET", approvals, access.AgentsRead, a.listCreatorApprovals)
	add("POST", approvals, route.Anyone, a.forUserOrAgent(a.requestCreatorApproval))
	add("GET", approvals+"/{id}", route.Anyone, a.forUserOrAgent(withID(a.getCreatorApproval)))
	add("POST", approvals+"/{id}/confirm", access.Session, withID(a.decideCreatorApproval(store.CreatorConfirmed)))
	add("POST", approvals+"/{id}/reject", access.Session, withID(a.decideCreatorApproval(store.CreatorRejected)))
	return routes
}
