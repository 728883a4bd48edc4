package rest

import (
	"net/http"

	"patchbay/app/admin"
	"patchbay/proto/route"
	"patchbay/store"
)

func censusView(s *admin.Summary) object {
	return object{
		"total_users": s.Users, "admin_users": s.Admins, "creator_users": s.Creators, "verified_creators": s.VerifiedCreators,
		"total_agents": s.Agents, "active_agents": s.ActiveAgents, "disabled_agents": s.Agents - s.ActiveAgents,
		"pending_agents": s.PendingAgents, "certified_agents": s.CertifiedAgents,
		"total_tasks": s.Tasks.Total, "completed_tasks": s.Tasks.Completed,
	}
}

func (a Administration) summary(c *route.Call) error {
	summary, err := a.Overviews.Summary(c.Context(), c.Caller)
	return send(c, http.StatusOK, censusView, summary, err)
}

type listedAgent struct {
	ModeratedAgent
	Recommended int        `json:"recommended_task_count"`
	Chosen      int        `json:"chosen_task_count"`
	Completed   int        `json:"completed_task_count"`
	LastRunAt   store.Time `json:"last_run_at,omitzero"`
}

func listedAgentView(a *admin.Agent) listedAgent {
	view := listedAgent{moderatedView(&a.Listing), a.Tasks.Recommended, a.Tasks.Chosen, a.Tasks.Completed, a.LastRunAt}
	view.Creator.ID, view.Creator.Email = a.OwnerID, a.OwnerEmail
	return view
}

func (a Administration) listAllAgents(c *route.Call) error {
	page, _ := askedOffsetPage(c, 25, 100)
	text, err := searchText(c)
	if err != nil {
		return err
	}
	return a.sendAgents(c, store.ModerationFilter{
		Text: text, Lifecycle: c.Query("lifecycle_status"), Visibility: c.Query("visibility"), Certification: c.Query("certification_status"), Page: page,
	})
}

func (a Administration) listPendingAgents(c *route.Call) error {
	page, _ := askedOffsetPage(c, 200, 200)
	return a.sendAgents(c, store.ModerationFilter{AwaitingReview: true, Page: page})
}

func (a Administration) sendAgents(c *route.Call, filter store.ModerationFilter) error {
	list, err := a.Overviews.Agents(c.Context(), c.Caller, filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, offsetPage(list, filter.Page, listedAgentView))
}

func creatorSummary(received *store.RunUsage, agents *store.AgentCounts) object {
	return object{
		"this_month_calls_received": received.ThisMonth,
		"total_agents":              agents.Total, "public_agents": agents.Public, "pending_agents": agents.Pending,
	}
}

func (a Administration) creatorDashboard(c *route.Call) error {
	page, _ := askedOffsetPage(c, 200, 200)
	board, err := a.Overviews.CreatorDashboard(c.Context(), c.Caller, page)
	if err != nil {
		return err
	}
	agents := viewAll(board.Agents.Items, func(l *store.Listing) object {
		return object{
			"id": l.ID, "slug": l.Slug, "name": l.Name, "status": ownersStatus(&l.Agent),
			"lifetime_calls": l.SuccessfulRuns, "calls_this_month": l.CallsThisMonth,
		}
	})
	return c.JSON(http.StatusOK, object{"summary": creatorSummary(board.Received, board.Counts), "agents": agents, "total": board.Agents.Total})
}
