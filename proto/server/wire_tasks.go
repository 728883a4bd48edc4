package server

import (
	"context"
	"slices"

	"patchbay/app/advisor"
	"patchbay/app/benchmark"
	"patchbay/app/hosted"
	"patchbay/app/task"
	"patchbay/proto/rest"
)

func (s *Server) wireTasks(ctx context.Context, b *blueprint, state *state) error {
	o, agents, runs := s.options, s.api.Agents, s.api.Runs
	var model *advisor.Advisor
	if c := o.Config.LLM; c.URL != "" {
		model = &advisor.Advisor{Models: b.hosted.Models, Model: &hosted.Model{Name: "llm", ID: c.Model, URL: c.URL, APIKey: c.APIKey.Value, Patience: advisor.Timeout}}
	}
	tasks := &task.Service{Store: state.db, Agents: agents, Runs: runs, Advisor: model, Clock: o.Clock, Log: o.Log}
	runs.PrivateTasks, s.mcp.Tasks = tasks, tasks

	benchmarks := benchmark.New(ctx, benchmark.Options{Store: state.db, Agents: agents, Runs: runs, Judge: model, Clock: o.Clock, Log: o.Log})
	s.onClose(func() error {
		benchmarks.Close()
		return nil
	})
	s.routes = slices.Concat(s.routes,
		rest.Tasks{API: s.api, Tasks: tasks}.Routes(), rest.Skills{Agents: agents}.Routes(), rest.Benchmarks{Service: benchmarks}.Routes())
	return nil
}
