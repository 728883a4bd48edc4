// Package agent is the registry: which agents exist, who sees them, and how they are reached.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jonboulle/clockwork"

	"patchbay/app/account"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/keys"
	"patchbay/app/schema"
	"patchbay/app/skill"
	"patchbay/store"
)

// Limits say how an agent's runs are paced.
type Limits struct {
	// Timeout bounds each attempt.
	Timeout        time.Duration
	MaxConcurrency int
	MaxAttempts    int
	// RetryDelay is the wait before the second attempt. It doubles for each after that.
	RetryDelay time.Duration
}

// Registry holds the agents.
type Registry struct {
	// Skills are those that agents can have.
	Skills *skill.Catalogue

	db       *store.Store
	clock    clockwork.Clock
	keys     *keys.Ring
	accounts *account.Service
	rules    Rules
	defaults Limits

	byID      *store.Cache[store.ID, *Target]
	bySlug    *store.Cache[string, *Target]
	revisions atomic.Uint64
}

// NewRegistry returns a registry whose agents have the default limits unless they set their own.
func NewRegistry(db *store.Store, clock clockwork.Clock, ring *keys.Ring, accounts *account.Service, rules Rules, defaults Limits) *Registry {
	r := &Registry{Skills: skill.NewCatalogue(db, clock), db: db, clock: clock, keys: ring, accounts: accounts, rules: rules, defaults: defaults}
	r.byID = targetCache(r, db.Agent)
	r.bySlug = targetCache(r, db.AgentBySlug)
	return r
}

func targetCache[K comparable](r *Registry, find func(context.Context, K) (*store.Agent, error)) *store.Cache[K, *Target] {
	return store.NewCache(r.db.Bus(), store.AgentsChanged(), func(ctx context.Context, key K) (*Target, error) {
		revision := r.revisions.Add(1)
		agent, err := find(ctx, key)
		if err != nil {
			return nil, err
		}
		agent.SkillIDs, err = r.db.SkillIDs(ctx, agent.ID)
		if err = cmp.Or(err, r.Skills.Fill(ctx, agent)); err != nil {
			return nil, err
		}
		return r.prepare(ctx, agent, revision)
	})
}

func (r *Registry) now() store.Time { return store.At(r.clock.Now()) }

// Secrets are what an agent's endpoint is given. They are stored sealed, and never shown.
type Secrets struct {
	AuthHeader    string `json:"auth_header,omitzero"`
	SigningSecret string `json:"signing_secret,omitzero"`
	// Environment is a program's or a deployment's variables, each as NAME=value and a NUL.
	Environment string `json:"environment,omitzero"`
}

// Target is an agent made ready to be called. It is shared, and never changed.
type Target struct {
	*store.Agent
	// Revision is higher in a Target that was read later.
	Revision uint64
	Limits   Limits
	Secrets  Secrets
	// Input and Output are nil without a capability.
	Input, Output *schema.Schema
	// Blocked is set if the egress policy has come to forbid the endpoint's address.
	Blocked error
}

func (r *Registry) prepare(ctx context.Context, agent *store.Agent, revision uint64) (*Target, error) {
	secrets, err := r.secretsOf(agent)
	if err != nil {
		return nil, err
	}
	defaults := r.defaults
	if agent.Mode == store.ModeRuntime {
		// The worker protocol's own. Workers bring their capacity with them.
		defaults.Timeout, defaults.MaxAttempts, defaults.MaxConcurrency = 30*time.Minute, 3, math.MaxInt32
	}
	if agent.Mode == store.ModeHosted {
		defaults.Timeout = max(defaults.Timeout, 10*time.Minute) // it is many calls of a model
	}
	target := &Target{Agent: agent, Revision: revision, Secrets: secrets, Limits: Limits{
		Timeout:        cmp.Or(time.Duration(agent.TimeoutSeconds)*time.Second, defaults.Timeout),
		MaxConcurrency: cmp.Or(agent.MaxConcurrency, defaults.MaxConcurrency),
		MaxAttempts:    cmp.Or(agent.MaxAttempts, defaults.MaxAttempts),
		RetryDelay:     cmp.Or(time.Duration(agent.RetryDelayMS)*time.Millisecond, defaults.RetryDelay),
	}}
	if agent.Capability != nil {
		if target.Input, target.Output, err = compileCapability(agent.Capability); err != nil {
			return nil, err
		}
	}
	if _, isProgram := ProgramName(agent.EndpointURL); agent.EndpointURL != "" && !isProgram {
		if err := r.rules.Egress.Offline().CheckURL(ctx, "the agent's endpoint", agent.EndpointURL, agent.EndpointTrusted); err != nil {
			target.Blocked = fault.Forbidden.New("%v", err)
		}
	}
	return target, nil
}

func (r *Registry) secretsOf(agent *store.Agent) (Secrets, error) {
	var secrets Secrets
	if agent.SealedSecrets == nil {
		return secrets, nil
	}
	opened, err := r.keys.Open(agent.ID, agent.SealedSecrets)
	if err != nil {
		return secrets, fmt.Errorf("opening the secrets of agent %s: %w", agent.Slug, err)
	}
	return secrets, json.Unmarshal(opened, &secrets)
}

// Target finds an agent by id, in any state and whoever owns it.
func (r *Registry) Target(ctx context.Context, id store.ID) (*Target, error) {
	return r.byID.Get(ctx, id)
}

// Find is Target for an id or slug. It returns nil if there is no such agent.
func (r *Registry) Find(ctx context.Context, ref string) (target *Target, err error) {
	if id, isID := store.ParseID(ref); isID {
		target, err = r.byID.Get(ctx, id)
	} else {
		target, err = r.bySlug.Get(ctx, ref)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return target, err
}

// NotFound is the error for an agent that does not exist, or that the caller may not know of.
func NotFound(ref string) error { return fault.NotFound.New("there is no agent %.80q", ref) }

// Mode is what the registry needs to know about a connection mode.
type Mode interface {
	// NeedsEndpoint reports whether agents of this mode have an endpoint_url.
	NeedsEndpoint() bool
	// CheckSettings checks an agent's mode_settings, which may be nil.
	CheckSettings(settings []byte) error
}

// LocalMode is a mode whose settings name things on the server's machine, which no API caller may.
type LocalMode interface {
	Mode
	Local()
}

// ToolMode is a mode whose agents are each one tool of a server. The config file may name programs that are such servers.
type ToolMode interface {
	Mode
	HasProgram(name string) bool
}

// GuardedMode is a mode whose settings use what the operator has named, not all of which is for everyone.
type GuardedMode interface {
	Mode
	// Permit checks checked settings. Trusted means that an admin or the config file is asking, and declared the file.
	Permit(settings []byte, trusted, declared bool) error
}

// Rules are what makes an agent valid, apart from what is in the database.
type Rules struct {
	Modes  map[string]Mode
	Egress *egress.Policy
}

// NoSettings can be embedded in a Mode that has none.
type NoSettings struct{}

// CheckSettings implements Mode.
func (NoSettings) CheckSettings(settings []byte) error {
	if settings != nil {
		return errors.New("it takes none; leave them out")
	}
	return nil
}
