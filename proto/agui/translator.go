package agui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/a2a"
	"patchbay/proto/route"
	"patchbay/store"
)

// translator makes a run's events into a stream that the stock client accepts, whatever their order:
// a worker can send any.
type translator struct {
	*exchange
	stream *route.Stream
	// muted is set while it reads what an earlier stream showed, up to the first answer among resumes.
	muted   bool
	resumes map[store.ID]run.Consent

	run *store.Run
	// at is the event being translated.
	at         store.Event
	ids        int
	own        speaker
	subagents  []*speaker
	retries    int
	earlier    map[string]bool // the ids of calls and sub-agents that the client already holds
	used       map[usedID]bool
	approvals  []run.ApprovalEvent // those that are open
	openCalls  map[string]*speaker
	usage      []*usage
	definition jsontext.Value
}

// usedID has a kind, as a sub-agent may share its id with the call that started it.
type usedID struct{ kind, id string }

// speaker is the run's own agent, or a sub-agent that has not finished.
type speaker struct {
	// announcement started it.
	announcement event
	// message is the id of what it is saying, and that its tool calls join. It is open while text may be added.
	message string
	isOpen  bool
	// said is the text of all its messages.
	said strings.Builder
}

func (s *speaker) id() string { return s.announcement.Subagent }

func newTranslator(stream *route.Stream, x *exchange) *translator {
	t := &translator{exchange: x, stream: stream, earlier: map[string]bool{}, used: map[usedID]bool{}, openCalls: map[string]*speaker{}}
	for _, m := range x.client.Messages {
		t.earlier[m.Subagent] = true
		for _, c := range m.ToolCalls {
			t.earlier[c.ID] = true
		}
	}
	return t
}

func (t *translator) send(e event) {
	if !t.muted {
		e.Timestamp = int64(t.at.CreatedAt) / 1000
		t.stream.Add("", "", &e)
	}
}

// newID gives a replay of the run the same ids.
func (t *translator) newID() string {
	t.ids++
	return t.run.ID.Derive("ag-ui", t.ids).String()
}

func (t *translator) start(started *run.Run) {
	t.run = started.Run
	t.stream.Add("", "", &event{
		Type: "RUN_STARTED", ThreadID: t.ThreadID, RunID: t.RunID, ParentRunID: t.ParentID, ProtocolVersion: "1.0",
		Metadata: map[string]any{"run_id": started.ID},
	})
}

// unmute takes up the sub-agents that the earlier stream suspended.
func (t *translator) unmute() {
	if t.muted {
		t.endMessages()
		t.muted, t.usage = false, nil
		for _, s := range t.subagents {
			t.send(s.announcement)
		}
	}
}

// speakerOf returns nil for a sub-agent that is not open.
func (t *translator) speakerOf(id string) *speaker {
	if i := slices.IndexFunc(t.subagents, func(s *speaker) bool { return s.id() == id }); i >= 0 {
		return t.subagents[i]
	}
	if id == "" {
		return &t.own
	}
	return nil
}

func (t *translator) translate(e store.Event, of *store.Run) {
	t.at, t.run = e, of
	fields := payload.Open(e.Payload)
	switch e.Type {
	case run.EventMessage:
		t.say(&t.own, run.EventText(e))
	case run.EventToolCalled, run.EventToolReturned, run.EventSubagentStarted, run.EventSubagentDelta, run.EventSubagentFinished:
		var activity run.Activity
		if json.Unmarshal(e.Payload, &activity, payload.Lenient) == nil {
			for _, id := range []*string{&activity.CallID, &activity.SubagentID, &activity.ParentSubagentID} {
				*id = t.alias(*id)
			}
			t.translateActivity(e.Type, &activity)
		}
	case run.EventChildCreated:
		t.startSubagent(&run.Activity{SubagentID: fields.FirstText("child_run_id"), Name: t.agentName(fields.FirstText("target_agent_id")), Description: fields.FirstText("reason")})
	case run.EventChildCompleted:
		end := event{Type: "SUBAGENT_FINISHED"}
		if status := fields.FirstText("status"); status != store.Success {
			end = event{Type: "SUBAGENT_ERROR", Message: "its run ended as " + status}
		}
		t.endSubagent(fields.FirstText("child_run_id"), end)
	case run.EventDefinition:
		t.definition = e.Payload
	case run.EventModelCalled:
		t.count(e.Payload)
	case run.EventApprovalRequested, run.EventApprovalResolved:
		t.noteApproval(e)
	case run.EventRetry:
		t.voidAttempt()
		t.send(event{Type: "CUSTOM", Name: e.Type, Value: e.Payload})
	case run.EventCompleted, run.EventFailed, run.EventCanceled:
		t.finish()
	case run.EventCreated, run.EventStarted, run.EventDispatching:
	default:
		if text := run.EventText(e); e.Type == run.EventArtifact && of.Mode == a2a.Mode && text != "" { // only an A2A agent streams its answer so
			if !run.ReadArtifactDelta(fields).Append {
				t.endMessage(&t.own)
			}
			t.say(&t.own, text)
		} else {
			t.send(event{Type: "CUSTOM", Name: e.Type, Value: e.Payload})
		}
	}
}

func (t *translator) noteApproval(e store.Event) {
	var a run.ApprovalEvent
	_ = json.Unmarshal(e.Payload, &a, payload.Lenient) // only the server writes it
	if e.Type == run.EventApprovalRequested {
		t.endMessages()
		t.approvals = append(t.approvals, a)
		return
	}
	t.approvals = slices.DeleteFunc(t.approvals, func(open run.ApprovalEvent) bool { return open.ApprovalID == a.ApprovalID })
	if _, resumed := t.resumes[a.ApprovalID]; resumed {
		t.unmute()
	}
}

// voidAttempt puts the client's messages back as it sent them.
func (t *translator) voidAttempt() {
	t.endAll(event{Type: "SUBAGENT_ERROR", Message: "the attempt failed"})
	t.own = speaker{}
	t.retries++
	messages := t.Messages
	if payload.Absent(messages) {
		messages = jsontext.Value("[]")
	}
	t.send(event{Type: "MESSAGES_SNAPSHOT", Messages: messages})
}

// alias sets an agent's id apart from those of earlier turns, which the client would overwrite, and of earlier attempts.
func (t *translator) alias(id string) string {
	if id == "" || t.retries == 0 && !t.earlier[id] || t.run.Mode == store.ModeHosted { // those never repeat, and approvals name them
		return id
	}
	return id + "~" + t.run.ID.Derive("ag-ui/alias", t.retries).String()
}

// unalias gives an agent its own id back.
func unalias(id string) string {
	if mark := strings.LastIndexByte(id, '~'); mark > 0 {
		if _, isAlias := store.ParseID(id[mark+1:]); isAlias {
			return id[:mark]
		}
	}
	return id
}

func (t *translator) translateActivity(eventType string, a *run.Activity) {
	switch s := t.speakerOf(a.SubagentID); {
	case eventType == run.EventSubagentStarted:
		t.startSubagent(a)
	case eventType == run.EventToolReturned:
		t.returnCall(a)
	case s == nil:
	case eventType == run.EventToolCalled:
		t.call(s, a)
	case eventType == run.EventSubagentDelta:
		t.say(s, a.Delta)
	default:
		t.endSubagent(a.SubagentID, event{Type: "SUBAGENT_FINISHED"})
	}
}

func (t *translator) say(s *speaker, text string) {
	if text == "" {
		return
	}
	if !s.isOpen {
		s.message, s.isOpen = t.newID(), true
		t.send(event{Type: "TEXT_MESSAGE_START", Subagent: s.id(), MessageID: s.message, Role: "assistant"})
	}
	s.said.WriteString(text)
	t.send(event{Type: "TEXT_MESSAGE_CONTENT", Subagent: s.id(), MessageID: s.message, Delta: text})
}

func (t *translator) endMessage(s *speaker) {
	if s.isOpen {
		s.isOpen = false
		t.send(event{Type: "TEXT_MESSAGE_END", Subagent: s.id(), MessageID: s.message})
	}
}

func (t *translator) endMessages() {
	for _, s := range append([]*speaker{&t.own}, t.subagents...) {
		t.endMessage(s)
	}
}

// isNew reports whether an id can name something, and marks it as used.
func (t *translator) isNew(kind, id string) bool {
	defer func() { t.used[usedID{kind, id}] = true }()
	return id != "" && !t.used[usedID{kind, id}]
}

func (t *translator) call(s *speaker, a *run.Activity) {
	if a.Name == "" || !t.isNew("call", a.CallID) {
		return
	}
	if t.endMessage(s); s.message == "" {
		s.message = t.newID()
	}
	t.openCalls[a.CallID] = s
	t.send(event{Type: "TOOL_CALL_START", Subagent: s.id(), CallID: a.CallID, CallName: a.Name, ParentMessageID: s.message})
	t.send(event{Type: "TOOL_CALL_ARGS", Subagent: s.id(), CallID: a.CallID, Delta: cmp.Or(string(a.Arguments), "{}")})
	t.send(event{Type: "TOOL_CALL_END", Subagent: s.id(), CallID: a.CallID})
}

func (t *translator) returnCall(a *run.Activity) {
	s := t.openCalls[a.CallID]
	if delete(t.openCalls, a.CallID); s == nil || t.speakerOf(s.id()) == nil {
		return
	}
	t.endMessage(s)
	text, isText := payload.String(a.Result)
	if !isText {
		text = cmp.Or(string(a.Result), "null")
	}
	s.message = ""
	t.send(event{Type: "TOOL_CALL_RESULT", Subagent: s.id(), MessageID: t.newID(), CallID: a.CallID, Role: "tool", Content: &text})
}

func (t *translator) startSubagent(a *run.Activity) {
	if t.speakerOf(a.ParentSubagentID) == nil || !t.isNew("subagent", a.SubagentID) {
		return
	}
	s := &speaker{announcement: event{
		Type: "SUBAGENT_STARTED", Subagent: a.SubagentID, Name: cmp.Or(a.Name, "agent"), Description: a.Description,
		ParentSubagent: a.ParentSubagentID, ParentCallID: a.CallID,
	}}
	t.subagents = append(t.subagents, s)
	t.send(s.announcement)
}

func (t *translator) endSubagent(id string, end event) {
	if s := t.speakerOf(id); s != nil && id != "" {
		t.endMessage(s)
		t.subagents, end.Subagent = slices.DeleteFunc(t.subagents, func(other *speaker) bool { return other == s }), id
		t.send(end)
	}
}

func (t *translator) endAll(end event) {
	for t.endMessages(); len(t.subagents) > 0; {
		t.endSubagent(t.subagents[len(t.subagents)-1].id(), end)
	}
}

func (t *translator) count(encoded jsontext.Value) {
	var call run.ModelCall
	_ = json.Unmarshal(encoded, &call) // only the server writes it
	i := slices.IndexFunc(t.usage, func(u *usage) bool { return u.Model == call.Model })
	if i < 0 {
		i, t.usage = len(t.usage), append(t.usage, &usage{Provider: call.Provider, Model: call.Model})
	}
	u := t.usage[i]
	u.Input, u.Output, u.Total, u.Reasoning = u.Input+call.Input, u.Output+call.Output, u.Total+call.Total(), u.Reasoning+call.Reasoning
}
