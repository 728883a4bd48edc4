package server

import "patchbay/proto/rest"

func (s *Server) wireAdministration(*state) error {
	s.routes = append(s.routes, rest.Administration{API: s.api}.Routes()...)
	return nil
}
