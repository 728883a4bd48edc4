package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// PrivateTask is a user's request in prose, and the agent chosen for it.
type PrivateTask struct {
	ID, UserID ID
	Query      string
	// Skills are all that were given or found, and Wanted those that agents are matched on.
	Skills, Wanted, Tools Tags
	ChosenAgentID         ID
	ChosenAt, CreatedAt   Time

	// These are worked out at each read.
	Status          string
	CompletionRunID ID

	foldedQuery string
}

// PrivateTaskStatuses are those that a private task can have.
var PrivateTaskStatuses = []string{"needs_agent", "open", "matched", "completed"}

var privateTasks = table[PrivateTask]{
	name:    "private_tasks",
	columns: `id, user_id, query, folded_query, skills, wanted_skills, tools, chosen_agent_id, chosen_at, created_at`,
	fields: func(t *PrivateTask) []any {
		return []any{&t.ID, &t.UserID, &t.Query, &t.foldedQuery, &t.Skills, &t.Wanted, &t.Tools, &t.ChosenAgentID, &t.ChosenAt, &t.CreatedAt}
	},
	derive: func(t *PrivateTask) { t.foldedQuery = fold(t.Query) },
}

const (
	// A run that ended with a question has not done the task. The status is inside a CASE so that
	// the runs are reached from their links, and never through the index of all that succeeded.
	completionSQL = `(SELECT r.id FROM private_task_runs l JOIN runs r ON r.id = l.run_id
		WHERE l.task_id = private_tasks.id AND CASE WHEN r.status = 'success' THEN r.task_state = '' ELSE FALSE END
		ORDER BY r.seq DESC LIMIT 1)`
	recommendsSQL        = `EXISTS (SELECT 1 FROM recommendations c WHERE c.task_id = private_tasks.id)`
	privateTaskStatusSQL = `CASE WHEN ` + completionSQL + ` IS NOT NULL THEN 'completed' WHEN chosen_agent_id IS NOT NULL THEN 'matched'
		WHEN ` + recommendsSQL + ` THEN 'open' ELSE 'needs_agent' END`
	privateTaskProgress = `, ` + privateTaskStatusSQL + `, ` + completionSQL
)

func privateTaskFields(t *PrivateTask) []any {
	return append(privateTasks.fields(t), &t.Status, &t.CompletionRunID)
}

// CreatePrivateTask stores a task with the agents recommended for it, best first.
func (s *Store) CreatePrivateTask(task *PrivateTask, recommended []ID) error {
	statements := []Statement{privateTasks.insert(task)}
	for place, agent := range recommended {
		statements = append(statements, Statement{
			SQL: `INSERT INTO recommendations (task_id, place, agent_id) VALUES ($1, $2, $3)`, Args: []any{task.ID, place, agent},
		})
	}
	return s.commit(statements)
}

// PrivateTask finds one of a user's tasks.
func (s *Store) PrivateTask(ctx context.Context, user, id ID) (*PrivateTask, error) {
	return readOne(ctx, s, privateTaskFields,
		`SELECT `+privateTasks.columns+privateTaskProgress+` FROM private_tasks WHERE id = $1 AND user_id = $2`, id, user)
}

// RecommendedAgents lists those of a task, best first.
func (s *Store) RecommendedAgents(ctx context.Context, task ID) ([]*ID, error) {
	return readAll(ctx, s, idField, `SELECT agent_id FROM recommendations WHERE task_id = $1 ORDER BY place`, task)
}

// ChooseAgent gives a task to an agent.
func (s *Store) ChooseAgent(task, agent ID, at Time) error {
	return s.commit([]Statement{{SQL: `UPDATE private_tasks SET chosen_agent_id = $2, chosen_at = $3 WHERE id = $1`, Args: []any{task, agent, at}}})
}

// PrivateTaskLink is the Attachment of a run that is made for a task.
type PrivateTaskLink struct{ TaskID ID }

func (l PrivateTaskLink) attach(w *write, to *Run) {
	w.statements = append(w.statements, Statement{SQL: `INSERT INTO private_task_runs (task_id, run_id) VALUES ($1, $2)`, Args: []any{l.TaskID, to.ID}})
}

// Completion reads the outcome of the run that completed a task.
func (s *Store) Completion(ctx context.Context, task *PrivateTask) (output jsontext.Value, at Time, err error) {
	err = s.readRow(ctx, `SELECT output, finished_at FROM runs WHERE id = $1`, []any{task.CompletionRunID}, raw(&output), &at)
	return output, at, err
}

// PrivateTaskFilter narrows a list or a count of private tasks.
type PrivateTaskFilter struct {
	// Without UserID, the tasks are everyone's, and Text is looked for in their users too.
	UserID ID
	// AgentID selects the tasks for which the agent was recommended or chosen.
	AgentID      ID
	Text, Status string
	OldestFirst  bool
	Page
}

func (f PrivateTaskFilter) query() query {
	var q query
	if !f.AgentID.IsZero() { // first, so that it is $1
		q.where(`id IN (SELECT task_id FROM recommendations WHERE agent_id = ` + q.arg(f.AgentID) + `
			UNION SELECT id FROM private_tasks WHERE chosen_agent_id = $1)`)
	}
	searched := []string{"folded_query", "skills"}
	if f.UserID.IsZero() {
		searched = append(searched, `(SELECT email || ' ' || folded_name FROM users WHERE users.id = user_id)`)
	} else {
		q.where(`user_id = ` + q.arg(f.UserID))
	}
	if f.Text != "" {
		q.where(q.contains(f.Text, searched...))
	}
	if f.Status != "" {
		q.where(privateTaskStatusSQL + ` = ` + q.arg(f.Status))
	}
	return q
}

// PrivateTasks lists tasks.
func (s *Store) PrivateTasks(ctx context.Context, filter PrivateTaskFilter) (List[PrivateTask], error) {
	return readPage(ctx, s, privateTaskFields, privateTasks.columns+privateTaskProgress, "private_tasks",
		filter.query(), `seq`+direction(filter.OldestFirst), filter.Page)
}

// PrivateTaskCounts summarises tasks. For an agent, each count but Total is of that agent's part in them.
type PrivateTaskCounts struct {
	Total, Completed, Chosen, Recommended int
	// LatestAt is when the newest was created.
	LatestAt Time
}

// CountPrivateTasks counts the tasks that match.
func (s *Store) CountPrivateTasks(ctx context.Context, filter PrivateTaskFilter) (*PrivateTaskCounts, error) {
	q, chosen, recommended := filter.query(), `chosen_agent_id IS NOT NULL`, recommendsSQL
	if !filter.AgentID.IsZero() {
		chosen, recommended = `chosen_agent_id = $1`, `id IN (SELECT task_id FROM recommendations WHERE agent_id = $1)`
	}
	fields := func(c *PrivateTaskCounts) []any {
		return []any{&c.Total, &c.Completed, &c.Chosen, &c.Recommended, &c.LatestAt}
	}
	return readOne(ctx, s, fields, `SELECT COUNT(*), COUNT(*) FILTER (WHERE `+chosen+` AND `+completionSQL+` IS NOT NULL),
		COUNT(*) FILTER (WHERE `+chosen+`), COUNT(*) FILTER (WHERE `+recommended+`), COALESCE(MAX(created_at), 0)
		FROM private_tasks`+q.clause(), q.args...)
}
