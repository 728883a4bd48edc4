package store_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"patchbay/store"
)

func TestARunIsStoredByteForByte(t *testing.T) {
	db := open(t)
	user := addUser(db)
	run := newRun(user, addAgent(db, user, "a"))
	odd := []byte(`{"id": 9007199254740993, "price":1.10, "nul":"\u0000"}`)
	run.Input, run.Metadata, run.Context, run.ContextID, run.ParentID, run.Fingerprint = odd, odd, odd, "ctx", store.NewID(), []byte{0}
	check(db.CreateRun(run, nil))
	finish := ending(store.Success, store.AgentUp)
	finish.Output = odd
	check(db.FinishRun(run, finish))

	run.Ending, run.Dispatch = finish.Ending, store.Terminal
	if diff := cmp.Diff(run, must(db.Run(t.Context(), run.ID))); diff != "" {
		t.Error(diff)
	}
}

func TestAStepAppliesOnceAndNeverAfterTheEnd(t *testing.T) {
	db := open(t)
	user := addUser(db)
	run := newRun(user, addAgent(db, user, "a"))
	check(db.CreateRun(run, nil))
	signals, cancel := store.Listen(db.Bus(), store.RunChanged(run.ID))
	defer cancel()

	step := store.Step{Progress: run.Progress, Events: []store.Event{{Sequence: 3, Type: "a", Payload: []byte(`{}`), CreatedAt: january}}}
	step.LastSequence = 3
	check(db.AdvanceRun(run, step))
	if len(signals) != 1 {
		t.Error("the write returned before its signal")
	}
	if err := db.AdvanceRun(run, step); !errors.Is(err, store.ErrStale) {
		t.Errorf("repeating a step gave %v", err)
	}
	run.Progress = step.Progress
	check(db.FinishRun(run, ending(store.Canceled, store.NoVerdict)))
	late := store.Step{Progress: run.Progress, Events: []store.Event{{Sequence: 4, Type: "b", Payload: []byte(`{}`)}}}
	if err := db.AdvanceRun(run, late); !errors.Is(err, store.ErrStale) {
		t.Errorf("a step after the end gave %v", err)
	}
	if diff := cmp.Diff(step.Events, must(db.Events(t.Context(), run.ID, 0, 100))); diff != "" {
		t.Error(diff)
	}
}

func TestTextThatPostgresCannotHoldIsRefusedEverywhere(t *testing.T) {
	db := open(t)
	for _, text := range []string{"a\x00b", "\xff"} {
		_, readErr := db.UserByEmail(t.Context(), text)
		writeErr := db.CreateUser(&store.User{ID: store.NewID(), Email: text})
		if !errors.Is(readErr, store.ErrBadText) || !errors.Is(writeErr, store.ErrBadText) {
			t.Errorf("%q gave %v and %v", text, readErr, writeErr)
		}
	}
}

// history is a model of the run lists: every run, oldest first.
type history struct {
	runs   []*store.Run
	agents map[store.ID]*store.Agent
}

func (h history) matches(f store.RunFilter, run *store.Run) bool {
	agent := h.agents[run.AgentID]
	relation := store.Direct
	if !run.ParentID.IsZero() {
		relation = store.Child
	} else if slices.ContainsFunc(h.runs, func(child *store.Run) bool { return child.ParentID == run.ID }) {
		relation = store.Parent
	}
	startsWith := func(id string) bool { return id == f.Text || len(f.Text) >= 8 && strings.HasPrefix(id, f.Text) }
	allows := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return (run.UserID == f.MadeBy || agent.OwnerID == f.ReceivedBy) &&
		allows(f.Status, run.Status) && allows(f.Source, run.Source) && allows(f.AgentSlug, agent.Slug) && allows(f.Relation, relation) &&
		(strings.Contains(agent.Slug, strings.ToLower(f.Text)) || startsWith(agent.ID.String()) || startsWith(run.ID.String()) || startsWith(run.ContextID))
}

func (h history) list(f store.RunFilter) (page []store.ID, total int) {
	found := slices.DeleteFunc(slices.Clone(h.runs), func(run *store.Run) bool { return !h.matches(f, run) })
	if f.ByDuration {
		slices.SortStableFunc(found, func(a, b *store.Run) int { return int(a.DurationMS - b.DurationMS) })
	}
	if !f.Ascending {
		slices.Reverse(found)
	}
	for _, run := range found[min(f.Offset, len(found)):min(f.Offset+f.Limit, len(found))] {
		page = append(page, run.ID)
	}
	return page, len(found)
}

func TestRunListsAgreeWithAModel(t *testing.T) {
	db := open(t)
	users := []*store.User{addUser(db), addUser(db), addUser(db)}
	agents := []*store.Agent{addAgent(db, users[0], "red-fox"), addAgent(db, users[0], "red-owl"), addAgent(db, users[1], "fox")}
	statuses := []string{store.Running, store.Success, store.Failed, store.Success, store.Canceled}
	h := history{agents: map[store.ID]*store.Agent{}}
	for i := range 120 {
		run := newRun(users[i%7%3], agents[i%3])
		h.agents[run.AgentID] = agents[i%3]
		run.Source, run.ContextID = []string{"api", "web"}[i%2], []string{"", "chat", "conversation-1", "conversation-2"}[i%11%4]
		run.CreatedAt -= store.Time(i%4) * 20 * 86400e6 // over several months, and against the order of creation
		if i%9 == 8 {
			run.ParentID = h.runs[i/2].ID
		}
		check(db.CreateRun(run, nil))
		if finish := ending(statuses[i%5], store.NoVerdict); finish.Status != store.Running {
			finish.DurationMS = int64(i % 13)
			check(db.FinishRun(run, finish))
			run.Ending = finish.Ending
		}
		h.runs = append(h.runs, run)
	}

	texts := []string{"", "", "", "FOX", "red", "%", "chat", "cha", "conversation", "conversation-2",
		agents[1].ID.String(), h.runs[7].ID.String(), h.runs[8].ID.String()[:23]}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
		f := store.RunFilter{
			Status: pick("status", "", "", store.Running, store.Success, store.Failed), Source: pick("source", "", "", "api"),
			AgentSlug: pick("agent", "", "", "", "fox", "none"), Text: pick("text", texts...),
			Relation:   pick("relation", "", "", store.Direct, store.Parent, store.Child),
			ByDuration: rapid.Bool().Draw(t, "by duration"), Ascending: rapid.Bool().Draw(t, "ascending"),
			Page: store.Page{Limit: rapid.IntRange(1, 20).Draw(t, "limit"), Offset: rapid.IntRange(0, 12).Draw(t, "offset")},
		}
		viewer, view := rapid.SampledFrom(users).Draw(t, "viewer").ID, pick("view", "all", "made", "received")
		if view != "made" {
			f.ReceivedBy = viewer
		}
		if view != "received" {
			f.MadeBy = viewer
		}

		list := must(db.Runs(t.Context(), f))
		var got []store.ID
		for _, run := range list.Items {
			got = append(got, run.ID)
		}
		if want, total := h.list(f); !slices.Equal(got, want) || list.Total != total {
			t.Fatalf("got %v of %d, want %v of %d", got, list.Total, want, total)
		}
	})
}
