package server

import "context"

func (s *Server) wireTasks(context.Context, *blueprint, *state) error { return nil }
