// Package task turns a request in prose into recommended agents, and follows it until a run completes it.
package task

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/access"
	"patchbay/app/advisor"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// The permissions on tasks.
const (
	PermissionRead   = "tasks:read"
	PermissionCreate = "tasks:create"
	PermissionRun    = "tasks:run"
)

// Service holds the private tasks.
type Service struct {
	Store  *store.Store
	Agents *agent.Registry
	Runs   *run.Engine
	// Advisor is nil without a model.
	Advisor *advisor.Advisor
	Clock   clockwork.Clock
	Log     *slog.Logger
}

func (s *Service) now() store.Time { return store.At(s.Clock.Now()) }

func (s *Service) find(ctx context.Context, user, id store.ID) (*store.PrivateTask, error) {
	task, err := s.Store.PrivateTask(ctx, user, id)
	return task, fault.Missing(err, "task")
}

// Choose gives a task to one of its recommended agents, or to any of the caller's own.
func (s *Service) Choose(ctx context.Context, p *access.Principal, id, agentID store.ID) error {
	if err := cmp.Or(p.RequireAll(PermissionCreate), requireAgent(agentID)); err != nil {
		return err
	}
	if _, err := s.find(ctx, p.User.ID, id); err != nil {
		return err
	}
	recommended, err := s.recommended(ctx, id)
	if err != nil {
		return err
	}
	target, err := s.Agents.Find(ctx, agentID.String())
	if err != nil {
		return err
	}
	if target == nil || !mayBeOffered(p, target.Agent) || !p.Owns(target.Agent) && !slices.Contains(recommended, agentID) {
		return fault.BadRequest.New("agent_id must be one of the task's recommendations, or an agent of your own")
	}
	return s.Store.ChooseAgent(id, agentID, s.now())
}

func requireAgent(id store.ID) error {
	if id.IsZero() {
		return fault.Invalid.New("agent_id is required")
	}
	return nil
}

// RunRequest asks for a run of a task. Without an input, the agent is sent the task's query.
type RunRequest struct {
	AgentID        store.ID       `json:"agent_id"`
	Input          jsontext.Value `json:"input"`
	IdempotencyKey string         `json:"idempotency_key"`
}

// Run starts a run of the task's chosen agent, which the caller must also be allowed to run.
func (s *Service) Run(ctx context.Context, p *access.Principal, id store.ID, request RunRequest) (*store.PrivateTask, *run.Run, error) {
	if err := cmp.Or(p.RequireAll(PermissionRun), requireAgent(request.AgentID)); err != nil {
		return nil, nil, err
	}
	task, err := s.find(ctx, p.User.ID, id)
	if err != nil {
		return nil, nil, err
	}
	if payload.Absent(request.Input) {
		request.Input = payload.Text(task.Query)
	}
	started, err := s.Runs.Start(ctx, p, run.Request{
		Agent: request.AgentID.String(), Input: request.Input, Metadata: payload.Encode(map[string]any{"task_id": id}),
		IdempotencyKey: request.IdempotencyKey, Protocol: "rest", Method: "tasks.run",
	})
	if err != nil {
		return nil, nil, err
	}
	started.HideInput = p.RequireAll(PermissionRead) != nil // it may be the task's query
	return task, started, nil
}

// Claim implements run.PrivateTasks.
func (s *Service) Claim(ctx context.Context, id, user, agentID store.ID) (store.Attachment, error) {
	switch task, err := s.find(ctx, user, id); {
	case err != nil:
		return nil, err
	case task.ChosenAgentID != agentID:
		return nil, fault.Conflict.New("that is not the task's chosen agent; choose it first, with POST /api/v1/tasks/%s/choose", id)
	}
	return store.PrivateTaskLink{TaskID: id}, nil
}

// StatusSince reads a task's status again. Failing that it gives the earlier one, as whoever started a run must still learn its id.
func (s *Service) StatusSince(ctx context.Context, before *store.PrivateTask) string {
	now, _ := s.find(ctx, before.UserID, before.ID)
	return cmp.Or(now, before).Status
}
