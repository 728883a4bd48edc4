package runner

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/dispatch"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/worker"
	"patchbay/store"
)

// maxJoinedText keeps an event within a message, however much of it is escaped.
const maxJoinedText = 256 << 10

// entry is one line of an attempt's file. The first names the attempt.
type entry struct {
	Attempt *dispatch.About         `json:"attempt,omitzero"`
	Event   *dispatch.Event         `json:"event,omitzero"`
	Result  *dispatch.ResultContent `json:"result,omitzero"`
}

// outbox holds what an attempt has produced until the server has it, in memory and in a file.
// The program never waits for the network: text that it writes meanwhile is joined into one event.
type outbox struct {
	dispatch.About
	log     *slog.Logger
	changed chan struct{}

	mu        sync.Mutex
	path      string
	file      *os.File // nil if it could not be written
	unsent    []*dispatch.Event
	text      []byte
	lastSeq   int64
	allowance run.Allowance
	result    *dispatch.ResultContent
}

// record writes to the file. A disk that fails costs only the chance to deliver after a restart.
func (o *outbox) record(line entry) {
	if o.file == nil {
		return
	}
	_, err := o.file.Write(append(payload.Encode(&line), '\n'))
	if err == nil && line.Result != nil {
		err = o.file.Sync()
	}
	if err != nil {
		o.log.Warn("the spool cannot be written, so this run's result is only in memory", "error", err)
		_ = o.file.Close()
		o.file = nil
	}
}

func (o *outbox) signal() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

// add is a run.Emit.
func (o *outbox) add(eventType string, content jsontext.Value) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.signal()
	members := payload.Open(content)
	if text, isText := payload.String(members.Get("text")); isText && eventType == run.EventMessage && len(members) == 1 && len(text) < maxJoinedText {
		if o.text = append(o.text, text...); len(o.text) < maxJoinedText {
			return nil
		}
		return o.sealText()
	}
	if failure := worker.CheckPayload("an event", content); failure != nil {
		return failure
	}
	return cmp.Or(o.sealText(), o.seal(eventType, content))
}

func (o *outbox) sealText() error {
	if len(o.text) == 0 {
		return nil
	}
	defer func() { o.text = o.text[:0] }()
	return o.seal(run.EventMessage, payload.Text(string(o.text)))
}

// seal gives an event its names, after which it never changes.
func (o *outbox) seal(eventType string, content jsontext.Value) error {
	if err := o.allowance.Spend(len(content)); err != nil {
		return err
	}
	o.lastSeq++
	event := &dispatch.Event{About: o.About, EventName: dispatch.EventName{ID: store.NewID(), Seq: o.lastSeq}, Type: eventType, Payload: content}
	o.unsent = append(o.unsent, event)
	o.record(entry{Event: event})
	return nil
}

func (o *outbox) succeed(output jsontext.Value, took time.Duration) {
	if failure := worker.CheckPayload("the output", output); failure != nil {
		o.fail(failure, took)
		return
	}
	o.finish(dispatch.ResultContent{Status: store.Success, Output: output}, took)
}

func (o *outbox) fail(failure *run.Failure, took time.Duration) {
	code, message := failure.Stored()
	o.finish(dispatch.ResultContent{Status: store.Failed, Error: &dispatch.ResultError{Code: code, Message: message, Retryable: failure.Retryable}}, took)
}

func (o *outbox) finish(result dispatch.ResultContent, took time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.signal()
	_ = o.sealText() // past the limit on events, the output still has the text
	result.ID, result.DurationMS, result.FinalEventSeq = store.NewID(), new(took.Milliseconds()), new(o.lastSeq)
	o.result = &result
	o.record(entry{Result: o.result})
}

// next waits for the next thing to send. Both are nil if ctx ends first.
func (o *outbox) next(ctx context.Context) (*dispatch.Event, *dispatch.Result) {
	for {
		if event, result := o.take(); event != nil || result != nil {
			return event, result
		}
		select {
		case <-o.changed:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

func (o *outbox) take() (*dispatch.Event, *dispatch.Result) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.unsent) == 0 {
		_ = o.sealText()
	}
	switch {
	case len(o.unsent) > 0:
		event := o.unsent[0]
		o.unsent[0], o.unsent = nil, o.unsent[1:]
		return event, nil
	case o.result != nil:
		return nil, &dispatch.Result{About: o.About, ResultContent: *o.result}
	default:
		return nil, nil
	}
}

func (o *outbox) close(keep bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file != nil {
		_ = o.file.Close() // a result has been synced
		o.file = nil
	}
	if !keep {
		_ = os.Remove(o.path) // if it stays, the next start sends it again, which is harmless
	}
}
