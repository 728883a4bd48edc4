package store

import "context"

// Children lists the runs that a run's agent delegated, oldest first, without their payloads.
func (s *Store) Children(ctx context.Context, parent ID) ([]*Run, error) {
	return readAll(ctx, s, runSummaryFields, `SELECT `+runSummaryColumns+` FROM runs WHERE parent_id = $1 AND delegated ORDER BY seq + 0`, parent)
}

// ParentRun is a run that delegated, without its payloads.
type ParentRun struct {
	Run
	Children, Successful, Running int
}

// Parents lists a user's runs that delegated, newest first. Text is part of their agent's slug or name.
func (s *Store) Parents(ctx context.Context, user ID, text string, page Page) (List[ParentRun], error) {
	var q query
	q.where(`id = parent AND user_id = ` + q.arg(user) + ` AND ` + RunFilter{Text: text}.agentMatches(&q))
	const families = `(SELECT parent_id AS parent, COUNT(*) AS children, COUNT(*) FILTER (WHERE status = 'success') AS successful,
		COUNT(*) FILTER (WHERE status = 'running') AS unfinished
		FROM runs WHERE parent_id IS NOT NULL AND delegated GROUP BY parent_id) families CROSS JOIN runs`
	fields := func(p *ParentRun) []any {
		return append(runSummaryFields(&p.Run), &p.Children, &p.Successful, &p.Running)
	}
	return readPage(ctx, s, fields, runSummaryColumns+`, children, successful, unfinished`, families, q, `seq DESC`, page)
}

// DeadLetters lists the runs whose attempts ran out, newest first, without their payloads.
func (s *Store) DeadLetters(ctx context.Context, page Page) (List[Run], error) {
	var q query
	q.where(`dispatch_state = 'dead_letter' AND source <> 'check'`)
	return readPage(ctx, s, runSummaryFields, runSummaryColumns, `runs`, q, `seq DESC`, page)
}

// Replays lists the runs that were made by replaying one.
func (s *Store) Replays(ctx context.Context, original ID) ([]*ID, error) {
	return readAll(ctx, s, func(id *ID) []any { return []any{id} }, `SELECT id FROM runs WHERE replay_of = $1 ORDER BY seq + 0`, original)
}
