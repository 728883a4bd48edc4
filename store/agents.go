package store

import (
	"cmp"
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

// The states of an agent's certification.
const (
	Unreviewed            = "unreviewed"
	CertificationPending  = "pending"
	Certified             = "certified"
	CertificationRejected = "rejected"
)

// Certifications lists those states.
var Certifications = []string{Unreviewed, CertificationPending, Certified, CertificationRejected}

// ModeRuntime is the connection mode of agents whose workers come to fetch their runs.
const ModeRuntime = "runtime"

// Agent is a registered agent.
type Agent struct {
	ID, OwnerID             ID
	Slug, Name, Description string
	Tags                    Tags
	Visibility              string
	Declared                bool
	// Disabled is what to read, and is set by the store: the agent is Retired, or its owner is disabled.
	Disabled bool
	// Retired means that its owner, an admin or the config file took it out of service.
	Retired bool
	Standing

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

	// SkillIDs have a table of their own. They are stored as the agent is created, and read with a Listing.
	SkillIDs Tags
	// Skills are filled in from them by the catalogue.
	Skills []Skill

	foldedName, foldedDescription string
}

// Standing is what an agent's own description has no say in.
type Standing struct {
	// OwnerDisabled is kept up by the store.
	OwnerDisabled bool
	// VisibilityHold is the widest visibility that the owner may choose, or empty for any.
	VisibilityHold                 string
	Certification, RejectionReason string
	// CertificationAt is when Certification last changed.
	CertificationAt Time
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
		retired, owner_disabled, visibility_hold, certification, rejection_reason, certification_at,
		mode, mode_settings, endpoint_url, tool_name, endpoint_trusted, sealed_secrets,
		timeout_seconds, max_concurrency, max_attempts, retry_delay_ms, capability, callable_by, created_at, updated_at`,
	fields: func(a *Agent) []any {
		return []any{&a.ID, &a.OwnerID, &a.Slug, &a.Name, &a.foldedName, &a.Description, &a.foldedDescription, &a.Tags,
			&a.Visibility, &a.Disabled, &a.Declared,
			&a.Retired, &a.OwnerDisabled, &a.VisibilityHold, &a.Certification, &a.RejectionReason, &a.CertificationAt,
			&a.Mode, raw(&a.ModeSettings), &a.EndpointURL, &a.ToolName, &a.EndpointTrusted,
			&a.SealedSecrets, &a.TimeoutSeconds, &a.MaxConcurrency, &a.MaxAttempts, &a.RetryDelayMS, asJSON{&a.Capability},
			&a.CallableBy, &a.CreatedAt, &a.UpdatedAt}
	},
	derive: func(a *Agent) {
		a.foldedName, a.foldedDescription = fold(a.Name), fold(a.Description)
		a.Disabled, a.Certification = a.Retired || a.OwnerDisabled, cmp.Or(a.Certification, Unreviewed)
	},
	topics: []Topic{AgentsChanged()},
}

// followOwner copies whether a user is disabled onto their agents, so that no run or list need look the owner up.
func followOwner(owner ID) Statement {
	return Statement{
		SQL: `UPDATE agents SET owner_disabled = NOT owner_disabled, disabled = (retired OR NOT owner_disabled), version = version + 1
			WHERE owner_id = $1 AND owner_disabled <> (SELECT disabled_at <> 0 FROM users WHERE users.id = $1)`,
		Args: []any{owner},
	}
}

func insertAgent(agent *Agent) []Statement {
	return append([]Statement{
		agents.insert(agent),
		{SQL: `INSERT INTO agent_health (agent_id) VALUES ($1)`, Args: []any{agent.ID}},
		followOwner(agent.OwnerID), // who may have been disabled since the request began
	}, insertSkills(agent.ID, agent.SkillIDs)...)
}

// CreateAgent returns ErrDuplicate if the slug is taken.
func (s *Store) CreateAgent(agent *Agent) error { return s.commit(insertAgent(agent)) }

// UpdateAgent applies change atomically. It may call change more than once.
func (s *Store) UpdateAgent(ctx context.Context, id ID, change func(*Agent) error, events ...*AuditEvent) (*Agent, error) {
	return agents.audited(events).modify(ctx, s, id, change)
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
