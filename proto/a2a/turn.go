package a2a

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

const (
	outputArtifact = "output"
	// defaultArtifact is the engine's id for deltas that have none.
	defaultArtifact = "default"
	// deltaMark, in a status message's metadata, tells another Patchbay that its text is a piece of the answer.
	deltaMark = "patchbay.delta"
)

// turn translates one run of a task. Tasks, streams and notifications are all made by it, so they agree.
type turn struct {
	*store.Run
	// reader is that of the events.
	reader
	// streamed holds the artifacts that the run's latest attempt has begun.
	streamed map[a2a.ArtifactID]bool
}

func (t *turn) info() a2a.TaskInfo {
	return a2a.TaskInfo{TaskID: a2a.TaskID(t.Task().String()), ContextID: t.Conversation()}
}

// own makes a message one of the task's, or returns nil if it says nothing. Without an id, it gets the run's nth of a kind.
func (t *turn) own(message *a2a.Message, kind string, n int) *a2a.Message {
	if len(message.Parts) == 0 {
		return nil
	}
	if message.ID == "" {
		message.ID = t.ID.Derive(kind, n).String()
	}
	info := t.info()
	message.TaskID, message.ContextID, message.Role = info.TaskID, info.ContextID, cmp.Or(message.Role, a2a.MessageRoleAgent)
	return message
}

// artifactID returns the id that the agent gave, or else makes one of a name. No other turn makes the same.
func (t *turn) artifactID(given, name string) a2a.ArtifactID {
	if given != "" && given != defaultArtifact {
		return a2a.ArtifactID(given)
	}
	if name = cmp.Or(given, name); !t.ReplyTo.IsZero() {
		name += "-" + t.ID.String()
	}
	return a2a.ArtifactID(name)
}

func (t *turn) statusUpdate(status a2a.TaskStatus) *a2a.TaskStatusUpdateEvent {
	info := t.info()
	return &a2a.TaskStatusUpdateEvent{TaskID: info.TaskID, ContextID: info.ContextID, Status: status}
}

func (t *turn) artifactUpdate(artifact *a2a.Artifact, appends, isLast bool) *a2a.TaskArtifactUpdateEvent {
	info := t.info()
	return &a2a.TaskArtifactUpdateEvent{TaskID: info.TaskID, ContextID: info.ContextID, Artifact: artifact, Append: appends, LastChunk: isLast}
}

func statusAt(state string, at store.Time, message *a2a.Message) a2a.TaskStatus {
	return a2a.TaskStatus{State: wireState(state), Timestamp: new(at.Std()), Message: message}
}

func textParts(text string) a2a.ContentParts {
	if text == "" {
		return nil
	}
	return a2a.ContentParts{a2a.NewTextPart(text)}
}

// update translates an event from before the run's end. It returns nil for one that a caller need not see.
func (t *turn) update(event store.Event) a2a.Event {
	message := &a2a.Message{}
	switch event.Type {
	case run.EventArtifact:
		return t.chunk(event.Payload)
	case run.EventRetry:
		clear(t.streamed)
		message.Parts = textParts("The attempt failed, and what it sent is void. Trying again.")
	case run.EventMessage:
		if message.Parts, message.Metadata = textParts(run.EventText(event)), map[string]any{deltaMark: true}; message.Parts == nil {
			message.Parts, message.Metadata = a2a.ContentParts{a2a.NewDataPart(event.Payload)}, nil
		}
	default:
		if message.Parts = t.anyParts(payload.Open(event.Payload).Get("parts")); message.Parts == nil {
			message.Parts = textParts(run.EventText(event))
		}
		if message.Parts == nil && event.Type != run.EventStatus {
			return nil
		}
	}
	return t.statusUpdate(statusAt(store.TaskWorking, event.CreatedAt, t.own(message, "message", event.Sequence)))
}

func (t *turn) chunk(event jsontext.Value) a2a.Event {
	delta, artifact := run.ReadArtifactDelta(payload.Open(event)), t.anyArtifact(event)
	artifact.ID, artifact.Name = t.artifactID(delta.SourceID, defaultArtifact), delta.Title
	if artifact.Parts == nil {
		artifact.Parts = append(t.anyParts(delta.Parts), filePartOf(&delta.Artifact)...)
	}
	appends := delta.Append && t.streamed[artifact.ID]
	if len(artifact.Parts) == 0 { // A2A has no empty chunk
		if !appends || !delta.Last {
			return nil
		}
		artifact.Parts = a2a.ContentParts{a2a.NewTextPart("")}
	}
	if t.streamed == nil {
		t.streamed = map[a2a.ArtifactID]bool{}
	}
	t.streamed[artifact.ID] = true
	return t.artifactUpdate(artifact, appends, delta.Last)
}

func filePartOf(artifact *run.Artifact) a2a.ContentParts {
	if artifact.FileURI == "" {
		return nil
	}
	return a2a.ContentParts{{Content: a2a.URL(artifact.FileURI), Filename: artifact.FileName, MediaType: artifact.MimeType}}
}

// ending is what a run's end adds to its task.
type ending struct {
	status a2a.TaskStatus
	// result is the output as an artifact. It is nil if the agent shaped the task.
	result    *a2a.Artifact
	artifacts []*a2a.Artifact
	history   []*a2a.Message
	// reply, if set, answers a blocking send in place of the task.
	reply *a2a.Message
}

func (e *ending) allArtifacts() []*a2a.Artifact {
	if e.result == nil {
		return e.artifacts
	}
	return append([]*a2a.Artifact{e.result}, e.artifacts...)
}

// ending gives the state in which the run left its task, whatever has happened to that since.
func (t *turn) ending() *ending { return t.endingWith(extras{history: true, artifacts: true}) }

// extras says what to read of a turn besides its status.
type extras struct{ history, artifacts bool }

func (t *turn) endingWith(with extras) *ending {
	if t.Status != store.Success {
		reason := t.own(&a2a.Message{Parts: textParts(cmp.Or(t.ErrorMessage, t.ErrorCode))}, "status", 1)
		reason.Metadata = map[string]any{"error_code": t.ErrorCode}
		return &ending{status: statusAt(t.State(), t.FinishedAt, reason)}
	}
	shape, rest := run.Shape(t.Output)
	said := &a2a.Message{Parts: textParts(rest.FirstText("summary", "answer", "text", "message"))}
	end, state := &ending{}, store.TaskCompleted
	if shape == nil {
		said.Parts = append(said.Parts, t.dataParts(rest)...)
		end.result = &a2a.Artifact{ID: t.artifactID("", outputArtifact), Name: "Output", Parts: said.Parts}
	} else {
		if len(rest) > 0 {
			said.Parts = append(said.Parts, a2a.NewDataPart(payload.Encode(rest)))
		}
		said, state = cmp.Or(t.applyShape(end, payload.Open(shape), with), said), cmp.Or(run.DeclaredState(t.Output), state)
	}
	if with.artifacts {
		for i, declared := range run.DeclaredArtifacts(rest) {
			end.artifacts = append(end.artifacts, t.declaredArtifact(declared, i))
		}
	} else {
		end.result = nil
	}
	end.status = statusAt(state, t.FinishedAt, t.own(said, "status", 1))
	return end
}

// dataParts has the whole output, unless that is a model's text, or its structured answer.
func (t *turn) dataParts(output payload.Object) a2a.ContentParts {
	switch {
	case t.Mode == store.ModeHosted && output.Get("data") != nil:
		return a2a.ContentParts{{Content: a2a.Data{Value: output.Get("data")}, MediaType: "application/json"}}
	case t.Mode == store.ModeHosted && len(output) == 1:
		return nil
	}
	return a2a.ContentParts{a2a.NewDataPart(t.Output)}
}

// applyShape adds what an agent says about its task. It returns the status message, if the agent gave one, even as null.
func (t *turn) applyShape(end *ending, shape payload.Object, with extras) *a2a.Message {
	first := func(names ...string) jsontext.Value {
		for _, name := range names {
			if value := shape.Get(name); value != nil {
				return value
			}
		}
		return nil
	}
	var artifacts, history jsontext.Value
	if with.artifacts {
		artifacts = first("artifacts", "artifact")
	}
	if with.history {
		history = first("history", "messages")
	}
	var read reader
	for _, item := range oneOrMany(artifacts) {
		if artifact := read.anyArtifact(item); len(artifact.Parts) > 0 {
			artifact.ID = t.artifactID(string(artifact.ID), outputArtifact)
			if slices.ContainsFunc(end.artifacts, func(other *a2a.Artifact) bool { return other.ID == artifact.ID }) {
				artifact.ID += a2a.ArtifactID("-" + strconv.Itoa(len(end.artifacts)+1))
			}
			end.artifacts = append(end.artifacts, artifact)
		}
	}
	for i, item := range oneOrMany(history) {
		if message := t.own(read.anyMessage(item), "history", i); message != nil {
			end.history = append(end.history, message)
		}
	}
	end.reply = t.own(new(reader).anyMessage(first("response_message", "responseMessage", "direct_message", "directMessage")), "status", 1)
	status := first("status_message", "statusMessage")
	if status == nil {
		if status = payload.Open(shape.Get("status")).Get("message"); status == nil {
			return end.reply
		}
	}
	return new(reader).anyMessage(status)
}

// maxShaped bounds the artifacts, and the messages, that one output adds to its task.
const maxShaped = 1000

func oneOrMany(value jsontext.Value) (items []jsontext.Value) {
	if payload.IsObject(value) {
		return []jsontext.Value{value}
	}
	for item := range payload.Elements(value) {
		if items = append(items, item); len(items) == maxShaped {
			break
		}
	}
	return items
}

func (t *turn) declaredArtifact(declared *run.Artifact, n int) *a2a.Artifact {
	artifact := &a2a.Artifact{ID: t.artifactID(declared.SourceID, "artifact-"+strconv.Itoa(n+1)), Name: declared.Title, Parts: filePartOf(declared)}
	if text, isText := run.DeltaText(payload.Open(declared.Content)); isText && declared.Type == "text" {
		artifact.Parts = append(artifact.Parts, a2a.NewTextPart(text))
	} else if artifact.Parts == nil {
		artifact.Parts = a2a.ContentParts{a2a.NewDataPart(declared.Content)}
	}
	return artifact
}

// waitCanceled reports whether the run left its task waiting, and that was then canceled.
func (t *turn) waitCanceled() bool { return t.Status == store.Success && t.CancelStateAt != 0 }

// status is the task's, if this is its latest run and end is how that ended.
func (t *turn) status(end *ending) a2a.TaskStatus {
	if t.waitCanceled() {
		return statusAt(store.TaskCanceled, t.CancelStateAt, nil)
	}
	return end.status
}
