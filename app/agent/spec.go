package agent

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/store"
)

// DefaultMode is the connection mode of an agent that names none.
const DefaultMode = "direct_http"

// MCPMode is the connection mode of an agent that is a tool of an MCP server.
const MCPMode = "mcp_server"

// Which agents may delegate to an agent. It has no effect on users' calls.
const (
	CallableByAll       = "public"
	CallableBySameOwner = "same_creator"
	CallableByNone      = "private"
)

// The limits on an agent's own limits.
const (
	MaxTimeoutSeconds = 24 * 60 * 60
	MaxConcurrency    = 10_000
	maxAttempts       = 20
	maxRetryDelayMS   = 60 * 60 * 1000
	maxTags           = 32
	maxSlug           = 80
	MaxName           = 80
	MaxDescription    = 4000
)

// Spec describes an agent. In an update, what is left out or empty stays as it is,
// except that the pointers can be set to their zero.
type Spec struct {
	Slug        string   `json:"slug,omitzero"`
	Name        *string  `json:"name,omitzero"`
	Description *string  `json:"description,omitzero"`
	Tags        []string `json:"tags,omitzero"`
	CallableBy  string   `json:"callable_by,omitzero"`
	SkillIDs    []string `json:"skill_ids,omitzero"`
	Visibility  string   `json:"visibility,omitzero"`

	Mode               string         `json:"connection_mode,omitzero"`
	ModeSettings       jsontext.Value `json:"mode_settings,omitzero"`
	EndpointURL        string         `json:"endpoint_url,omitzero"`
	ToolName           string         `json:"mcp_tool_name,omitzero"`
	AuthHeader         string         `json:"endpoint_auth_header,omitzero"`
	ClearAuthHeader    bool           `json:"clear_endpoint_auth_header,omitzero"`
	SigningSecret      string         `json:"endpoint_signing_secret,omitzero"`
	ClearSigningSecret bool           `json:"clear_endpoint_signing_secret,omitzero"`

	TimeoutSeconds *int `json:"timeout_seconds,omitzero"`
	MaxConcurrency *int `json:"max_concurrency,omitzero"`
	MaxAttempts    *int `json:"max_attempts,omitzero"`
	RetryDelayMS   *int `json:"retry_delay_ms,omitzero"`

	// declared is set only for the config file's agents.
	declared bool
}

var slugPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)

func checkSlug(slug string) error {
	if err := fault.Length("slug", slug, 1, maxSlug); err != nil {
		return err
	}
	if !slugPattern.MatchString(slug) {
		return fault.Invalid.New("slug must be lower-case letters and digits, with hyphens only between them")
	}
	// Either would be taken for something else in a URL or an agent_id.
	if _, isID := store.ParseID(slug); isID || slug == "check-slug" {
		return fault.Invalid.New("the slug %q is reserved; choose another", slug)
	}
	return nil
}

// blank returns an agent with every default.
func blank(slug string) store.Agent {
	return store.Agent{Slug: slug, Name: slug, Visibility: store.Private, Mode: DefaultMode, CallableBy: CallableByAll}
}

// apply makes the spec's changes to an agent and its secrets, and checks the result.
// Trusted means that an admin or the config file is asking.
func (rules Rules) apply(ctx context.Context, spec Spec, agent *store.Agent, secrets *Secrets, trusted bool) error {
	return cmp.Or(checkSlug(agent.Slug), spec.describe(agent), spec.limit(agent), rules.connect(ctx, spec, agent, secrets, trusted))
}

func (spec Spec) describe(agent *store.Agent) error {
	agent.Name = strings.TrimSpace(*cmp.Or(spec.Name, &agent.Name))
	agent.Description = strings.TrimSpace(*cmp.Or(spec.Description, &agent.Description))
	agent.Visibility = cmp.Or(spec.Visibility, agent.Visibility)
	agent.CallableBy = cmp.Or(spec.CallableBy, agent.CallableBy)
	if err := fault.Count("tags", len(spec.Tags), maxTags); err != nil {
		return err
	}
	if spec.Tags != nil {
		agent.Tags = nil
	}
	for _, tag := range spec.Tags {
		tag = strings.ToLower(strings.TrimSpace(tag))
		if strings.Contains(tag, ",") || fault.Length("", tag, 1, 64) != nil {
			return fault.Invalid.New("each tag must have 1 to 64 characters, and no comma")
		}
		if !slices.Contains(agent.Tags, tag) {
			agent.Tags = append(agent.Tags, tag)
		}
	}
	return cmp.Or(
		fault.Length("name", agent.Name, 1, MaxName),
		fault.Length("description", agent.Description, 0, MaxDescription),
		fault.OneOf("callable_by", agent.CallableBy, CallableByAll, CallableBySameOwner, CallableByNone),
		fault.OneOf("visibility", agent.Visibility, visibilities...),
		checkHold(agent))
}

func (spec Spec) limit(agent *store.Agent) error {
	agent.TimeoutSeconds = *cmp.Or(spec.TimeoutSeconds, &agent.TimeoutSeconds)
	agent.MaxConcurrency = *cmp.Or(spec.MaxConcurrency, &agent.MaxConcurrency)
	agent.MaxAttempts = *cmp.Or(spec.MaxAttempts, &agent.MaxAttempts)
	agent.RetryDelayMS = *cmp.Or(spec.RetryDelayMS, &agent.RetryDelayMS)
	return cmp.Or(
		fault.Range("timeout_seconds", agent.TimeoutSeconds, 0, MaxTimeoutSeconds),
		fault.Range("max_concurrency", agent.MaxConcurrency, 0, MaxConcurrency),
		fault.Range("max_attempts", agent.MaxAttempts, 0, maxAttempts),
		fault.Range("retry_delay_ms", agent.RetryDelayMS, 0, maxRetryDelayMS))
}

func (rules Rules) connect(ctx context.Context, spec Spec, agent *store.Agent, secrets *Secrets, trusted bool) error {
	if spec.Mode != "" && spec.Mode != agent.Mode {
		agent.Mode, agent.ModeSettings = spec.Mode, nil
	}
	mode, known := rules.Modes[agent.Mode]
	if !known {
		return fault.OneOf("connection_mode", agent.Mode, slices.Sorted(maps.Keys(rules.Modes))...)
	}
	if _, local := mode.(LocalMode); local && !spec.declared {
		return fault.Invalid.New("a %s agent runs a program on the server, so only its config file can declare one; or use `patchbay worker`", agent.Mode)
	}
	if !payload.Absent(spec.ModeSettings) {
		agent.ModeSettings = spec.ModeSettings
	}
	if err := mode.CheckSettings(agent.ModeSettings); err != nil {
		return fault.Invalid.New("the settings of a %s agent: %v", agent.Mode, err)
	}
	tools, hasTools := mode.(ToolMode)
	formerTool := agent.ToolName
	if agent.ToolName = cmp.Or(strings.TrimSpace(spec.ToolName), agent.ToolName); !hasTools {
		agent.ToolName = ""
	} else if err := fault.Length("mcp_tool_name", agent.ToolName, 1, 128); err != nil {
		return err
	}
	if !mode.NeedsEndpoint() {
		agent.EndpointURL, *secrets = "", Secrets{}
		return guard(mode, spec, agent, trusted)
	}

	// Sending an unchanged URL back neither loses an admin's trust nor is refused for lack of it.
	endpoint := strings.TrimSpace(spec.EndpointURL)
	if _, isProgram := ProgramName(agent.EndpointURL); isProgram && !hasTools {
		agent.EndpointURL = ""
	}
	if agent.EndpointURL == "" || endpoint != "" && (endpoint != agent.EndpointURL || trusted) {
		if err := rules.checkEndpoint(ctx, tools, endpoint, trusted); err != nil {
			return err
		}
		if egress.Origin(endpoint) != egress.Origin(agent.EndpointURL) {
			*secrets = Secrets{} // they were meant for another host
		}
		agent.EndpointURL, agent.EndpointTrusted = endpoint, trusted
	}
	if _, isProgram := ProgramName(agent.EndpointURL); isProgram && agent.ToolName != formerTool && !trusted {
		return fault.Invalid.New("a stdio server runs on this machine, so only an admin or the config file can choose its tool")
	}
	return cmp.Or(
		setSecret("endpoint_auth_header", &secrets.AuthHeader, spec.AuthHeader, spec.ClearAuthHeader),
		setSecret("endpoint_signing_secret", &secrets.SigningSecret, spec.SigningSecret, spec.ClearSigningSecret))
}

// guard records, for an agent without an endpoint, whether someone trusted saved its settings.
func guard(mode Mode, spec Spec, agent *store.Agent, trusted bool) error {
	guarded, isGuarded := mode.(GuardedMode)
	if isGuarded && payload.Absent(spec.ModeSettings) {
		return nil
	}
	if agent.EndpointTrusted = isGuarded && trusted; isGuarded {
		if err := guarded.Permit(agent.ModeSettings, trusted, spec.declared); err != nil {
			return fault.Invalid.New("%v", err)
		}
	}
	return nil
}

// ProgramName returns the name in an endpoint_url like stdio:files, which is that of a server in the config file.
func ProgramName(endpoint string) (name string, isProgram bool) {
	return strings.CutPrefix(endpoint, "stdio:")
}

// checkEndpoint takes nil for a mode without tools.
func (rules Rules) checkEndpoint(ctx context.Context, tools ToolMode, endpoint string, trusted bool) error {
	switch name, isProgram := ProgramName(endpoint); {
	case !isProgram || tools == nil:
		return rules.Egress.CheckURL(ctx, "endpoint_url", endpoint, trusted)
	case !trusted:
		return fault.Invalid.New("a stdio server runs on this machine, so only an admin or the config file can give an agent one")
	case !tools.HasProgram(name):
		return fault.Invalid.New("the config file has no [mcp_servers.%.80s]", name)
	}
	return nil
}

func setSecret(field string, secret *string, value string, remove bool) error {
	if *secret = cmp.Or(strings.TrimSpace(value), *secret); remove {
		*secret = ""
	}
	return CheckSecret(field, *secret)
}

// CheckSecret holds a secret to what a header can carry.
func CheckSecret(field, secret string) error { return fault.Line(field, secret, 0, 8000) }
