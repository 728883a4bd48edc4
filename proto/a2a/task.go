package a2a

import (
	"cmp"
	"context"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

const (
	// maxViewBytes is about how much of its turns a task shows, and how large a page of tasks gets.
	maxViewBytes = 16 << 20
	// itemBytes is the room that a part, or a member of metadata, takes besides its JSON.
	itemBytes = 256
)

// artifactSet puts artifacts together from their chunks.
type artifactSet struct {
	list []*a2a.Artifact
	byID map[a2a.ArtifactID]*a2a.Artifact
}

func (s *artifactSet) add(chunk *a2a.Artifact, appends bool) {
	switch whole := s.byID[chunk.ID]; {
	case whole == nil:
		if s.byID == nil {
			s.byID = map[a2a.ArtifactID]*a2a.Artifact{}
		}
		s.list, s.byID[chunk.ID] = append(s.list, chunk), chunk
	case appends:
		whole.Parts, whole.Name = append(whole.Parts, chunk.Parts...), cmp.Or(chunk.Name, whole.Name)
	default:
		*whole = *chunk
	}
}

// wanted says how much of a task to show.
type wanted struct {
	// history is the number of messages, or nil for all.
	history     *int
	noArtifacts bool
}

func (w wanted) check() error {
	if w.history != nil && *w.history < 0 {
		return fault.Invalid.New("historyLength must not be negative")
	}
	return nil
}

// after returns what is wanted of a turn, once later ones have given so many messages.
func (w wanted) after(messages int) extras {
	return extras{history: w.history == nil || messages < *w.history, artifacts: !w.noArtifacts}
}

// view is a task as it is shown.
type view struct {
	*a2a.Task
	latest *turn
	// reply is as in ending.
	reply *a2a.Message
	// size is about the room that it takes.
	size int
}

// share is what one turn adds to a view.
type share struct {
	history   []*a2a.Message
	artifacts artifactSet
	// end is nil while the run goes on.
	end *ending
}

func (x *exchange) view(ctx context.Context, task *run.Task, w wanted) (*view, error) {
	v := &view{latest: &turn{Run: task.Latest}}
	info := v.latest.info()
	v.Task = &a2a.Task{ID: info.TaskID, ContextID: info.ContextID, Status: statusAt(store.TaskWorking, task.Latest.CreatedAt, nil)}
	latest, err := v.read(ctx, x.Runs, v.latest, w.after(0))
	if err != nil {
		return nil, err
	}
	if latest.end != nil {
		v.Status, v.reply = v.latest.status(latest.end), latest.end.reply
	}

	if asking, err := x.question(ctx, v.latest); err != nil {
		return nil, err
	} else if asking != nil {
		v.Status = *asking
	}

	// A token that may only run agents sees no more of a task than what it sent, and the answer to that.
	shares, messages := []*share{latest}, len(latest.history)
	for n := range slices.Backward(task.Earlier) {
		if v.size > maxViewBytes || w.after(messages) == (extras{}) || x.caller.RequireAll(access.RunsRead) != nil {
			break
		}
		earlier, err := x.Runs.EarlierRun(ctx, task, n)
		if err != nil {
			return nil, err
		}
		s, err := v.read(ctx, x.Runs, &turn{Run: earlier}, w.after(messages))
		if err != nil {
			return nil, err
		}
		shares, messages = append(shares, s), messages+len(s.history)
	}

	var artifacts artifactSet
	if end := latest.end; end != nil && end.result != nil {
		artifacts.add(&a2a.Artifact{ID: end.result.ID}, false) // it keeps the first place
	}
	for _, s := range slices.Backward(shares) {
		v.History = append(v.History, s.history...)
		for _, artifact := range s.artifacts.list {
			artifacts.add(artifact, false)
		}
	}
	if v.Artifacts = artifacts.list; w.history != nil {
		v.History = v.History[max(0, len(v.History)-*w.history):]
	}
	if x.dialect == version03 {
		v.Metadata = map[string]any{"openlinker": runFacts(task.Latest)}
	}
	return v, nil
}

// read returns a turn's share, and counts it in the view's size.
func (v *view) read(ctx context.Context, runs *run.Engine, t *turn, with extras) (*share, error) {
	s := &share{}
	if with.history {
		s.history = []*a2a.Message{t.own(sentMessage(t.Message, t.Input), "message", 1)}
		v.size += len(t.Input) + len(t.Message)
	}
	if with.artifacts {
		if err := runs.EachStoredEvent(ctx, t.Run, func(event store.Event) { v.size += s.addEvent(t, event) }); err != nil {
			return nil, err
		}
	}
	if t.Ended() {
		s.end = t.endingWith(with)
		v.size += len(t.Output)
		s.history = append(s.history, s.end.history...)
		if said := s.end.status.Message; said != nil {
			if overtaken := t.TaskState == store.TaskAnswered || t.waitCanceled(); overtaken && with.history {
				s.history = append(s.history, said)
			} else {
				v.size += roomFor(said.Parts, said.Metadata)
			}
		}
		for _, artifact := range s.end.allArtifacts() {
			s.artifacts.add(artifact, false)
		}
	}
	for _, message := range s.history {
		v.size += roomFor(message.Parts, message.Metadata)
	}
	for _, artifact := range s.artifacts.list {
		v.size += roomFor(artifact.Parts, artifact.Metadata)
	}
	return s, nil
}

func roomFor(parts a2a.ContentParts, metadata map[string]any) int {
	items := len(parts) + len(metadata)
	for _, part := range parts {
		items += len(part.Metadata)
	}
	return items * itemBytes
}

// addEvent returns the size of what it keeps.
func (s *share) addEvent(t *turn, event store.Event) int {
	switch event.Type {
	case run.EventRetry:
		s.artifacts = artifactSet{}
		clear(t.streamed)
	case run.EventArtifact:
		if chunk, ok := t.chunk(event.Payload).(*a2a.TaskArtifactUpdateEvent); ok {
			s.artifacts.add(chunk.Artifact, chunk.Append)
			return len(event.Payload)
		}
	}
	return 0
}

// runFacts are what OpenLinker adds to a task under version 0.3.
func runFacts(r *store.Run) map[string]any {
	facts := map[string]any{"run_id": r.ID, "status": r.Status, "source": r.Source, "duration_ms": r.DurationMS, "cost_cents": 0}
	if c := run.ContextOf(r); c != nil {
		facts["a2a_context"] = payload.Encode(&c.PublicContext)
		if r.Delegated {
			facts["parent_run_id"], facts["caller_agent_id"], facts["billing_mode"] = r.ParentID, c.CallerAgentID, run.BillingMode
		}
	}
	return facts
}
