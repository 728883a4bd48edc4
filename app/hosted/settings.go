package hosted

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/app/deployment"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
)

// Settings are a hosted agent's mode_settings.
type Settings struct {
	// Model is a name in the catalog.
	Model       string `json:"model,omitzero"`
	Instruction string `json:"instruction,omitzero"`
	// Tools and NeedsApproval hold server/tool, or the slug of an agent.
	Tools         []string `json:"tools,omitempty"`
	NeedsApproval []string `json:"needs_approval,omitempty"`
	Temperature   *float64 `json:"temperature,omitzero"`
	Caps
	// Deployment takes the place of Instruction and Tools. Only the config file can give one.
	Deployment *deployment.Deployment `json:"deployment,omitzero"`
}

// Caps bound a run. Zero means the default.
type Caps struct {
	MaxSteps               int `json:"max_steps,omitzero" toml:"max_steps"`
	MaxTokens              int `json:"max_tokens,omitzero" toml:"max_tokens"`
	MaxToolResultBytes     int `json:"max_tool_result_bytes,omitzero" toml:"max_tool_result_bytes"`
	MaxHistory             int `json:"max_history,omitzero" toml:"max_history"`
	ApprovalTimeoutSeconds int `json:"approval_timeout_seconds,omitzero" toml:"approval_timeout_seconds"`
}

func (c *Caps) applyDefaults() error {
	c.MaxSteps, c.MaxTokens, c.MaxToolResultBytes = cmp.Or(c.MaxSteps, 30), cmp.Or(c.MaxTokens, 1_000_000), cmp.Or(c.MaxToolResultBytes, 32<<10)
	c.MaxHistory, c.ApprovalTimeoutSeconds = cmp.Or(c.MaxHistory, 100), cmp.Or(c.ApprovalTimeoutSeconds, 24*60*60)
	return cmp.Or(
		fault.Range("max_steps", c.MaxSteps, 1, 1000),
		fault.Range("max_tokens", c.MaxTokens, 1, 1_000_000_000),
		fault.Range("max_tool_result_bytes", c.MaxToolResultBytes, 1, 4<<20),
		fault.Range("max_history", c.MaxHistory, 1, 1000),
		fault.Range("approval_timeout_seconds", c.ApprovalTimeoutSeconds, 1, int(run.MaxApprovalWait/time.Second)))
}

const (
	maxInstruction = 200_000
	maxTools       = 128
)

func parseTool(text string) deployment.Tool {
	if slash := strings.LastIndexByte(text, '/'); slash > 0 {
		return deployment.Tool{Server: text[:slash], Name: text[slash+1:]}
	}
	return deployment.Tool{Name: text}
}

// ReadSettings checks stored settings, fills in their defaults, and gives them a deployment, of one agent with this name if they have none.
func ReadSettings(stored []byte, name string) (*Settings, error) {
	s := &Settings{}
	if stored == nil {
		return nil, errors.New(`they are required, such as {"model": "local", "instruction": "Answer briefly."}`)
	}
	if err := payload.Decode(stored, s, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	s.Model = cmp.Or(s.Model, DefaultModel)
	if err := cmp.Or(s.applyDefaults(), deployment.CheckTemperature(s.Temperature), s.define(name)); err != nil {
		return nil, err
	}
	for _, guarded := range s.NeedsApproval {
		// A misspelt entry would let its tool run unasked.
		if tool := parseTool(guarded); !slices.Contains(s.allTools(), tool) || tool.Server == deployment.SkillServer && s.Instruction == "" {
			return nil, fmt.Errorf("needs_approval has %.200q, which is not one of the agent's tools, as server/tool or an agent's slug", guarded)
		}
	}
	return s, nil
}

func (s *Settings) define(name string) error {
	if s.Deployment != nil {
		if s.Instruction != "" || s.Tools != nil {
			return errors.New("a deployment has its own instructions and tools; remove one or the other")
		}
		if slices.Contains(s.Deployment.Agents, nil) {
			return errors.New("deployment has an empty agent")
		}
		return nil
	}
	tools := make([]deployment.Tool, len(s.Tools))
	for i, text := range s.Tools {
		tools[i] = parseTool(text)
	}
	if err := cmp.Or(fault.Length("instruction", strings.TrimSpace(s.Instruction), 1, maxInstruction), fault.Count("tools", len(tools), maxTools)); err != nil {
		return err
	}
	if err := deployment.CheckTools(tools); err != nil {
		return fmt.Errorf("tools: %w", err)
	}
	s.Deployment = deployment.Single(name, s.Instruction, tools)
	return nil
}

func (s *Settings) allTools() (tools []deployment.Tool) {
	for _, a := range s.Deployment.Agents {
		tools = append(tools, a.Tools...)
	}
	return tools
}

// isMCP reports whether a tool of this agent is neither a registered agent nor one of its skills.
func isMCP(a *deployment.Agent, tool deployment.Tool) bool {
	return tool.Server != "" && (tool.Server != deployment.SkillServer || a.Skills == nil)
}

// mcpTools lists, by server, the tools that any of the agents may call.
func (s *Settings) mcpTools() map[string][]string {
	tools := map[string][]string{}
	for _, a := range s.Deployment.Agents {
		for _, tool := range a.Tools {
			if isMCP(a, tool) {
				tools[tool.Server] = append(tools[tool.Server], tool.Name)
			}
		}
	}
	return tools
}
