package a2a

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/store"
)

// A run that waits for approvals shows as input-required, and a reply to its task answers them.

// wait is a run's approvals, as a reply finds them.
type wait struct {
	pending []*store.Approval
	// needsID means that the run has moved on without the caller, whose plain yes could be meant for an earlier question.
	needsID bool
	all     []*store.Approval
}

func (x *exchange) waitOf(ctx context.Context, r *store.Run) (w wait, err error) {
	w.all, err = x.Runs.ApprovalsOf(ctx, r)
	for _, a := range slices.Backward(w.all) {
		if a.Status == store.ApprovalPending {
			w.pending = slices.Insert(w.pending, 0, a)
		} else if len(w.pending) > 0 && a.CreatedAt != w.pending[0].CreatedAt {
			w.needsID = a.AnswerKey == ""
			break
		}
	}
	return w, err
}

// question returns the status of a run that waits for approvals, or nil.
func (x *exchange) question(ctx context.Context, t *turn) (*a2a.TaskStatus, error) {
	if !t.Paused() {
		return nil, nil
	}
	w, err := x.waitOf(ctx, t.Run)
	if err != nil || w.pending == nil {
		return nil, err
	}
	var text strings.Builder
	var shown []rest.Approval
	for _, a := range w.pending {
		fmt.Fprintf(&text, "%s (%s)\n", run.Question(a.Tool, a.Arguments), a.ID)
		shown = append(shown, rest.ApprovalView(a))
	}
	parts := append(textParts(text.String()+w.advice()), a2a.NewDataPart(payload.Encode(map[string]any{"approvals": shown})))
	return new(statusAt(store.TaskInputRequired, w.pending[0].CreatedAt, t.own(&a2a.Message{ID: w.pending[0].ID.String(), Parts: parts}, "", 0))), nil
}

func (w wait) advice() string {
	if w.needsID {
		return `Reply with "no", or with "yes" and the approval's id.`
	}
	return `Reply with "yes" or "no", and an approval's id if you mean only that one.`
}

// answerIn reads a reply of one part. Whatever could be meant in two ways is no answer, as a yes that names nothing is for all.
func answerIn(parts a2a.ContentParts) (consent run.Consent, named string, isAnswer bool) {
	said := contentOf(parts, version1)
	switch {
	case len(parts) != 1 || said.files != nil:
		return consent, "", false
	case said.texts != nil:
		word, rest, _ := strings.Cut(strings.TrimSpace(said.texts[0]), " ")
		consent.Approves, isAnswer = run.ParseConsent(word)
		return consent, strings.TrimSpace(rest), isAnswer
	}
	var answer struct {
		Approved *bool     `json:"approved"`
		ID       *store.ID `json:"id"`
		Reason   string    `json:"reason"`
	}
	if payload.Decode(said.data[0], &answer, json.RejectUnknownMembers(true)) != nil || answer.Approved == nil {
		return consent, "", false
	}
	if payload.Open(said.data[0]).Get("id") != nil {
		named = cmp.Or(answer.ID, &store.ID{}).String()
	}
	return run.Consent{Approves: *answer.Approved, Reason: answer.Reason}, named, true
}

// read returns the answer in a reply, and the approvals that it is for.
func (w wait) read(message *a2a.Message) (run.Consent, []*store.Approval, error) {
	consent, named, isAnswer := answerIn(message.Parts)
	consent.Key = message.ID
	meant := slices.DeleteFunc(slices.Clone(w.pending), func(a *store.Approval) bool { return named != "" && named != a.ID.String() })
	if !isAnswer || len(meant) == 0 || w.needsID && consent.Approves && named == "" {
		return consent, nil, fault.Invalid.New(`the task waits for an approval. %s Or send one data part, {"approved": true, "id": …}.`, w.advice())
	}
	return consent, meant, nil
}

// answerApprovals takes a message for an answer if its task waits for one. It returns the run, or nil for any other message.
func (x *exchange) answerApprovals(ctx context.Context, message *a2a.Message) (*run.Run, error) {
	if message.TaskID == "" || x.target.Mode != store.ModeHosted {
		return nil, nil
	}
	task, err := x.task(ctx, access.AgentsRun, message.TaskID)
	if err != nil {
		return nil, err
	}
	w, err := x.waitOf(ctx, task.Latest)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(w.all, func(a *store.Approval) bool { return a.AnswerKey == message.ID }) { // a resend answers nothing more
		if w.pending == nil {
			return nil, nil
		}
		consent, meant, err := w.read(message)
		for i := 0; i < len(meant) && err == nil; i++ {
			_, err = x.Runs.AnswerApproval(ctx, x.caller, meant[i].ID, consent)
		}
		if err != nil {
			return nil, err
		}
	}
	return x.Runs.Answerable(ctx, x.caller, task.Latest.ID)
}
