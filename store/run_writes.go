package store

func insertRunRequestSQL(dialect Dialect) string {
	return `INSERT INTO run_requests (run_seq, key_hash, fingerprint, protocol, method, metadata, message, input)
		VALUES (` + dialect.LastSeq + `, $1, $2, $3, $4, $5, $6, $7)`
}

// CreateRun stores a running run with its first events, already numbered. It returns ErrDuplicate
// if the idempotency key is taken. ForParent, if set, joins the log of the run's parent,
// and the write fails with ErrStale unless that is running. So does a reply, unless its task is waiting.
func (s *Store) CreateRun(r *Run, forParent *Event, events ...Event) error {
	w := &write{tally: tally{enters: r.bucket(Running)}, statements: []Statement{
		{
			SQL: `INSERT INTO runs (id, user_id, agent_id, parent_id, replay_of, mode, source, max_attempts, created_at,
				context_id, context, dispatch_state, attempts, last_sequence, started_sequence, started_at, delegated, task_id, reply_to, watched, status)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, 'running')`,
			Args: []any{r.ID, r.UserID, r.AgentID, r.ParentID, r.ReplayOf, r.Mode, r.Source, r.MaxAttempts, r.CreatedAt,
				r.ContextID, []byte(r.Context), r.Dispatch, r.Attempts, r.LastSequence, r.StartedSequence, r.StartedAt, r.Delegated,
				r.TaskID, r.ReplyTo, r.Watched},
		},
		{
			SQL:  s.insertRunRequest,
			Args: []any{r.KeyHash, r.Fingerprint, r.Protocol, r.Method, []byte(r.Metadata), []byte(r.Message), []byte(r.Input)},
		},
	}}
	w.markAnswered(r)
	w.adoptOpener(r)
	w.addEvents(r.ID, events)
	w.markTransient(r)
	for _, attachment := range r.Attachments {
		attachment.attach(w, r)
	}
	if r.Watched {
		w.callBack(r.ID, append(r.milestones(), events...))
	}
	w.tell(r.ParentID, forParent, true)
	return s.writer.submit(w)
}

func (w *write) addEvents(run ID, events []Event) {
	for _, e := range events {
		w.statements = append(w.statements, Statement{
			SQL: `INSERT INTO run_events (run_seq, sequence, type, created_at, attempt, client_id, client_seq, payload)
				VALUES ((SELECT seq FROM runs WHERE id = $1), $2, $3, $4, $5, $6, $7, $8)`,
			Args: []any{run, e.Sequence, e.Type, e.CreatedAt, e.Attempt, e.ClientID, e.ClientSeq, []byte(e.Payload)},
		})
	}
}

// tell adds an event, numbered by the database, to the log of a run that is running.
func (w *write) tell(run ID, event *Event, mustBeRunning bool) {
	if event == nil {
		return
	}
	w.topics = append(w.topics, RunChanged(run))
	w.statements = append(w.statements,
		Statement{
			SQL:  `UPDATE runs SET last_sequence = last_sequence + 1 WHERE id = $1 AND status = 'running'`,
			Args: []any{run}, MustMatch: mustBeRunning,
		},
		Statement{
			SQL: `INSERT INTO run_events (run_seq, sequence, type, created_at, payload)
				SELECT seq, last_sequence, $2, $3, $4 FROM runs WHERE id = $1 AND status = 'running'`,
			Args: []any{run, event.Type, event.CreatedAt, []byte(event.Payload)},
		})
	w.callBackLatest(run, event)
}

// Step is one change to a running run: its progress afterwards, and the events that
// it adds, already numbered.
type Step struct {
	Progress
	Events []Event
	// Attempt, if set, is a worker's attempt that the step starts or ends.
	Attempt *Attempt
	// Pause goes with the dispatch state AwaitingApproval.
	Pause *Pause
}

// AdvanceRun applies a step if the run is still as r describes it. So a step that is
// repeated, or that follows the run's end, fails with ErrStale. So does the first after the run
// gains a callback, which is how its maker learns of that without a read. It leaves r unchanged.
func (s *Store) AdvanceRun(r *Run, step Step) error {
	const unchanged = ` WHERE id = $1 AND status = 'running' AND attempts = $2 AND last_sequence = $3 AND dispatch_state = $4 AND watched = $5`
	update := Statement{
		SQL:  `UPDATE runs SET last_sequence = $6` + unchanged,
		Args: []any{r.ID, r.Attempts, r.LastSequence, r.Dispatch, r.Watched, step.LastSequence}, MustMatch: true,
	}
	// Most steps only add events, and naming fewer columns spares their indexes.
	onlyEvents := r.Progress
	if onlyEvents.LastSequence, onlyEvents.Tokens = step.LastSequence, step.Tokens; onlyEvents != step.Progress {
		update.SQL = `UPDATE runs SET last_sequence = $6, dispatch_state = $7, attempts = $8, max_attempts = $9, started_sequence = $10,
			started_at = $11, next_attempt_at = $12, attempt_id = $13, transport = $14, transport_reason = $15` + unchanged
		update.Args = append(update.Args, step.Dispatch, step.Attempts, step.MaxAttempts, step.StartedSequence,
			step.StartedAt, step.NextAttemptAt, step.AttemptID, step.Transport, step.TransportReason)
	}
	w := &write{statements: []Statement{update}}
	if step.LastSequence > r.LastSequence {
		w.topics = []Topic{RunChanged(r.ID)}
	}
	if used := step.Tokens; used != r.Tokens {
		w.statements = append(w.statements, Statement{
			SQL:  `UPDATE runs SET input_tokens = $2, output_tokens = $3, reasoning_tokens = $4 WHERE id = $1`,
			Args: []any{r.ID, used.Input, used.Output, used.Reasoning},
		})
	}
	w.addEvents(r.ID, step.Events)
	if r.Watched {
		if step.StartedSequence != r.StartedSequence {
			w.callBack(r.ID, []Event{step.started(r.Mode)})
		}
		w.callBack(r.ID, step.Events)
	}
	w.pause(r, step.Pause)
	w.saveAttempt(r.ID, step.Attempt)
	return s.writer.submit(w)
}

// Finish is the last change to a run.
type Finish struct {
	Ending
	// Dispatch is Terminal or DeadLetter.
	Dispatch string
	Verdict  Verdict
	// Attempt, if set, is the worker's attempt whose result this is.
	Attempt *Attempt
	// ForParent, if set, joins the log of the run's parent, unless that has ended.
	ForParent *Event
	// ForTarget lets the default delivery target of the run's user be told.
	ForTarget bool
}

// FinishRun ends a run, or returns ErrStale if it has ended. It leaves r unchanged. Whether
// a canceled run has a worker to stop is decided here, where no attempt can start meanwhile.
func (s *Store) FinishRun(r *Run, finish Finish) error {
	health := healthAfter(r.AgentID, finish.Verdict, finish.FinishedAt)
	if finish.Status == Success {
		health.agent, health.successfulRuns = r.AgentID, 1
	}
	w := &write{
		statements: []Statement{{
			SQL: `UPDATE runs SET status = $2, dispatch_state = $3, next_attempt_at = 0, finished_at = $4, duration_ms = $5,
				error_code = $6, error_message = $7, output = $8, result_id = $9, task_state = $10 WHERE id = $1 AND status = 'running'`,
			Args: []any{r.ID, finish.Status, finish.Dispatch, finish.FinishedAt, finish.DurationMS,
				finish.ErrorCode, finish.ErrorMessage, []byte(finish.Output), finish.ResultID, finish.TaskState},
			MustMatch: true,
		}},
		topics: []Topic{RunChanged(r.ID), RunEnded(r.ID)},
	}
	if finish.Status == Canceled {
		w.statements = append([]Statement{{
			SQL: `UPDATE runs SET cancel_state_at = $2,
				cancel_state = CASE WHEN mode = 'runtime' AND dispatch_state = 'executing' THEN 'requested' ELSE 'stopped' END
				WHERE id = $1 AND status = 'running'`,
			Args: []any{r.ID, finish.FinishedAt},
		}}, w.statements...)
	}
	if r.Source != SourceCheck {
		w.tally = tally{leaves: r.bucket(Running), enters: r.bucket(finish.Status), health: health}
	}
	w.saveAttempt(r.ID, finish.Attempt)
	w.endPauses(r, finish.FinishedAt)
	w.tell(r.ParentID, finish.ForParent, false)
	w.announceEnd(r, finish)
	return s.writer.submit(w)
}

// ReleaseKey frees a run's idempotency key for another run.
func (s *Store) ReleaseKey(run ID) error {
	return s.commit([]Statement{{SQL: `UPDATE run_requests SET key_hash = NULL WHERE run_seq = (SELECT seq FROM runs WHERE id = $1)`, Args: []any{run}}})
}

// SetCancelState moves a canceled run on from the state that r has, or returns ErrStale.
func (s *Store) SetCancelState(r *Run, state string, at Time) error {
	return s.commit([]Statement{{
		SQL:  `UPDATE runs SET cancel_state = $3, cancel_state_at = $4 WHERE id = $1 AND cancel_state = $2`,
		Args: []any{r.ID, r.CancelState, state, at}, MustMatch: true,
	}})
}
