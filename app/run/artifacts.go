package run

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/payload"
	"patchbay/store"
)

// Artifact is something that a run produced. Artifacts are a view of its events and
// output. A file is only a reference, and is never fetched.
type Artifact struct {
	ID         store.ID       `json:"id"`
	RunID      store.ID       `json:"run_id"`
	Type       string         `json:"artifact_type"`
	Title      string         `json:"title"`
	Content    jsontext.Value `json:"content"`
	Visibility string         `json:"visibility"`
	SourceID   string         `json:"source_artifact_id,omitzero"`
	MimeType   string         `json:"mime_type,omitzero"`
	FileURI    string         `json:"file_uri,omitzero"`
	FileName   string         `json:"file_name,omitzero"`
	FileSHA256 string         `json:"file_sha256,omitzero"`
	FileSize   int64          `json:"file_size_bytes,omitzero"`
	CreatedAt  store.Time     `json:"created_at"`

	stream *artifactStream
}

type artifactStream struct {
	SourceID string         `json:"artifact_id"`
	Streamed bool           `json:"streamed"`
	Complete bool           `json:"complete"`
	Parts    jsontext.Value `json:"parts"`
	Text     string         `json:"text,omitzero"`

	// parts holds each part so far, after a comma.
	parts, text []byte
}

func (s *artifactStream) add(part jsontext.Value) {
	text, _ := payload.String(payload.Open(part).Get("text"))
	s.parts, s.text = append(append(s.parts, ','), part...), append(s.text, text...)
}

// maxArtifacts bounds the view, where each takes far more room than in the output that names it.
const maxArtifacts = 1000

// Artifacts is what a run has produced, oldest first.
type Artifacts struct {
	Items []*Artifact `json:"items"`
	// Truncated means that the run's events and output have more than are listed.
	Truncated bool `json:"truncated"`

	streams map[string]*Artifact
}

func (s *Artifacts) add(artifact *Artifact) bool {
	if s.Truncated = len(s.Items) == maxArtifacts; !s.Truncated {
		s.Items = append(s.Items, artifact)
	}
	return !s.Truncated
}

// Artifacts lists what one of the caller's runs has produced, oldest first.
func (e *Engine) Artifacts(ctx context.Context, p *access.Principal, id store.ID) (*Artifacts, error) {
	run, err := e.own(ctx, p, access.RunsRead, id, e.db.RunState)
	if err != nil {
		return nil, err
	}
	set := &Artifacts{streams: map[string]*Artifact{}}
	if err := e.EachStoredEvent(ctx, run, set.addEvent); err != nil {
		return nil, err
	}
	if run.Status == store.Success {
		if set.addOutput(payload.Open(run.Output), run.FinishedAt); len(set.Items) == 0 {
			set.add(&Artifact{Title: "Output", Content: run.Output, CreatedAt: run.FinishedAt})
		}
	}
	for i, artifact := range set.Items {
		artifact.ID, artifact.RunID = id.Derive("artifact", i), id
		artifact.complete()
	}
	return set, nil
}

// DeclaredArtifacts returns those that an output lists, as it describes them.
func DeclaredArtifacts(output payload.Object) []*Artifact {
	var set Artifacts
	set.addOutput(output, 0)
	return set.Items
}

// ArtifactDelta is the payload of an EventArtifact.
type ArtifactDelta struct {
	// Artifact has what this delta says about it.
	Artifact
	// Parts is a JSON list, or nil.
	Parts        jsontext.Value
	Append, Last bool
}

// ReadArtifactDelta reads the payload of an EventArtifact.
func ReadArtifactDelta(delta payload.Object) *ArtifactDelta {
	read := &ArtifactDelta{Parts: partsOf(delta), Append: delta.Get("append").Kind() != 'f', Last: delta.Get("last_chunk").Kind() == 't'}
	read.SourceID = cmp.Or(sourceID(delta), "default")
	read.describe(delta)
	return read
}

func sourceID(item payload.Object) string {
	return strings.TrimSpace(item.FirstText("artifact_id", "source_artifact_id", "id"))
}

func (s *Artifacts) addEvent(event store.Event) {
	if event.Type == EventRetry { // the next attempt starts its streams afresh
		s.Items, s.Truncated = nil, false
		clear(s.streams)
	}
	if event.Type != EventArtifact {
		return
	}
	fields := payload.Open(event.Payload)
	delta := ReadArtifactDelta(fields)
	source := delta.SourceID
	artifact := s.streams[source]
	if artifact == nil {
		artifact = &Artifact{SourceID: source, CreatedAt: event.CreatedAt, stream: &artifactStream{SourceID: source, Streamed: true}}
		if !s.add(artifact) {
			return
		}
		s.streams[source] = artifact
	}
	artifact.describe(fields)
	if !delta.Append {
		artifact.stream.parts, artifact.stream.text = nil, nil
	}
	for part := range payload.Elements(delta.Parts) {
		artifact.stream.add(part)
	}
	artifact.stream.Complete = delta.Last
}

// partsOf returns a delta's parts as a JSON list, or nil.
func partsOf(delta payload.Object) jsontext.Value {
	if parts := delta.Get("parts"); parts.Kind() == '[' {
		return parts
	}
	if text, isText := DeltaText(delta); isText {
		return payload.Encode([]payload.Object{payload.Object{}.With("type", "text").With("text", text)})
	}
	if data := delta.Get("data"); data != nil {
		return payload.Encode([]payload.Object{payload.Object{}.With("type", "data").With("data", data)})
	}
	return nil
}

func (s *Artifacts) addOutput(members payload.Object, at store.Time) {
	items := payload.Elements(members.Get("artifacts"))
	if list := members.Get("artifacts"); list.Kind() != '[' || !bytes.Contains(list, []byte("{")) {
		items = slices.Values([]jsontext.Value{members.Get("artifact")})
	}
	for item := range items {
		if !payload.IsObject(item) {
			continue
		}
		declared := payload.Open(item)
		artifact := &Artifact{SourceID: sourceID(declared), Content: item, CreatedAt: at}
		artifact.describe(declared)
		for _, name := range []string{"data", "content"} {
			if content := declared.Get(name); payload.IsObject(content) {
				artifact.Content = content
			}
		}
		// It replaces a stream of the same id. Two declared with one id are both kept.
		if streamed := s.streams[artifact.SourceID]; streamed != nil {
			*streamed = *artifact
			delete(s.streams, artifact.SourceID)
		} else if !s.add(artifact) {
			return
		}
	}
}

// describe takes over what an item says about the artifact, and keeps the rest.
func (a *Artifact) describe(item payload.Object) {
	if kind := item.FirstText("artifact_type", "type"); slices.Contains([]string{"json", "text", "file", "data"}, kind) {
		a.Type = kind
	}
	if visibility := item.FirstText("visibility"); slices.Contains([]string{"private", "shared", "public_example"}, visibility) {
		a.Visibility = visibility
	}
	a.Title = cmp.Or(payload.Clip(strings.TrimSpace(item.FirstText("title")), 200), a.Title)

	file := slices.Concat(item, payload.Open(item.Get("file")))
	a.FileURI = cmp.Or(file.FirstText("file_uri", "fileUri", "uri", "url"), a.FileURI)
	a.FileName = cmp.Or(file.FirstText("file_name", "fileName", "name", "filename"), a.FileName)
	a.MimeType = cmp.Or(file.FirstText("mime_type", "mimeType", "content_type", "contentType"), a.MimeType)
	a.FileSHA256 = cmp.Or(file.FirstText("file_sha256", "fileSha256", "sha256", "checksum"), a.FileSHA256)
	for _, name := range []string{"file_size_bytes", "fileSizeBytes", "size_bytes", "sizeBytes", "size"} {
		if size, err := strconv.ParseInt(string(file.Get(name)), 10, 64); err == nil && size >= 0 {
			a.FileSize = size
			break
		}
	}
}

// complete fills in the defaults, and the content of a stream.
func (a *Artifact) complete() {
	a.Title, a.Visibility = cmp.Or(a.Title, a.FileName, a.SourceID, "Artifact"), cmp.Or(a.Visibility, "private")
	if a.stream == nil {
		a.Type = cmp.Or(a.Type, "json")
		return
	}
	if a.FileURI != "" {
		a.Type = cmp.Or(a.Type, "file")
	}
	a.Type = cmp.Or(a.Type, "data")
	a.stream.Parts = slices.Concat([]byte("["), bytes.TrimPrefix(a.stream.parts, []byte(",")), []byte("]"))
	a.stream.Text = string(bytes.TrimSpace(a.stream.text))
	a.Content = payload.Encode(a.stream)
}
