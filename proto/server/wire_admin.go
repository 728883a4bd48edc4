package server

func (s *Server) wireAdministration(*state) error { return nil }
