package server

import (
	"context"
	"reflect"

	"patchbay/app/fault"
	"patchbay/proto/rest"
)

// reload applies the config file, and the files that it names, as they now are. What is not valid changes nothing.
func (s *Server) reload(ctx context.Context, running *blueprint) (*rest.Reloaded, error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	o := s.options
	var next *blueprint
	var err error
	if o.Config, err = o.Config.Reload(); err == nil {
		next, err = o.blueprint(ctx)
	}
	if err != nil {
		return nil, fault.Invalid.New("nothing was changed: %v", err)
	}
	if !reflect.DeepEqual(next.mcp.Programs, running.mcp.Programs) {
		return nil, fault.Invalid.New("nothing was changed: an entry of mcp_servers with a command differs, and those change only at a restart")
	}
	running.hosted.Catalog.Store(next.hosted.Catalog.Load())
	ctx = context.WithoutCancel(ctx)
	if err = next.plan.Apply(ctx, s.api.Accounts, s.api.Agents, o.Log); err == nil {
		err = next.plan.ApplyTargets(ctx, s.api.Accounts, s.deliveriesOver(s.a2a.Outbox), o.Log)
	}
	if err != nil {
		return nil, fault.Conflict.New("the file was applied only in part; fix it, and reload again: %v", err)
	}
	return &rest.Reloaded{Agents: len(o.Config.Agents), NeedRestart: o.Config.ChangedFrom(s.options.Config)}, nil
}
