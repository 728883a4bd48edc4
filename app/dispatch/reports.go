package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// eventIndex knows which events workers have sent for a run.
type eventIndex struct {
	sequenceOf map[store.ID]int
	// numbers and allowance are those of one attempt, the latest to send any.
	attempt   int
	numbers   map[int64]struct{}
	allowance run.Allowance
}

func newEventIndex() *eventIndex { return &eventIndex{} }

// of switches to an attempt, unless a later one has sent events.
func (x *eventIndex) of(attempt int) *eventIndex {
	if attempt > x.attempt {
		x.attempt, x.numbers, x.allowance = attempt, nil, run.Allowance{}
	}
	return x
}

func (x *eventIndex) add(origin store.Origin, sequence, size int) {
	if x.sequenceOf == nil {
		x.sequenceOf = map[store.ID]int{}
	}
	x.sequenceOf[origin.ClientID] = sequence
	if x.of(origin.Attempt).attempt != origin.Attempt {
		return
	}
	if x.numbers == nil {
		x.numbers = map[int64]struct{}{}
	}
	x.numbers[origin.ClientSeq] = struct{}{}
	_ = x.allowance.Spend(size) // it was checked before it was stored
}

// gaps lists the numbers from 1 to final that are missing, and reports whether any is above final.
func (x *eventIndex) gaps(final int64) (missing []Range, beyond bool) {
	next := int64(1)
	for _, number := range append(slices.Sorted(maps.Keys(x.numbers)), final+1) {
		if number > next {
			missing = append(missing, Range{next, number - 1})
		}
		beyond, next = beyond || next > final+1, number+1
	}
	return missing, beyond
}

// lockSent is lock for an event or result. A later session of the same worker may send those.
func (d *Dispatcher) lockSent(ctx context.Context, link *Link, a Identity, invalid error) (*job, error) {
	if err := cmp.Or(invalid, link.check()); err != nil {
		return nil, err
	}
	if a.NodeID != link.name.NodeID || a.AgentID != link.name.AgentID || a.WorkerID != link.name.WorkerID {
		return nil, identityMismatch()
	}
	j, err := d.lock(ctx, a.AgentID, a.RunID)
	if err != nil || j.events != nil {
		return j, err
	}
	origins, err := d.Store.EventOrigins(ctx, j.id)
	if err != nil {
		j.mu.Unlock()
		return nil, err
	}
	j.events = newEventIndex()
	for _, origin := range origins {
		j.events.add(origin.Origin, origin.Sequence, origin.Bytes)
	}
	return j, nil
}

// checkWritable refuses an event or result from any but the executing attempt.
func (d *Dispatcher) checkWritable(j *job, a Identity) error {
	if j.run.Ended() {
		return alreadyEnded()
	}
	if !j.isExecuting(a) {
		return staleLease()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	_, err := d.live(j, a)
	return err
}

// Event adds an event to its run's log, once however often it is sent.
func (d *Dispatcher) Event(ctx context.Context, link *Link, event *Event) (*EventAck, error) {
	j, err := d.lockSent(ctx, link, event.Attempt, event.check())
	if err != nil {
		return nil, err
	}
	defer j.mu.Unlock()
	if sequence, known := j.events.sequenceOf[event.ID]; known {
		return &EventAck{event.EventName, sequence, true}, d.checkRepeat(ctx, j, event, sequence)
	}
	if err := d.checkWritable(j, event.Attempt); err != nil {
		return nil, err
	}
	index := j.events.of(j.run.Attempts)
	if _, taken := index.numbers[event.Seq]; taken {
		return nil, conflict(CodeEventConflict, "another event has that client_event_seq")
	}
	allowance := index.allowance
	if failure, over := errors.AsType[*run.Failure](allowance.Spend(len(event.Payload))); over {
		defer d.reconcile(j)
		return nil, cmp.Or(orStale(d.conclude(ctx, j, run.Outcome{Failure: failure})), alreadyEnded())
	}

	origin := store.Origin{Attempt: j.run.Attempts, ClientID: event.ID, ClientSeq: event.Seq}
	if err := d.Runs.Advance(j.run, run.Appending(store.Event{Type: event.Type, Payload: event.Payload, CreatedAt: d.now(), Origin: origin})); err != nil {
		return nil, orEnded(d.failed(ctx, j, err))
	}
	index.add(origin, j.run.LastSequence, len(event.Payload))
	return &EventAck{event.EventName, j.run.LastSequence, false}, nil
}

// orEnded explains a lost race. While a job is locked, only a cancellation can change its run.
func orEnded(err error) error {
	if errors.Is(err, errChanged) {
		return alreadyEnded()
	}
	return err
}

func (d *Dispatcher) checkRepeat(ctx context.Context, j *job, event *Event, sequence int) error {
	found, err := d.Store.Events(ctx, j.id, sequence-1, sequence)
	if err != nil {
		return err
	}
	first, attempt := found[0], j.named(event.Attempt)
	if attempt == nil || attempt.Number != first.Attempt || first.ClientSeq != event.Seq ||
		first.Type != event.Type || !bytes.Equal(payload.Fingerprint(first.Payload), payload.Fingerprint(event.Payload)) {
		return conflict(CodeEventConflict, "a different event has that client_event_id")
	}
	return nil
}

// Result ends an attempt, and gives its *ResultAck to answer. The slot is freed only after that, as
// a worker that was offered its next run first would still count this one, and turn it down.
func (d *Dispatcher) Result(ctx context.Context, link *Link, result *Result, answer func(ack any)) error {
	j, err := d.lockSent(ctx, link, result.Attempt, result.check())
	if err != nil {
		return err
	}
	defer j.mu.Unlock()
	hash := payload.Fingerprint(&result.ResultContent)
	attempt := j.attempt(result.Attempt.AttemptID)
	switch {
	case attempt == nil:
		return staleLease()
	case j.identityOf(attempt) != result.Attempt:
		return identityMismatch()
	case bytes.Equal(attempt.ResultHash, hash):
		answer(resultAck(j.run, result.ID, true))
		return nil
	case slices.ContainsFunc(j.attempts, func(a *store.Attempt) bool { return a.ResultID == result.ID }), !attempt.ResultID.IsZero():
		return conflict(CodeResultConflict, "the attempt has another result, or another attempt has that result_id")
	}

	outcome, err := d.outcomeOf(j, result)
	if err != nil {
		return err
	}
	ended := *attempt
	ended.ResultID, ended.ResultHash = result.ID, hash
	outcome.Report = &run.Report{Attempt: &ended, DurationMS: *result.DurationMS}
	if err := d.conclude(ctx, j, outcome); err != nil {
		return orEnded(err)
	}
	answer(resultAck(j.run, result.ID, false))
	d.reconcile(j)
	return nil
}

func (d *Dispatcher) outcomeOf(j *job, result *Result) (run.Outcome, error) {
	refusal := d.checkWritable(j, result.Attempt)
	if j.run.Ended() || !j.isExecuting(result.Attempt) {
		return run.Outcome{}, refusal
	}
	switch missing, beyond := j.events.of(j.run.Attempts).gaps(*result.FinalEventSeq); {
	case beyond:
		return run.Outcome{}, rule(false, "final_client_event_seq is below the number of a stored event")
	case j.pool != nil && d.passed(j.deadline):
		return run.Outcome{Failure: runDeadlineExceeded()}, nil
	case refusal != nil:
		return run.Outcome{}, refusal
	case missing != nil:
		return run.Outcome{}, conflict(CodeEventsMissing, "some of the attempt's events have not arrived; send them, then the result").
			WithCode(CodeEventsMissing, map[string]any{MissingRanges: missing})
	case result.Error != nil:
		return run.Outcome{Failure: &run.Failure{Code: result.Error.Code, Message: result.Error.Message, Retryable: result.Error.Retryable}}, nil
	default:
		return run.Outcome{Output: result.Output}, nil
	}
}

func resultAck(r *store.Run, id store.ID, replayed bool) *ResultAck {
	return &ResultAck{id, run.Classification(r), r.Status, r.Dispatch, replayed, r.NextAttemptAt}
}
