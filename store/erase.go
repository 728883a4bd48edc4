package store

import "context"

// Scrubber is a Driver that can take what has been deleted out of its files.
type Scrubber interface {
	// Scrub has later deletes overwrite what they free, and empties the log of earlier writes.
	Scrub() error
}

// Scrub does nothing on a database whose files are not ours.
func (s *Store) Scrub() error {
	if scrubber, ok := s.driver.(Scrubber); ok {
		return scrubber.Scrub()
	}
	return nil
}

func (w *write) markTransient(r *Run) {
	if r.Transient {
		w.statements = append(w.statements, Statement{SQL: `INSERT INTO transient_runs (run_id) VALUES ($1)`, Args: []any{r.ID}})
	}
}

// EndedTransientRuns lists the runs that are due to be erased.
func (s *Store) EndedTransientRuns(ctx context.Context) ([]*ID, error) {
	return readAll(ctx, s, idField, `SELECT run_id FROM transient_runs WHERE (SELECT status FROM runs WHERE id = run_id) <> 'running'`)
}

// EraseRun removes all that was said in a transient run that has ended, and takes it out of its conversation.
// Its row stays, and its idempotency key unless that was made from its message. It returns ErrStale for any other run.
func (s *Store) EraseRun(run ID) error {
	const ofRun = ` WHERE run_seq = (SELECT seq FROM runs WHERE id = $1)`
	return s.commit([]Statement{
		{
			SQL:  `DELETE FROM transient_runs WHERE run_id = $1 AND (SELECT status FROM runs WHERE id = $1) <> 'running'`,
			Args: []any{run}, MustMatch: true,
		},
		{SQL: `DELETE FROM run_events` + ofRun, Args: []any{run}},
		{
			SQL: `UPDATE run_requests SET key_hash = CASE WHEN message IS NULL THEN key_hash END,
				fingerprint = NULL, metadata = NULL, message = NULL, input = $2` + ofRun,
			Args: []any{run, []byte("{}")},
		},
		{
			SQL: `UPDATE runs SET output = CASE WHEN status = 'success' THEN $2 ELSE output END, error_message = '', context_id = '', context = NULL,
				last_sequence = CASE WHEN started_sequence > 0 THEN 2 ELSE 1 END WHERE id = $1`,
			Args: []any{run, []byte("{}")},
		},
	}, RunChanged(run))
}
