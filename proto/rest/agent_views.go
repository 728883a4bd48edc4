package rest

import (
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/store"
)

// Availability is what runs and checks have shown about an agent.
type Availability struct {
	Status              string     `json:"status"`
	ConsecutiveFailures int        `json:"consecutive_failures"`
	LastSuccessfulRunAt store.Time `json:"last_successful_run_at,omitzero"`
	LastFailedRunAt     store.Time `json:"last_failed_run_at,omitzero"`
	LastCheckedAt       store.Time `json:"last_checked_at,omitzero"`
}

func availabilityView(h store.Health) Availability {
	return Availability{h.Availability, h.Failures, h.SucceededAt, h.FailedAt, h.CheckedAt}
}

// Listing is what anyone who may know of an agent is shown. It never has the endpoint.
type Listing struct {
	ID             store.ID      `json:"id"`
	Slug           string        `json:"slug"`
	Name           string        `json:"name"`
	Description    string        `json:"description"`
	Tags           []string      `json:"tags"`
	Skills         []store.Skill `json:"skills"`
	SkillIDs       []string      `json:"skill_ids"`
	VerifiedSkills int           `json:"verified_skill_count"`
	Creator        struct {
		DisplayName string `json:"display_name"`
		// Only an admin is shown these.
		ID    store.ID `json:"id,omitzero"`
		Email string   `json:"email,omitzero"`
	} `json:"creator"`
	ConnectionMode  string       `json:"connection_mode"`
	ToolName        string       `json:"mcp_tool_name,omitzero"`
	LifecycleStatus string       `json:"lifecycle_status"`
	Visibility      string       `json:"visibility"`
	TotalCalls      int64        `json:"total_calls"`
	Availability    Availability `json:"availability"`
	Readiness       struct {
		Listed       bool `json:"listed"`
		Discoverable bool `json:"discoverable"`
		Callable     bool `json:"callable"`
		Certified    bool `json:"certified"`
	} `json:"readiness"`
	CreatedAt store.Time `json:"created_at"`

	CertificationStatus string     `json:"certification_status"`
	CertifiedAt         store.Time `json:"certified_at,omitzero"`

	// Nothing is charged, but OpenLinker's web app displays this.
	PricePerCallCents int `json:"price_per_call_cents"`
}

// ownersStatus puts the lifecycle and the certification in one word, as older clients read them.
func ownersStatus(a *store.Agent) string {
	switch {
	case a.Disabled:
		return agent.StatusDisabled
	case a.Certification == store.CertificationPending, a.Certification == store.CertificationRejected:
		return a.Certification
	}
	return "approved"
}

func listingView(l *store.Listing) Listing {
	view := Listing{
		ID: l.ID, Slug: l.Slug, Name: l.Name, Description: l.Description, Tags: l.Tags, ConnectionMode: l.Mode, ToolName: l.ToolName,
		LifecycleStatus: agent.StatusActive, Visibility: l.Visibility, TotalCalls: l.SuccessfulRuns,
		Availability: availabilityView(l.Health), CreatedAt: l.CreatedAt, CertificationStatus: l.Certification,
		Skills: l.Skills, SkillIDs: l.SkillIDs, VerifiedSkills: l.VerifiedSkills,
	}
	if l.Disabled {
		view.LifecycleStatus = agent.StatusDisabled
	}
	if l.Certification == store.Certified {
		view.CertifiedAt, view.Readiness.Certified = l.CertificationAt, true
	}
	view.Creator.DisplayName = l.OwnerName
	view.Readiness.Listed = !l.Disabled && l.Visibility == store.Public
	view.Readiness.Discoverable = !l.Disabled && l.Visibility != store.Private
	view.Readiness.Callable = l.Callable
	return view
}

// Agent is what an agent's owner is shown. A limit of 0 is the server's default.
type Agent struct {
	Listing
	EndpointURL       string         `json:"endpoint_url"`
	HasSecret         bool           `json:"has_endpoint_credentials"`
	ModeSettings      jsontext.Value `json:"mode_settings,omitzero"`
	TimeoutSeconds    int            `json:"timeout_seconds"`
	MaxConcurrency    int            `json:"max_concurrency"`
	MaxAttempts       int            `json:"max_attempts"`
	RetryDelayMS      int            `json:"retry_delay_ms"`
	CallableBy        string         `json:"callable_by"`
	Declared          bool           `json:"declared"`
	CallsThisMonth    int64          `json:"calls_this_month"`
	TotalRevenueCents int            `json:"total_revenue_cents"`
	Status            string         `json:"status"`
	RejectionReason   string         `json:"rejection_reason,omitzero"`
	// ModerationHold is the widest visibility that an admin allows.
	ModerationHold string `json:"moderation_hold,omitzero"`
}

func agentView(l *store.Listing) Agent {
	view := Agent{
		Listing: listingView(l), EndpointURL: l.EndpointURL, ModeSettings: l.ModeSettings, TimeoutSeconds: l.TimeoutSeconds,
		MaxConcurrency: l.MaxConcurrency, MaxAttempts: l.MaxAttempts, RetryDelayMS: l.RetryDelayMS,
		CallableBy: l.CallableBy, HasSecret: l.SealedSecrets != nil, Declared: l.Declared, CallsThisMonth: l.CallsThisMonth,
		Status: ownersStatus(&l.Agent), RejectionReason: l.RejectionReason, ModerationHold: l.VisibilityHold,
	}
	if l.Mode == store.ModeRuntime {
		view.EndpointURL = "openlinker-runtime://" + l.Slug
	}
	return view
}

// Capability says what an agent takes and gives.
type Capability struct {
	ID      store.ID `json:"id"`
	AgentID store.ID `json:"agent_id"`
	store.Capability
}

func capabilityView(a *store.Agent) *Capability {
	if a.Capability == nil {
		return nil
	}
	return &Capability{a.ID.Derive("capability", 1), a.ID, *a.Capability}
}

// Example is a sample input.
type Example struct {
	ID             store.ID       `json:"id"`
	AgentID        store.ID       `json:"agent_id"`
	Title          string         `json:"title"`
	Input          jsontext.Value `json:"input_json"`
	ExpectedOutput jsontext.Value `json:"expected_output_json,omitzero"`
	SortOrder      int32          `json:"sort_order"`
	CreatedAt      store.Time     `json:"created_at"`
	UpdatedAt      store.Time     `json:"updated_at"`
}

func exampleView(e *store.Example) Example {
	return Example{e.ID, e.AgentID, e.Title, e.Input, e.ExpectedOutput, e.SortOrder, e.CreatedAt, e.CreatedAt}
}

// Contract is an agent's capability and examples.
type Contract struct {
	Capability *Capability `json:"capability,omitzero"`
	Examples   []Example   `json:"examples"`
}

func contractView(d *agent.Detail) Contract {
	return Contract{capabilityView(&d.Agent), viewAll(d.Examples, exampleView)}
}

// PublicDetail is all that a stranger is shown about one agent.
type PublicDetail struct {
	Listing
	Contract
}

// PublicDetailView shows an agent to anyone who may know of it.
func PublicDetailView(d *agent.Detail) PublicDetail {
	return PublicDetail{listingView(d.Listing), contractView(d)}
}

// OwnDetail is all that its owner is shown.
type OwnDetail struct {
	Agent
	Contract
}

func ownDetailView(d *agent.Detail) OwnDetail {
	return OwnDetail{agentView(d.Listing), contractView(d)}
}
