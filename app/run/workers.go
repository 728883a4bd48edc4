package run

import (
	"cmp"
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// Workers holds the runs of runtime agents, which nobody calls: workers come to fetch them.
// Their attempts outlive the server, so unlike a Connector it takes a run and not an attempt,
// and records what happens through Advance and Conclude.
type Workers interface {
	// Take is given each unfinished run once, when it is new or the server starts.
	// The channel closes when the run has ended. It first yields the run, if that saves a read.
	Take(*agent.Target, *store.Run) <-chan *store.Run
	// Canceled is told of a run that may have been canceled, perhaps more than once.
	Canceled(run store.ID)
	// Attendance reports whether an agent has a worker attached, and how many of its runs wait for one.
	Attendance(agent store.ID) (attached bool, waiting int)
	// IsOffered reports whether a worker has been offered the run, and has yet to answer.
	IsOffered(run store.ID) bool
}

// MaxWorkerBytes is the most that a worker's message has room for, beside its envelope and ids.
const MaxWorkerBytes = 4<<20 - 16<<10

// contextReserve is room for the copies of a context that a worker is sent: in the input, and twice in the metadata.
const contextReserve = 3

type workerMode struct{ agent.NoSettings }

func (workerMode) NeedsEndpoint() bool { return false }

func (e *Engine) checkForWorker(target *agent.Target, request Request) error {
	size := len(request.Input) + len(request.Metadata)
	if request.Context != nil {
		size += contextReserve * len(payload.Encode(request.Context))
	}
	attached, waiting := e.workers.Attendance(target.ID)
	switch {
	case size > MaxWorkerBytes:
		return fault.TooLarge.New("a worker takes at most %d bytes of input and metadata, and this run has %d", MaxWorkerBytes, size)
	case !attached && request.MustNotQueueForWorker:
		return fault.Conflict.New("no worker of %q is attached; start one, or queue the run by not waiting for it, as POST /api/v1/runs does", target.Slug)
	}
	return e.lanes.checkRoom(waiting)
}

// announceToWorkers gives a new run its second event, which says whether it has a worker to wait for.
func (e *Engine) announceToWorkers(run *store.Run) []store.Event {
	if run.Mode != store.ModeRuntime {
		return nil
	}
	run.LastSequence++
	if attached, _ := e.workers.Attendance(run.AgentID); attached {
		run.StartedSequence, run.StartedAt = run.LastSequence, run.CreatedAt
		return nil
	}
	return []store.Event{{Sequence: run.LastSequence, Type: EventNoWorker, CreatedAt: run.CreatedAt, Payload: payload.Encode(map[string]any{
		"agent_id": run.AgentID, "connection_mode": run.Mode, "reason": "runtime_offline",
	})}}
}

func (e *Engine) showOffer(run *store.Run) {
	if run.Mode == store.ModeRuntime && !run.Ended() && run.Dispatch != store.Executing && e.workers.IsOffered(run.ID) {
		run.Dispatch = store.Offered
	}
}

// probeWorker checks an agent through its worker. That takes a run, which is kept out of every list.
func (e *Engine) probeWorker(ctx context.Context, target *agent.Target, input jsontext.Value) (Outcome, error) {
	if attached, _ := e.workers.Attendance(target.ID); !attached {
		return Outcome{Failure: Outage(CodeUnreachable, "no worker is attached").At(HopWorker)}, nil
	}
	once := *target
	once.Limits.MaxAttempts = 1
	owner := &access.Principal{User: &store.User{ID: target.OwnerID}}
	run, err := e.accept(ctx, owner, &once, Request{Input: input, Source: store.SourceCheck}, store.RunRequest{Input: input})
	if err != nil {
		return Outcome{}, err
	}
	if err := e.Await(ctx, run, Forever); err != nil || !run.Ended() {
		_, _ = e.cancel(context.WithoutCancel(ctx), run.Run, "the check was abandoned") // failing that, its deadline ends it
		return Outcome{}, cmp.Or(err, context.Canceled)
	}
	if run.Status != store.Success {
		return Outcome{Failure: Fail(run.ErrorCode, "%s", run.ErrorMessage)}, nil
	}
	return Outcome{Output: run.Output}, nil
}
