// Package deployment reads AgentDeployment artifacts: a manifest, and the files that it names.
package deployment

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// How a parent reaches an agent.
const (
	// Chat agents take over the conversation.
	Chat = "chat"
	// Task agents are given a request, and end by calling FinishTool.
	Task = "task"
	// SingleTurn agents are given a request, and end with their first plain reply.
	SingleTurn = "single_turn"
)

// The tools that the loop itself provides.
const (
	TransferTool      = "transfer_to_agent"
	FinishTool        = "finish_task"
	ListSkillsTool    = "list_skills"
	LoadSkillTool     = "load_skill"
	SkillResourceTool = "load_skill_resource"
)

// SkillServer stands in an allowlist for the server of the skill tools.
const SkillServer = "skilltoolset"

// Identity names a deployment, or one of its agents.
type Identity struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Digest  string `json:"digest"`
}

// Deployment is an artifact, checked and with its files read. It is stored as JSON with its agent.
type Deployment struct {
	Identity
	Entrypoint string   `json:"entrypoint"`
	Servers    []Server `json:"mcp_servers,omitempty"`
	Agents     []*Agent `json:"agents"`
	// SkillsDigest is set by LoadSkills.
	SkillsDigest string `json:"skills_digest,omitzero"`
}

// Server is an MCP server, and the environment variables that say how to reach it.
type Server struct {
	Name        string `json:"name"`
	EndpointEnv string `json:"endpointEnv"`
	TokenEnv    string `json:"tokenEnv,omitzero"`
}

// Agent is one node of a deployment's tree.
type Agent struct {
	Identity
	Description       string   `json:"description"`
	Mode              string   `json:"mode"`
	SubAgents         []string `json:"sub_agents,omitempty"`
	Instruction       string   `json:"instruction"`
	InstructionDigest string   `json:"instruction_digest"`
	// Schema and TextPointer are set for an agent with structured output.
	Schema          jsontext.Value `json:"schema,omitzero"`
	TextPointer     string         `json:"text_pointer,omitzero"`
	Tools           []Tool         `json:"tools,omitempty"`
	Model           string         `json:"model,omitzero"`
	Temperature     *float64       `json:"temperature,omitzero"`
	MaxOutputTokens int            `json:"max_output_tokens,omitzero"`
	Skills          *Skills        `json:"skills,omitzero"`

	schemaDigest string
}

// Tool is one entry of an allowlist. Without a server, it is a registered agent.
type Tool struct {
	Server string `json:"server"`
	Name   string `json:"name"`
}

func (t Tool) String() string {
	if t.Server == "" {
		return t.Name
	}
	return t.Server + "/" + t.Name
}

// Agent finds an agent by name, or returns nil.
func (d *Deployment) Agent(name string) *Agent {
	if i := slices.IndexFunc(d.Agents, func(a *Agent) bool { return a.Name == name }); i >= 0 {
		return d.Agents[i]
	}
	return nil
}

// Root returns the entrypoint.
func (d *Deployment) Root() *Agent { return d.Agent(d.Entrypoint) }

// Single returns the deployment of one agent that has no artifact.
func Single(name, instruction string, tools []Tool) *Deployment {
	const version = "1"
	only := &Agent{
		Identity: Identity{Name: name, Version: version}, Mode: Chat, Tools: tools,
		Instruction: instruction, InstructionDigest: Digest([]byte(instruction)),
	}
	d := &Deployment{Identity: only.Identity, Entrypoint: name, Agents: []*Agent{only}}
	d.setDigests(nil)
	return d
}

// Digest returns the hash of content, in the form that all digests have.
func Digest(content []byte) string {
	hash := sha256.Sum256(content)
	return "sha256:" + hex.EncodeToString(hash[:])
}

// agentRecord is what an agent's digest covers. The format fixes the order of its members.
type agentRecord struct {
	Name              string      `json:"name"`
	Version           string      `json:"version"`
	Description       string      `json:"description"`
	Mode              string      `json:"mode"`
	SubAgents         []reference `json:"subAgents"`
	InstructionDigest string      `json:"instructionDigest"`
	SchemaDigest      string      `json:"schemaDigest,omitempty"`
	TextPointer       string      `json:"textPointer,omitempty"`
	Tools             []Tool      `json:"tools"`
}

func (d *Deployment) setDigests(manifest []byte) {
	whole := struct {
		ManifestDigest string        `json:"manifestDigest"`
		Agents         []agentRecord `json:"agents"`
	}{ManifestDigest: Digest(manifest)}
	for _, a := range d.Agents {
		slices.SortFunc(a.Tools, func(x, y Tool) int { return cmp.Or(cmp.Compare(x.Server, y.Server), cmp.Compare(x.Name, y.Name)) })
		record := agentRecord{a.Name, a.Version, a.Description, a.Mode, nil, a.InstructionDigest, a.schemaDigest, a.TextPointer, append([]Tool{}, a.Tools...)}
		for _, name := range a.SubAgents {
			record.SubAgents = append(record.SubAgents, reference{name})
		}
		a.Digest, whole.Agents = recordDigest(record), append(whole.Agents, record)
	}
	d.Digest = recordDigest(whole)
}

// recordDigest uses the standard encoder, as the format is defined by how that escapes text.
func recordDigest(record any) string {
	encoded, _ := json.Marshal(record) // it holds only text
	return Digest(encoded)
}
