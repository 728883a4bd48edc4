// Package audit keeps the trail of what hosted agents did, and of what was done to accounts, credentials and agents.
// It holds names, digests, counts and codes, and no secret or anything that was said in a run.
package audit

import (
	"cmp"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/deployment"
	"patchbay/app/payload"
	"patchbay/store"
)

// The kinds of lifecycle. An event's type is its kind, a dot, and its phase.
const (
	Run        = "run"
	ModelCall  = "llm.call"
	ToolCall   = "tool.call"
	Delegation = "agent.delegation"
)

// The phases. A lifecycle is suspended when its run stops to wait for an approval, and a new one carries on its work.
const (
	started   = "started"
	completed = "completed"
	failed    = "failed"
	suspended = "suspended"
)

var statusOfPhase = map[string]string{started: "running", completed: "succeeded", failed: failed, suspended: suspended}

// CodeInterrupted ends a lifecycle that a stop of the server cut short.
const CodeInterrupted = "runtime_interrupted"

// Details are what an event says beyond who, when and what type.
type Details struct {
	RootRunID  store.ID            `json:"root_run_id,omitzero"`
	ThreadID   string              `json:"thread_id,omitzero"`
	EndUser    string              `json:"end_user,omitzero"`
	Protocol   string              `json:"protocol,omitzero"`
	TraceID    string              `json:"trace_id,omitzero"`
	Definition deployment.Identity `json:"definition,omitzero"`
	Agent      deployment.Identity `json:"agent,omitzero"`

	Status     string `json:"status,omitzero"`
	DurationMS *int64 `json:"duration_ms,omitzero"`
	ErrorCode  string `json:"error_code,omitzero"`

	Model      string   `json:"model,omitzero"`
	Provider   string   `json:"provider,omitzero"`
	ToolCallID store.ID `json:"tool_call_id,omitzero"`
	ToolName   string   `json:"tool_name,omitzero"`
	Caller     string   `json:"caller,omitzero"`
	Target     string   `json:"target,omitzero"`
	Depth      int      `json:"depth,omitzero"`

	Payload Facts `json:"payload,omitzero"`

	// These are an Action's.
	Via       string         `json:"via,omitzero"`
	TokenID   store.ID       `json:"token_id,omitzero"`
	SubjectID store.ID       `json:"subject_id,omitzero"`
	Changes   jsontext.Value `json:"changes,omitzero"`
}

// Facts are the details that depend on an event's kind.
type Facts struct {
	PromptVersion    string   `json:"prompt_version,omitzero"`
	PromptTokens     int64    `json:"prompt_tokens,omitzero"`
	CompletionTokens int64    `json:"completion_tokens,omitzero"`
	ThoughtTokens    int64    `json:"thought_tokens,omitzero"`
	TotalTokens      int64    `json:"total_tokens,omitzero"`
	MCPServer        string   `json:"mcp_server,omitzero"`
	InputDigest      string   `json:"input_digest,omitzero"`
	InputBytes       int      `json:"input_bytes,omitzero"`
	OutputDigest     string   `json:"output_digest,omitzero"`
	OutputBytes      int      `json:"output_bytes,omitzero"`
	AgentPath        string   `json:"agent_path,omitzero"`
	SkillsDigest     string   `json:"skills_digest,omitzero"`
	ApprovalID       store.ID `json:"approval_id,omitzero"`
	Recovery         string   `json:"recovery,omitzero"`
	OriginalEventID  string   `json:"original_event_id,omitzero"`
}

// Log is the whole trail.
type Log struct {
	Store *store.Store
	Clock clockwork.Clock
}

// Trail gathers the events of one run, so that they share commits. It is safe for concurrent use.
type Trail struct {
	log *Log
	// of has the run's ids.
	of store.AuditEvent

	writing sync.Mutex // held during a commit, to keep the order
	opened  bool
	flushes sync.WaitGroup

	mu      sync.Mutex
	pending []*store.AuditEvent
	open    []*Lifecycle
}

// Trail returns that of a run. Its caller owes a Close.
func (l *Log) Trail(run, user, agent store.ID) *Trail {
	return &Trail{log: l, of: store.AuditEvent{RunID: run, UserID: user, AgentID: agent}}
}

// Lifecycle is a piece of work that has started.
type Lifecycle struct {
	// Details are what its end adds to its start.
	Details
	trail *Trail
	id    store.ID
	kind  string
	began store.Time
}

func (t *Trail) add(lifecycle store.ID, eventType string, at store.Time, details *Details) {
	event := t.of
	event.Lifecycle, event.Type, event.CreatedAt, event.Details = lifecycle, eventType, at, payload.Encode(details)
	t.pending = append(t.pending, &event)
}

// AskApproval starts the lifecycle of the approval in the details. The store ends it, in the commit of its answer.
func (t *Trail) AskApproval(details Details) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(details.Payload.ApprovalID, "approval.requested", store.At(t.log.Clock.Now()), &details)
}

// Start opens a lifecycle.
func (t *Trail) Start(kind string, details Details) *Lifecycle {
	l := &Lifecycle{trail: t, id: store.NewID(), kind: kind, began: store.At(t.log.Clock.Now())}
	details.Status = statusOfPhase[started]
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open = append(t.open, l)
	t.add(l.id, kind+"."+started, l.began, &details)
	return l
}

// End closes the lifecycle: as failed if there is an error code, and otherwise as completed.
func (l *Lifecycle) End(errorCode string) {
	l.trail.mu.Lock()
	defer l.trail.mu.Unlock()
	if l.ErrorCode = errorCode; errorCode == "" {
		l.end(completed)
	} else {
		l.end(failed)
	}
}

func (l *Lifecycle) end(phase string) {
	t, now := l.trail, store.At(l.trail.log.Clock.Now())
	t.open = slices.DeleteFunc(t.open, func(other *Lifecycle) bool { return other == l })
	l.Status, l.DurationMS = statusOfPhase[phase], new(max(now.Std().Sub(l.began.Std()).Milliseconds(), 0)) // the clock may have been put back
	t.add(l.id, l.kind+"."+phase, now, &l.Details)
}

// Flush returns once every event so far is on disk. After an error they are kept for the next.
func (t *Trail) Flush() error { return t.flush(false) }

// FlushSoon is Flush without the wait.
func (t *Trail) FlushSoon() { t.flushes.Go(func() { _ = t.Flush() }) }

func (t *Trail) flush(last bool) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	t.mu.Lock()
	events := slices.Clip(t.pending)
	t.mu.Unlock()
	mark := store.AuditUnchanged
	switch {
	case last:
		mark = store.AuditCloses
	case len(events) == 0:
		return nil
	case !t.opened:
		mark = store.AuditOpens
	}
	if err := t.log.Store.AppendAudit(t.of.RunID, events, mark); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.opened, t.pending = true, t.pending[len(events):]
	return nil
}

var codeOfUnfinished = map[string]string{Delegation: "agent_delegation_failed", ToolCall: "tool_execution_interrupted"}

// Close ends what is still open, innermost first, and writes the rest. The run ends with the error code, if there is one.
func (t *Trail) Close(errorCode string) error {
	return t.close(func(l *Lifecycle) string {
		if l.ErrorCode = errorCode; errorCode == "" {
			return completed
		}
		l.ErrorCode = cmp.Or(codeOfUnfinished[l.kind], errorCode)
		return failed
	})
}

// Suspend is Close for a run that will go on.
func (t *Trail) Suspend() error { return t.close(func(*Lifecycle) string { return suspended }) }

func (t *Trail) close(phaseOf func(*Lifecycle) string) error {
	t.mu.Lock()
	for len(t.open) > 0 {
		innermost := t.open[len(t.open)-1]
		innermost.end(phaseOf(innermost))
	}
	t.mu.Unlock()
	t.flushes.Wait()
	return t.flush(true)
}
