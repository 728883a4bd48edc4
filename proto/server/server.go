// Package server puts a whole Patchbay together. It uses no global state, so one process can hold many.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"patchbay/app/agent"
	"patchbay/app/check"
	"patchbay/app/config"
	"patchbay/app/run"
	"patchbay/app/throttle"
	"patchbay/proto/rest"
	"patchbay/proto/route"
)

// answerPatience is how long, at shutdown, the last answers have to reach their clients.
const answerPatience = 3 * time.Second

// Server is a running Patchbay.
type Server struct {
	Contact
	// SetUpLink is empty once the operator has a sign-in.
	SetUpLink string
	// Failed yields the error if the listener fails.
	Failed <-chan error

	options Options
	api     *rest.API
	closers []func() error
	closing sync.Once
}

// Start returns a server that is serving runs. The context covers only the start.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{options: options.withDefaults()}
	if err := s.start(ctx); err != nil {
		now, cancel := context.WithCancel(ctx)
		cancel()
		return nil, errors.Join(err, s.Close(now))
	}
	return s, nil
}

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

	// The port is taken before anything is changed or called, as that is the likeliest failure.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	if err := s.assemble(ctx, blueprint, state); err != nil {
		return errors.Join(err, listener.Close())
	}
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	s.Contact = Contact{URL: localURL(address), AdminToken: s.api.Accounts.OperatorToken()}
	secret, err := s.api.Accounts.NewSetUpSecret(ctx)
	if secret != "" {
		s.SetUpLink = cmp.Or(c.PublicURL, s.URL) + rest.SetUpPath + "?token=" + secret
	}
	s.serve(listener, address.Addr().IsLoopback())
	s.monitor()

	for _, path := range s.contactFiles() {
		err = errors.Join(err, s.announce(path))
	}
	return err
}

func localURL(listening netip.AddrPort) string {
	host := listening.Addr().Unmap()
	if host.IsUnspecified() {
		host = netip.MustParseAddr("127.0.0.1")
	}
	return "http://" + netip.AddrPortFrom(host, listening.Port()).String()
}

func (s *Server) assemble(ctx context.Context, b *blueprint, state *state) error {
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
		return fmt.Errorf("%s: %w", cmp.Or(c.File, "the built-in agent"), err)
	}
	s.onClose(func() error {
		b.outbound.Close()
		return nil
	})
	runs, err := run.Open(ctx, run.Options{
		Store: state.db, Agents: agents, Connectors: b.connectors, Keys: state.keys, Clock: o.Clock, Log: o.Log, MaxQueued: c.Runs.MaxQueued,
	})
	if err != nil {
		return err
	}
	s.api = &rest.API{
		Accounts: accounts, Agents: agents, Runs: runs,
		Checks: &check.Checker{Store: state.db, Agents: agents, Runs: runs, Clock: o.Clock, Log: o.Log},
		Ping:   state.db.Ping, InstanceID: state.instanceID, FrontendURL: c.FrontendURL, InternalToken: c.Accounts.InternalToken.Value,
	}
	return nil
}

func (s *Server) router(loopback bool) *route.Router {
	c := s.options.Config
	options := route.Options{
		Site: route.NewSite(route.SiteOptions{
			PublicURL: c.PublicURL, Origins: append([]string{c.FrontendURL}, c.HTTP.CORSOrigins...),
			TrustedProxies: config.Prefixes(c.HTTP.TrustedProxies), Loopback: loopback,
		}),
		Authenticate: s.api.Accounts.Authenticate,
		Log:          s.options.Log,
	}
	if c.HTTP.RateLimit > 0 {
		options.RateLimit = throttle.New(s.options.Clock, c.HTTP.RateBurst, time.Second/time.Duration(c.HTTP.RateLimit))
	}
	return route.NewRouter(options, s.api.Routes())
}

func (s *Server) serve(listener net.Listener, loopback bool) {
	// There is no limit on writing: a wait or a stream lasts as long as its run.
	server := &http.Server{
		Handler:           s.router(loopback),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       2 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.options.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	s.Failed = failed
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			failed <- err
		}
	}()
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), answerPatience)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
}

func (s *Server) monitor() {
	c := s.options.Config.Monitor
	if !c.Enabled {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		s.api.Checks.Monitor(ctx, check.Schedule{Interval: seconds(c.IntervalSeconds), Quiet: seconds(c.QuietSeconds), Batch: c.BatchSize})
	})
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
		}
		for _, step := range slices.Backward(s.closers) {
			err = errors.Join(err, step())
		}
	})
	return err
}
