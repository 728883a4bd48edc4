package task

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/skill"
	"patchbay/store"
)

// The limits on a request.
const (
	MinQuery = 4
	MaxQuery = 2000
	MaxList  = 10

	// Skills found in the query are added only while the task has fewer than enoughSkills.
	maxFoundSkills     = 3
	enoughSkills       = 5
	maxRecommendations = 3
)

// reservedTags mark public agents that are not meant for strangers' work.
var reservedTags = []string{"internal", "test", "testing", "validation", "内部", "测试", "验收"}

// Request asks for a task.
type Request struct {
	Query      string   `json:"query"`
	TemplateID string   `json:"template_id"`
	SkillIDs   []string `json:"skill_ids"`
	Tools      []string `json:"mcp_tools"`
	AgentSlugs []string `json:"agent_slugs"`
}

// normalize checks the request, and puts its template's skills and tools before its own.
func (r *Request) normalize() error {
	r.Query = strings.TrimSpace(r.Query)
	toolNames := slices.Sorted(maps.Keys(tools))
	err := cmp.Or(fault.Length("query", r.Query, MinQuery, MaxQuery),
		checkEach("agent_slugs", r.AgentSlugs, func(slug string) error { return fault.Length("each of agent_slugs", slug, 1, 80) }),
		checkEach("mcp_tools", r.Tools, func(name string) error { return fault.OneOf("each of mcp_tools", name, toolNames...) }),
		checkEach("skill_ids", r.SkillIDs, func(id string) error {
			if !skill.IsID(id) {
				return fault.Invalid.New("each of skill_ids must be %s, not %.40q", skill.IDForm, id)
			}
			return nil
		}))
	if err != nil {
		return err
	}
	if r.TemplateID != "" {
		i := slices.IndexFunc(Templates, func(t Template) bool { return t.ID == r.TemplateID })
		if i < 0 {
			return fault.BadRequest.New("there is no template %.40q; GET /api/v1/task-templates lists them", r.TemplateID)
		}
		r.SkillIDs, r.Tools = slices.Concat(Templates[i].SkillIDs, r.SkillIDs), slices.Concat(TemplateTools, r.Tools)
	}
	r.SkillIDs, r.Tools = distinct(r.SkillIDs), distinct(r.Tools)
	return nil
}

// checkEach trims the items as it checks them.
func checkEach(field string, items []string, check func(string) error) error {
	err := fault.Count(field, len(items), MaxList)
	for i := 0; i < len(items) && err == nil; i++ {
		items[i] = strings.TrimSpace(items[i])
		err = check(items[i])
	}
	return err
}

func distinct[T comparable](items []T) (kept []T) {
	for _, item := range items {
		if !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func first[T any](n int, items []T) []T { return items[:min(n, len(items))] }

// Recommend stores a task, with the agents that suit it best. It does so even if none does.
func (s *Service) Recommend(ctx context.Context, p *access.Principal, request Request) (*Detail, error) {
	if err := cmp.Or(p.RequireAll(PermissionCreate), request.normalize()); err != nil {
		return nil, err
	}
	catalogue, err := s.Agents.Skills.All(ctx)
	if err != nil {
		return nil, err
	}
	given := request.SkillIDs
	skills := distinct(slices.Concat(given, first(maxFoundSkills, s.findSkills(ctx, catalogue, request.Query))))
	task := &store.PrivateTask{
		ID: store.NewID(), UserID: p.User.ID, Query: request.Query, Skills: first(max(enoughSkills, len(given)), skills),
		Tools: request.Tools, CreatedAt: s.now(),
	}
	// The catalogue lacks what the caller wants, so its nearest skills would be the wrong ones.
	if task.Wanted = task.Skills; len(catalogue.Select(given)) < len(given) {
		task.Wanted = given
	}
	agents, err := s.candidates(ctx, p, task, request.AgentSlugs)
	if err != nil {
		return nil, err
	}
	if err := s.Store.CreatePrivateTask(task, agents); err != nil {
		return nil, err
	}
	return s.detail(ctx, p, task.ID)
}

const matchInstruction = `You route requests to skills. Pick from "catalogue" the skills that "request" needs: at most three, best first, ` +
	`and none if none fits. Answer only with {"skills": [their ids]}.`

// findSkills asks the model if there is one, and falls back on keywords.
func (s *Service) findSkills(ctx context.Context, catalogue skill.Entries, query string) []string {
	if s.Advisor != nil {
		var answer struct {
			Skills []string `json:"skills"`
		}
		facts := map[string]any{"catalogue": catalogue.Describe(catalogue.IDs()), "request": query}
		if err := s.Advisor.Ask(ctx, matchInstruction, facts, &answer); err != nil {
			s.Log.Warn("the model did not match a task to skills, so keywords did", "error", err)
		} else if known := slices.DeleteFunc(answer.Skills, func(id string) bool { return catalogue.Find(id) == nil }); len(known) > 0 {
			return distinct(known)
		}
	}
	return catalogue.Match(query)
}

// candidates puts the agents that were asked for by name before the best of the rest.
func (s *Service) candidates(ctx context.Context, p *access.Principal, task *store.PrivateTask, slugs []string) (ids []store.ID, err error) {
	if len(task.Wanted) == 0 {
		return nil, nil
	}
	for _, slug := range slugs {
		target, err := s.Agents.Find(ctx, slug)
		if err != nil {
			return nil, err
		}
		if target == nil {
			continue
		}
		fit, err := s.recommendation(ctx, p, task, target.ID)
		if err != nil {
			return nil, err
		}
		if fit != nil {
			ids = append(ids, target.ID)
		}
	}
	filter := store.CandidateFilter{SkillIDs: task.Wanted, WithoutTags: reservedTags, Limit: maxRecommendations}
	if knowsOwnAgents(p) {
		filter.OwnerID = p.User.ID
	}
	ranked, err := s.Store.Candidates(ctx, filter)
	for _, id := range ranked {
		ids = append(ids, *id)
	}
	return first(maxRecommendations, distinct(ids)), err
}

// knowsOwnAgents keeps a token that is only for tasks from learning of its user's private agents.
func knowsOwnAgents(p *access.Principal) bool {
	return p.RequireAll(access.AgentsRead) == nil || p.RequireAll(access.AgentsRun) == nil
}

func mayBeOffered(p *access.Principal, agent *store.Agent) bool {
	return !agent.Disabled && (agent.Visibility == store.Public || p.Owns(agent) && knowsOwnAgents(p))
}

// Recommendation is an agent that suits a task.
type Recommendation struct {
	Agent *store.Listing
	// Matched are the wanted skills that it has, and Score their share of all that are wanted.
	Matched []store.Skill
	Score   float64
}

// recommendation returns nil if, as things stand, the agent may not be offered or has no wanted skill.
func (s *Service) recommendation(ctx context.Context, p *access.Principal, task *store.PrivateTask, id store.ID) (*Recommendation, error) {
	agent, err := s.Agents.Listing(ctx, id)
	if err != nil || !mayBeOffered(p, &agent.Agent) {
		return nil, err
	}
	var matched []store.Skill
	for _, wanted := range task.Wanted {
		if i := slices.Index(agent.SkillIDs, wanted); i >= 0 {
			matched = append(matched, agent.Skills[i])
		}
	}
	if matched == nil {
		return nil, nil
	}
	return &Recommendation{agent, matched, float64(len(matched)) / float64(len(task.Wanted))}, nil
}
