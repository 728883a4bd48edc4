package a2a

import (
	"bytes"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/proto/route"
)

// A dialect is a version of the protocol, as far as it can carry JSON.
type dialect int

const (
	version1 dialect = iota
	// version03 has only objects as data, which the library must be given as maps.
	version03
	// protobuf has only objects as data too, and only float64 as a number.
	protobuf
)

func (d dialect) version() string {
	if d == version03 {
		return "0.3"
	}
	return string(a2a.Version)
}

// adapter copies what the library is to encode into the form that it needs.
type adapter struct {
	dialect dialect
	// relay, if set, takes the payloads past the library.
	relay *route.Relay
}

func adaptAll[T any](items []T, adapt func(T) T) []T {
	if items == nil {
		return nil
	}
	adapted := make([]T, len(items))
	for i, item := range items {
		adapted[i] = adapt(item)
	}
	return adapted
}

func (a adapter) adaptEvent(event a2a.Event) a2a.Event {
	switch event := event.(type) {
	case *a2a.Task:
		return a.adaptTask(event)
	case *a2a.TaskStatusUpdateEvent:
		update := *event
		update.Status.Message = a.adaptMessage(event.Status.Message)
		return &update
	case *a2a.TaskArtifactUpdateEvent:
		update := *event
		update.Artifact = a.adaptArtifact(event.Artifact)
		return &update
	}
	return event
}

func (a adapter) adaptTask(original *a2a.Task) *a2a.Task {
	task := *original
	task.Status.Message, task.History, task.Artifacts = a.adaptMessage(task.Status.Message), adaptAll(task.History, a.adaptMessage), adaptAll(task.Artifacts, a.adaptArtifact)
	return &task
}

func (a adapter) adaptMessage(original *a2a.Message) *a2a.Message {
	if original == nil {
		return nil
	}
	message := *original
	message.Parts, message.Metadata = adaptAll(message.Parts, a.adaptPart), a.adaptMembers(message.Metadata)
	return &message
}

func (a adapter) adaptArtifact(original *a2a.Artifact) *a2a.Artifact {
	artifact := *original
	artifact.Parts, artifact.Metadata = adaptAll(artifact.Parts, a.adaptPart), a.adaptMembers(artifact.Metadata)
	return &artifact
}

func (a adapter) adaptPart(original *a2a.Part) *a2a.Part {
	part := *original
	part.Metadata = a.adaptMembers(part.Metadata)
	switch raw, isData := part.Data().(jsontext.Value); {
	case isData && a.dialect == version1:
		part.Content = a2a.Data{Value: a.adaptValue(raw)}
	case isData:
		part.Content = a2a.Data{Value: a.adaptObject(raw)}
	case part.Text() != "" && a.relay != nil:
		part.Content = a2a.Text(a.relay.StandIn(payload.Encode(part.Text())))
	}
	return &part
}

// adaptObject makes a map of data, for a dialect that has only objects.
func (a adapter) adaptObject(raw jsontext.Value) map[string]any {
	if !payload.IsObject(raw) {
		return map[string]any{"value": a.adaptValue(raw)}
	}
	members := map[string]any{}
	if a.relay == nil {
		for _, member := range payload.Open(raw) {
			members[member.Name] = a.adaptValue(member.Value)
		}
		return members
	}
	// The library gets only the first name. One stand-in is for its value and all the other members.
	raw = payload.Encode(raw) // without white space
	decoder := jsontext.NewDecoder(bytes.NewBuffer(raw), payload.Lenient)
	_, _ = decoder.ReadToken()
	if name, _ := decoder.ReadToken(); name.Kind() == '"' {
		members[name.String()] = a.relay.StandIn(raw[decoder.InputOffset()+1 : len(raw)-1])
	}
	return members
}

func (a adapter) adaptMembers(members map[string]any) map[string]any {
	if members == nil {
		return nil
	}
	adapted := make(map[string]any, len(members))
	for name, value := range members {
		if raw, isRaw := value.(jsontext.Value); isRaw {
			value = a.adaptValue(raw)
		}
		adapted[name] = value
	}
	return adapted
}

func (a adapter) adaptValue(raw jsontext.Value) (value any) {
	switch {
	case a.relay != nil:
		return a.relay.StandIn(raw)
	case a.dialect != protobuf:
		return raw
	case json.Unmarshal(raw, &value, payload.Lenient) != nil:
		return string(raw) // it holds a number that is too large even to round
	}
	return value
}
