package declare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"patchbay/app/agent"
	"patchbay/app/config"
	"patchbay/app/deployment"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/hosted"
	"patchbay/app/payload"
)

// ToolTimeout is that of an MCP server that sets none.
const ToolTimeout = time.Minute

// Catalog checks the models and the MCP servers that a config names.
func Catalog(c *config.Config) (catalog *hosted.Catalog, err error) {
	catalog = &hosted.Catalog{Models: map[string]*hosted.Model{}, Servers: map[string]*hosted.Server{}}
	for _, name := range slices.Sorted(maps.Keys(c.Models)) {
		if catalog.Models[name], err = resolveModel(name, c.Models[name]); err != nil {
			return nil, fmt.Errorf("models.%s: %w", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.MCPServers)) {
		if catalog.Servers[name], err = resolveServer(name, c.MCPServers[name]); err != nil {
			return nil, fmt.Errorf("mcp_servers.%s: %w", name, err)
		}
	}
	return catalog, nil
}

func checkURL(field, text string) error {
	_, err := egress.ParseURL(field, text)
	return err
}

func resolveModel(name string, entry *config.Model) (*hosted.Model, error) {
	model := &hosted.Model{
		Name: name, ID: strings.TrimSpace(entry.Model), URL: strings.TrimSpace(entry.URL), APIKey: entry.APIKey.Value, Provider: entry.Provider,
		Temperature: entry.Temperature, MaxOutputTokens: entry.MaxOutputTokens, Format: cmp.Or(entry.StructuredOutput, hosted.FormatSchema),
		Stream: *cmp.Or(entry.Stream, new(true)), Patience: time.Duration(cmp.Or(entry.TimeoutSeconds, 300)) * time.Second, Shared: entry.Shared,
	}
	return model, cmp.Or(
		checkURL("url", model.URL), fault.Length("model", model.ID, 1, 200), agent.CheckSecret("api_key", model.APIKey),
		deployment.CheckTemperature(model.Temperature), fault.Range("max_output_tokens", model.MaxOutputTokens, 0, math.MaxInt32),
		fault.OneOf("structured_output", model.Format, hosted.FormatSchema, hosted.FormatObject, hosted.FormatPrompt),
		fault.Range("timeout_seconds", entry.TimeoutSeconds, 0, agent.MaxTimeoutSeconds))
}

func resolveServer(name string, entry *config.MCPServer) (*hosted.Server, error) {
	server := &hosted.Server{
		Name: name, Endpoint: strings.TrimSpace(entry.URL), Token: entry.Token.Value, Shared: entry.Shared,
		Timeout: cmp.Or(time.Duration(entry.TimeoutSeconds)*time.Second, ToolTimeout),
	}
	err := fault.Range("timeout_seconds", entry.TimeoutSeconds, 0, agent.MaxTimeoutSeconds)
	switch {
	case entry.Command != nil && server.Endpoint+server.Token == "":
		server.Endpoint = "stdio:" + name
		return server, err
	case server.Endpoint != "" && reflect.ValueOf(entry.Program).IsZero():
		return server, cmp.Or(err, checkURL("url", server.Endpoint), agent.CheckSecret("token", server.Token))
	}
	return nil, errors.New("give either a command, with its dir and env, or a url, with its token")
}

func declareHosted(d *agent.Declaration, entry *config.Hosted, c *config.Config) (err error) {
	if reflect.ValueOf(*entry).IsZero() {
		return nil
	}
	if d.Mode = cmp.Or(d.Mode, hosted.Mode); d.Mode != hosted.Mode {
		return fmt.Errorf("a %s agent has no model, instruction, tools or caps; remove one or the other", d.Mode)
	}
	settings := &hosted.Settings{
		Model: entry.Model, Instruction: entry.Instruction, Tools: entry.Tools, NeedsApproval: entry.NeedsApproval,
		Temperature: entry.Temperature, Caps: entry.Caps,
	}
	if entry.Deployment != "" {
		if settings.Deployment, err = deployment.Load(entry.Deployment); err != nil {
			return err
		}
		if err := bind(d, settings.Deployment, c); err != nil {
			return fmt.Errorf("%s: %w", entry.Deployment, err)
		}
	}
	d.ModeSettings = payload.Encode(settings)
	return nil
}

// bind gives a deployment what it needs from this machine: its skills, and the addresses of its MCP servers.
func bind(d *agent.Declaration, artifact *deployment.Deployment, c *config.Config) error {
	root := artifact.Root()
	d.Name = cmp.Or(d.Name, new(payload.Clip(root.Name, agent.MaxName)))
	d.Description = cmp.Or(d.Description, new(payload.Clip(root.Description, agent.MaxDescription)))
	dropIn := &config.DropIn{}
	if d.Slug == config.DropInName {
		dropIn = cmp.Or(c.DropIn, dropIn)
	}
	if dropIn.WantsFormat && !slices.ContainsFunc(artifact.Agents, func(a *deployment.Agent) bool { return a.Schema != nil }) {
		return errors.New("structured_output_capability_invalid: LIKI_LLM_STRUCTURED_OUTPUT is set, and no agent has an output schema")
	}
	for i, server := range artifact.Servers {
		variables, err := variablesOf(server, c)
		if err != nil {
			return fmt.Errorf("spec.mcpServers.%d.%w", i, err)
		}
		d.Environment += variables
	}
	return artifact.LoadSkills(dropIn.SkillsRoot)
}

func variablesOf(server deployment.Server, c *config.Config) (string, error) {
	endpoint, _ := c.Variable(server.EndpointEnv)
	token, hasToken := c.Variable(server.TokenEnv)
	switch {
	case endpoint == "" && c.MCPServers[server.Name] != nil:
		return "", nil
	case endpoint == "":
		return "", fmt.Errorf("endpointEnv: mcp_endpoint_env_missing: set %s, or give the config file an [mcp_servers.%s]", server.EndpointEnv, server.Name)
	case server.TokenEnv != "" && !hasToken:
		return "", fmt.Errorf("tokenEnv: mcp_endpoint_env_missing: set %s, if only to nothing", server.TokenEnv)
	}
	if err := checkURL(server.EndpointEnv, endpoint); err != nil {
		return "", fmt.Errorf("endpointEnv: mcp_endpoint_invalid: %w", err)
	}
	if err := agent.CheckSecret(server.TokenEnv, token); err != nil {
		return "", fmt.Errorf("tokenEnv: %w", err)
	}
	return server.EndpointEnv + "=" + endpoint + "\x00" + server.TokenEnv + "=" + token + "\x00", nil
}
