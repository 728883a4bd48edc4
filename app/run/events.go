package run

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// The types of event. An HTTP agent may send only the first three.
const (
	EventMessage  = "run.message.delta"
	EventArtifact = "run.artifact.delta"
	EventStatus   = "run.status.changed"

	EventCreated        = store.EventCreated
	EventStarted        = store.EventStarted
	EventDispatching    = store.EventDispatching
	EventNoWorker       = "run.dispatch.waiting_runtime"
	EventChildCreated   = "run.child.created"
	EventChildCompleted = "run.child.completed"
	EventRetry          = "run.retry.scheduled"
	EventCompleted      = store.EventCompleted
	EventFailed         = store.EventFailed
	EventCanceled       = store.EventCanceled
)

const createdSequence = store.CreatedSequence

// IsTerminalEvent reports whether an event of this type is the last of its run.
func IsTerminalEvent(eventType string) bool {
	return eventType == EventCompleted || eventType == EventFailed || eventType == EventCanceled
}

// IsReservedEvent reports whether only the server may add events of this type, as readers act on them.
func IsReservedEvent(eventType string) bool {
	return IsTerminalEvent(eventType) || eventType == EventRetry || eventType == EventModelCalled || eventType == EventDefinition ||
		strings.HasPrefix(eventType, "run.stream.") || strings.HasPrefix(eventType, "run.approval.")
}

// EventPage is a stretch of a run's log.
type EventPage struct {
	// Run is the run as it stood when the page was read, without its request.
	Run    *store.Run
	Events []store.Event
	// Latest numbers the run's last event so far.
	Latest int
	// Complete means that the run has ended, and nothing follows this page.
	Complete bool
}

// Events reads up to limit events of one of the caller's runs, numbered above after.
func (e *Engine) Events(ctx context.Context, p *access.Principal, id store.ID, after, limit int) (*EventPage, error) {
	run, err := e.own(ctx, p, access.RunsRead, id, e.db.RunState)
	if err != nil {
		return nil, err
	}
	return e.eventPage(ctx, run, after, limit)
}

func (e *Engine) eventPage(ctx context.Context, run *store.Run, after, limit int) (*EventPage, error) {
	page := &EventPage{Run: run, Latest: run.LastSequence}
	if run.Ended() {
		page.Latest++
	}
	after = min(after, page.Latest)
	through := min(after+limit, page.Latest)

	var stored []store.Event
	if hasStoredEvents(run) && after < run.LastSequence {
		var err error
		if stored, err = e.db.Events(ctx, run.ID, after, through); err != nil {
			return nil, err
		}
	}
	for sequence := after + 1; sequence <= through; sequence++ {
		event, derived := lifecycleEvent(run, sequence)
		if !derived {
			if len(stored) == 0 {
				break // the page is large enough
			}
			event, stored = stored[0], stored[1:]
		}
		page.Events = append(page.Events, event)
	}
	page.Complete = run.Ended() && after+len(page.Events) == page.Latest
	return page, nil
}

// Event reads one event of a run that the caller has already been given.
func (e *Engine) Event(ctx context.Context, run *store.Run, sequence int) (store.Event, error) {
	page, err := e.eventPage(ctx, run, sequence-1, 1)
	if err != nil || len(page.Events) == 0 {
		return store.Event{}, cmp.Or(err, store.ErrNotFound)
	}
	return page.Events[0], nil
}

func hasStoredEvents(run *store.Run) bool {
	return run.LastSequence > createdSequence+min(run.StartedSequence, 1)
}

// lifecycleEvent derives the events that follow from the run's row. Storing none of them
// saves most runs every event write, and makes a run's end and its last event one change.
func lifecycleEvent(run *store.Run, sequence int) (store.Event, bool) {
	var fields struct {
		AgentID        store.ID       `json:"agent_id,omitzero"`
		Status         string         `json:"status"`
		Context        *PublicContext `json:"a2a_context,omitzero"`
		ReplayOf       store.ID       `json:"replay_of_run_id,omitzero"`
		CallerAgentID  store.ID       `json:"caller_agent_id,omitzero"`
		ConnectionMode string         `json:"connection_mode,omitzero"`
		Transport      string         `json:"transport,omitzero"`
		TaskState      string         `json:"task_state,omitzero"`
		Terminal       bool           `json:"terminal,omitzero"`
		Classification string         `json:"classification,omitzero"`
		ResultID       store.ID       `json:"result_id,omitzero"`
		CancellationID store.ID       `json:"cancellation_id,omitzero"`
		DurationMS     *int64         `json:"duration_ms,omitzero"`
		Output         jsontext.Value `json:"output,omitzero"`
		ErrorCode      string         `json:"error_code,omitzero"`
		ErrorMessage   string         `json:"error_message,omitzero"`
	}
	event := store.Event{Sequence: sequence}
	switch sequence {
	case createdSequence:
		event.Type, event.CreatedAt = EventCreated, run.CreatedAt
		fields.AgentID, fields.Status, fields.ReplayOf = run.AgentID, store.Running, run.ReplayOf
		if context := ContextOf(run); context != nil {
			fields.Context, fields.CallerAgentID = &context.PublicContext, context.CallerAgentID
		}
	case run.StartedSequence:
		event.Type, event.CreatedAt = store.StartedEvent(run.Mode), run.StartedAt
		fields.AgentID, fields.Status, fields.ConnectionMode, fields.Transport = run.AgentID, store.Running, run.Mode, run.Mode
		switch run.Mode {
		case agent.DefaultMode:
			fields.Transport = "http_endpoint"
		case store.ModeRuntime:
			fields.Transport = ""
		}
	case run.LastSequence + 1:
		event.Type, event.CreatedAt = TerminalEvent(run), run.FinishedAt
		fields.Status, fields.Terminal, fields.DurationMS = run.Status, true, &run.DurationMS
		fields.TaskState = DeclaredState(run.Output) // an event never changes, as the run's own may
		fields.Output, fields.ErrorCode, fields.ErrorMessage = run.Output, run.ErrorCode, run.ErrorMessage
		if fields.Classification, fields.ResultID = Classification(run), run.ResultID; run.Status == store.Canceled {
			fields.CancellationID = CancellationID(run.ID)
		}
	default:
		return event, false
	}
	event.Payload = payload.Encode(&fields)
	return event, true
}

// TerminalEvent returns the type of an ended run's last event.
func TerminalEvent(run *store.Run) string { return run.LastEvent() }

// Classification is the worker protocol's word for how a run, or its latest attempt, ended.
func Classification(run *store.Run) string {
	switch {
	case !run.Ended():
		return "retryable_failure"
	case run.Dispatch == store.DeadLetter:
		return store.DeadLetter
	case run.Status == store.Failed:
		return "non_retryable_failure"
	default:
		return run.Status
	}
}

// Paused reports whether nothing follows this page until an approval is answered.
func (p *EventPage) Paused() bool {
	return p.Run.Paused() && (len(p.Events) == 0 || p.Events[len(p.Events)-1].Sequence == p.Latest)
}

const followPageSize = 500

// Follow passes a run's events to send, from those above after through the last. The
// first page comes at once, and an empty one after each keepAlive of silence. It
// holds nothing in the database while send runs, so a slow reader harms only itself.
func (e *Engine) Follow(ctx context.Context, p *access.Principal, id store.ID, after int, keepAlive time.Duration, send func(*EventPage) error) error {
	return e.follow(ctx, id, after, keepAlive, send, func() (*store.Run, error) { return e.own(ctx, p, access.RunsRead, id, e.db.RunState) })
}

// Watch is Follow for a run that the caller has already been given.
func (e *Engine) Watch(ctx context.Context, run *store.Run, after int, keepAlive time.Duration, send func(*EventPage) error) error {
	return e.follow(ctx, run.ID, after, keepAlive, send, func() (*store.Run, error) { return e.db.RunState(ctx, run.ID) })
}

func (e *Engine) follow(ctx context.Context, id store.ID, after int, keepAlive time.Duration, send func(*EventPage) error, read func() (*store.Run, error)) error {
	changed, cancel := store.Listen(e.db.Bus(), store.RunChanged(id))
	defer cancel()
	silence := e.clock.NewTimer(keepAlive)
	defer silence.Stop()

	for mustSend, stopped := true, false; ; {
		run, err := read()
		if err != nil {
			return err
		}
		page, err := e.eventPage(ctx, run, after, followPageSize)
		if err != nil {
			return err
		}
		if mustSend || len(page.Events) > 0 {
			silence.Reset(keepAlive)
			if err := send(page); err != nil {
				return err
			}
		}
		mustSend = false
		switch after += len(page.Events); {
		case page.Complete:
			return nil
		case after < page.Latest:
			continue
		case stopped:
			return streamStopped()
		}
		select {
		case <-changed:
		case <-silence.Chan():
			mustSend = true
		case <-e.stopped:
			stopped = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func streamStopped() error {
	return fault.Unavailable.New("the server is shutting down; resume the stream once it is back")
}

// EachStoredEvent visits the events that the agent sent, and those that mark retries, as far as run has them.
func (e *Engine) EachStoredEvent(ctx context.Context, run *store.Run, visit func(store.Event)) error {
	for after := createdSequence; hasStoredEvents(run) && after < run.LastSequence; {
		events, err := e.db.Events(ctx, run.ID, after, run.LastSequence)
		if err != nil || len(events) == 0 {
			return err
		}
		for _, event := range events {
			visit(event)
		}
		after = events[len(events)-1].Sequence
	}
	return nil
}
