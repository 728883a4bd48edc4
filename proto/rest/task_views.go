package rest

import (
	"patchbay/app/task"
	"patchbay/store"
)

// Template is a ready-made start for a task.
type Template struct {
	task.Template
	Slug  string   `json:"slug"`
	Tools []string `json:"required_mcp_tools"`
}

func templateView(t task.Template) Template { return Template{t, t.ID, task.TemplateTools} }

// Task is a private task in a list.
type Task struct {
	ID                  store.ID   `json:"id"`
	Query               string     `json:"query"`
	Visibility          string     `json:"visibility"`
	Skills              []string   `json:"parsed_skills"`
	Tools               []string   `json:"mcp_tools"`
	Status              string     `json:"status"`
	RecommendedAgentIDs []store.ID `json:"recommended_agent_ids"`
	ChosenAgentID       store.ID   `json:"chosen_agent_id,omitzero"`
	ChosenAt            store.Time `json:"chosen_at,omitzero"`
	CompletionRunID     store.ID   `json:"completion_run_id,omitzero"`
	CompletedAt         store.Time `json:"completed_at,omitzero"`
	CompletionSummary   string     `json:"completion_summary,omitzero"`
	CreatedAt           store.Time `json:"created_at"`
}

func taskView(t *task.Task) Task {
	return Task{
		ID: t.ID, Query: t.Query, Visibility: store.Private, Skills: t.Skills, Tools: t.Tools, Status: t.Status,
		RecommendedAgentIDs: t.Recommended, ChosenAgentID: t.ChosenAgentID, ChosenAt: t.ChosenAt,
		CompletionRunID: t.CompletionRunID, CompletedAt: t.CompletedAt, CompletionSummary: t.Summary, CreatedAt: t.CreatedAt,
	}
}

// TaskDetail is all that is shown about a task, as it is created and afterwards.
type TaskDetail struct {
	TaskID store.ID `json:"task_id"`
	Task
	SkillRefs       []store.Skill `json:"parsed_skill_refs"`
	ToolRefs        []task.Tool   `json:"mcp_tool_refs"`
	Recommendations []object      `json:"recommendations"`
	NextAction      object        `json:"next_action,omitempty"`
}

// TaskDetailView shows a task to its user.
func TaskDetailView(d *task.Detail) TaskDetail {
	view := TaskDetail{
		TaskID: d.ID, Task: taskView(d.Task), SkillRefs: d.SkillRefs, ToolRefs: d.ToolRefs, Recommendations: viewAll(d.Recommendations, recommendationView),
	}
	if d.Obstacle != "" {
		view.NextAction = object{"type": "connect_agent", "reason_code": d.Obstacle, "hint": d.Advice}
	}
	return view
}

func recommendationView(r *task.Recommendation) object {
	a := r.Agent
	return object{"match_score": r.Score, "matched_skills": r.Matched, "agent": object{
		"id": a.ID, "slug": a.Slug, "name": a.Name, "description": a.Description, "total_calls": a.SuccessfulRuns,
		"creator_name": a.OwnerName, "tags": []string(a.Tags), "price_per_call_cents": 0,
	}}
}

// OverseenTask is a task in an admin's list.
type OverseenTask struct {
	Task
	UserID           store.ID   `json:"user_id"`
	User             object     `json:"user"`
	RecommendedCount int        `json:"recommended_agent_count"`
	ChosenAgent      *AgentName `json:"chosen_agent,omitzero"`
}

func overseenTaskView(t *task.Overseen) OverseenTask {
	view := OverseenTask{
		Task: taskView(t.Task), UserID: t.UserID, RecommendedCount: len(t.Recommended),
		User: object{"id": t.UserID, "email": t.User.Email, "display_name": t.User.DisplayName},
	}
	if t.Chosen != nil {
		view.ChosenAgent = &AgentName{t.Chosen.ID, t.Chosen.Slug, t.Chosen.Name}
	}
	return view
}
