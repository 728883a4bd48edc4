package run

import (
	"cmp"
	"context"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/payload"
	"patchbay/store"
)

const maxContent = 10_000

// Message is something said in a run. Messages are a view of its input and events.
type Message struct {
	ID            store.ID       `json:"id,omitzero"`
	RunID         store.ID       `json:"run_id"`
	EventSequence int            `json:"event_sequence,omitzero"`
	Role          string         `json:"role"`
	Content       string         `json:"content"`
	Payload       jsontext.Value `json:"payload"`
	CreatedAt     store.Time     `json:"created_at"`
}

var textMembers = []string{"text", "content", "message", "summary", "query", "prompt"}

// DeltaText returns the text of a delta, with its spaces, which matter when deltas are joined.
func DeltaText(delta payload.Object) (string, bool) {
	for _, name := range textMembers[:3] {
		if text, ok := payload.String(delta.Get(name)); ok {
			return text, true
		}
	}
	return "", false
}

// EventText returns what one of an agent's events says in words, if anything.
func EventText(event store.Event) string {
	fields := payload.Open(event.Payload)
	if event.Type != EventArtifact {
		text, _ := DeltaText(fields)
		return text
	}
	var text strings.Builder
	for part := range payload.Elements(partsOf(fields)) {
		piece, _ := payload.String(payload.Open(part).Get("text"))
		text.WriteString(piece)
	}
	return text.String()
}

// Answer returns an output less what it says about its task's state, which is for the server.
func Answer(output jsontext.Value) jsontext.Value {
	shape, rest := Shape(output)
	fields := payload.Open(shape)
	if said := fields.FirstText("status_message", "statusMessage"); said != "" && rest.Get("text") == nil {
		rest = rest.With("text", said)
	}
	if shape == nil || len(rest) == 0 || fields.Get("artifacts") != nil || fields.Get("artifact") != nil {
		return output
	}
	return payload.Encode(rest)
}

// PlainText returns the text of an input or output that has no more to say than that.
func PlainText(value jsontext.Value) (text string, isPlain bool) {
	members := payload.Open(Answer(value)).Without(SharedIDs()...)
	text, isPlain = payload.String(members.Get("text"))
	return text, isPlain && len(members.Without(MCPResultMember)) == 1
}

// MCPResultMember holds the whole result of an MCP tool that gave no object. If all of it is text, that is beside it.
const MCPResultMember = "mcp_result"

func newMessage(run *store.Run, role string, sequence int, said jsontext.Value, at store.Time) Message {
	object := payload.Open(said)
	content := object.FirstText(textMembers...)
	// A streamed space or line break is blank, but it is text and not data.
	if _, isText := DeltaText(object); content == "" && (!isText || sequence == 0) {
		content = string(payload.Encode(said))
	}
	return Message{
		RunID: run.ID, EventSequence: sequence, Role: role, Payload: said, CreatedAt: at,
		Content: payload.Clip(strings.TrimSpace(content), maxContent),
	}
}

// Messages lists what was said in one of the caller's runs, oldest first.
func (e *Engine) Messages(ctx context.Context, p *access.Principal, id store.ID) ([]Message, error) {
	run, err := e.own(ctx, p, access.RunsRead, id, e.db.Run)
	if err != nil {
		return nil, err
	}
	messages := []Message{newMessage(run, "user", 0, run.Input, run.CreatedAt)}
	err = e.EachStoredEvent(ctx, run, func(event store.Event) {
		if event.Type == EventMessage {
			messages = append(messages, newMessage(run, "agent", event.Sequence, event.Payload, event.CreatedAt))
		}
	})
	for i := range messages {
		messages[i].ID = id.Derive("message", cmp.Or(messages[i].EventSequence, createdSequence))
	}
	return messages, err
}
