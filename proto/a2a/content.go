package a2a

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/app/schema"
)

// content is a list of parts, sorted by kind as a run's input or output has them.
type content struct {
	texts []string
	data  []jsontext.Value
	files []file
}

type file struct {
	URI      string `json:"uri,omitzero"`
	Name     string `json:"name,omitzero"`
	MimeType string `json:"mimeType,omitzero"`
	// Inline content goes by the name that the caller's version gives it.
	Raw   []byte `json:"raw,omitzero"`
	Bytes []byte `json:"bytes,omitzero"`
}

func contentOf(parts a2a.ContentParts, d dialect) (c content) {
	for _, part := range parts {
		described := file{URI: string(part.URL()), Name: part.Filename, MimeType: part.MediaType, Raw: part.Raw()}
		switch value := part.Content.(type) {
		case a2a.Text:
			c.texts = append(c.texts, string(value))
		case a2a.Data:
			c.data = append(c.data, payload.Encode(value.Value))
		default:
			if d == version03 {
				described.Raw, described.Bytes = nil, described.Raw
			}
			c.files = append(c.files, described)
		}
	}
	return c
}

// object has the content under the usual names, with its text under each of these.
func (c content) object(textNames ...string) (object payload.Object) {
	if len(c.texts) > 0 {
		text := payload.Encode(strings.Join(c.texts, "\n"))
		for _, name := range textNames {
			object = append(object, payload.Member{Name: name, Value: text})
		}
	}
	if len(c.data) > 0 {
		object = object.With("data_parts", c.data)
	}
	if len(c.files) > 0 {
		object = object.With("files", c.files)
	}
	return object
}

// inputOf makes a run's input of a message's parts, for an agent with this schema.
func inputOf(parts a2a.ContentParts, d dialect, accepted *schema.Schema) jsontext.Value {
	c := contentOf(parts, d)
	if len(parts) == 1 && len(c.data) == 1 {
		if payload.IsObject(c.data[0]) {
			return c.data[0]
		}
		return payload.Encode(payload.Object{{Name: "data", Value: c.data[0]}})
	}
	// A strict schema that wants the text under one name must not be broken by the other.
	names := slices.DeleteFunc([]string{"text", "message"}, func(name string) bool { return !accepted.AllowsMember(name) })
	if len(names) == 0 {
		names = []string{"text"}
	}
	return payload.Encode(c.object(names...))
}

// partsOf is the reverse of inputOf. What has no part of its own goes in a data part.
func partsOf(input jsontext.Value) (parts a2a.ContentParts) {
	rest := payload.Open(input).Without(run.SharedIDs()...)
	if text, isText := payload.String(rest.Get("text")); isText && strings.TrimSpace(text) != "" {
		if bytes.Equal(rest.Get("message"), rest.Get("text")) {
			rest = rest.Without("message")
		}
		parts, rest = append(parts, a2a.NewTextPart(text)), rest.Without("text")
	}
	room := func() int { return maxParts - len(parts) - 1 } // one is for the rest
	if list := rest.Get("data_parts"); list.Kind() == '[' && !hasMoreItems(list, room()) {
		for data := range payload.Elements(list) {
			parts = append(parts, a2a.NewDataPart(data))
		}
		rest = rest.Without("data_parts")
	}
	if files := fileParts(rest.Get("files"), room()); files != nil {
		parts, rest = append(parts, files...), rest.Without("files")
	}
	if len(rest) > 0 || len(parts) == 0 {
		parts = append(parts, a2a.NewDataPart(payload.Encode(rest)))
	}
	return parts
}

// fileParts returns nil unless the list is all files, and they have room.
func fileParts(list jsontext.Value, room int) (parts a2a.ContentParts) {
	var files []file
	if hasMoreItems(list, room) || decode(list, &files) != nil {
		return nil
	}
	for _, f := range files {
		part := &a2a.Part{Content: a2a.URL(f.URI), Filename: f.Name, MediaType: f.MimeType}
		if f.Raw != nil || f.Bytes != nil {
			part.Content = a2a.Raw(append(f.Raw, f.Bytes...))
		} else if f.URI == "" {
			return nil
		}
		parts = append(parts, part)
	}
	return parts
}

// storedMessage is what must be kept of a message besides the input made of it. Usually that gives its part back.
func storedMessage(message *a2a.Message, input jsontext.Value) jsontext.Value {
	kept := struct {
		ID             string          `json:"messageId"`
		Parts          []*a2a.Part     `json:"parts,omitempty"`
		Metadata       map[string]any  `json:"metadata,omitempty"`
		Extensions     []string        `json:"extensions,omitempty"`
		ReferenceTasks []a2a.TaskID    `json:"referenceTaskIds,omitempty"`
		Role           a2a.MessageRole `json:"role,omitzero"`
	}{message.ID, message.Parts, message.Metadata, message.Extensions, message.ReferenceTasks, message.Role}
	if message.Role == a2a.MessageRoleUser {
		kept.Role = ""
	}
	if len(message.Parts) == 1 && givesBack(input, message.Parts[0]) {
		kept.Parts = nil
	}
	return payload.Encode(&kept)
}

// givesBack reports whether partsOf would make the one part that an input was made of.
func givesBack(input jsontext.Value, part *a2a.Part) bool {
	if part.Text() != "" { // the usual case, which needs no parsing
		return reflect.DeepEqual(part, a2a.NewTextPart(part.Text())) && bytes.HasPrefix(input, []byte(`{"text":`))
	}
	return reflect.DeepEqual(partsOf(input), a2a.ContentParts{part})
}

// sentMessage returns the message that started a run or, if none did, one that would have. It may have no id.
func sentMessage(stored, input jsontext.Value) *a2a.Message {
	message := new(reader).anyMessage(stored)
	if message.Role = cmp.Or(message.Role, a2a.MessageRoleUser); len(message.Parts) == 0 {
		message.Parts = partsOf(input)
	}
	return message
}
