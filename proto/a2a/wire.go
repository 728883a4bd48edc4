// Package a2a is the Agent2Agent protocol, both ways: Server makes every agent an A2A agent,
// and Connector makes an A2A agent one of ours.
package a2a

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
)

// The library decodes data and metadata through float64, which rounds large integers. So whatever
// can hold them is read here, in the form of either version, and they stay as jsontext.Value.

// anySpelling takes snake_case names too, as protobuf's JSON does.
var anySpelling = json.JoinOptions(payload.Lenient, json.MatchCaseInsensitiveNames(true))

func decode(raw jsontext.Value, into any) error {
	if raw == nil {
		return nil
	}
	return payload.Decode(raw, into, anySpelling)
}

// A part, or a member of metadata, takes far more room than in its JSON. So there are bounds on the
// parts of one list, and on the parts and the members of all that one reader reads.
const (
	maxParts                     = 1000
	maxReadParts, maxReadMembers = 50_000, 10_000
)

// reader reads one request, one reply or one output. What is past its bounds stays as JSON, so nothing is lost.
type reader struct{ parts, members int }

// hasMoreItems reports whether a list is longer than limit.
func hasMoreItems(list jsontext.Value, limit int) bool {
	for range payload.Elements(list) {
		if limit--; limit < 0 {
			return true
		}
	}
	return false
}

func (r *reader) metadata(object *payload.Object) map[string]any {
	if object == nil || len(*object) == 0 {
		return nil
	}
	if r.members += len(*object); r.members > maxReadMembers {
		return map[string]any{"metadata": payload.Encode(object)}
	}
	metadata := make(map[string]any, len(*object))
	for _, member := range *object {
		metadata[member.Name] = member.Value
	}
	return metadata
}

type wirePart struct {
	Text *string        `json:"text"`
	Data jsontext.Value `json:"data"`
	// Version 1.0 has these on the part. Version 0.3 has those of File.
	Raw       *string `json:"raw"`
	URL       string  `json:"url"`
	Filename  string  `json:"filename"`
	MediaType string  `json:"mediaType"`
	File      struct {
		Bytes    *string `json:"bytes"`
		URI      string  `json:"uri"`
		Name     string  `json:"name"`
		MimeType string  `json:"mimeType"`
	} `json:"file"`
	Metadata *payload.Object `json:"metadata"`
}

func (r *reader) part(w *wirePart) (*a2a.Part, error) {
	part := &a2a.Part{Filename: cmp.Or(w.Filename, w.File.Name), MediaType: cmp.Or(w.MediaType, w.File.MimeType), Metadata: r.metadata(w.Metadata)}
	var contents []a2a.PartContent
	if encoded := cmp.Or(w.Raw, w.File.Bytes); encoded != nil {
		// Protobuf's JSON allows either alphabet, with or without padding.
		content, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(*encoded))
		if err != nil {
			return nil, errors.New("its file is not base64")
		}
		contents = append(contents, a2a.Raw(content))
	}
	if address := cmp.Or(w.URL, w.File.URI); address != "" {
		contents = append(contents, a2a.URL(address))
	}
	// Some encoders write the members that are not in use as null, or empty.
	if !payload.Absent(w.Data) || w.Data != nil && w.Text == nil && len(contents) == 0 {
		contents = append(contents, a2a.Data{Value: w.Data})
	}
	if w.Text != nil && (*w.Text != "" || len(contents) == 0) {
		contents = append(contents, a2a.Text(*w.Text))
	}
	if len(contents) != 1 {
		return nil, errors.New("it must have exactly one of text, data, raw and url")
	}
	part.Content = contents[0]
	return part, nil
}

func (r *reader) strictParts(wire []wirePart) (parts a2a.ContentParts, err error) {
	parts = make(a2a.ContentParts, len(wire))
	for i := range wire {
		if parts[i], err = r.part(&wire[i]); err != nil {
			return nil, fmt.Errorf("part %d: %w", i+1, err)
		}
	}
	return parts, nil
}

// anyParts reads an agent's list of parts. What is not a part is passed on as data.
func (r *reader) anyParts(list jsontext.Value) (parts a2a.ContentParts) {
	const tailParts = 2
	room := max(tailParts, min(maxParts, maxReadParts-r.parts))
	if hasMoreItems(list, room) {
		room -= tailParts
	}
	// Past the room, text is joined, as it may be a long answer in chunks. From the first other part on, the rest is data.
	var text, rest []byte
	for item := range payload.Elements(list) {
		if len(parts) < room {
			parts = append(parts, r.anyPart(item))
			continue
		}
		if rest == nil {
			if chunk, isText := r.anyPart(item).Content.(a2a.Text); isText {
				text = append(text, chunk...)
				continue
			}
		}
		rest = append(append(rest, ','), item...)
	}
	if parts = append(parts, textParts(string(text))...); rest != nil {
		rest[0] = '['
		parts = append(parts, a2a.NewDataPart(jsontext.Value(append(rest, ']'))))
	}
	r.parts += len(parts)
	return parts
}

func (r *reader) anyPart(item jsontext.Value) *a2a.Part {
	if text, isText := payload.String(item); isText {
		return a2a.NewTextPart(text)
	}
	var wire wirePart
	if payload.IsObject(item) && decode(item, &wire) == nil {
		if part, err := r.part(&wire); err == nil {
			return part
		}
	}
	return a2a.NewDataPart(item)
}

type wireMessage struct {
	ID             string          `json:"messageId"`
	ContextID      string          `json:"contextId"`
	TaskID         a2a.TaskID      `json:"taskId"`
	Role           string          `json:"role"`
	Parts          jsontext.Value  `json:"parts"`
	Metadata       *payload.Object `json:"metadata"`
	Extensions     []string        `json:"extensions"`
	ReferenceTasks []a2a.TaskID    `json:"referenceTaskIds"`
}

var roles = map[string]a2a.MessageRole{"user": a2a.MessageRoleUser, "agent": a2a.MessageRoleAgent}

func (r *reader) message(w *wireMessage, parts a2a.ContentParts) *a2a.Message {
	return &a2a.Message{
		ID: w.ID, ContextID: w.ContextID, TaskID: w.TaskID, Role: roles[strings.TrimPrefix(strings.ToLower(w.Role), "role_")],
		Parts: parts, Metadata: r.metadata(w.Metadata), Extensions: w.Extensions, ReferenceTasks: w.ReferenceTasks,
	}
}

// anyMessage reads a message that has been stored, or that an agent gave, which may be just a string. It may have no parts.
func (r *reader) anyMessage(raw jsontext.Value) *a2a.Message {
	var wire wireMessage
	if text, isText := payload.String(raw); isText {
		return r.message(&wire, a2a.ContentParts{a2a.NewTextPart(text)})
	}
	_ = decode(raw, &wire) // what came before a member of the wrong type stands
	return r.message(&wire, r.anyParts(wire.Parts))
}

// anyArtifact reads an agent's artifact. It may have no id, and no parts.
func (r *reader) anyArtifact(raw jsontext.Value) *a2a.Artifact {
	var wire struct {
		ID          a2a.ArtifactID  `json:"artifactId"`
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parts       jsontext.Value  `json:"parts"`
		Metadata    *payload.Object `json:"metadata"`
		Extensions  []string        `json:"extensions"`
	}
	_ = decode(raw, &wire) // as above
	return &a2a.Artifact{
		ID: wire.ID, Name: wire.Name, Description: wire.Description, Parts: r.anyParts(wire.Parts), Metadata: r.metadata(wire.Metadata), Extensions: wire.Extensions,
	}
}

const statePrefix = "TASK_STATE_"

// wireState spells one of the store's task states as version 1.0 does.
func wireState(state string) a2a.TaskState {
	return a2a.TaskState(statePrefix + strings.ToUpper(state))
}

func storedState(state a2a.TaskState) string { return run.ParseTaskState(string(state)) }
