package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// The states of a task, which is a run and the replies that follow it. Its state is that of its latest run.
const (
	TaskSubmitted     = "submitted"
	TaskWorking       = "working"
	TaskInputRequired = "input_required"
	TaskAuthRequired  = "auth_required"
	TaskCompleted     = "completed"
	TaskFailed        = "failed"
	TaskRejected      = "rejected"
	TaskCanceled      = "canceled"
	// TaskAnswered marks a run that is no longer the latest of its task.
	TaskAnswered = "answered"
)

var (
	stateOfStatus = map[string]string{Running: TaskWorking, Success: TaskCompleted, Failed: TaskFailed, TimedOut: TaskFailed, Canceled: TaskCanceled}
	waitingStates = []string{TaskInputRequired, TaskAuthRequired, TaskWorking, TaskSubmitted}
	waitingSQL    = `task_state IN ('` + strings.Join(waitingStates, `', '`) + `')`
)

// Task returns the id of the run's task.
func (r *Run) Task() ID { return cmp.Or(r.TaskID, r.ID) }

// State returns the state in which the run has its task.
func (e *Ending) State() string { return cmp.Or(e.TaskState, stateOfStatus[e.Status]) }

// Waiting reports whether the run has ended and left its task open for a reply.
func (e *Ending) Waiting() bool {
	return e.Status != Running && slices.Contains(waitingStates, e.TaskState)
}

// Replies lists a task's runs after its first, oldest first.
func (s *Store) Replies(ctx context.Context, task ID) ([]*ID, error) {
	return readAll(ctx, s, idField, `SELECT id FROM runs WHERE task_id = $1 ORDER BY seq`, task)
}

// ReplyTo finds the run that follows one, without its request.
func (s *Store) ReplyTo(ctx context.Context, r *Run) (*Run, error) {
	return readOne(ctx, s, runStateFields, selectRunState+` WHERE task_id = $1 AND reply_to = $2`, r.Task(), r.ID)
}

// markAnswered lets only one reply follow a run.
func (w *write) markAnswered(reply *Run) {
	if reply.ReplyTo.IsZero() {
		return
	}
	w.topics = append(w.topics, RunChanged(reply.ReplyTo))
	w.statements = append(w.statements, Statement{
		SQL:  `UPDATE runs SET task_state = 'answered' WHERE id = $1 AND ` + waitingSQL,
		Args: []any{reply.ReplyTo}, MustMatch: true,
	})
}

// CancelWait cancels the task that a run has left waiting, or returns ErrStale. It leaves r unchanged.
func (s *Store) CancelWait(r *Run, at Time) error {
	w := &write{topics: []Topic{RunChanged(r.ID)}, statements: []Statement{{
		SQL:  `UPDATE runs SET task_state = 'canceled', cancel_state_at = $2 WHERE id = $1 AND ` + waitingSQL,
		Args: []any{r.ID, at}, MustMatch: true,
	}}}
	w.announce(r, TaskCanceled, at)
	return s.writer.submit(w)
}

// TaskFilter narrows a list of one user's tasks with one agent.
type TaskFilter struct {
	UserID, AgentID ID
	ContextID       string
	State           string
	// ChangedSince is compared with the time at which the state was reached.
	ChangedSince Time
	// Before is the last run of the previous page.
	Before ID
	Limit  int
}

func (f TaskFilter) scope(q *query) string {
	return `user_id = ` + q.arg(f.UserID) + ` AND agent_id = ` + q.arg(f.AgentID)
}

// statuses is a condition: the run's status alone would give the wanted state.
func (f TaskFilter) statuses() string {
	wanted := []string{"''"}
	for _, status := range []string{Running, Success, Failed, TimedOut, Canceled} {
		if f.State == "" || f.State == stateOfStatus[status] {
			wanted = append(wanted, "'"+status+"'")
		}
	}
	return `status IN (` + strings.Join(wanted, ", ") + `)`
}

// declared is a condition: the run has a state of its own, which is the wanted one.
func (f TaskFilter) declared(q *query) string {
	if f.State == "" {
		return `task_state <> '' AND task_state <> 'answered'`
	}
	return `task_state <> '' AND task_state = ` + q.arg(f.State)
}

func (f TaskFilter) recent(q *query) string {
	if f.ChangedSince == 0 {
		return `TRUE`
	}
	since := q.arg(f.ChangedSince)
	return `(created_at >= ` + since + ` OR finished_at >= ` + since + ` OR task_state <> '' AND cancel_state_at >= ` + since + `)`
}

// matching selects, from each index that holds some, the seqs of the tasks' latest runs. Each range is narrowed by rest.
func (f TaskFilter) matching(q *query, dialect Dialect, rest string) string {
	rest = f.recent(q) + rest
	if f.ContextID != "" {
		inContext := conversationSeqs(q, f.ContextID, f.UserID, f.AgentID, ``)
		return `SELECT seq` + among(inContext) + `(task_state = '' AND ` + f.statuses() + ` OR ` + f.declared(q) + `) AND ` + rest
	}
	ofBucket := `SELECT seq FROM runs WHERE status = b.status AND user_id = b.user_id AND agent_id = b.agent_id AND source = b.source
		AND task_state = '' AND ` + rest
	return `SELECT r.seq FROM (SELECT DISTINCT status, user_id, agent_id, source FROM run_counts WHERE ` + f.scope(q) + ` AND ` + f.statuses() + `) b
		CROSS JOIN runs r WHERE r.seq ` + fmt.Sprintf(dialect.InCorrelated, ofBucket) + `
		UNION ALL SELECT seq FROM (SELECT seq FROM runs WHERE ` + f.scope(q) + ` AND source <> 'check' AND ` + f.declared(q) + ` AND ` + rest + `) declared`
}

// Tasks lists the latest run of each task, newest first. Its cost follows the page and the
// runs that have a state of their own, unless it is narrowed by time. It returns ErrNotFound if Before is not in its scope.
func (s *Store) Tasks(ctx context.Context, f TaskFilter) (list List[ID], err error) {
	var q query
	var count string
	if f.ContextID != "" || f.ChangedSince != 0 {
		count = `COUNT(*) FROM (` + f.matching(&q, s.driver.Dialect(), ``) + `) tasks`
	} else {
		count = `(SELECT CAST(COALESCE(SUM(runs), 0) AS BIGINT) FROM run_counts WHERE ` + f.scope(&q) + ` AND ` + f.statuses() + `)
			+ COUNT(*) FILTER (WHERE ` + f.declared(&q) + `) - COUNT(*) FILTER (WHERE ` + f.statuses() + `)
			FROM runs WHERE ` + f.scope(&q) + ` AND task_state <> '' AND source <> 'check'`
	}
	if err := s.readRow(ctx, `SELECT `+count, q.args, &list.Total); err != nil {
		return list, err
	}

	q = query{}
	newest := ` ORDER BY seq DESC LIMIT ` + q.arg(f.Limit)
	page := newest
	if !f.Before.IsZero() {
		var cursor query
		sql := `SELECT seq FROM runs WHERE id = ` + cursor.arg(f.Before) + ` AND ` + f.scope(&cursor)
		before, err := readOne(ctx, s, func(seq *int64) []any { return []any{seq} }, sql, cursor.args...)
		if err != nil {
			return list, err
		}
		page = ` AND seq < ` + q.arg(*before) + newest
	}
	sql := `SELECT id FROM runs WHERE seq IN (` + f.matching(&q, s.driver.Dialect(), page) + `)` + newest
	list.Items, err = readAll(ctx, s, idField, sql, q.args...)
	return list, err
}
