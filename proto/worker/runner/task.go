package runner

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/worker"
	"patchbay/store"
)

// task is one attempt, from its offer until the server has all of it or wants no more.
type task struct {
	dispatch.About
	outbox *outbox
	// wanted ends when the server no longer wants the attempt.
	wanted  context.Context
	abandon context.CancelFunc
	// worked is closed once nothing of it is running, and done once it is over.
	worked, done chan struct{}
}

// startTask needs mu.
func (r *runner) startTask(box *outbox, work func(*task)) {
	t := &task{About: box.About, outbox: box, worked: make(chan struct{}), done: make(chan struct{})}
	t.wanted, t.abandon = context.WithCancel(r.life)
	r.tasks[t.Attempt.AttemptID] = t
	r.attempts.Go(func() {
		defer close(t.done)
		defer t.abandon()
		work(t)
		// If the worker itself is ending, the next one delivers what is left.
		t.outbox.close(r.life.Err() != nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.tasks, t.Attempt.AttemptID)
	})
}

// consider takes an offer if a slot is free. The server may think so while a program is still being stopped.
func (r *runner) consider(current *link, offer *dispatch.Offer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch busy := r.busy; {
	case r.tasks[offer.Attempt.AttemptID] != nil:
	case r.stopping || busy >= r.Capacity:
		r.attempts.Go(func() {
			reject := dispatch.Reject{About: offer.About, Reason: "NODE_AT_CAPACITY", Load: dispatch.Load{Capacity: &r.Capacity, Inflight: &busy}}
			_ = current.Call(r.life, worker.Reject, reject, nil) // otherwise the offer expires
		})
	default:
		r.busy++
		r.startTask(r.spool.newOutbox(offer.About, r.Log), func(t *task) { r.perform(t, offer) })
	}
}

func (r *runner) perform(t *task, offer *dispatch.Offer) {
	freeSlot := func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.busy--
		close(t.worked)
	}
	// The time allowed comes from the offer alone, as either machine's clock may be wrong, or be set meanwhile.
	offered := offer.ExpiresAt.Std().Add(-dispatch.OfferTTL)
	ctx, stop := context.WithTimeout(t.wanted, offer.AttemptDeadline.Std().Sub(offered))
	defer stop()
	defer context.AfterFunc(r.work, stop)()
	// Nothing starts before the server has committed to this attempt, so nothing runs twice.
	if err := r.call(ctx, worker.Ack, t.About); err != nil {
		freeSlot()
		return
	}

	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() { r.keepLease(t) })
	sending.Go(func() { r.deliver(t) })
	began := time.Now()
	output, err := r.Connector.Call(ctx, r.attemptOf(offer), t.outbox.add)
	took, outcome := time.Since(began), "success"
	switch failure, _ := errors.AsType[*run.Failure](err); {
	case err == nil:
		t.outbox.succeed(output, took)
	case t.wanted.Err() != nil || errors.Is(ctx.Err(), context.DeadlineExceeded): // the server has its own word for these
		outcome = "stopped"
		t.abandon()
	case ctx.Err() != nil:
		outcome = "interrupted"
		t.outbox.fail(interrupted(), took)
	default:
		outcome = err.Error()
		t.outbox.fail(cmp.Or(failure, run.Fail(run.CodeInternal, "the worker failed: %v", err)), took)
	}
	r.Log.Info("ran", "run", t.Attempt.RunID, "took", took.Round(time.Millisecond), "outcome", outcome)
	freeSlot()
}

func interrupted() *run.Failure {
	return run.Outage(run.CodeResultUnknown, "the worker stopped during the run, so the work may or may not have been done")
}

// attemptOf rebuilds what the server would have given the connector, had it been its own.
func (r *runner) attemptOf(offer *dispatch.Offer) *run.Attempt {
	attempt := &run.Attempt{Target: r.Target, RunID: offer.Attempt.RunID, Input: offer.Input}
	metadata := payload.Open(offer.Metadata)
	var info run.CallInfo
	if json.Unmarshal(metadata.Get("a2a"), &info) == nil && json.Unmarshal(metadata.Get("conversation"), &attempt.Conversation, payload.Lenient) == nil {
		attempt.Protocol, attempt.Method = info.Protocol, info.Method
		attempt.Context = &run.Context{PublicContext: run.PublicContext{Lineage: info.Lineage}, Hints: info.Hints}
	}
	attempt.Metadata = metadata.Without("a2a", "conversation", dispatch.AuthorityKey)
	attempt.Delegate = func(ctx context.Context, d run.Delegation) (*run.ChildResult, error) {
		return r.delegate(ctx, offer.Authority, d)
	}
	return attempt
}

func (r *runner) delegate(ctx context.Context, authority dispatch.Authority, d run.Delegation) (child *run.ChildResult, err error) {
	for err == nil && (child == nil || child.Status == store.Running) {
		err = r.insist(ctx, func(current *link) (err error) {
			child, err = current.client.Delegate(ctx, authority, d, true)
			return err
		})
	}
	if refusal, refused := errors.AsType[*worker.Refusal](err); refused {
		return nil, fault.Conflict.New("%s", refusal.Message).WithCode(refusal.Code, nil)
	}
	return child, err
}

// keepLease renews the lease, and gives the attempt up if the server will not.
func (r *runner) keepLease(t *task) {
	defer t.abandon()
	renew := dispatch.Renew{About: t.About, LastEventSeq: new(int64(0)), Load: dispatch.Load{Capacity: &r.Capacity, Inflight: new(1)}}
	for {
		select {
		case <-time.After(dispatch.LeaseTTL / 4):
		case <-t.wanted.Done():
			return
		}
		if r.call(t.wanted, worker.Renew, renew) != nil {
			return
		}
	}
}

// deliver sends the attempt's events in order, and then its result.
func (r *runner) deliver(t *task) {
	defer t.abandon()
	for {
		event, result := t.outbox.next(t.wanted)
		var err error
		switch {
		case event != nil:
			err = r.call(t.wanted, worker.Event, event)
		case result != nil:
			err = r.call(t.wanted, worker.Result, result)
		}
		if err != nil && t.wanted.Err() == nil && !worker.HasCode(err, dispatch.CodeAlreadyEnded) {
			r.Log.Warn("the server took no more of a run", "run", t.Attempt.RunID, "error", err)
		}
		if err != nil || event == nil {
			return
		}
	}
}

// cancel stops an attempt, and says so once it has stopped.
func (r *runner) cancel(cancel *dispatch.Cancel) {
	r.mu.Lock()
	t := r.tasks[cancel.Attempt.AttemptID]
	r.mu.Unlock()
	r.attempts.Go(func() {
		if t != nil {
			t.abandon()
			<-t.worked
		}
		ctx, giveUp := context.WithTimeout(r.life, dispatch.CancelPatience)
		defer giveUp()
		_ = r.call(ctx, worker.CancelAck, dispatch.CancelAck{ID: cancel.ID, About: cancel.About, State: store.CancelStopped})
	})
}

// recoverSpool delivers what an earlier process left. A program that it was running is reported, not run again.
func (r *runner) recoverSpool() error {
	boxes, err := r.spool.leftovers(r.Log)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, box := range boxes {
		if box.result == nil {
			box.fail(interrupted(), 0)
		}
		r.startTask(box, func(t *task) {
			close(t.worked)
			r.deliver(t)
		})
	}
	return err
}
