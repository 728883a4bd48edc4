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

type wireMetadata map[string]jsontext.Value

func (m wireMetadata) read() map[string]any {
	if len(m) == 0 {
		return nil
	}
	metadata := make(map[string]any, len(m))
	for name, value := range m {
		metadata[name] = value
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
	Metadata wireMetadata `json:"metadata"`
}

func (w *wirePart) read() (*a2a.Part, error) {
	part := &a2a.Part{Filename: cmp.Or(w.Filename, w.File.Name), MediaType: cmp.Or(w.MediaType, w.File.MimeType), Metadata: w.Metadata.read()}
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

func readParts(wire []wirePart) (parts a2a.ContentParts, err error) {
	parts = make(a2a.ContentParts, len(wire))
	for i := range wire {
		if parts[i], err = wire[i].read(); err != nil {
			return nil, fmt.Errorf("part %d: %w", i+1, err)
		}
	}
	return parts, nil
}

// anyParts reads an agent's list of parts. What is not a part is passed on as data, so nothing is lost.
func anyParts(list jsontext.Value) (parts a2a.ContentParts) {
	for item := range payload.Elements(list) {
		var wire wirePart
		part := a2a.NewDataPart(item)
		if text, isText := payload.String(item); isText {
			part = a2a.NewTextPart(text)
		} else if decode(item, &wire) == nil {
			read, _ := wire.read()
			part = cmp.Or(read, part)
		}
		parts = append(parts, part)
	}
	return parts
}

// wireMessage has its parts in the form P.
type wireMessage[P any] struct {
	ID             string       `json:"messageId"`
	ContextID      string       `json:"contextId"`
	TaskID         a2a.TaskID   `json:"taskId"`
	Role           string       `json:"role"`
	Parts          P            `json:"parts"`
	Metadata       wireMetadata `json:"metadata"`
	Extensions     []string     `json:"extensions"`
	ReferenceTasks []a2a.TaskID `json:"referenceTaskIds"`
}

var roles = map[string]a2a.MessageRole{"user": a2a.MessageRoleUser, "agent": a2a.MessageRoleAgent}

func (w *wireMessage[P]) with(parts a2a.ContentParts) *a2a.Message {
	return &a2a.Message{
		ID: w.ID, ContextID: w.ContextID, TaskID: w.TaskID, Role: roles[strings.TrimPrefix(strings.ToLower(w.Role), "role_")],
		Parts: parts, Metadata: w.Metadata.read(), Extensions: w.Extensions, ReferenceTasks: w.ReferenceTasks,
	}
}

// anyMessage reads a message that has been stored, or that an agent gave, which may be just a string. It may have no parts.
func anyMessage(raw jsontext.Value) *a2a.Message {
	var wire wireMessage[jsontext.Value]
	if text, isText := payload.String(raw); isText {
		return wire.with(a2a.ContentParts{a2a.NewTextPart(text)})
	}
	_ = decode(raw, &wire) // what came before a member of the wrong type stands
	return wire.with(anyParts(wire.Parts))
}

// anyArtifact reads an agent's artifact. It may have no id, and no parts.
func anyArtifact(raw jsontext.Value) *a2a.Artifact {
	var wire struct {
		ID          a2a.ArtifactID `json:"artifactId"`
		Name        string         `json:"name"`
		Description string         `json:"description"`
		Parts       jsontext.Value `json:"parts"`
		Metadata    wireMetadata   `json:"metadata"`
		Extensions  []string       `json:"extensions"`
	}
	_ = decode(raw, &wire) // as above
	return &a2a.Artifact{
		ID: wire.ID, Name: wire.Name, Description: wire.Description, Parts: anyParts(wire.Parts), Metadata: wire.Metadata.read(), Extensions: wire.Extensions,
	}
}

const statePrefix = "TASK_STATE_"

// wireState spells one of the store's task states as version 1.0 does.
func wireState(state string) a2a.TaskState {
	return a2a.TaskState(statePrefix + strings.ToUpper(state))
}

func storedState(state a2a.TaskState) string { return run.ParseTaskState(string(state)) }
