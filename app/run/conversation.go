package run

import (
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/store"
)

// The most history that an agent is sent. The newest is kept.
const (
	maxHistoryRuns     = 50
	maxHistoryMessages = 120
	maxHistoryBytes    = 4 << 20
)

// Conversation is what an agent is told of earlier runs in the same context. It holds
// only this user's runs of this agent, so that no other agent's answers reach it.
type Conversation struct {
	ID                    string    `json:"id"`
	SessionKey            string    `json:"session_key"`
	ProtocolContextID     string    `json:"protocol_context_id"`
	RootContextID         string    `json:"root_context_id"`
	CurrentRunID          store.ID  `json:"current_run_id"`
	CurrentProtocolTaskID string    `json:"current_protocol_task_id"`
	History               []Message `json:"history_before_current,omitempty"`
	Truncated             bool      `json:"truncated"`
	Source                string    `json:"source"`

	// LastOutput is that of the run that this one replies to, or else of the latest that succeeded.
	LastOutput jsontext.Value `json:"-"`
}

func (e *Engine) conversation(ctx context.Context, run *store.Run, c *Context, maxBytes int) (*Conversation, error) {
	earlier, err := e.db.EarlierInContext(ctx, run, maxHistoryRuns+1)
	if err != nil {
		return nil, err
	}
	conversation := &Conversation{
		ID: c.RootContextID, SessionKey: c.RootContextID, ProtocolContextID: c.ProtocolContextID, RootContextID: c.RootContextID,
		CurrentRunID: run.ID, CurrentProtocolTaskID: c.ProtocolTaskID, Truncated: len(earlier) > maxHistoryRuns, Source: "core",
	}
	if !run.ReplyTo.IsZero() {
		asking, err := e.db.RunState(ctx, run.ReplyTo)
		if err != nil {
			return nil, err
		}
		conversation.LastOutput = asking.Output
	}
	size := 0
newestFirst:
	for _, id := range earlier[:min(len(earlier), maxHistoryRuns)] {
		past, err := e.db.Run(ctx, *id)
		if err != nil {
			return nil, err
		}
		if conversation.LastOutput == nil {
			conversation.LastOutput = past.Output
		}
		turn, err := e.turn(ctx, past)
		if err != nil {
			return nil, err
		}
		for _, message := range slices.Backward(turn) {
			if size += message.size(); size > maxBytes || len(conversation.History) == maxHistoryMessages {
				conversation.Truncated = true
				break newestFirst
			}
			conversation.History = append(conversation.History, message)
		}
	}
	slices.Reverse(conversation.History)
	return conversation, nil
}

// size is at least that of the message's JSON. Escaping can make text six times as long.
func (m Message) size() int { return len(m.Payload) + 6*len(m.Content) + 256 }

// turn returns a run's part in a history: its input, then its last attempt's deltas. The
// output stands in for those if there were none, if they only spell it out piece by piece, or if they are a model's remarks on the way to it.
func (e *Engine) turn(ctx context.Context, run *store.Run) ([]Message, error) {
	turn := []Message{newMessage(run, "user", 0, run.Input, run.CreatedAt)}
	whole := func() []Message { return append(turn, newMessage(run, "agent", 0, run.Output, run.FinishedAt)) }
	if run.Status == store.Success && run.Mode == store.ModeHosted {
		return whole(), nil
	}
	var deltas []store.Event
	var joined strings.Builder
	err := e.EachStoredEvent(ctx, run, func(event store.Event) {
		switch event.Type {
		case EventRetry:
			deltas = nil
			joined.Reset()
		case EventMessage:
			text, _ := DeltaText(payload.Open(event.Payload))
			joined.WriteString(text)
			deltas = append(deltas[max(0, len(deltas)-maxHistoryMessages):], event)
		}
	})

	answer := strings.TrimSpace(payload.Open(run.Output).FirstText(textMembers...))
	if run.Status == store.Success && (len(deltas) == 0 || answer != "" && answer == strings.TrimSpace(joined.String())) {
		return whole(), err
	}
	for _, delta := range deltas {
		turn = append(turn, newMessage(run, "agent", delta.Sequence, delta.Payload, delta.CreatedAt))
	}
	return turn, err
}
