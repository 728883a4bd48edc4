package run

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// An agent that needs input ends its run, and says so in its output. The reply is
// another run, and together they are a task. Most tasks are one run.

const maxTaskRuns = 1000

// ShapeMember is where an output says something about its task.
const ShapeMember = "a2a"

// Shape splits an output into what it says about its task, which is nil for most, and the rest.
func Shape(output jsontext.Value) (shape jsontext.Value, rest payload.Object) {
	members := payload.Open(output)
	for _, name := range []string{ShapeMember, "a2a_task", "a2aTask"} {
		if shape = members.Get(name); payload.IsObject(shape) {
			return shape, members.Without(name)
		}
	}
	return nil, members
}

// ParseTaskState reads a state in the spelling of any version of A2A. It returns "" for an unknown one.
func ParseTaskState(text string) string {
	state := strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_"), "task_state_")
	switch state {
	case store.TaskSubmitted, store.TaskWorking, store.TaskInputRequired, store.TaskAuthRequired,
		store.TaskCompleted, store.TaskFailed, store.TaskRejected, store.TaskCanceled:
		return state
	case "cancelled":
		return store.TaskCanceled
	}
	return ""
}

// DeclaredState returns the state in which an output leaves its task, unless that is the usual one.
func DeclaredState(output jsontext.Value) string {
	if !bytes.Contains(output, []byte(`"`+ShapeMember)) { // far quicker than parsing
		return ""
	}
	shape, _ := Shape(output)
	fields := payload.Open(shape)
	state := ParseTaskState(cmp.Or(fields.FirstText("state", "task_state", "taskState"), payload.Open(fields.Get("status")).FirstText("state")))
	if state == store.TaskCompleted {
		return ""
	}
	return state
}

// AsksForInput reports whether a task in this state needs something from its caller.
func AsksForInput(state string) bool {
	return state == store.TaskInputRequired || state == store.TaskAuthRequired
}

// overtaken reports whether a repeat of the run's message is a new message.
func overtaken(run *store.Run) bool {
	return run.TaskState == store.TaskAnswered || run.CancelStateAt != 0
}

// Task is a task as it stood at one moment.
type Task struct {
	// Latest has its request.
	Latest *store.Run
	// Earlier names its other runs, oldest first.
	Earlier []store.ID
}

// Task finds the task of one of the caller's runs of an agent.
func (e *Engine) Task(ctx context.Context, p *access.Principal, permission string, agent, run store.ID) (*Task, error) {
	if err := p.RequireSome(permission); err != nil {
		return nil, err
	}
	return e.ownTask(ctx, p.User.ID, agent, run)
}

func (e *Engine) ownTask(ctx context.Context, user, agent, id store.ID) (*Task, error) {
	run, err := e.db.Run(ctx, id)
	if err == nil && (run.UserID != user || run.AgentID != agent || run.Source == store.SourceCheck) {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, fault.Missing(err, "task")
	}
	return e.TaskOf(ctx, run)
}

// TaskOf returns the task of a run, with its request, that the caller has already been given.
func (e *Engine) TaskOf(ctx context.Context, run *store.Run) (*Task, error) {
	task := &Task{Latest: run}
	if run.TaskID.IsZero() && run.TaskState != store.TaskAnswered {
		return task, nil
	}
	replies, err := e.db.Replies(ctx, run.Task())
	if err != nil {
		return nil, err
	}
	ids := []store.ID{run.Task()}
	for _, id := range replies {
		ids = append(ids, *id)
	}
	if run.TaskState != store.TaskAnswered {
		task.Earlier = ids[:slices.Index(ids, run.ID)]
		return task, nil
	}
	if run, err = e.db.Run(ctx, ids[len(ids)-1]); err != nil {
		return nil, err
	}
	return e.TaskOf(ctx, run)
}

// EarlierRun reads the nth of a task's earlier runs, with its request.
func (e *Engine) EarlierRun(ctx context.Context, task *Task, n int) (*store.Run, error) {
	return e.db.Run(ctx, task.Earlier[n])
}

// Tasks lists the caller's tasks with an agent, each by the id of its latest run, newest first.
func (e *Engine) Tasks(ctx context.Context, p *access.Principal, filter store.TaskFilter) (store.List[store.ID], error) {
	if err := p.RequireAll(access.RunsRead); err != nil {
		return store.List[store.ID]{}, err
	}
	filter.UserID = p.User.ID
	return e.db.Tasks(ctx, filter)
}

// AwaitReply waits until the task that a run left waiting has a reply or is canceled. It returns that run's successor, or the run.
func (e *Engine) AwaitReply(ctx context.Context, asking *store.Run) (*store.Run, error) {
	changed, cancel := store.Listen(e.db.Bus(), store.RunChanged(asking.ID))
	defer cancel()
	for {
		run, err := e.db.RunState(ctx, asking.ID)
		switch {
		case err != nil:
			return nil, err
		case run.TaskState == store.TaskAnswered:
			return e.db.ReplyTo(ctx, run)
		case !run.Waiting():
			return run, nil
		}
		select {
		case <-changed:
		case <-e.stopped:
			return nil, streamStopped()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// joinTask makes a new run the next of the task that it replies to, if any. It returns the run's context, or nil.
func (e *Engine) joinTask(ctx context.Context, run *store.Run, request Request) (*Context, error) {
	replyTo, err := e.repliesTo(ctx, run, request)
	if err != nil || replyTo.IsZero() {
		return request.Context, err
	}
	task, err := e.ownTask(ctx, run.UserID, run.AgentID, replyTo)
	if err != nil {
		return nil, err
	}
	asking, c := task.Latest, *cmp.Or(request.Context, &Context{})
	earlier := cmp.Or(ContextOf(asking), &Context{})
	switch named := cmp.Or(c.RootContextID, c.ProtocolContextID); {
	case named != "" && named != asking.Conversation() && named != earlier.ProtocolContextID:
		return nil, fault.Invalid.New("the task is in the context %q, not %q", asking.Conversation(), named)
	case asking.Paused():
		return nil, fault.Conflict.New("the task waits for an approval, not for a reply; answer that with `patchbay approvals`")
	case !asking.Ended():
		return nil, fault.Conflict.New("the task is still working; reply once it asks for input")
	case !asking.Waiting():
		return nil, fault.Conflict.New("the task has ended, as %s; start a new one", asking.State())
	case len(task.Earlier)+1 >= maxTaskRuns:
		return nil, fault.Conflict.New("the task has had the limit of %d messages; start a new one", maxTaskRuns)
	}
	run.TaskID, run.ReplyTo = asking.Task(), asking.ID
	c.RootContextID, c.ProtocolContextID = asking.Conversation(), earlier.ProtocolContextID
	c.ProtocolTaskID = protocolTaskID(asking)
	return &c, nil
}

// repliesTo finds the run that a request replies to. In a conversation, what follows a question is its answer.
func (e *Engine) repliesTo(ctx context.Context, run *store.Run, request Request) (store.ID, error) {
	c := request.Context
	if !request.ReplyTo.IsZero() || c == nil || request.Message != nil || run.Delegated {
		return request.ReplyTo, nil
	}
	latest, err := e.db.LatestInContext(ctx, cmp.Or(c.RootContextID, c.ProtocolContextID), run.UserID, run.AgentID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return store.ID{}, nil
	case err != nil, !AsksForInput(latest.TaskState), latest.Paused():
		return store.ID{}, err
	case c.ProtocolTaskID != "" && c.ProtocolTaskID != protocolTaskID(latest):
		return store.ID{}, nil
	}
	return latest.ID, nil
}

// protocolTaskID is the id by which agents know a run's task. A REST caller may have chosen it.
func protocolTaskID(run *store.Run) string {
	return cmp.Or(cmp.Or(ContextOf(run), &Context{}).ProtocolTaskID, run.Task().String())
}

// cancelWait cancels the task that a run has left waiting, and applies that to run.
func (e *Engine) cancelWait(run *store.Run) error {
	at := max(e.now(), run.FinishedAt)
	if err := e.db.CancelWait(run, at); err != nil {
		return err
	}
	run.TaskState, run.CancelStateAt = store.TaskCanceled, at
	agent, output := run.AgentID, run.Output
	if forgetter, ok := e.connectors[run.Mode].(Forgetter); ok {
		e.timers.After(0, func() {
			if target, err := e.agents.Target(e.life, agent); err == nil && target.Mode == run.Mode {
				forgetter.Forget(e.life, target, output)
			}
		})
	}
	return nil
}
