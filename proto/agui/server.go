// Package agui serves every agent over AG-UI 1.0. The events are our own structs, as the Go SDK has none for sub-agents.
package agui

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/store"
)

// Server is the AG-UI surface.
type Server struct {
	Agents *agent.Registry
	Runs   *run.Engine
}

// Routes returns the route table.
func (s *Server) Routes() []route.Route {
	return []route.Route{{Method: "POST", Path: rest.Prefix + "/ag-ui/agents/{slug}", Needs: access.AgentsRun, Handle: func(c *route.Call) error {
		return s.Serve(c, c.Caller, c.Param(0), "")
	}}}
}

// exchange is one request.
type exchange struct {
	*Server
	*input
	caller *access.Principal
	target *agent.Target
	// endUser is set only for liki-agent-runtime's clients.
	endUser string
	// declined is set if the request only turns down a question, and so has nothing to show.
	declined bool
}

// Serve answers a RunAgentInput for an agent. With an endUser, a run id can be used only once; otherwise a repeat replays its run.
func (s *Server) Serve(c *route.Call, caller *access.Principal, slug, endUser string) error {
	x := &exchange{Server: s, caller: caller, endUser: endUser}
	body, err := c.Body()
	if err == nil {
		x.input, err = readInput(body)
	}
	if err == nil {
		x.target, err = s.Agents.Visible(c.Context(), caller, slug)
	}
	if err != nil {
		return err
	}
	t := newTranslator(c.Stream(), x)
	started, err := x.begin(c.Context(), t)
	if err != nil {
		return err
	}
	if t.start(started); x.declined {
		t.finishWith(&outcome{Type: "cancelled"}, nil)
		return t.stream.Flush()
	}
	err = s.Runs.Watch(c.Context(), started.Run, 0, route.KeepAlive, func(page *run.EventPage) error {
		for _, event := range page.Events {
			t.translate(event, page.Run)
		}
		if page.Paused() && len(t.approvals) > 0 {
			t.interrupt()
			return cmp.Or(t.stream.Flush(), run.ErrPaused)
		}
		return t.stream.Flush()
	})
	switch {
	case err == nil:
		s.Runs.Erase(started.ID)
	case errors.Is(err, run.ErrPaused):
		return nil
	case c.Context().Err() == nil:
		t.fail(fault.From(err).Code, fault.From(err).Message)
		_ = t.stream.Flush() // the first error is the one to report
	}
	return err
}

const statusResolved, statusCancelled = "resolved", "cancelled"

// begin starts the run that the request asks for, or answers the one that it resumes.
func (x *exchange) begin(ctx context.Context, t *translator) (*run.Run, error) {
	if err := fault.Count("resume", len(x.Resume), 1000); err != nil {
		return nil, err
	}
	for i, entry := range x.Resume {
		if err := fault.OneOf("each status in resume", entry.Status, statusResolved, statusCancelled); err != nil {
			return nil, badMessage("%v", err)
		}
		if slices.ContainsFunc(x.Resume[:i], func(other resumeEntry) bool { return other.InterruptID == entry.InterruptID }) {
			return nil, badMessage("resume names %.80q twice", entry.InterruptID)
		}
	}
	if len(x.Resume) == 0 {
		input, err := x.runInput(x.target.Mode == hosted.Mode)
		if err != nil {
			return nil, err
		}
		return x.start(ctx, input, store.ID{})
	}
	entry := x.Resume[0]
	id, _ := store.ParseID(entry.InterruptID)
	approval, err := x.Runs.Approval(ctx, x.caller, access.AgentsRun, id)
	switch {
	case err == nil:
		return x.answerApprovals(ctx, approval.RunID, t)
	case !fault.NotFound.Is(err):
		return nil, err
	}
	return x.answerQuestion(ctx, id, entry)
}

// answerQuestion takes an interrupt that is no approval, and so is named after the run that asked.
func (x *exchange) answerQuestion(ctx context.Context, id store.ID, entry resumeEntry) (*run.Run, error) {
	asking, err := x.interrupted(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case !run.AsksForInput(run.DeclaredState(asking.Output)):
		return nil, unknownInterrupt(entry)
	case len(x.Resume) > 1:
		return nil, unknownInterrupt(x.Resume[1])
	case entry.Status == statusCancelled:
		// The stock client sends nothing more until this succeeds, even if the question was settled elsewhere.
		if x.declined = true; !asking.Waiting() {
			return asking, nil
		}
		return x.Runs.Cancel(ctx, x.caller, id)
	}
	if text, isText := payload.String(entry.Payload); isText {
		entry.Payload = payload.Text(text)
	}
	if !payload.IsObject(entry.Payload) {
		return nil, badMessage("the payload that answers a question must be text, or an object")
	}
	return x.start(ctx, entry.Payload, id)
}

func unknownInterrupt(entry resumeEntry) error {
	return badMessage("resume names %.80q, which is no interrupt of yours in this thread with this agent", entry.InterruptID)
}

func (x *exchange) interrupted(ctx context.Context, id store.ID) (*run.Run, error) {
	found, err := x.Runs.Answerable(ctx, x.caller, id)
	if fault.NotFound.Is(err) || err == nil && !x.continues(found.Run) {
		return nil, unknownInterrupt(x.Resume[0])
	}
	return found, err
}

// continues also keeps apart the people who share one credential.
func (x *exchange) continues(earlier *store.Run) bool {
	thread := cmp.Or(run.ContextOf(earlier), &run.Context{}).ProtocolContextID
	return earlier.AgentID == x.target.ID && thread == x.ThreadID && payload.Open(earlier.Metadata).FirstText(run.EndUserMember) == x.endUser
}

// answerApprovals answers none unless the request has a usable answer for each that is open.
func (x *exchange) answerApprovals(ctx context.Context, id store.ID, t *translator) (*run.Run, error) {
	paused, err := x.interrupted(ctx, id)
	if err != nil {
		return nil, err
	}
	approvals, err := x.Runs.ApprovalsOf(ctx, paused.Run)
	if err != nil {
		return nil, err
	}
	consents := map[store.ID]run.Consent{}
	isRepeat := true // of an earlier resume, which need not cover what has been asked since
	for _, entry := range x.Resume {
		i := slices.IndexFunc(approvals, func(a *store.Approval) bool { return a.ID.String() == entry.InterruptID })
		if i < 0 {
			return nil, unknownInterrupt(entry)
		}
		if consents[approvals[i].ID], err = entry.consent(); err != nil {
			return nil, err
		}
		isRepeat = isRepeat && approvals[i].Status != store.ApprovalPending
	}
	for _, a := range approvals {
		if _, covered := consents[a.ID]; !covered && a.Status == store.ApprovalPending && !isRepeat {
			return nil, badMessage("resume must answer every interrupt, and lacks %s", a.ID)
		}
	}
	for approval, consent := range consents {
		// If it is too late, the run has gone on, and its events say how.
		if _, err := x.Runs.AnswerApproval(ctx, x.caller, approval, consent); err != nil && !fault.Conflict.Is(err) {
			return nil, err
		}
	}
	t.muted, t.resumes = true, consents
	return paused, nil
}

func (x *exchange) start(ctx context.Context, input jsontext.Value, replyTo store.ID) (*run.Run, error) {
	if x.target.Mode == hosted.Mode {
		if err := x.checkOnlyText(); err != nil {
			return nil, err
		}
	}
	metadata, scope := payload.Object{{Name: run.ClientMember, Value: x.sent}}, x.ThreadID
	if x.endUser != "" {
		metadata, scope = metadata.With(run.EndUserMember, x.endUser), ""
	}
	conversation := &run.Context{}
	conversation.ProtocolContextID = x.ThreadID
	started, err := x.Runs.Start(ctx, x.caller, run.Request{
		Agent: x.target.ID.String(), Input: input, Metadata: payload.Encode(metadata), Context: conversation, ReplyTo: replyTo,
		IdempotencyKey: x.target.ID.Derive("ag-ui/"+scope+"\n"+x.RunID, 0).String(), Protocol: run.ProtocolAGUI, Method: "run",
	})
	if err == nil && started.Replayed && x.endUser != "" || err != nil && fault.From(err).Code == run.CodeKeyReused {
		return nil, fault.Conflict.New("the runId %q has been used; send a new one", x.RunID).WithCode(codeRunIDTaken, nil)
	}
	return started, err
}
