package rest

import (
	"patchbay/app/access"
	"patchbay/proto/route"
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
	add("PATCH", "/admin/agents/{id}/moderation", access.Admin, withID(a.moderate))
	add("POST", "/admin/agents/{id}/certify", access.Admin, withID(a.certify))
	add("POST", "/admin/agents/{id}/reject-certification", access.Admin, withID(a.rejectCertification))
	add("POST", "/creator/agents/{id}/request-certification", access.Session, withID(a.requestCertification))
	return routes
}
