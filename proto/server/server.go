// Package server puts a whole Patchbay together. It uses no global state, so one process can hold many.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"patchbay/app/agent"
	"patchbay/app/audit"
	"patchbay/app/check"
	"patchbay/app/config"
	"patchbay/app/dispatch"
	"patchbay/app/run"
	"patchbay/app/throttle"
	"patchbay/proto/a2a"
	"patchbay/proto/agui"
	"patchbay/proto/liki"
	"patchbay/proto/mcp"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/proto/worker"
	"patchbay/store"
)

// Server is a running Patchbay.
type Server struct {
	Contact
	// SetUpLink is empty once the operator has a sign-in.
	SetUpLink string

	failed  chan error
	options Options
	api     *rest.API
	a2a     *a2a.Server
	mcp     *mcp.Server
	// routes are those of the features that have their own wiring.
	routes []route.Route
	agui   *agui.Server
	// dropIn is nil unless the server stands in for liki-agent-runtime.
	dropIn    *liki.Server
	reloading sync.Mutex
	closers   []func() error
	closing   sync.Once
}

// Start returns a server that is serving runs. The context covers only the start.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{options: options.withDefaults(), failed: make(chan error, 3)}
	if err := s.start(ctx); err != nil {
		now, cancel := context.WithCancel(ctx)
		cancel()
		return nil, errors.Join(err, s.Close(now))
	}
	return s, nil
}

// Failed yields the error if a listener fails.
func (s *Server) Failed() <-chan error { return s.failed }

// onClose adds a step to the shutdown. The steps run in reverse.
func (s *Server) onClose(step func() error) { s.closers = append(s.closers, step) }

func (s *Server) start(ctx context.Context) error {
	c := s.options.Config
	blueprint, err := s.options.blueprint(ctx)
	if err != nil {
		return err
	}
	state, err := openState(ctx, c, false)
	if err != nil {
		return err
	}
	s.onClose(state.close)
	// After a crash these name a server that is gone.
	for _, path := range s.contactFiles() {
		if err := removeIfPresent(path); err != nil {
			return fmt.Errorf("cannot replace %s: %w", path, err)
		}
	}

	// The ports are taken before anything is changed or called, as that is the likeliest failure.
	workers := &worker.Server{Log: s.options.Log}
	var workersListener, grpcListener net.Listener
	listener, err := s.listen(ctx, c.Listen, "--listen")
	if err == nil && c.MTLS.Enabled {
		workersListener, err = s.listenForWorkers(ctx, state, workers)
	}
	if err == nil && c.A2A.GRPCEnabled {
		grpcListener, err = s.listenBeside(ctx, c.A2A.GRPCPort, "a2a.grpc_port")
	}
	if err == nil {
		err = s.assemble(ctx, blueprint, state, workers)
	}
	if err != nil {
		return err
	}
	s.Contact = Contact{URL: localURL(listener), AdminToken: s.api.Accounts.OperatorToken()}
	secret, err := s.api.Accounts.NewSetUpSecret(ctx)
	if secret != "" {
		s.SetUpLink = cmp.Or(c.PublicURL, s.URL) + rest.SetUpPath + "?token=" + secret
	}

	if grpcListener != nil {
		s.serveGRPC(grpcListener)
	}
	routes := slices.Concat(s.api.Routes(), s.a2a.Routes(), s.agui.Routes(), s.mcp.Routes(), s.routes, workers.EnrolmentRoutes())
	if s.dropIn != nil {
		routes = route.Override(routes, s.dropIn.Routes())
	}
	workerRoutes := append(workers.Routes(), s.a2a.WorkerRoutes(worker.Prefix, workers.OnBehalf)...)
	if workersListener != nil {
		s.serve(workersListener, s.router(workerRoutes, false))
	} else {
		routes = append(routes, workerRoutes...)
	}
	s.serve(listener, s.router(routes, addressOf(listener).Addr().IsLoopback()))
	s.monitor()
	for _, path := range s.contactFiles() {
		err = errors.Join(err, s.announce(path))
	}
	return err
}

func (s *Server) assemble(ctx context.Context, b *blueprint, state *state, workers *worker.Server) error {
	o, c := s.options, s.options.Config
	accounts, err := o.accounts(ctx, state)
	if err != nil {
		return err
	}
	if profile := bootstrapProfile(c); profile.Email != "" {
		if err := accounts.Bootstrap(ctx, profile); err != nil {
			return fmt.Errorf("the bootstrap admin: %w", err)
		}
	}
	agents := agent.NewRegistry(state.db, o.Clock, state.keys, accounts, b.rules, agent.Limits{
		Timeout: seconds(c.Runs.TimeoutSeconds), MaxConcurrency: c.Runs.MaxConcurrency, MaxAttempts: 1, RetryDelay: time.Second,
	})
	if err := b.plan.Apply(ctx, accounts, agents, o.Log); err != nil {
		return fmt.Errorf("%s: %w", c.Source(), err)
	}
	s.onClose(func() error {
		b.mcp.Close()
		b.outbound.Close()
		return nil
	})
	trail := &audit.Log{Store: state.db, Clock: o.Clock}
	if err := trail.Recover(ctx); err != nil { // a full disk must not keep the server down
		o.Log.Error("the audit trail's interrupted lifecycles could not be closed; the next start will try again", "error", err)
	}
	b.hosted.Agents, b.hosted.Audit = agents, trail
	var transient store.ID
	if c.DropIn != nil {
		target, err := agents.Find(ctx, config.DropInName)
		if err != nil {
			return err
		}
		transient = target.ID
	}
	runs := run.New(run.Options{
		Store: state.db, Agents: agents, Connectors: b.connectors, Keys: state.keys, Clock: o.Clock, Log: o.Log, MaxQueued: c.Runs.MaxQueued,
		Transient: transient,
	})
	workers.Dispatcher = dispatch.New(dispatch.Options{
		Store: state.db, Runs: runs, Agents: agents, Accounts: accounts, Keys: state.keys, Clock: o.Clock, Log: o.Log,
		InstanceID: state.instanceID, UnclaimedTimeout: seconds(c.Workers.DispatchTimeoutSeconds),
	})
	s.onClose(func() error {
		workers.Wait()
		runs.Forget()
		return nil
	})
	s.api = &rest.API{
		Accounts: accounts, Agents: agents, Runs: runs, Workers: workers.Dispatcher, DescribeWorkers: workers.Describe,
		Checks: &check.Checker{Store: state.db, Agents: agents, Runs: runs, Clock: o.Clock, Log: o.Log},
		Ping:   state.db.Ping, InstanceID: state.instanceID, FrontendURL: c.FrontendURL, InternalToken: c.Accounts.InternalToken.Value,
		Audit: trail, Reload: func(ctx context.Context) (*rest.Reloaded, error) { return s.reload(ctx, b) },
	}
	deliveries, err := s.wireDeliveries(ctx, b, state)
	if err != nil {
		return err
	}
	s.mcp = mcp.NewServer(agents, runs, o.Version)
	s.wireAdministration(state)
	if err := s.wireTasks(ctx, b, state); err != nil {
		return err
	}
	s.a2a = &a2a.Server{
		Agents: agents, Runs: runs, Outbox: deliveries, Authenticate: accounts.Authenticate, CardKey: state.keys.CardKey(), Started: o.Clock.Now(), Log: o.Log,
	}
	s.agui = &agui.Server{Agents: agents, Runs: runs}
	if c.DropIn != nil {
		s.dropIn = &liki.Server{
			AgentID: transient, Token: c.DropIn.Token, Version: o.Version, Operator: accounts.Operator, Ping: state.db.Ping,
			Guesses: throttle.New(o.Clock, liki.MaxGuesses, liki.GuessPause), Agents: agents, Runs: runs, Hosted: b.hosted, A2A: s.a2a, AGUI: s.agui,
		}
	}
	return runs.Resume(ctx, workers.Dispatcher)
}

func (s *Server) monitor() {
	if c := s.options.Config.Monitor; c.Enabled {
		s.inBackground(func(ctx context.Context) {
			s.api.Checks.Monitor(ctx, check.Schedule{Interval: seconds(c.IntervalSeconds), Quiet: seconds(c.QuietSeconds), Batch: c.BatchSize})
		})
	}
}

// inBackground runs a loop until the server stops.
func (s *Server) inBackground(loop func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	s.onClose(func() error {
		cancel()
		running.Wait()
		return nil
	})
}

// Close stops the server. It refuses new runs at once, but keeps answering while calls in
// progress finish: for shutdown_seconds, or until ctx ends. Closing again does nothing.
func (s *Server) Close(ctx context.Context) (err error) {
	s.closing.Do(func() {
		if s.api != nil {
			ctx, cancel := context.WithTimeout(ctx, seconds(s.options.Config.ShutdownSeconds))
			defer cancel()
			s.api.Runs.Close(ctx)
			s.api.Workers.Close()
		}
		for _, step := range slices.Backward(s.closers) {
			err = errors.Join(err, step())
		}
	})
	return err
}
