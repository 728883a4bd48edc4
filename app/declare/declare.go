// Package declare makes the database agree with the users, tokens, agents and delivery targets in the config file.
package declare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"patchbay/app/access"
	"patchbay/app/account"
	"patchbay/app/agent"
	"patchbay/app/command"
	"patchbay/app/config"
	"patchbay/app/delivery"
	"patchbay/app/mock"
	"patchbay/app/payload"
	"patchbay/store"
)

// Plan is what a config declares, checked as far as can be without a database.
type Plan struct {
	users   []account.NewUser
	agents  []agent.Declaration
	tokens  []token
	targets []delivery.DeclaredTarget
}

type token struct {
	account.DeclaredToken
	// agents are the slugs of the only agents that it may run.
	agents []string
}

// NewPlan checks a config's declarations.
func NewPlan(ctx context.Context, c *config.Config, rules agent.Rules) (*Plan, error) {
	plan := &Plan{}
	if c.File == "" && c.DropIn == nil {
		echo := agent.Spec{Slug: "echo", Name: new("Echo"), Description: new("Answers with its input."), Mode: mock.Mode}
		plan.agents = append(plan.agents, agent.Declaration{Spec: echo, BuiltIn: true})
	}
	for _, email := range slices.Sorted(maps.Keys(c.Users)) {
		if err := plan.addUser(email, c.Users[email]); err != nil {
			return nil, fmt.Errorf("users.%q: %w", email, err)
		}
	}
	for _, slug := range slices.Sorted(maps.Keys(c.Agents)) {
		if err := plan.addAgent(ctx, rules, slug, c); err != nil {
			return nil, fmt.Errorf("agents.%s: %w", slug, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tokens)) {
		if err := plan.addToken(name, c.Tokens[name]); err != nil {
			return nil, fmt.Errorf("tokens.%s: %w", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Targets)) {
		if err := plan.addTarget(ctx, rules.Egress, name, c.Targets[name]); err != nil {
			return nil, fmt.Errorf("delivery_targets.%s: %w", name, err)
		}
	}
	return plan, nil
}

func (plan *Plan) addUser(email string, entry *config.User) error {
	user := account.NewUser{IsAdmin: entry.Admin, IsCreator: entry.Creator, Profile: account.Profile{
		Email: email, Password: entry.Password.Value, DisplayName: cmp.Or(entry.DisplayName, account.DefaultDisplayName(email)),
	}}
	if err := user.Normalize(); err != nil {
		return err
	}
	if slices.ContainsFunc(plan.users, func(other account.NewUser) bool { return other.Email == user.Email }) {
		return errors.New("that email is declared twice")
	}
	plan.users = append(plan.users, user)
	return nil
}

func (plan *Plan) addAgent(ctx context.Context, rules agent.Rules, slug string, c *config.Config) error {
	entry := c.Agents[slug]
	d := agent.Declaration{Spec: agent.Spec{
		Slug: slug, Name: entry.Name, Description: entry.Description, Tags: entry.Tags, Visibility: entry.Visibility,
		CallableBy: entry.CallableBy,
		Mode:       entry.Mode, EndpointURL: entry.EndpointURL, ToolName: entry.ToolName,
		AuthHeader: entry.AuthHeader.Value, SigningSecret: entry.SigningSecret.Value,
		TimeoutSeconds: entry.TimeoutSeconds, MaxConcurrency: entry.MaxConcurrency,
		MaxAttempts: entry.MaxAttempts, RetryDelayMS: entry.RetryDelayMS,
	}}
	if m := entry.Mock; m != nil {
		d.Mode = cmp.Or(d.Mode, mock.Mode)
		d.ModeSettings = payload.Encode(mock.Settings{
			Output: m.Output.Value, Chunks: m.Chunks, ChunkDelayMS: m.ChunkDelayMS, DelayMS: m.DelayMS, FailFirst: m.FailFirst,
		})
	}
	if entry.ToolName != "" {
		if d.Mode = cmp.Or(d.Mode, agent.MCPMode); d.Mode != agent.MCPMode {
			return fmt.Errorf("a %s agent has no mcp_tool_name; remove one or the other", d.Mode)
		}
	}
	if err := cmp.Or(declareCommand(&d, entry), declareHosted(&d, &entry.Hosted, c)); err != nil {
		return err
	}
	if mode, known := rules.Modes[d.Mode]; known && !mode.NeedsEndpoint() && d.EndpointURL != "" {
		return fmt.Errorf("a %s agent has no endpoint_url; remove one or the other", d.Mode)
	}
	if entry.InputSchema.Value != nil || entry.OutputSchema.Value != nil || entry.Example.Value != nil {
		d.Capability = &agent.CapabilitySpec{InputSchema: agent.OrAnyObject(entry.InputSchema.Value), OutputSchema: agent.OrAnyObject(entry.OutputSchema.Value)}
	}
	if entry.Example.Value != nil {
		d.Example = &agent.ExampleSpec{Title: "Example", Input: entry.Example.Value}
	}
	plan.agents = append(plan.agents, d)
	return rules.Check(ctx, d)
}

func declareCommand(d *agent.Declaration, entry *config.Agent) error {
	if entry.Command == nil {
		if entry.Dir != "" || entry.Env != nil {
			return errors.New("dir and env go with command")
		}
		return nil
	}
	if d.Mode == agent.MCPMode {
		return errors.New(`give an MCP server's command a table of its own, [mcp_servers.NAME], and set endpoint_url = "stdio:NAME"`)
	}
	if d.Mode = cmp.Or(d.Mode, command.Mode); d.Mode != command.Mode {
		return fmt.Errorf("a %s agent has no command; remove one or the other", d.Mode)
	}
	// A script is seldom written to run beside itself.
	d.MaxConcurrency = cmp.Or(d.MaxConcurrency, new(1))
	program, err := resolveProgram(&entry.Program)
	d.ModeSettings = payload.Encode(program.Settings)
	for _, variable := range program.Environment {
		d.Environment += variable + "\x00"
	}
	return err
}

func resolveProgram(entry *config.Program) (program command.Program, err error) {
	for _, name := range slices.Sorted(maps.Keys(entry.Env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(entry.Env[name].Value, "\x00") {
			return program, fmt.Errorf("env.%q is not a usable variable", name)
		}
		program.Environment = append(program.Environment, name+"="+entry.Env[name].Value)
	}
	program.Argv = entry.Command
	program.Dir, err = filepath.Abs(entry.Dir)
	return program, err
}

// MCPServers checks the programs that a config names as MCP servers.
func MCPServers(c *config.Config) (map[string]command.Program, error) {
	servers := map[string]command.Program{}
	for _, name := range slices.Sorted(maps.Keys(c.MCPServers)) {
		if c.MCPServers[name].Command == nil {
			continue
		}
		program, err := resolveProgram(&c.MCPServers[name].Program)
		if err = cmp.Or(err, program.Check()); err != nil {
			return nil, fmt.Errorf("mcp_servers.%s: %w", name, err)
		}
		servers[name] = program
	}
	return servers, nil
}

func (plan *Plan) addToken(name string, entry *config.Token) error {
	declared := account.DeclaredToken{Name: name, Secret: entry.Value.Value, Email: entry.User, Worker: entry.Worker, Rights: account.Rights{Scopes: entry.Scopes}}
	switch {
	case entry.Worker != "" && (entry.User != "" || entry.Scopes != nil || entry.Agents != nil):
		return errors.New("a worker's token has only a value; remove user, scopes and agents")
	case entry.Worker != "" && !slices.ContainsFunc(plan.agents, func(d agent.Declaration) bool { return d.Slug == entry.Worker && d.Mode == store.ModeRuntime }):
		return fmt.Errorf(`worker must name an agent in this file that has connection_mode = "runtime", and %q is not one`, entry.Worker)
	case entry.Worker == "" && len(entry.Scopes) == 0:
		return fmt.Errorf("scopes is required, such as [%q, %q]", access.AgentsRun, access.RunsRead)
	case entry.Agents != nil && (!slices.Contains(entry.Scopes, access.AgentsRun) || slices.Contains(entry.Scopes, access.Admin)):
		return fmt.Errorf("agents limits the %s scope, so scopes must have that, and not %s", access.AgentsRun, access.Admin)
	case slices.ContainsFunc(plan.tokens, func(other token) bool { return other.Secret == declared.Secret }):
		return errors.New("another token has the same value")
	}
	plan.tokens = append(plan.tokens, token{declared, entry.Agents})
	return declared.Check()
}

func dropped(log *slog.Logger, what string) func(name string) {
	return func(name string) { log.Warn("no config file declares this any more, so it is out of use", what, name) }
}

// Apply is idempotent. What an earlier plan declared and this one does not is disabled or revoked.
func (plan *Plan) Apply(ctx context.Context, accounts *account.Service, agents *agent.Registry, log *slog.Logger) error {
	operator, err := accounts.Operator(ctx)
	if err != nil {
		return err
	}
	if err := accounts.DeclareUsers(ctx, plan.users, dropped(log, "user")); err != nil {
		return err
	}
	if err := agents.Declare(ctx, operator.User.ID, plan.agents, dropped(log, "agent")); err != nil {
		return err
	}
	tokens := make([]account.DeclaredToken, len(plan.tokens))
	for i, t := range plan.tokens {
		if tokens[i], err = t.resolve(ctx, agents); err != nil {
			return fmt.Errorf("tokens.%s: %w", t.Name, err)
		}
	}
	return accounts.DeclareTokens(ctx, tokens, dropped(log, "token"))
}

func (t token) resolve(ctx context.Context, agents *agent.Registry) (account.DeclaredToken, error) {
	resolved := t.DeclaredToken
	if t.agents == nil {
		return resolved, nil
	}
	var ids []string
	for _, slug := range t.agents {
		target, err := agents.Find(ctx, slug)
		if err != nil || target == nil {
			return resolved, cmp.Or(err, agent.NotFound(slug))
		}
		ids = append(ids, target.ID.String())
	}
	resolved.Rights = account.RunningOnly(ids, t.Scopes)
	return resolved, nil
}
