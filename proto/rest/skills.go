package rest

import (
	"cmp"
	"context"
	"net/http"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/skill"
	"patchbay/proto/route"
	"patchbay/store"
)

// Skills is the part of the API about the catalogue, agents' skills and proposals.
type Skills struct{ Agents *agent.Registry }

// Routes returns its rows of the route table.
func (s Skills) Routes() []route.Route {
	const proposals = Prefix + "/admin/skill-proposals"
	return []route.Route{
		{Method: "GET", Path: Prefix + "/skills", Needs: route.Anyone, Handle: s.list},
		{Method: "PATCH", Path: Prefix + "/creator/agents/{id}/skills", Needs: access.AgentsCreate, Handle: withID(s.setOnAgent)},
		{Method: "POST", Path: Prefix + "/skills/proposals", Needs: access.Session, Handle: s.propose},
		{Method: "GET", Path: Prefix + "/creator/skill-proposals", Needs: access.Session, Handle: listProposals(s.Agents.Skills.OwnProposals)},
		{Method: "POST", Path: Prefix + "/admin/skills", Needs: access.Admin, Handle: s.add},
		{Method: "GET", Path: proposals, Needs: access.Admin, Handle: listProposals(s.Agents.Skills.AllProposals)},
		{Method: "POST", Path: proposals + "/{id}/accept", Needs: access.Admin, Handle: withID(s.accept)},
		{Method: "POST", Path: proposals + "/{id}/reject", Needs: access.Admin, Handle: withID(s.reject)},
	}
}

// Skill is an entry of the catalogue.
type Skill struct {
	store.Skill
	SortOrder int `json:"sort_order"`
	// OpenLinker's web app reads its English text from here.
	Translations object `json:"translations"`
}

func skillView(e *skill.Entry) Skill {
	return Skill{e.Skill, e.SortOrder, object{"en": object{"name": e.Name, "description": e.Description}}}
}

// SortedPage is a page that repeats how it was sorted and filtered.
type SortedPage[T any] struct {
	NumberedPage[T]
	Sort     string `json:"sort"`
	Query    string `json:"query,omitzero"`
	Category string `json:"category_filter,omitzero"`
	Status   string `json:"status_filter,omitzero"`
}

func askedSort(c *route.Call, sorts []string) string {
	return cmp.Or(knownWord(c, "sort", sorts...), sorts[0])
}

func (s Skills) list(c *route.Call) error {
	text, err := searchText(c)
	if err != nil {
		return err
	}
	filter := skill.Filter{Text: text, Category: c.Query("category"), Sort: askedSort(c, skill.Sorts), Page: askedNumberedPage(c, 50, 200)}
	list, err := s.Agents.Skills.List(c.Context(), &filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, SortedPage[Skill]{
		NumberedPage: numberedPage(list, filter.Page, skillView), Sort: filter.Sort, Query: text, Category: filter.Category,
	})
}

func (s Skills) add(c *route.Call) error {
	var body store.Skill
	if err := c.Decode(&body); err != nil {
		return err
	}
	added, err := s.Agents.Skills.Add(c.Context(), c.Caller, body)
	return send(c, http.StatusCreated, skillView, added, err)
}

func (s Skills) setOnAgent(c *route.Call, id store.ID) error {
	var body agent.Spec
	if err := c.Decode(&body); err != nil {
		return err
	}
	entries, err := s.Agents.SetSkills(c.Context(), c.Caller, id, body.SkillIDs)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"agent_id": id, "items": viewAll(entries, skillView)})
}

// Proposal is a request for a skill, and what became of it.
type Proposal struct {
	ID     store.ID `json:"id"`
	UserID store.ID `json:"user_id"`
	skill.Proposal
	Status          string     `json:"status"`
	MatchedSkillID  string     `json:"matched_skill_id,omitzero"`
	RejectionReason string     `json:"rejection_reason,omitzero"`
	CreatedAt       store.Time `json:"created_at"`
	UpdatedAt       store.Time `json:"updated_at"`
}

func proposalView(p *store.SkillProposal) Proposal {
	asked := skill.Proposal{
		SkillID: p.Skill.ID, Category: p.Skill.Category, Name: p.Skill.Name, Description: p.Skill.Description, AgentID: p.AgentID, Source: p.Source,
	}
	return Proposal{p.ID, p.UserID, asked, p.Status, p.MatchedSkillID, p.Reason, p.CreatedAt, p.UpdatedAt}
}

func (s Skills) propose(c *route.Call) error {
	var body skill.Proposal
	if err := c.Decode(&body); err != nil {
		return err
	}
	proposal, err := s.Agents.Skills.Propose(c.Context(), c.Caller, body)
	return send(c, http.StatusCreated, proposalView, proposal, err)
}

func listProposals(read func(context.Context, *access.Principal, store.ProposalFilter) (store.List[store.SkillProposal], error)) func(*route.Call) error {
	return func(c *route.Call) error {
		text, err := searchText(c)
		if err != nil {
			return err
		}
		filter := store.ProposalFilter{
			Text: text, Status: knownWord(c, "status", store.ProposalPending, store.ProposalMerged, store.ProposalRejected),
			Sort: askedSort(c, store.ProposalSorts), Page: askedNumberedPage(c, 10, 50),
		}
		list, err := read(c.Context(), c.Caller, filter)
		if err != nil {
			return err
		}
		return c.JSON(http.StatusOK, SortedPage[Proposal]{
			NumberedPage: numberedPage(list, filter.Page, proposalView), Sort: filter.Sort, Query: text, Status: filter.Status,
		})
	}
}

func (s Skills) accept(c *route.Call, id store.ID) error {
	var body struct {
		Into string `json:"skill_id"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	decided, err := s.Agents.Skills.Accept(c.Context(), c.Caller, id, body.Into)
	return send(c, http.StatusOK, proposalView, decided, err)
}

func (s Skills) reject(c *route.Call, id store.ID) error {
	var body struct {
		Reason string `json:"reason"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	decided, err := s.Agents.Skills.Reject(c.Context(), c.Caller, id, body.Reason)
	return send(c, http.StatusOK, proposalView, decided, err)
}
