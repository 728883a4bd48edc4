package task

import (
	"cmp"
	"context"
	"strings"

	"patchbay/app/access"
	"patchbay/app/payload"
	"patchbay/store"
)

const maxSummary = 2000

// Task is a task with what has become of it.
type Task struct {
	*store.PrivateTask
	Recommended []store.ID
	// These come from the run that completed it.
	CompletedAt store.Time
	Summary     string
}

func (s *Service) recommended(ctx context.Context, task store.ID) (ids []store.ID, err error) {
	found, err := s.Store.RecommendedAgents(ctx, task)
	for _, id := range found {
		ids = append(ids, *id)
	}
	return ids, err
}

func (s *Service) present(ctx context.Context, stored *store.PrivateTask) (*Task, error) {
	recommended, err := s.recommended(ctx, stored.ID)
	task := &Task{PrivateTask: stored, Recommended: recommended}
	if err != nil || stored.CompletionRunID.IsZero() {
		return task, err
	}
	output, at, err := s.Store.Completion(ctx, stored)
	text := cmp.Or(payload.Open(output).FirstText("summary", "text", "message", "answer"), string(output))
	task.CompletedAt, task.Summary = at, summarize(text)
	return task, err
}

// summarize collapses white space, and reads no more of a long text than it needs.
func summarize(text string) string {
	var words []string
	for word := range strings.FieldsSeq(text) {
		if words = append(words, word); len(words) > maxSummary/2 {
			break
		}
	}
	return payload.Clip(strings.Join(words, " "), maxSummary)
}

// Detail is all that its user is shown about a task.
type Detail struct {
	*Task
	SkillRefs       []store.Skill
	ToolRefs        []Tool
	Recommendations []*Recommendation
	// Obstacle says why there is no agent for it, if there is none, and Advice what to do.
	Obstacle, Advice string
}

// Get reads one of the caller's tasks.
func (s *Service) Get(ctx context.Context, p *access.Principal, id store.ID) (*Detail, error) {
	if err := p.RequireAll(PermissionRead); err != nil {
		return nil, err
	}
	return s.detail(ctx, p, id)
}

func (s *Service) detail(ctx context.Context, p *access.Principal, id store.ID) (*Detail, error) {
	stored, err := s.find(ctx, p.User.ID, id)
	if err != nil {
		return nil, err
	}
	task, err := s.present(ctx, stored)
	catalogue, catalogueErr := s.Agents.Skills.All(ctx)
	if err = cmp.Or(err, catalogueErr); err != nil {
		return nil, err
	}
	d := &Detail{Task: task, SkillRefs: catalogue.Describe(task.Skills)}
	for _, name := range task.Tools {
		d.ToolRefs = append(d.ToolRefs, Tool{name, tools[name]})
	}
	for _, agentID := range task.Recommended {
		if fit, err := s.recommendation(ctx, p, stored, agentID); err != nil {
			return nil, err
		} else if fit != nil {
			d.Recommendations = append(d.Recommendations, fit)
		}
	}
	switch {
	case len(d.Recommendations) > 0 || !task.ChosenAgentID.IsZero():
	case len(task.Skills) == 0:
		d.Obstacle, d.Advice = "skill_not_identified", "No skill was found in the query. Reword it, give skill_ids, or choose an agent of your own."
	case len(task.Recommended) == 0:
		d.Obstacle, d.Advice = "no_public_agent", "No available agent has these skills. Register one, or choose an agent of your own."
	default:
		d.Obstacle, d.Advice = "candidates_unavailable", "The recommended agents are no longer on offer. Create the task again."
	}
	return d, nil
}

// Mine lists the caller's tasks.
func (s *Service) Mine(ctx context.Context, p *access.Principal, filter store.PrivateTaskFilter) (store.List[Task], error) {
	if err := p.RequireAll(PermissionRead); err != nil {
		return store.List[Task]{}, err
	}
	filter.UserID = p.User.ID
	list, err := s.Store.PrivateTasks(ctx, filter)
	return store.MapList(list, err, func(stored *store.PrivateTask) (*Task, error) { return s.present(ctx, stored) })
}

// Overseen is a task as an admin sees it. Chosen is nil until an agent is.
type Overseen struct {
	*Task
	User   *store.User
	Chosen *store.Agent
}

// All lists everyone's tasks, for an admin.
func (s *Service) All(ctx context.Context, p *access.Principal, filter store.PrivateTaskFilter) (store.List[Overseen], error) {
	if err := p.RequireAll(access.Admin); err != nil {
		return store.List[Overseen]{}, err
	}
	list, err := s.Store.PrivateTasks(ctx, filter)
	return store.MapList(list, err, func(stored *store.PrivateTask) (seen *Overseen, err error) {
		seen = &Overseen{}
		if seen.Task, err = s.present(ctx, stored); err == nil {
			seen.User, err = s.Store.User(ctx, stored.UserID)
		}
		if err == nil && !stored.ChosenAgentID.IsZero() {
			seen.Chosen, err = s.Store.Agent(ctx, stored.ChosenAgentID)
		}
		return seen, err
	})
}
