// Package hosted is the connection mode whose agents the server runs itself: a model, in a loop with its tools.
package hosted

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/audit"
	"patchbay/app/deployment"
	"patchbay/app/run"
	"patchbay/app/schema"
	"patchbay/store"
)

// Mode is the name of this connection mode.
const Mode = store.ModeHosted

// The error codes of a hosted run, in the spelling of liki-agent-runtime.
const (
	CodeModelFailed    = "llm_call_failed"
	CodeEmptyResponse  = "runtime_empty_response"
	CodeOutputInvalid  = "structured_output_invalid"
	CodeOutputEmpty    = "structured_output_empty"
	CodeToolFailed     = "tool_execution_failed"
	CodeToolInvalid    = "tool_call_invalid"
	CodeToolMissing    = "tool_unavailable"
	CodeStepLimit      = "step_limit_exceeded"
	CodeTokenLimit     = "token_limit_exceeded"
	CodeBindingInvalid = "binding_invalid"
	CodeAuditFailed    = "audit_append_failed"
	CodeTimeout        = "runtime_timeout"
	CodeCanceled       = "runtime_cancelled"
	CodeFailed         = "runtime_failed"
)

// Connector implements run.Connector. Its catalog must be set before any use, and Agents and Audit before any run.
type Connector struct {
	Models Models
	Tools  Tools
	Clock  clockwork.Clock
	Agents *agent.Registry
	Audit  *audit.Log
	// ToolTimeout bounds a call of an MCP server that a deployment binds.
	ToolTimeout time.Duration

	Catalog atomic.Pointer[Catalog]

	plans     sync.Map // by agent id, the *plan of its latest target
	toolLists sync.Map // by Server, its *toolList
}

// NeedsEndpoint implements agent.Mode.
func (*Connector) NeedsEndpoint() bool { return false }

// CheckSettings implements agent.Mode.
func (*Connector) CheckSettings(stored []byte) error {
	_, err := ReadSettings(stored, "")
	return err
}

// Permit implements agent.GuardedMode.
func (c *Connector) Permit(stored []byte, trusted, declared bool) error {
	s, err := ReadSettings(stored, "")
	switch {
	case err != nil:
		return err
	case s.Instruction == "" && !declared:
		return errors.New("a deployment names files and variables on the server, so only its config file can give one")
	}
	catalog := c.Catalog.Load()
	_, err = catalog.model(s.Model, trusted)
	for _, name := range slices.Sorted(maps.Keys(s.mcpTools())) {
		if _, serverErr := catalog.server(name, trusted); s.Instruction != "" { // a deployment binds its own
			err = cmp.Or(err, serverErr)
		}
	}
	return err
}

// plan is an agent's settings, made ready to run. It is shared, and never changed.
type plan struct {
	*Settings
	target *agent.Target
	// stored is what Settings were read from.
	stored  jsontext.Value
	schemas map[string]*schema.Schema
}

func newPlan(target *agent.Target, stored jsontext.Value) (p *plan, err error) {
	p = &plan{target: target, stored: stored, schemas: map[string]*schema.Schema{}}
	if p.Settings, err = ReadSettings(stored, target.Slug); err != nil {
		return nil, err
	}
	for _, a := range p.Deployment.Agents {
		if a.Schema != nil && err == nil {
			p.schemas[a.Name], err = deployment.CompileSchema(a.Schema)
		}
	}
	return p, err
}

// isOf goes by content, as the registry keeps an agent once by its id and once by its slug.
func (p *plan) isOf(target *agent.Target) bool {
	return p.target == target || bytes.Equal(p.stored, target.ModeSettings) && p.target.Secrets == target.Secrets && p.target.EndpointTrusted == target.EndpointTrusted
}

func (c *Connector) planOf(target *agent.Target) (*plan, error) {
	if known, ok := c.plans.Load(target.ID); ok && known.(*plan).isOf(target) {
		return known.(*plan), nil
	}
	p, err := newPlan(target, target.ModeSettings)
	if err == nil {
		c.plans.Store(target.ID, p)
	}
	return p, err
}

func unbound(err error) error { return run.Fail(CodeBindingInvalid, "%v", err) }

// modelOf is asked at each run, as the operator may have stopped sharing the model.
func (c *Connector) modelOf(p *plan) (*Model, error) {
	model, err := c.Catalog.Load().model(p.Model, p.target.EndpointTrusted)
	if err != nil {
		return nil, unbound(err)
	}
	return model, nil
}

// serverOf prefers the variables that a deployment was started with to a server of the same name in the catalog.
func (c *Connector) serverOf(p *plan, name string) (*Server, error) {
	variable := func(name string) string {
		_, rest, _ := strings.Cut("\x00"+p.target.Secrets.Environment, "\x00"+name+"=")
		value, _, _ := strings.Cut(rest, "\x00")
		return value
	}
	for _, declared := range p.Deployment.Servers {
		if endpoint := variable(declared.EndpointEnv); declared.Name == name && endpoint != "" {
			return &Server{Name: name, Endpoint: endpoint, Token: variable(declared.TokenEnv), Timeout: c.ToolTimeout}, nil
		}
	}
	server, err := c.Catalog.Load().server(name, p.target.EndpointTrusted)
	if err != nil {
		return nil, unbound(err)
	}
	return server, nil
}

// Call implements run.Connector.
func (c *Connector) Call(ctx context.Context, attempt *run.Attempt, emit run.Emit) (jsontext.Value, error) {
	x, err := c.newExecution(ctx, attempt, emit)
	if err != nil {
		return nil, err
	}
	return x.run(ctx)
}

// Describe implements agent.Describer. It looks for the model's server and each tool, and calls nothing.
func (c *Connector) Describe(ctx context.Context, target *agent.Target) (*agent.Description, error) {
	p, err := c.planOf(target)
	if err != nil {
		return nil, err
	}
	model, err := c.modelOf(p)
	if err != nil {
		return nil, err
	}
	if err := c.Models.Ping(ctx, model); err != nil {
		return nil, err
	}
	for _, tool := range p.allTools() {
		if tool.Server != "" {
			continue
		}
		if _, err := c.findAgent(ctx, target.OwnerID, tool.Name); err != nil {
			return nil, err
		}
	}
	problems, err := c.CheckServers(ctx, target)
	for _, name := range slices.Sorted(maps.Keys(problems)) {
		err = cmp.Or(err, problems[name])
	}
	return &agent.Description{Summary: fmt.Sprintf("the model %q, with %d tools", model.ID, len(p.allTools()))}, err
}

// CheckServers asks each of an agent's MCP servers for its tools, and returns by name those that lack an allowed one.
func (c *Connector) CheckServers(ctx context.Context, target *agent.Target) (map[string]error, error) {
	p, err := c.planOf(target)
	if err != nil {
		return nil, err
	}
	problems := map[string]error{}
	var mu sync.Mutex
	var checks sync.WaitGroup
	for name, tools := range p.mcpTools() {
		checks.Go(func() {
			if err := c.checkServer(ctx, p, name, tools); err != nil {
				mu.Lock()
				defer mu.Unlock()
				problems[name] = err
			}
		})
	}
	checks.Wait()
	return problems, nil
}
