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
	// deltaMark, in a status message's metadata, tells another Patchbay that its text is a piece of the answer.
	deltaMark = "patchbay.delta"
)

// turn translates one run of a task. Tasks, streams and notifications are all made by it, so they agree.
type turn struct {
	*store.Run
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
		if message.Parts = anyParts(payload.Open(event.Payload).Get("parts")); message.Parts == nil {
			message.Parts = textParts(run.EventText(event))
		}
		if message.Parts == nil && event.Type != run.EventStatus {
			return nil
		}
	}
	return t.statusUpdate(statusAt(store.TaskWorking, event.CreatedAt, t.own(message, "message", event.Sequence)))
}

func (t *turn) chunk(event jsontext.Value) a2a.Event {
	delta, artifact := run.ReadArtifactDelta(payload.Open(event)), anyArtifact(event)
	artifact.ID, artifact.Name = a2a.ArtifactID(delta.SourceID), delta.Title
	if artifact.Parts == nil {
		artifact.Parts = append(anyParts(delta.Parts), filePartOf(&delta.Artifact)...)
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

// ending gives the state in which the run left its task, whatever has happened to that since.
func (t *turn) ending() *ending {
	if t.Status != store.Success {
		reason := t.own(&a2a.Message{Parts: textParts(cmp.Or(t.ErrorMessage, t.ErrorCode))}, "status", 1)
		reason.Metadata = map[string]any{"error_code": t.ErrorCode}
		return &ending{status: statusAt(t.State(), t.FinishedAt, reason)}
	}
	shape, rest := run.Shape(t.Output)
	said := &a2a.Message{Parts: textParts(rest.FirstText("summary", "answer", "text", "message"))}
	end, state := &ending{}, store.TaskCompleted
	if shape == nil {
		said.Parts = append(said.Parts, a2a.NewDataPart(t.Output))
		end.result = &a2a.Artifact{ID: outputArtifact, Name: "Output", Parts: said.Parts}
	} else {
		if len(rest) > 0 {
			said.Parts = append(said.Parts, a2a.NewDataPart(payload.Encode(rest)))
		}
		said, state = cmp.Or(t.applyShape(end, payload.Open(shape)), said), cmp.Or(run.DeclaredState(t.Output), state)
	}
	for i, declared := range run.DeclaredArtifacts(rest) {
		end.artifacts = append(end.artifacts, declaredArtifact(declared, i))
	}
	end.status = statusAt(state, t.FinishedAt, t.own(said, "status", 1))
	return end
}

// applyShape adds what an agent says about its task. It returns the status message, if the agent gave one, even as null.
func (t *turn) applyShape(end *ending, shape payload.Object) *a2a.Message {
	first := func(names ...string) jsontext.Value {
		for _, name := range names {
			if value := shape.Get(name); value != nil {
				return value
			}
		}
		return nil
	}
	for _, item := range oneOrMany(first("artifacts", "artifact")) {
		if artifact := anyArtifact(item); len(artifact.Parts) > 0 {
			artifact.ID = cmp.Or(artifact.ID, outputArtifact)
			if slices.ContainsFunc(end.artifacts, func(other *a2a.Artifact) bool { return other.ID == artifact.ID }) {
				artifact.ID += a2a.ArtifactID("-" + strconv.Itoa(len(end.artifacts)+1))
			}
			end.artifacts = append(end.artifacts, artifact)
		}
	}
	for i, item := range oneOrMany(first("history", "messages")) {
		if message := t.own(anyMessage(item), "history", i); message != nil {
			end.history = append(end.history, message)
		}
	}
	end.reply = t.own(anyMessage(first("response_message", "responseMessage", "direct_message", "directMessage")), "status", 1)
	status := first("status_message", "statusMessage")
	if status == nil {
		if status = payload.Open(shape.Get("status")).Get("message"); status == nil {
			return end.reply
		}
	}
	return anyMessage(status)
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

func declaredArtifact(declared *run.Artifact, n int) *a2a.Artifact {
	artifact := &a2a.Artifact{ID: a2a.ArtifactID(cmp.Or(declared.SourceID, "artifact-"+strconv.Itoa(n+1))), Name: declared.Title, Parts: filePartOf(declared)}
	if text, isText := run.DeltaText(payload.Open(declared.Content)); isText && declared.Type == "text" {
		artifact.Parts = append(artifact.Parts, a2a.NewTextPart(text))
	} else if artifact.Parts == nil {
		artifact.Parts = a2a.ContentParts{a2a.NewDataPart(declared.Content)}
	}
	return artifact
}

// status is the task's, if this is its latest run and end is how that ended.
func (t *turn) status(end *ending) a2a.TaskStatus {
	if t.Status == store.Success && t.CancelStateAt != 0 {
		return statusAt(store.TaskCanceled, t.CancelStateAt, nil)
	}
	return end.status
}
