package store

// The types of the events that follow from a run's row, and are not stored.
const (
	EventCreated     = "run.created"
	EventStarted     = "run.started"
	EventDispatching = "run.dispatch.pending"
	EventCompleted   = "run.completed"
	EventFailed      = "run.failed"
	EventCanceled    = "run.canceled"
)

// CreatedSequence numbers a run's first event.
const CreatedSequence = 1

// StartedEvent returns the type of the event that marks a run's first attempt.
func StartedEvent(mode string) string {
	if mode == ModeRuntime {
		return EventDispatching
	}
	return EventStarted
}

var lastEvents = map[string]string{Success: EventCompleted, Failed: EventFailed, TimedOut: EventFailed, Canceled: EventCanceled}

// LastEvent returns the type of an ended run's last event.
func (e *Ending) LastEvent() string { return lastEvents[e.Status] }

func (p *Progress) started(mode string) Event {
	return Event{Sequence: p.StartedSequence, Type: StartedEvent(mode), CreatedAt: p.StartedAt}
}

// milestones lists, without their payloads, the events so far that follow from the row.
func (r *Run) milestones() []Event {
	events := []Event{{Sequence: CreatedSequence, Type: EventCreated, CreatedAt: r.CreatedAt}}
	if r.StartedSequence > 0 {
		events = append(events, r.started(r.Mode))
	}
	if r.Ended() {
		events = append(events, Event{Sequence: r.LastSequence + 1, Type: r.LastEvent(), CreatedAt: r.FinishedAt})
	}
	return events
}
