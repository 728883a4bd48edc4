// Package patchbaytest starts a whole Patchbay inside a test.
//
//	server := patchbaytest.Start(t)
//	// server.URL and server.AdminToken reach it; its agent "echo" answers with its input.
package patchbaytest

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"patchbay/app/config"
	"patchbay/proto/client"
	"patchbay/proto/server"
)

// Server is a Patchbay on a free loopback port, with its own data folder.
type Server struct {
	*server.Server
	DataDir string
}

type setup struct {
	env     map[string]string
	config  *string
	dataDir string
	adjust  []func(*server.Options)
}

// Option changes how a server starts.
type Option func(*setup)

// WithConfig gives the server a config file with this text. It then has no built-in agent.
func WithConfig(toml string) Option { return func(s *setup) { s.config = &toml } }

// WithEnv gives the server environment variables. It never sees the process's own.
func WithEnv(env map[string]string) Option { return func(s *setup) { maps.Copy(s.env, env) } }

// WithDataDir starts the server on the data of an earlier one, which must have stopped.
func WithDataDir(dir string) Option { return func(s *setup) { s.dataDir = dir } }

// WithOptions can replace the server's clock, logger, resolver and dialer.
func WithOptions(adjust func(*server.Options)) Option {
	return func(s *setup) { s.adjust = append(s.adjust, adjust) }
}

// Start returns a server that is serving runs, and stops it when the test ends.
func Start(t testing.TB, options ...Option) *Server {
	t.Helper()
	started, err := TryStart(t, options...)
	if err != nil {
		t.Fatalf("starting Patchbay: %v", err)
	}
	return started
}

// TryStart is Start for a test that expects the start to be refused.
func TryStart(t testing.TB, options ...Option) (*Server, error) {
	t.Helper()
	s := setup{env: map[string]string{}, dataDir: t.TempDir()}
	for _, option := range options {
		option(&s)
	}
	sources := config.Sources{
		Flags:  map[string]string{"listen": "127.0.0.1:0", "data_dir": s.dataDir},
		Getenv: func(name string) string { return s.env[name] },
		LookupEnv: func(name string) (string, bool) {
			value, isSet := s.env[name]
			return value, isSet
		},
	}
	if s.config != nil {
		sources.File = filepath.Join(t.TempDir(), "patchbay.toml")
		if err := os.WriteFile(sources.File, []byte(*s.config), 0o600); err != nil {
			return nil, err
		}
	}
	loaded, err := config.Load(sources)
	if err != nil {
		return nil, err
	}
	serverOptions := server.Options{Config: loaded, Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
	for _, adjust := range s.adjust {
		adjust(&serverOptions)
	}
	running, err := server.Start(t.Context(), serverOptions)
	if err != nil {
		return nil, err
	}
	started := &Server{Server: running, DataDir: s.dataDir}
	t.Cleanup(func() {
		if err := started.Stop(); err != nil {
			t.Errorf("stopping Patchbay: %v", err)
		}
	})
	return started, nil
}

// Client returns a client that acts as the server's operator.
func (s *Server) Client() client.Client { return client.Client{URL: s.URL, Token: s.AdminToken} }

// Stop stops the server without waiting for calls in progress. Close waits for them.
func (s *Server) Stop() error {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	return s.Close(now)
}
