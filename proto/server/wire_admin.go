package server

import (
	"patchbay/app/admin"
	"patchbay/proto/rest"
)

func (s *Server) wireAdministration(state *state) {
	administration := rest.Administration{API: s.api, Overviews: &admin.Overviews{Store: state.db, Skills: s.api.Agents.Skills, Clock: s.options.Clock}}
	s.routes = append(s.routes, administration.Routes()...)
}
