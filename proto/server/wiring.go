package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/account"
	"patchbay/app/agent"
	"patchbay/app/command"
	"patchbay/app/config"
	"patchbay/app/declare"
	"patchbay/app/egress"
	"patchbay/app/hosted"
	"patchbay/app/mock"
	"patchbay/app/run"
	"patchbay/proto/a2a"
	"patchbay/proto/direct"
	"patchbay/proto/llm"
	"patchbay/proto/mcp"
	"patchbay/proto/outbound"
	"patchbay/proto/script"
)

// Options are a server's settings, and what it takes from the world. Only Config is required.
type Options struct {
	Config *config.Config
	// ReadyFile, if set, is written once runs are served.
	ReadyFile string
	// Version is what the server gives MCP peers as its own.
	Version string
	Log     *slog.Logger
	Clock   clockwork.Clock
	// Resolver and Dial carry all outbound calls.
	Resolver egress.Resolver
	Dial     outbound.Dial
}

func (o Options) withDefaults() Options {
	o.Version = cmp.Or(o.Version, "dev")
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	o.Clock = cmp.Or(o.Clock, clockwork.NewRealClock())
	o.Resolver = cmp.Or(o.Resolver, egress.Resolver(net.DefaultResolver))
	if o.Dial == nil {
		o.Dial = new(net.Dialer).DialContext
	}
	return o
}

// blueprint is all that follows from the options alone. Making one changes nothing.
type blueprint struct {
	outbound   *outbound.Client
	mcp        *mcp.Connector
	hosted     *hosted.Connector
	connectors run.Connectors
	rules      agent.Rules
	plan       *declare.Plan
}

func (o Options) blueprint(ctx context.Context) (*blueprint, error) {
	policy := &egress.Policy{Allow: config.Prefixes(o.Config.Egress.Allow), Resolver: o.Resolver}
	if o.Config.Egress.AllowLoopback {
		policy.Allow = append(policy.Allow, egress.Loopback...)
	}
	inherited := script.BasicEnvironment(os.Environ())
	programs, err := declare.MCPServers(o.Config)
	catalog, catalogErr := declare.Catalog(o.Config)
	if err = cmp.Or(catalogErr, err); err != nil {
		return nil, fmt.Errorf("%s: %w", o.Config.Source(), err)
	}
	b := &blueprint{outbound: outbound.New(policy, o.Dial)}
	b.mcp = &mcp.Connector{Client: b.outbound, Programs: programs, Environment: inherited, Version: o.Version, Log: o.Log}
	b.hosted = &hosted.Connector{Models: &llm.Client{HTTP: b.outbound}, Tools: mcp.Toolbox{Connector: b.mcp}, Clock: o.Clock, ToolTimeout: declare.ToolTimeout}
	if b.hosted.Catalog.Store(catalog); o.Config.DropIn != nil {
		b.hosted.ToolTimeout = seconds(o.Config.DropIn.ToolTimeoutSeconds)
	}
	b.connectors = run.Connectors{
		hosted.Mode:   b.hosted,
		direct.Mode:   &direct.Connector{Client: b.outbound, Clock: o.Clock},
		command.Mode:  &script.Connector{Environment: inherited},
		agent.MCPMode: b.mcp,
		a2a.Mode:      &a2a.Connector{Client: b.outbound, Clock: o.Clock},
		mock.Mode:     mock.New(o.Clock),
	}
	b.rules = agent.Rules{Modes: b.connectors.Modes(), Egress: policy}

	if b.plan, err = declare.NewPlan(ctx, o.Config, b.rules); err != nil {
		return nil, fmt.Errorf("%s: %w", o.Config.Source(), err)
	}
	if profile := bootstrapProfile(o.Config); profile.Email != "" {
		if err := account.CheckOperatorProfile(&profile); err != nil {
			return nil, fmt.Errorf("the bootstrap admin (OPENLINKER_BOOTSTRAP_ADMIN_*): %w", err)
		}
	}
	return b, nil
}

func bootstrapProfile(c *config.Config) account.Profile {
	return account.Profile{Email: c.Bootstrap.Email, Password: c.Bootstrap.Password.Value, DisplayName: c.Bootstrap.DisplayName}
}

func (o Options) accounts(ctx context.Context, s *state) (*account.Service, error) {
	c := o.Config.Accounts
	options := account.Options{
		SessionKey: s.keys.SessionKey(), SessionLifetime: time.Duration(c.SessionHours) * time.Hour,
		OpenSignUp: c.OpenSignUp, SelfServiceCreators: c.SelfServiceCreators,
	}
	if c.JWTSecret.Value != "" {
		options.SessionKey = []byte(c.JWTSecret.Value)
	}
	return account.New(ctx, s.db, o.Clock, options)
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
