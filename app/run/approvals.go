package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// MaxApprovalWait is the longest that an approval may stay open.
const MaxApprovalWait = 30 * 24 * time.Hour

// Pause is the error with which a connector stops an attempt until its caller has answered. The run
// then holds no slot and no goroutine, and its timeout stands still.
type Pause struct {
	// Approvals need only their ids, tool and arguments.
	Approvals []*store.Approval
	Patience  time.Duration
	// State comes back in the attempt that goes on.
	State jsontext.Value
}

func (*Pause) Error() string { return ErrPaused.Error() }

// ErrPaused unwinds whatever must stop while a run waits for an approval.
var ErrPaused = errors.New("the run waits for an approval")

// Resumption is what an attempt goes on from. None of its approvals is pending.
type Resumption struct {
	store.Checkpoint
	Approvals []*store.Approval
}

// ApprovalEvent is the payload of both events about an approval.
type ApprovalEvent struct {
	ApprovalID store.ID       `json:"approval_id"`
	CallID     store.ID       `json:"call_id"`
	Tool       string         `json:"tool"`
	Arguments  jsontext.Value `json:"arguments,omitzero"`
	ExpiresAt  store.Time     `json:"expires_at,omitzero"`
	Status     string         `json:"status"`
}

// Question puts an approval to a person.
func Question(tool string, arguments jsontext.Value) string {
	return "May the agent call " + tool + " with " + payload.SpellOut(string(arguments)) + "?"
}

// ParseConsent reads a person's yes or no.
func ParseConsent(text string) (approves, isAnswer bool) {
	word := strings.ToLower(strings.Trim(text, " \t\r\n.!"))
	approves = slices.Contains([]string{"y", "yes", "approve", "approved"}, word)
	return approves, approves || slices.Contains([]string{"n", "no", "deny", "denied"}, word)
}

func (e *Engine) pause(run *store.Run, pause *Pause, spent time.Duration) {
	now := e.now()
	var events []store.Event
	for _, a := range pause.Approvals {
		a.RunID, a.UserID, a.AgentID, a.Status = run.ID, run.UserID, run.AgentID, store.ApprovalPending
		a.CreatedAt, a.ExpiresAt = now, store.At(now.Std().Add(pause.Patience))
		events = append(events, store.Event{Type: EventApprovalRequested, CreatedAt: now,
			Payload: payload.Encode(&ApprovalEvent{a.ID, a.CallID, a.Tool, a.Arguments, a.ExpiresAt, a.Status})})
	}
	err := e.insistOnWrite(run.ID, e.stepper(run, func(p store.Progress) store.Step {
		step := Appending(events...)(p)
		step.Dispatch = store.AwaitingApproval
		step.Pause = &store.Pause{Checkpoint: store.Checkpoint{State: pause.State, SpentMS: spent.Milliseconds()}, Approvals: pause.Approvals}
		return step
	}))
	if err != nil {
		e.fail(run, notStored(err))
		return
	}
	e.awaitExpiry(pause.Approvals)
}

func (e *Engine) awaitExpiry(approvals []*store.Approval) {
	for _, a := range approvals {
		if id, run := a.ID, a.RunID; a.Status == store.ApprovalPending {
			e.timers.After(e.until(a.ExpiresAt.Std(), a.ExpiresAt.Std().Sub(a.CreatedAt.Std())), func() {
				_ = e.insist(run, func() error { // it fails for one that was answered
					expired, err := e.db.Approval(e.life, id)
					if err != nil || expired.Status != store.ApprovalPending {
						return cmp.Or(err, e.wake(run))
					}
					expired.Status = store.ApprovalExpired
					return e.resolve(expired)
				})
			})
		}
	}
}

// resolve stores an approval's answer, and queues its run if that was the last.
func (e *Engine) resolve(a *store.Approval) error {
	a.AnsweredAt = max(e.now(), a.CreatedAt)
	err := e.db.AnswerApproval(a, &store.Event{Type: EventApprovalResolved, CreatedAt: a.AnsweredAt,
		Payload: payload.Encode(&ApprovalEvent{ApprovalID: a.ID, CallID: a.CallID, Tool: a.Tool, Status: a.Status})})
	if err == nil || errors.Is(err, store.ErrCommitUnknown) {
		run := a.RunID
		e.timers.After(0, func() { _ = e.insist(run, func() error { return e.wake(run) }) }) // or else the next start does
	}
	return err
}

// wake may be called twice for one answer: only one start of a queued run wins.
func (e *Engine) wake(id store.ID) error {
	run, err := e.db.RunState(e.life, id)
	if err != nil || run.Dispatch != store.Resuming {
		return err
	}
	target, err := e.agents.Target(e.life, run.AgentID)
	if err == nil {
		e.lanes.enqueue(target, id)
	}
	return err
}

func (e *Engine) resumption(ctx context.Context, run store.ID) (*Resumption, error) {
	checkpoint, err := e.db.Checkpoint(ctx, run)
	if err != nil {
		return nil, err
	}
	approvals, err := e.db.ApprovalsOf(ctx, run)
	return &Resumption{*checkpoint, approvals}, err
}

// MaxReason bounds the characters of a Consent's reason.
const MaxReason = 2000

// Consent is a caller's answer to an approval.
type Consent struct {
	Approves bool
	// Reason is passed on to the model with a refusal.
	Reason string
	// Key is optional, and is kept as the approval's AnswerKey.
	Key string
}

// Approval finds one of the caller's.
func (e *Engine) Approval(ctx context.Context, p *access.Principal, permission string, id store.ID) (*store.Approval, error) {
	if err := p.RequireSome(permission); err != nil {
		return nil, err
	}
	a, err := e.db.Approval(ctx, id)
	if err == nil && a.UserID != p.User.ID {
		err = store.ErrNotFound
	}
	return a, fault.Missing(err, "approval")
}

// AnswerApproval lets the user who started a run answer it. Repeating an answer changes nothing.
func (e *Engine) AnswerApproval(ctx context.Context, p *access.Principal, id store.ID, consent Consent) (*store.Approval, error) {
	a, err := e.Approval(ctx, p, access.AgentsRun, id)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(p.Require(access.AgentsRun, a.AgentID), p.RequirePerson(), fault.Length("reason", consent.Reason, 0, MaxReason)); err != nil {
		return nil, err
	}
	wanted := store.ApprovalDenied
	if consent.Approves {
		wanted = store.ApprovalApproved
	}
	if a.Status == store.ApprovalPending {
		if a.Status, a.Reason, a.AnswerKey = wanted, consent.Reason, consent.Key; e.now() >= a.ExpiresAt {
			a.Status, a.Reason = store.ApprovalExpired, ""
		}
		if err = e.resolve(a); errors.Is(err, store.ErrStale) {
			a, err = e.db.Approval(ctx, id)
		}
	}
	if err == nil && a.Status != wanted {
		return nil, fault.Conflict.New("it is too late to answer: the approval is %s", a.Status).WithCode("APPROVAL_CLOSED", map[string]any{"status": a.Status})
	}
	return a, err
}

// Approvals lists the caller's, newest first. An empty status means any.
func (e *Engine) Approvals(ctx context.Context, p *access.Principal, status string, page store.Page) (store.List[store.Approval], error) {
	if err := p.RequireAll(access.RunsRead); err != nil {
		return store.List[store.Approval]{}, err
	}
	return e.db.Approvals(ctx, p.User.ID, status, page)
}

// ApprovalsOf lists, oldest first, those of a run that the caller has already been given.
func (e *Engine) ApprovalsOf(ctx context.Context, run *store.Run) ([]*store.Approval, error) {
	if run.Mode != store.ModeHosted {
		return nil, nil
	}
	return e.db.ApprovalsOf(ctx, run.ID)
}

// PendingApprovals is ApprovalsOf for those that are open.
func (e *Engine) PendingApprovals(ctx context.Context, run *store.Run) ([]*store.Approval, error) {
	if !run.Paused() {
		return nil, nil
	}
	all, err := e.ApprovalsOf(ctx, run)
	return slices.DeleteFunc(all, func(a *store.Approval) bool { return a.Status != store.ApprovalPending }), err
}

// Answerable returns a run of the caller's as it stands, to one that may answer it.
func (e *Engine) Answerable(ctx context.Context, p *access.Principal, id store.ID) (*Run, error) {
	run, err := e.own(ctx, p, access.AgentsRun, id, e.db.Run)
	if err != nil {
		return nil, err
	}
	target, err := e.agents.Target(ctx, run.AgentID)
	if err != nil {
		return nil, err
	}
	return e.present(run, target), p.Require(access.AgentsRun, target.ID)
}
