package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// The statuses of a run. It leaves Running exactly once.
const (
	Running  = "running"
	Success  = "success"
	Failed   = "failed"
	TimedOut = "timeout"
	Canceled = "canceled"
)

// The dispatch states of a run.
const (
	Pending = "pending"
	// Offered is never stored: an offer that a restart forgets is simply made again.
	Offered   = "offered"
	Executing = "executing"
	RetryWait = "retry_wait"
	// AwaitingApproval becomes Resuming with the last answer, and that Executing once the run has a slot.
	AwaitingApproval = "waiting_approval"
	Resuming         = "resuming"
	Terminal         = "terminal"
	DeadLetter       = "dead_letter"
)

// The states of stopping a canceled run's attempt. The first three are not final.
const (
	CancelRequested   = "requested"
	CancelDelivered   = "delivered"
	CancelStopping    = "stopping"
	CancelStopped     = "stopped"
	CancelUnsupported = "unsupported"
	CancelFailed      = "failed"
	CancelUnconfirmed = "unconfirmed"
)

// ModeHosted is the connection mode of an agent whose model loop the server runs.
const ModeHosted = "hosted"

// SourceCheck marks a run that only carries a check to a worker. It is in no list and no count.
const SourceCheck = "check"

// Run is the one record of a call to an agent, whoever made it and however.
type Run struct {
	ID, UserID, AgentID ID
	ParentID, ReplayOf  ID
	// TaskID and ReplyTo name its task's first run and previous run. They are zero in the first.
	TaskID, ReplyTo ID
	Mode, Source    string
	// Delegated means that the parent's agent started it, and not its user.
	Delegated bool
	CreatedAt Time
	// Transient means that its payloads are to be erased after its end. It is known only as the run is created.
	Transient bool
	// Attachments are stored with the run as it is created, and are not read back.
	Attachments []Attachment
	// ContextID names the run's conversation, unless that is its own, and Context describes its place there.
	ContextID string
	Context   jsontext.Value

	Progress
	Ending
	// RunRequest is loaded only by the queries that say so.
	RunRequest
}

// Attachment is another record that must come to exist together with a run.
type Attachment interface{ attach(w *write, to *Run) }

// Progress is the part of a run that changes while it is running.
type Progress struct {
	Dispatch              string
	Attempts, MaxAttempts int
	// These describe a worker's latest attempt.
	AttemptID                  ID
	Transport, TransportReason string
	// LastSequence numbers the latest event, not counting the terminal one.
	LastSequence int
	// StartedSequence numbers the event that marks the first attempt; it is 0 before.
	StartedSequence          int
	StartedAt, NextAttemptAt Time
	Tokens                   TokenUsage
	// Watched means that it has a callback. Only then are its steps offered to the outbox.
	Watched bool
}

// TokenUsage counts what models read and wrote. Reasoning is part of the output.
type TokenUsage struct {
	Input     int64 `json:"input_tokens"`
	Output    int64 `json:"output_tokens"`
	Reasoning int64 `json:"reasoning_tokens,omitzero"`
}

// Plus returns the sum.
func (u TokenUsage) Plus(more TokenUsage) TokenUsage {
	return TokenUsage{u.Input + more.Input, u.Output + more.Output, u.Reasoning + more.Reasoning}
}

// Total counts both ways.
func (u TokenUsage) Total() int64 { return u.Input + u.Output }

// Ending is the part of a run that is written when it ends.
type Ending struct {
	Status                  string
	FinishedAt              Time
	DurationMS              int64
	ErrorCode, ErrorMessage string
	Output                  jsontext.Value
	// ResultID is a worker's name for its result.
	ResultID ID
	// These are the only parts that can change after the end. TaskState is empty while it follows from Status.
	TaskState     string
	CancelState   string
	CancelStateAt Time
}

// RunRequest is what the caller sent.
type RunRequest struct {
	// KeyHash stands for the user and their idempotency key. Both it and Fingerprint are nil without a key.
	KeyHash, Fingerprint []byte
	Protocol, Method     string
	Metadata, Input      jsontext.Value
	// Message is what the input does not keep of an A2A message.
	Message jsontext.Value
}

// Ended reports whether the run has its final status.
func (r *Run) Ended() bool { return r.Status != Running }

func (r *Run) bucket(status string) bucket {
	if r.Source == SourceCheck {
		return bucket{}
	}
	return bucket{user: r.UserID, agent: r.AgentID, status: status, source: r.Source, month: r.CreatedAt.Month()}
}

const (
	runSummaryColumns = `id, user_id, agent_id, parent_id, replay_of, mode, source, max_attempts, created_at, context_id, context,
		dispatch_state, attempts, last_sequence, started_sequence, started_at, next_attempt_at,
		status, finished_at, duration_ms, error_code, error_message,
		delegated, attempt_id, transport, transport_reason, result_id, cancel_state, cancel_state_at,
		task_id, reply_to, task_state, input_tokens, output_tokens, reasoning_tokens, watched`
	selectRunState = `SELECT ` + runSummaryColumns + `, output FROM runs`
	selectWholeRun = `SELECT ` + runSummaryColumns + `, output, fingerprint, protocol, method, metadata, message, input
		FROM runs JOIN run_requests ON run_seq = seq`
)

func runSummaryFields(r *Run) []any {
	return append(make([]any, 0, 44), &r.ID, &r.UserID, &r.AgentID, &r.ParentID, &r.ReplayOf, &r.Mode, &r.Source,
		&r.MaxAttempts, &r.CreatedAt, &r.ContextID, raw(&r.Context),
		&r.Dispatch, &r.Attempts, &r.LastSequence, &r.StartedSequence, &r.StartedAt, &r.NextAttemptAt,
		&r.Status, &r.FinishedAt, &r.DurationMS, &r.ErrorCode, &r.ErrorMessage,
		&r.Delegated, &r.AttemptID, &r.Transport, &r.TransportReason, &r.ResultID, &r.CancelState, &r.CancelStateAt,
		&r.TaskID, &r.ReplyTo, &r.TaskState, &r.Tokens.Input, &r.Tokens.Output, &r.Tokens.Reasoning, &r.Watched)
}

func runStateFields(r *Run) []any { return append(runSummaryFields(r), raw(&r.Output)) }

func wholeRunFields(r *Run) []any {
	return append(runStateFields(r), &r.Fingerprint, &r.Protocol, &r.Method, raw(&r.Metadata), raw(&r.Message), raw(&r.Input))
}

func idField(id *ID) []any { return []any{id} }

// Run finds a run, with its request.
func (s *Store) Run(ctx context.Context, id ID) (*Run, error) {
	return readOne(ctx, s, wholeRunFields, selectWholeRun+` WHERE id = $1`, id)
}

// RunByKey finds the run that took an idempotency key, with its request.
func (s *Store) RunByKey(ctx context.Context, keyHash []byte) (*Run, error) {
	return readOne(ctx, s, wholeRunFields, selectWholeRun+` WHERE key_hash = $1`, keyHash)
}

// RunState finds a run, without its request.
func (s *Store) RunState(ctx context.Context, id ID) (*Run, error) {
	return readOne(ctx, s, runStateFields, selectRunState+` WHERE id = $1`, id)
}

// UnfinishedRuns calls each, oldest first, for every run that has not ended. The
// runs lack their requests, and each must not use the store.
func (s *Store) UnfinishedRuns(ctx context.Context, each func(*Run)) error {
	// Ordering by an expression keeps planners from walking the whole table in key order.
	return s.read(ctx, selectRunState+` WHERE status = 'running' ORDER BY seq + 0`, nil, func(row Row) error {
		run := new(Run)
		if err := row.Scan(runStateFields(run)...); err != nil {
			return err
		}
		each(run)
		return nil
	})
}
