package a2a

import (
	"bytes"
	"cmp"
	"errors"
	"reflect"
	"strconv"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
	"patchbay/store"
)

// remoteTask follows another server's task, passes on what happens to it, and makes a run's output of its end.
type remoteTask struct {
	emit run.Emit
	ids  a2a.TaskInfo
	// seen is set, and named is closed, once the agent has spoken of the task.
	seen  bool
	named chan struct{}

	// answered is the question that a streamed reply is to, until the task has moved on from it.
	answered *a2a.Message
	// stale is the fingerprint of the status with which the task still asked that.
	stale []byte

	// reader is that of the latest result.
	reader
	state string
	// status is the message that came with the state, and said the latest that the agent gave anywhere.
	status, said *a2a.Message
	// reply is an answer that came in place of a task.
	reply     *a2a.Message
	artifacts artifactSet
	// unnamed is the id of the latest artifact that came without one.
	unnamed a2a.ArtifactID
}

func (t *remoteTask) settled() bool {
	return t.reply != nil || wireState(t.state).Terminal() || run.AsksForInput(t.state)
}

// read takes a task, a message or an update, in the form of either version.
func (t *remoteTask) read(result payload.Object) (more bool, err error) {
	for _, name := range []string{"task", "message", "statusUpdate", "artifactUpdate"} {
		if wrapped := result.Get(name); payload.IsObject(wrapped) {
			result = payload.Open(wrapped)
			break
		}
	}
	t.ids.ContextID, t.reader = cmp.Or(result.FirstText("contextId"), t.ids.ContextID), reader{}
	isStale := t.isStale(result)
	switch {
	case result.Get("parts") != nil:
		message := t.anyMessage(payload.Encode(result))
		if !t.seen {
			t.reply = message
			return false, nil
		}
		return true, t.setStatus(store.TaskWorking, message) // only the task's state ends a task
	case result.Get("artifact") != nil:
		t.state = store.TaskWorking
		chunk, appends := t.anyArtifact(result.Get("artifact")), result.Get("append").Kind() == 't'
		if chunk.ID == "" && appends {
			chunk.ID = t.unnamed
		}
		t.name(chunk, len(t.artifacts.list))
		err = t.addChunk(chunk, appends, result.Get("lastChunk").Kind() == 't')
	case result.Get("status") == nil:
		return false, upstream.Invalid(errors.New("it holds neither a task nor a message"))
	}
	opensReply := !t.seen && t.ids.TaskID != "" && result.Get("id") != nil
	if id := result.FirstText("id", "taskId"); id != "" && !t.seen {
		t.ids.TaskID, t.seen = a2a.TaskID(id), true
		close(t.named)
	}
	if err = cmp.Or(err, t.catchUp(result)); err != nil {
		return false, err
	}
	if isStale {
		t.said = nil
	} else if status := payload.Open(result.Get("status")); result.Get("status") != nil {
		err = t.setStatus(cmp.Or(run.ParseTaskState(status.FirstText("state")), store.TaskWorking), t.anyMessage(status.Get("message")))
	}
	// Even a question that looks new may be the old one, if the stream goes on.
	return !t.settled() || opensReply && run.AsksForInput(t.state), err
}

// isStale reports whether a result is the task as it was before the reply, still asking. The reply's stream may open with that.
func (t *remoteTask) isStale(result payload.Object) bool {
	if t.answered == nil {
		return false
	}
	status := payload.Open(result.Get("status"))
	if result.Get("id") != nil && run.AsksForInput(run.ParseTaskState(status.FirstText("state"))) {
		asked, fingerprint := t.anyMessage(status.Get("message")), payload.Fingerprint(status)
		if t.stale == nil && (len(asked.Parts) == 0 || sameWords(asked, t.answered)) {
			t.stale = fingerprint
		}
		if bytes.Equal(fingerprint, t.stale) {
			return true
		}
	}
	t.answered = nil
	return false
}

func sameWords(a, b *a2a.Message) bool {
	return a.ID == b.ID && bytes.Equal(payload.Fingerprint(a.Parts), payload.Fingerprint(b.Parts))
}

func (t *remoteTask) setStatus(state string, message *a2a.Message) error {
	before, earlier := t.state, t.status
	if t.state, t.status = state, nil; len(message.Parts) > 0 {
		t.status, t.said = message, message
	}
	if t.settled() || t.status == nil || t.state == before && reflect.DeepEqual(t.status, earlier) {
		return nil
	}
	c := contentOf(t.status.Parts, version1)
	text := strings.Join(c.texts, "\n")
	if t.status.Metadata[deltaMark] != nil {
		return t.emit(run.EventMessage, payload.Text(text))
	}
	event := payload.Object{}.With("status", t.state).With("text", text)
	if len(c.texts) < len(t.status.Parts) {
		event = event.With("parts", t.status.Parts)
	}
	return t.emit(run.EventStatus, payload.Encode(event))
}

// catchUp takes what is new in a whole task.
func (t *remoteTask) catchUp(task payload.Object) error {
	var last jsontext.Value
	for item := range payload.Elements(task.Get("history")) {
		last = item
	}
	if message := t.anyMessage(last); message.Role == a2a.MessageRoleAgent {
		t.said = message
	}
	position := 0
	for item := range payload.Elements(task.Get("artifacts")) {
		artifact, appends := t.anyArtifact(item), false
		t.name(artifact, position)
		position++
		if known := t.artifacts.byID[artifact.ID]; known != nil && len(artifact.Parts) >= len(known.Parts) {
			if appends = reflect.DeepEqual(artifact.Parts[:len(known.Parts)], known.Parts); appends {
				artifact.Parts = artifact.Parts[len(known.Parts):]
			}
		}
		if err := t.addChunk(artifact, appends, wireState(run.ParseTaskState(payload.Open(task.Get("status")).FirstText("state"))).Terminal()); err != nil {
			return err
		}
	}
	return nil
}

// name gives an artifact without an id that of its position in the task.
func (t *remoteTask) name(artifact *a2a.Artifact, position int) {
	if artifact.ID != "" {
		return
	}
	if artifact.ID = outputArtifact; position > 0 {
		artifact.ID += a2a.ArtifactID("-" + strconv.Itoa(position+1))
	}
	t.unnamed = artifact.ID
}

func (t *remoteTask) addChunk(chunk *a2a.Artifact, appends, isLast bool) error {
	if len(chunk.Parts) == 0 {
		return nil
	}
	event := struct {
		ID          a2a.ArtifactID `json:"artifact_id"`
		Title       string         `json:"title,omitzero"`
		Description string         `json:"description,omitzero"`
		Parts       []*a2a.Part    `json:"parts"`
		File        *file          `json:"file,omitzero"`
		Metadata    map[string]any `json:"metadata,omitempty"`
		Append      bool           `json:"append"`
		Last        bool           `json:"last_chunk"`
	}{chunk.ID, chunk.Name, chunk.Description, chunk.Parts, nil, chunk.Metadata, appends, isLast}
	if files := contentOf(chunk.Parts, version1).files; len(files) == 1 {
		event.File = &file{URI: files[0].URI, Name: files[0].Name, MimeType: files[0].MimeType}
	}
	encoded := payload.Encode(&event)
	t.artifacts.add(chunk, appends)
	return t.emit(run.EventArtifact, encoded)
}

// remoteShape is what the output of such a task says about it.
type remoteShape struct {
	State     string       `json:"state"`
	TaskID    a2a.TaskID   `json:"task_id,omitzero"`
	ContextID string       `json:"context_id,omitzero"`
	Status    *a2a.Message `json:"status_message"`
	Reply     *a2a.Message `json:"response_message,omitzero"`
}

func remoteIDs(output jsontext.Value) a2a.TaskInfo {
	shape, _ := run.Shape(output)
	fields := payload.Open(shape)
	return a2a.TaskInfo{TaskID: a2a.TaskID(fields.FirstText("task_id")), ContextID: fields.FirstText("context_id")}
}

func remoteQuestion(output jsontext.Value) *a2a.Message {
	shape, _ := run.Shape(output)
	return new(reader).anyMessage(payload.Open(shape).Get("status_message"))
}

// output has the question of a task that waits, and otherwise its artifacts or, without any, the agent's last words.
func (t *remoteTask) output() (jsontext.Value, error) {
	shape := remoteShape{State: t.state, TaskID: t.ids.TaskID, ContextID: t.ids.ContextID, Status: t.status, Reply: t.reply}
	if t.reply != nil {
		shape.State, shape.Status = store.TaskCompleted, t.reply
	}
	var c content
	if words := cmp.Or(shape.Status, t.said); words != nil {
		c = contentOf(words.Parts, version1)
	}
	if shape.State != store.TaskCompleted && !run.AsksForInput(shape.State) {
		return nil, run.Fail("A2A_"+strings.ToUpper(t.state), "%s", strings.Join(c.texts, "\n"))
	}
	if len(t.artifacts.list) > 0 && shape.State == store.TaskCompleted && t.reply == nil {
		results := content{}
		for _, artifact := range t.artifacts.list {
			own := contentOf(artifact.Parts, version1)
			if len(own.texts) > 0 {
				results.texts = append(results.texts, strings.Join(own.texts, "")) // its chunks
			}
			results.data, results.files = append(results.data, own.data...), append(results.files, own.files...)
		}
		if len(results.texts) == 0 {
			results.texts = c.texts
		}
		c = results
	} else if shape.Status == nil {
		shape.Status = t.said
	}
	output := c.object("text")
	if len(c.data) == 1 {
		output = output.Without("data_parts").With("data", c.data[0])
	}
	encoded := payload.Encode(output.With(run.ShapeMember, &shape))
	if len(encoded) > 2*upstream.MaxReplyBytes { // the status message may repeat the rest
		return nil, upstream.TooLarge("what the agent's task produced")
	}
	return encoded, nil
}
