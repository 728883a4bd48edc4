package mcp

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

const (
	// cancelPatience is how long after a client has hung up its cancellation may still come, as some send it second.
	// It is also how long one that has overtaken its call is remembered.
	cancelPatience  = 2 * time.Second
	maxEarlyCancels = 1024
	// maxNameBytes bounds what is remembered of each.
	maxNameBytes = 256
)

// callName is how a cancellation names the call that it is for.
type callName struct {
	token       store.ID
	session, id string
}

// waitingCalls are those that wait for a run. The zero value is ready to use.
type waitingCalls struct {
	mu     sync.Mutex
	byName map[callName][]*context.CancelCauseFunc
	// early holds the cancellations that found no call, oldest first.
	early []earlyCancel
}

type earlyCancel struct {
	name callName
	at   time.Time
}

var errCanceled = errors.New("the client canceled the call")

// add returns a context that ends with errCanceled if the call is canceled.
func (w *waitingCalls) add(ctx context.Context, name callName) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byName == nil {
		w.byName = map[callName][]*context.CancelCauseFunc{}
	}
	w.byName[name] = append(w.byName[name], &cancel)
	for len(w.early) > 0 && time.Since(w.early[0].at) > cancelPatience {
		w.early = w.early[1:]
	}
	if i := slices.IndexFunc(w.early, func(early earlyCancel) bool { return early.name == name }); i >= 0 {
		w.early = slices.Delete(w.early, i, i+1)
		cancel(errCanceled)
	}
	return ctx, func() {
		cancel(nil)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.byName[name] = slices.DeleteFunc(w.byName[name], func(other *context.CancelCauseFunc) bool { return other == &cancel }); len(w.byName[name]) == 0 {
			delete(w.byName, name)
		}
	}
}

// cancel does nothing if two clients without sessions share the name, as it could stop the wrong one's run.
// For the same reason only a client with a session, in which no id is used twice, can cancel ahead of its call.
func (w *waitingCalls) cancel(name callName) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch calls := w.byName[name]; {
	case len(calls) == 1:
		(*calls[0])(errCanceled)
	case len(calls) == 0 && name.session != "" && len(name.session)+len(name.id) <= maxNameBytes:
		w.early = append(w.early[max(0, len(w.early)+1-maxEarlyCancels):], earlyCancel{name, time.Now()})
	}
}

// runToEnd starts a run and waits for it. Only the client's cancellation cancels it, and never a disconnect.
func (u *toolUse) runToEnd(ctx context.Context, args *newRunArgs) (*run.Run, error) {
	waiting, keepAlive := ctx, func() {}
	if u.request != nil {
		var end func()
		waiting, end = u.waiting.add(ctx, u.exchange.name)
		defer end()
		defer context.AfterFunc(u.call.Context(), func() { time.AfterFunc(cancelPatience, end) })()
		keepAlive = u.relay.KeepAlive
	}
	started, err := u.start(ctx, args, true)
	if err != nil {
		return nil, err
	}
	// The run is accepted, so whatever cuts the wait short, the caller must learn its id.
	if u.wantsProgress {
		_ = u.runs.Watch(waiting, started.Run, 0, route.KeepAlive, u.progressOf(ctx, started))
	} else {
		_ = u.runs.AwaitEnd(waiting, started, route.KeepAlive, keepAlive)
	}
	if errors.Is(context.Cause(waiting), errCanceled) && !started.Ended() {
		if canceled, err := u.runs.Cancel(ctx, u.call.Caller, started.ID); err == nil {
			return canceled, nil
		}
	}
	return started, nil
}

// progressOf tells the client of a run's start, of each event with something to say, and of each silence, which
// keeps its timeout from running out. It keeps started up to date.
func (u *toolUse) progressOf(ctx context.Context, started *run.Run) func(*run.EventPage) error {
	progress := &mcp.ProgressNotificationParams{ProgressToken: u.request.Params.GetProgressToken(), Meta: mcp.Meta{"run_id": started.ID}}
	notify := func(message string) {
		progress.Progress, progress.Message = progress.Progress+1, message
		_ = u.request.Session.NotifyProgress(ctx, progress) // a client that has gone may still cancel
	}
	return func(page *run.EventPage) error {
		page.Run.RunRequest, started.Run = started.RunRequest, page.Run
		if progress.Progress == 0 || len(page.Events) == 0 {
			notify("")
		}
		for _, event := range page.Events {
			if text := run.EventText(event); text != "" {
				notify(text)
			}
		}
		if page.Paused() {
			return run.ErrPaused
		}
		return nil
	}
}
