package agui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/fault"
	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

const (
	maxIDBytes  = 128
	maxMessages = 5000
	maxTools    = 128
)

// input is a RunAgentInput.
type input struct {
	ThreadID string         `json:"threadId"`
	RunID    string         `json:"runId"`
	ParentID string         `json:"parentRunId"`
	Messages jsontext.Value `json:"messages"`
	Tools    jsontext.Value `json:"tools"`
	Context  jsontext.Value `json:"context"`
	State    jsontext.Value `json:"state"`
	Props    jsontext.Value `json:"forwardedProps"`
	Resume   []resumeEntry  `json:"resume"`

	// sent is what the agent is told of it, and client the same, read.
	sent   jsontext.Value
	client hosted.ClientInput
}

type resumeEntry struct {
	InterruptID string         `json:"interruptId"`
	Status      string         `json:"status"`
	Payload     jsontext.Value `json:"payload"`
}

// The codes of a refusal, as liki-agent-runtime has them.
const (
	codeBadRequest = "invalid_agui_request"
	codeBadMessage = "invalid_agui_message"
	codeRunIDTaken = "run_id_conflict"
)

func badMessage(format string, args ...any) error {
	return fault.Invalid.New(format, args...).WithCode(codeBadMessage, nil)
}

// CheckID holds an id to the form that liki-agent-runtime allows.
func CheckID(name, id string) error {
	if len(id) > maxIDBytes || !run.IsKey(id) {
		return badMessage("%s must be 1 to %d printable ASCII characters", name, maxIDBytes)
	}
	return nil
}

func readInput(body []byte) (*input, error) {
	in := &input{}
	err := payload.Decode(body, in)
	if err == nil {
		in.sent = payload.Encode(slices.DeleteFunc(payload.Object{
			{Name: "messages", Value: in.Messages}, {Name: "tools", Value: in.Tools}, {Name: "context", Value: in.Context},
			{Name: "state", Value: in.State}, {Name: "forwardedProps", Value: in.Props},
		}, func(m payload.Member) bool { return payload.Absent(m.Value) }))
		err = cmp.Or(checkLength("messages", in.Messages, maxMessages), checkLength("tools", in.Tools, maxTools))
	}
	if err == nil {
		err = payload.Decode(in.sent, &in.client)
	}
	if err != nil {
		return nil, fault.BadRequest.New("the body is not a RunAgentInput: %v", err).WithCode(codeBadRequest, nil)
	}
	in.ThreadID, in.RunID = cmp.Or(strings.TrimSpace(in.ThreadID), store.NewID().String()), cmp.Or(strings.TrimSpace(in.RunID), store.NewID().String())
	for i, m := range in.client.Messages {
		if err := fault.OneOf(fmt.Sprintf("messages.%d.role", i), m.Role, "user", "assistant", "tool", "system", "developer", "reasoning", "activity"); err != nil {
			return nil, badMessage("%v", err)
		}
	}
	return in, cmp.Or(CheckID("threadId", in.ThreadID), CheckID("runId", in.RunID))
}

func checkLength(name string, list jsontext.Value, most int) error {
	return fault.Count(name, payload.CountElements(list), most)
}

// checkOnlyText keeps a model from answering about an image that it was never shown.
func (in *input) checkOnlyText() error {
	for i, m := range in.client.Messages {
		for part := range payload.Elements(m.Content) {
			if kind := payload.Open(part).FirstText("type"); kind != "text" {
				return badMessage("messages.%d has a part of type %.40q, and a hosted agent takes only text", i, kind)
			}
		}
	}
	return nil
}

// runInput is what is new in the conversation: the user's message, or the results of the client's tools.
// A model is shown only the messages, so for one of those no other input can take their place.
func (in *input) runInput(forModel bool) (jsontext.Value, error) {
	if given := payload.Open(in.Props).Get("input"); payload.IsObject(given) && !forModel {
		return given, nil
	}
	var results []map[string]string
	for _, m := range slices.Backward(in.client.Messages) {
		switch text := hosted.ContentText(m.Content); {
		case m.Subagent != "":
		case m.Role == hosted.RoleTool:
			results = append(results, map[string]string{"id": unalias(m.CallID), "content": cmp.Or(text, m.Error)})
		case results != nil:
			slices.Reverse(results)
			return payload.Encode(map[string]any{"tool_results": results}), nil
		case m.Role == hosted.RoleUser && strings.TrimSpace(text) != "":
			return payload.Text(text), nil
		case m.Role == hosted.RoleUser, m.Role == hosted.RoleAssistant:
			return nil, errNoMessage
		}
	}
	return nil, errNoMessage
}

var errNoMessage = badMessage("messages must end with a user's message that has text, or with a tool's result")

// consent reads the answer to an approval. Only a plain yes is one.
func (e resumeEntry) consent() (run.Consent, error) {
	fields := payload.Open(e.Payload)
	consent, answer := run.Consent{Reason: fields.FirstText("reason")}, e.Payload
	if fields != nil {
		answer = fields.Get("approved")
	}
	text, _ := payload.String(answer)
	approves, isAnswer := run.ParseConsent(text)
	switch {
	case e.Status == statusCancelled, answer.Kind() == 'f':
	case !payload.Absent(fields.Get("editedArgs")):
		return consent, badMessage("the arguments of a call cannot be edited; deny %s, and give a reason", e.InterruptID)
	case answer.Kind() == 't', isAnswer:
		consent.Approves = approves || answer.Kind() == 't'
	default:
		return consent, badMessage(`the payload that resolves %s must be {"approved": true} or {"approved": false}`, e.InterruptID)
	}
	return consent, fault.Length("reason", consent.Reason, 0, run.MaxReason)
}
