package store

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// The visibilities of an agent.
const (
	Public   = "public"
	Unlisted = "unlisted"
	Private  = "private"
)

// ModeRuntime is the connection mode of agents whose workers come to fetch their runs.
const ModeRuntime = "runtime"

// Agent is a registered agent.
type Agent struct {
	ID, OwnerID             ID
	Slug, Name, Description string
	Tags                    Tags
	Visibility              string
	Disabled, Declared      bool

	Mode string
	// ModeSettings mean something only to the mode's connector.
	ModeSettings jsontext.Value
	EndpointURL  string
	// ToolName picks one of the tools that the endpoint serves.
	ToolName string
	// EndpointTrusted means that an admin or the config file saved the URL.
	EndpointTrusted bool
	SealedSecrets   []byte

	// Zero takes the server's default.
	TimeoutSeconds, MaxConcurrency, MaxAttempts, RetryDelayMS int

	// CallableBy says which agents may delegate to this one.
	CallableBy string
	// Capability is nil until one is published.
	Capability           *Capability
	CreatedAt, UpdatedAt Time

	foldedName, foldedDescription string
}

// Capability says what an agent takes and gives.
type Capability struct {
	InputSchema  jsontext.Value `json:"input_schema"`
	OutputSchema jsontext.Value `json:"output_schema"`
	Summary      string         `json:"summary"`
	Version      int            `json:"version"`
	PublishedAt  Time           `json:"published_at"`
	UpdatedAt    Time           `json:"updated_at"`
}

// Tags hold no commas. They are stored as ",a,b,", so that a search can match a whole one.
type Tags []string

// Value implements driver.Valuer.
func (t Tags) Value() (driver.Value, error) { return "," + strings.Join(t, ",") + ",", nil }

// Scan implements sql.Scanner.
func (t *Tags) Scan(src any) error {
	joined, ok := src.(string)
	if !ok {
		return fmt.Errorf("a tags column holds %T", src)
	}
	*t = strings.FieldsFunc(joined, func(r rune) bool { return r == ',' })
	return nil
}

var agents = table[Agent]{
	name: "agents",
	columns: `id, owner_id, slug, name, folded_name, description, folded_description, tags, visibility, disabled, declared,
		mode, mode_settings, endpoint_url, tool_name, endpoint_trusted, sealed_secrets,
		timeout_seconds, max_concurrency, max_attempts, retry_delay_ms, capability, callable_by, created_at, updated_at`,
	fields: func(a *Agent) []any {
		return []any{&a.ID, &a.OwnerID, &a.Slug, &a.Name, &a.foldedName, &a.Description, &a.foldedDescription, &a.Tags,
			&a.Visibility, &a.Disabled, &a.Declared, &a.Mode, raw(&a.ModeSettings), &a.EndpointURL, &a.ToolName, &a.EndpointTrusted,
			&a.SealedSecrets, &a.TimeoutSeconds, &a.MaxConcurrency, &a.MaxAttempts, &a.RetryDelayMS, asJSON{&a.Capability},
			&a.CallableBy, &a.CreatedAt, &a.UpdatedAt}
	},
	derive: func(a *Agent) { a.foldedName, a.foldedDescription = fold(a.Name), fold(a.Description) },
	topics: []Topic{AgentsChanged()},
}

func insertAgent(agent *Agent) []Statement {
	return []Statement{agents.insert(agent), {SQL: `INSERT INTO agent_health (agent_id) VALUES ($1)`, Args: []any{agent.ID}}}
}

// CreateAgent returns ErrDuplicate if the slug is taken.
func (s *Store) CreateAgent(agent *Agent) error { return s.commit(insertAgent(agent)) }

// UpdateAgent applies change atomically. It may call change more than once.
func (s *Store) UpdateAgent(ctx context.Context, id ID, change func(*Agent) error) (*Agent, error) {
	return agents.modify(ctx, s, id, change)
}

// Agent finds an agent by id, in any state.
func (s *Store) Agent(ctx context.Context, id ID) (*Agent, error) {
	return agents.get(ctx, s, `id = $1`, id)
}

// AgentBySlug finds an agent by slug, in any state.
func (s *Store) AgentBySlug(ctx context.Context, slug string) (*Agent, error) {
	return agents.get(ctx, s, `slug = $1`, slug)
}

// ActiveAgents lists, oldest first, the agents in service that a user owns or that have one of these ids.
func (s *Store) ActiveAgents(ctx context.Context, owner ID, others []ID) ([]*Agent, error) {
	var q query
	wanted := []string{`owner_id = ` + q.arg(owner)}
	for _, id := range others {
		wanted = append(wanted, `id = `+q.arg(id))
	}
	return agents.all(ctx, s, `NOT disabled AND (`+strings.Join(wanted, ` OR `)+`) ORDER BY seq`, q.args...)
}

// DeclaredAgents lists the agents that a config file has ever declared.
func (s *Store) DeclaredAgents(ctx context.Context) ([]*Agent, error) {
	return agents.all(ctx, s, `declared ORDER BY seq`)
}
