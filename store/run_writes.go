package store

func insertRunRequestSQL(dialect Dialect) string {
	return `INSERT INTO run_requests (run_seq, key_hash, fingerprint, protocol, method, metadata, input)
		VALUES (` + dialect.LastSeq + `, $1, $2, $3, $4, $5, $6)`
}

// CreateRun stores a running run. It returns ErrDuplicate if the idempotency key is taken.
func (s *Store) CreateRun(r *Run) error {
	return s.writer.submit(&write{
		statements: []Statement{
			{
				SQL: `INSERT INTO runs (id, user_id, agent_id, parent_id, replay_of, mode, source, max_attempts, created_at,
					context_id, context, dispatch_state, attempts, last_sequence, started_sequence, started_at, status)
					VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, 'running')`,
				Args: []any{r.ID, r.UserID, r.AgentID, r.ParentID, r.ReplayOf, r.Mode, r.Source, r.MaxAttempts, r.CreatedAt,
					r.ContextID, []byte(r.Context), r.Dispatch, r.Attempts, r.LastSequence, r.StartedSequence, r.StartedAt},
			},
			{
				SQL:  s.insertRunRequest,
				Args: []any{r.KeyHash, r.Fingerprint, r.Protocol, r.Method, []byte(r.Metadata), []byte(r.Input)},
			},
		},
		tally: tally{enters: r.bucket(Running)},
	})
}

// Step is one change to a running run: its progress afterwards, and the events that
// it adds, already numbered.
type Step struct {
	Progress
	Events []Event
}

// AdvanceRun applies a step if the run is still as r describes it. So a step that is
// repeated, or that follows the run's end, fails with ErrStale. It leaves r unchanged.
func (s *Store) AdvanceRun(r *Run, step Step) error {
	statements := []Statement{{
		SQL: `UPDATE runs SET dispatch_state = $4, attempts = $5, last_sequence = $6, started_sequence = $7,
			started_at = $8, next_attempt_at = $9
			WHERE id = $1 AND status = 'running' AND attempts = $2 AND last_sequence = $3`,
		Args: []any{r.ID, r.Attempts, r.LastSequence,
			step.Dispatch, step.Attempts, step.LastSequence, step.StartedSequence, step.StartedAt, step.NextAttemptAt},
		MustMatch: true,
	}}
	for _, event := range step.Events {
		statements = append(statements, insertEvent(r.ID, event))
	}
	return s.commit(statements, RunChanged(r.ID))
}

// Finish is the last change to a run.
type Finish struct {
	Ending
	// Dispatch is Terminal or DeadLetter.
	Dispatch string
	Verdict  Verdict
}

// FinishRun ends a run, or returns ErrStale if it has ended. It leaves r unchanged.
func (s *Store) FinishRun(r *Run, finish Finish) error {
	statements := []Statement{{
		SQL: `UPDATE runs SET status = $2, dispatch_state = $3, next_attempt_at = 0, finished_at = $4, duration_ms = $5,
			error_code = $6, error_message = $7, output = $8 WHERE id = $1 AND status = 'running'`,
		Args: []any{r.ID, finish.Status, finish.Dispatch, finish.FinishedAt, finish.DurationMS,
			finish.ErrorCode, finish.ErrorMessage, []byte(finish.Output)},
		MustMatch: true,
	}}
	health := healthAfter(r.AgentID, finish.Verdict, finish.FinishedAt)
	if finish.Status == Success {
		health.agent, health.successfulRuns = r.AgentID, 1
	}
	return s.writer.submit(&write{
		statements: statements,
		tally:      tally{leaves: r.bucket(Running), enters: r.bucket(finish.Status), health: health},
		topics:     []Topic{RunChanged(r.ID), RunEnded(r.ID)},
	})
}
