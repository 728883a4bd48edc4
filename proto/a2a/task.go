package a2a

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// maxViewBytes is about how much of its history a task shows, and how large a page of tasks gets.
const maxViewBytes = 16 << 20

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

func (s *artifactSet) remove(ids map[a2a.ArtifactID]bool) {
	s.list = slices.DeleteFunc(s.list, func(artifact *a2a.Artifact) bool { return ids[artifact.ID] })
	maps.DeleteFunc(s.byID, func(id a2a.ArtifactID, _ *a2a.Artifact) bool { return ids[id] })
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

// view is a task as it is shown.
type view struct {
	*a2a.Task
	latest *turn
	// reply is as in ending.
	reply *a2a.Message
	// size is that of the payloads that it was made of.
	size      int
	artifacts artifactSet
}

func (x *exchange) view(ctx context.Context, task *run.Task, w wanted) (*view, error) {
	v := &view{latest: &turn{Run: task.Latest}}
	info := v.latest.info()
	v.Task = &a2a.Task{ID: info.TaskID, ContextID: info.ContextID}

	// A token that may only run agents sees no more of a task than what it sent, and the answer to that.
	needsEarlier := !w.noArtifacts || w.history == nil || *w.history > 1
	for n := 0; n < len(task.Earlier) && needsEarlier && x.caller.RequireAll(access.RunsRead) == nil; n++ {
		earlier, err := x.Runs.EarlierRun(ctx, task, n)
		if err != nil {
			return nil, err
		}
		if v.size > maxViewBytes {
			v.History, v.size = v.History[len(v.History)/2:], v.size/2
		}
		if err := v.add(ctx, x.Runs, &turn{Run: earlier}, w); err != nil {
			return nil, err
		}
	}
	if err := v.add(ctx, x.Runs, v.latest, w); err != nil {
		return nil, err
	}
	if w.history != nil {
		v.History = v.History[max(0, len(v.History)-*w.history):]
	}
	if !w.noArtifacts {
		v.Artifacts = v.artifacts.list
	}
	if x.dialect == version03 {
		v.Metadata = map[string]any{"openlinker": runFacts(task.Latest)}
	}
	return v, nil
}

// add takes the task through one more of its runs.
func (v *view) add(ctx context.Context, runs *run.Engine, t *turn, w wanted) error {
	v.size += len(t.Input) + len(t.Message) + len(t.Output)
	v.History = append(v.History, t.own(sentMessage(t.Message, t.Input), "message", 1))
	v.Status = statusAt(store.TaskWorking, t.CreatedAt, nil)
	if !w.noArtifacts {
		if err := runs.EachStoredEvent(ctx, t.Run, func(event store.Event) { v.addEvent(t, event) }); err != nil {
			return err
		}
	}
	if !t.Ended() {
		return nil
	}

	end := t.ending()
	v.Status, v.reply, v.History = t.status(end), end.reply, append(v.History, end.history...)
	if question := end.status.Message; question != nil && v.Status.Message != question || t.TaskState == store.TaskAnswered && question != nil {
		v.History = append(v.History, question)
	}
	if end.result != nil {
		v.artifacts.remove(map[a2a.ArtifactID]bool{end.result.ID: true})
		v.artifacts.list = slices.Insert(v.artifacts.list, 0, end.result)
	}
	for _, artifact := range end.artifacts {
		v.artifacts.add(artifact, false)
	}
	return nil
}

func (v *view) addEvent(t *turn, event store.Event) {
	switch event.Type {
	case run.EventRetry:
		v.artifacts.remove(t.streamed)
		clear(t.streamed)
	case run.EventArtifact:
		if chunk, ok := t.chunk(event.Payload).(*a2a.TaskArtifactUpdateEvent); ok {
			v.size += len(event.Payload)
			v.artifacts.add(chunk.Artifact, chunk.Append)
		}
	}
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
