package config

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/hosted"
	"patchbay/app/payload"
)

// User is a [users."email"] table.
type User struct {
	Password    Secret `toml:"password"`
	DisplayName string `toml:"display_name"`
	Admin       bool   `toml:"admin"`
	Creator     bool   `toml:"creator"`
}

// Token is a [tokens.name] table.
type Token struct {
	Value Secret `toml:"value"`
	// User is an email. Without it the token is the operator's.
	User   string   `toml:"user"`
	Scopes []string `toml:"scopes"`
	// Agents, if given, are the slugs of the only agents that the token may run.
	Agents []string `toml:"agents"`
	// Worker makes it the Agent Token of the agent with this slug, and not a User Token.
	Worker string `toml:"worker"`
}

// Target is a [delivery_targets.name] table.
type Target struct {
	Type       string   `toml:"type"`
	URL        Secret   `toml:"url"`
	Secret     Secret   `toml:"secret"`
	Token      Secret   `toml:"token"`
	EventTypes []string `toml:"event_types"`
	IsDefault  bool     `toml:"is_default"`
	// User is an email. Without it the target is the operator's.
	User string `toml:"user"`
}

// Agent is an [agents.slug] table. Its keys are those of the API.
type Agent struct {
	Name        *string  `toml:"name"`
	Description *string  `toml:"description"`
	Tags        []string `toml:"tags"`
	Visibility  string   `toml:"visibility"`
	CallableBy  string   `toml:"callable_by"`

	Mode          string `toml:"connection_mode"`
	EndpointURL   string `toml:"endpoint_url"`
	ToolName      string `toml:"mcp_tool_name"`
	AuthHeader    Secret `toml:"endpoint_auth_header"`
	SigningSecret Secret `toml:"endpoint_signing_secret"`
	Mock          *Mock  `toml:"mock"`

	Program
	Hosted

	TimeoutSeconds *int `toml:"timeout_seconds"`
	MaxConcurrency *int `toml:"max_concurrency"`
	MaxAttempts    *int `toml:"max_attempts"`
	RetryDelayMS   *int `toml:"retry_delay_ms"`

	InputSchema  JSON `toml:"input_schema"`
	OutputSchema JSON `toml:"output_schema"`
	Example      JSON `toml:"example"`
}

// Hosted is the part of an agent's table that makes it a hosted agent.
type Hosted struct {
	Model         string   `toml:"model"`
	Instruction   string   `toml:"instruction"`
	Tools         []string `toml:"tools"`
	NeedsApproval []string `toml:"needs_approval"`
	Temperature   *float64 `toml:"temperature"`
	// Deployment is the path of an artifact.
	Deployment string `toml:"deployment"`
	hosted.Caps
}

// Model is a [models.name] table.
type Model struct {
	URL              string   `toml:"url"`
	Model            string   `toml:"model"`
	APIKey           Secret   `toml:"api_key"`
	Provider         string   `toml:"provider"`
	Temperature      *float64 `toml:"temperature"`
	MaxOutputTokens  int      `toml:"max_output_tokens"`
	StructuredOutput string   `toml:"structured_output"`
	Stream           *bool    `toml:"stream"`
	TimeoutSeconds   int      `toml:"timeout_seconds"`
	Shared           bool     `toml:"shared"`
}

// MCPServer is an [mcp_servers.name] table. It has a program or a URL.
type MCPServer struct {
	Program
	URL            string `toml:"url"`
	Token          Secret `toml:"token"`
	TimeoutSeconds int    `toml:"timeout_seconds"`
	Shared         bool   `toml:"shared"`
}

// Program is the part of a table that names one.
type Program struct {
	Command []string           `toml:"command"`
	Dir     string             `toml:"dir"`
	Env     map[string]*Secret `toml:"env"`
}

// programs returns each table that may name a program, by its key.
func (c *Config) programs() map[string]*Program {
	programs := map[string]*Program{}
	for slug, agent := range c.Agents {
		programs["agents."+slug] = &agent.Program
	}
	for name, server := range c.MCPServers {
		programs["mcp_servers."+name] = &server.Program
	}
	return programs
}

// Mock is an [agents.slug.mock] table.
type Mock struct {
	Output       JSON     `toml:"output"`
	Chunks       []string `toml:"chunks"`
	ChunkDelayMS int      `toml:"chunk_delay_ms"`
	DelayMS      int      `toml:"delay_ms"`
	FailFirst    int      `toml:"fail_first"`
}

// JSON is an object, written as a TOML table or as JSON in a string.
type JSON struct{ Value jsontext.Value }

// UnmarshalTOML implements toml.Unmarshaler.
func (j *JSON) UnmarshalTOML(value any) error {
	text, isText := value.(string)
	if !isText {
		encoded, err := json.Marshal(value, json.Deterministic(true))
		if err != nil {
			return errors.New("it holds a value that JSON cannot, such as nan or inf")
		}
		text = string(encoded)
	}
	if err := payload.Decode([]byte(text), &j.Value); err != nil {
		return err
	}
	if !payload.IsObject(j.Value) {
		return errors.New("it must be a table, or a JSON object in a string")
	}
	return nil
}
