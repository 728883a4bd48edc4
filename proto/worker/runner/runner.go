// Package runner is Patchbay's own worker. It takes an agent's runs from a server, and gives them to a connector.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"patchbay/app/agent"
	"patchbay/app/dispatch"
	"patchbay/app/run"
	"patchbay/proto/worker"
	"patchbay/store"
)

// Options are what a worker is made of.
type Options struct {
	URL, Token string
	// Transport is worker.Auto, or one of dispatch's.
	Transport string
	Capacity  int
	// SpoolDir keeps what has yet to reach the server. Workers can share one.
	SpoolDir string
	// TLS is for a server whose operator issues the certificates. It may be nil.
	TLS *Certificates

	// Connector does the work, as the agent that Target describes.
	Connector run.Connector
	Target    *agent.Target

	Version string
	Log     *slog.Logger
	// StopPatience is how long runs in progress may take once the worker is told to stop.
	StopPatience time.Duration
}

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 3 * time.Second
)

type runner struct {
	Options
	spool *spool
	hello dispatch.Hello
	// life ends when the worker does, and work a little earlier, when its programs must stop.
	life, work context.Context
	attempts   sync.WaitGroup

	mu sync.Mutex
	// link is nil between connections. Then connected is open, and closes when there is one.
	link      *link
	connected chan struct{}
	tasks     map[store.ID]*task
	busy      int
	stopping  bool
}

// Run works until ctx ends, or the server refuses it for good. It outlasts any outage.
func Run(ctx context.Context, options Options) error {
	spool, err := openSpool(options.SpoolDir, worker.NodeOfToken(options.Token))
	if err != nil {
		return err
	}
	var couriers sync.WaitGroup
	defer couriers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, other := range spool.abandoned() {
		// An attempt can be delivered only under its own worker's id. If this fails, the files stay for the next start.
		couriers.Go(func() { _ = (&runner{Options: options, spool: other, stopping: true}).run(ctx) })
	}
	return (&runner{Options: options, spool: spool}).run(ctx)
}

// run ends early if the runner is stopping from the start, once it has delivered its spool.
func (r *runner) run(ctx context.Context) error {
	defer r.spool.close()
	r.connected, r.tasks = make(chan struct{}), map[store.ID]*task{}
	r.hello = dispatch.Hello{
		SessionName: dispatch.SessionName{WorkerID: r.spool.identity.WorkerID, SessionID: store.NewID()}, Epoch: r.spool.identity.Epoch,
		NodeVersion: "patchbay/" + r.Version, Capacity: &r.Capacity, ContractDigest: dispatch.ContractDigest,
		Features: append(slices.Clone(dispatch.Features), dispatch.FeatureAtMostOnce),
	}
	life, die := context.WithCancel(context.WithoutCancel(ctx))
	work, stopWork := context.WithCancel(life)
	r.life, r.work = life, work
	defer r.attempts.Wait()
	defer die()
	defer stopWork()
	if err := r.recoverSpool(); err != nil {
		return err
	}

	refused, delivered := make(chan error, 1), make(chan struct{})
	if r.stopping {
		go func() {
			defer close(delivered)
			r.awaitTasks(run.Forever, func(t *task) <-chan struct{} { return t.done })
		}()
	}
	go func() { refused <- r.stayConnected() }()
	select {
	case err := <-refused:
		return err
	case <-delivered:
	case <-ctx.Done():
	}
	r.windDown(stopWork)
	die()
	return <-refused
}

// windDown takes no more work, lets what is running finish, and tries to deliver it.
func (r *runner) windDown(stopWork func()) {
	r.mu.Lock()
	r.stopping = true
	running, current := r.busy, r.link
	r.mu.Unlock()
	if running > 0 {
		r.Log.Info("stopping; runs in progress may finish", "runs", running, "within", r.StopPatience)
	}
	if current != nil {
		ctx, cancel := context.WithTimeout(r.life, time.Second)
		defer cancel()
		drain := dispatch.Drain{Deadline: store.At(time.Now().Add(r.StopPatience)), Reason: "WORKER_STOPPING", Load: dispatch.Load{Capacity: new(0), Inflight: &running}}
		_ = current.Call(ctx, worker.Drain, drain, nil) // failing that, offers are declined one by one
	}
	r.awaitTasks(r.StopPatience, func(t *task) <-chan struct{} { return t.worked })
	stopWork()
	// What is not delivered by then stays in the spool.
	r.awaitTasks(5*time.Second, func(t *task) <-chan struct{} { return t.done })
}

func (r *runner) awaitTasks(patience time.Duration, stage func(*task) <-chan struct{}) {
	r.mu.Lock()
	tasks := slices.Collect(maps.Values(r.tasks))
	r.mu.Unlock()
	timeUp := time.After(patience)
	for _, t := range tasks {
		select {
		case <-stage(t):
		case <-timeUp:
			return
		}
	}
}

// pause waits a little longer each time. Workers that lost the same server do not all return at once.
func pause(ctx context.Context, length *time.Duration) {
	*length = min(max(2**length, firstPause), longestPause)
	select {
	case <-time.After(*length/2 + rand.N(*length/2)):
	case <-ctx.Done():
	}
}

func (r *runner) stayConnected() error {
	var length time.Duration
	var lastProblem string
	for r.life.Err() == nil {
		current, err := r.connect()
		if err == nil {
			r.Log.Info("connected", "agent", current.slug, "transport", current.transport)
			length, lastProblem = 0, ""
			err = r.serve(current)
		}
		if _, misconfigured := errors.AsType[setupError](err); misconfigured || worker.IsFatal(err) {
			return err
		}
		if r.life.Err() == nil && err.Error() != lastProblem {
			r.Log.Warn("no connection to the server; trying again", "error", err)
			lastProblem = err.Error()
		}
		pause(r.life, &length)
	}
	return nil
}

// serve takes what the server pushes, until the connection ends.
func (r *runner) serve(current *link) error {
	r.mu.Lock()
	r.link = current
	close(r.connected)
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		r.link, r.connected = nil, make(chan struct{})
		r.mu.Unlock()
		current.close()
	}()
	for {
		pushed, err := current.Next(r.life)
		switch pushed := pushed.(type) {
		case *dispatch.Offer:
			r.consider(current, pushed)
		case *dispatch.Cancel:
			r.cancel(pushed)
		default:
			return err
		}
	}
}

// insist repeats a request, over as many connections as it takes, until the server has judged it or ctx ends.
func (r *runner) insist(ctx context.Context, request func(*link) error) error {
	for length := time.Duration(0); ctx.Err() == nil; {
		r.mu.Lock()
		current, connected := r.link, r.connected
		r.mu.Unlock()
		if current == nil {
			select {
			case <-connected:
			case <-ctx.Done():
			}
			continue
		}
		err := request(current)
		// A fatal refusal is the connection's business: it may only have been replaced by the next.
		if refusal, judged := errors.AsType[*worker.Refusal](err); err == nil || judged && !refusal.Retryable && !isAboutConnection(err) {
			return err
		}
		pause(ctx, &length)
	}
	return ctx.Err()
}

func isAboutConnection(err error) bool {
	return worker.HasCode(err, "UNAUTHORIZED", "INTERNAL_ERROR", dispatch.CodeSessionConflict)
}

func (r *runner) call(ctx context.Context, op worker.Operation, request any) error {
	return r.insist(ctx, func(current *link) error { return current.Call(ctx, op, request, nil) })
}
