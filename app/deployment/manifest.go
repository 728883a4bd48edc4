package deployment

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"patchbay/app/fault"
	"patchbay/app/payload"
)

// ManifestName is the manifest's usual name in its folder.
const ManifestName = "deployment.json"

type manifest struct {
	SchemaVersion *string `json:"schema_version"`
	Metadata      struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	} `json:"metadata"`
	Spec struct {
		Servers []Server     `json:"mcpServers"`
		Agents  []agentEntry `json:"agents"`
	} `json:"spec"`
}

type reference struct {
	Name string `json:"name"`
}

type fileReference struct {
	Path string `json:"path"`
}

type agentEntry struct {
	Name        string        `json:"name"`
	Version     string        `json:"version"`
	Description string        `json:"description"`
	Mode        string        `json:"mode"`
	SubAgents   []reference   `json:"sub_agents"`
	Instruction fileReference `json:"instruction"`
	Output      struct {
		Schema      fileReference `json:"schema"`
		TextPointer string        `json:"textPointer"`
	} `json:"output"`
	Tools struct {
		Allow map[string][]string `json:"allow"`
	} `json:"tools"`
	Model           string   `json:"model"`
	Temperature     *float64 `json:"temperature"`
	MaxOutputTokens int      `json:"maxOutputTokens"`
	Skills          *struct {
		Root    string `json:"root"`
		Preload string `json:"preload"`
	} `json:"skills"`
}

// Load reads the artifact whose manifest, or folder, is at path. It needs no environment and reads no skill.
// An error names the manifest and the field.
func Load(path string) (*Deployment, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, ManifestName)
	}
	d, err := load(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}

func load(path string) (*Deployment, error) {
	file, err := readFile(os.Open, path, maxTextBytes)
	if err != nil {
		return nil, err
	}
	var m manifest
	if err := payload.Decode([]byte(file.text), &m, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	if err := m.checkHeading(); err != nil {
		return nil, err
	}
	folder, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer folder.Close()

	d := &Deployment{Identity: Identity{Name: m.Metadata.Name, Version: m.Metadata.Version}, Servers: m.Spec.Servers}
	for i, entry := range m.Spec.Agents {
		agent, err := entry.read(folder, d)
		if err != nil {
			return nil, inAgent(i, err)
		}
		d.Agents = append(d.Agents, agent)
	}
	if err := d.checkTree(); err != nil {
		return nil, err
	}
	d.setDigests(file.raw)
	return d, nil
}

func inAgent(index int, err error) error { return fmt.Errorf("spec.agents.%d.%w", index, err) }

func required(field, value string) error {
	return fault.Length(field, strings.TrimSpace(value), 1, maxTextBytes)
}

func (m *manifest) checkHeading() error {
	const first, second = "liki.agent-deployment.v1", "agent.deployment.v1"
	errs := []error{
		fault.OneOf("schema_version", *cmp.Or(m.SchemaVersion, new(first)), first, second),
		required("metadata.name", m.Metadata.Name), required("metadata.version", m.Metadata.Version),
		fault.Range("the number of spec.agents", len(m.Spec.Agents), 1, maxAgents),
	}
	taken := map[string]bool{SkillServer: true}
	for i, server := range m.Spec.Servers {
		field := fmt.Sprintf("spec.mcpServers.%d.", i)
		errs = append(errs, required(field+"name", server.Name), required(field+"endpointEnv", server.EndpointEnv),
			unpadded(field+"name", server.Name), unpadded(field+"endpointEnv", server.EndpointEnv), unpadded(field+"tokenEnv", server.TokenEnv))
		if taken[server.Name] {
			errs = append(errs, fmt.Errorf("%sname: %q is taken", field, server.Name))
		}
		taken[server.Name] = true
	}
	return cmp.Or(errs...)
}

func unpadded(field, value string) error {
	if value != strings.TrimSpace(value) {
		return fmt.Errorf("%s has white space around it", field)
	}
	return nil
}

// CheckTemperature takes nil for none.
func CheckTemperature(temperature *float64) error {
	if t := *cmp.Or(temperature, new(0.0)); t < 0 || t > 2 || math.IsNaN(t) {
		return fmt.Errorf("temperature must be from 0 to 2, not %v", t)
	}
	return nil
}

func (e *agentEntry) checkName(d *Deployment) error {
	switch {
	case e.Name == "user":
		return errors.New(`name: "user" is reserved; choose another`)
	case strings.ContainsAny(e.Name, ". \t\r\n"):
		return fmt.Errorf("name: %.80q has a dot or white space", e.Name)
	case d.Agent(e.Name) != nil:
		return fmt.Errorf("name: another agent is called %.80q", e.Name)
	}
	return required("name", e.Name)
}

// read checks an agent, given the deployment so far. Its error starts with the field.
func (e *agentEntry) read(folder *os.Root, d *Deployment) (*Agent, error) {
	a := &Agent{
		Identity: Identity{Name: e.Name, Version: e.Version}, Description: e.Description, Mode: e.Mode,
		Model: strings.TrimSpace(e.Model), Temperature: e.Temperature, MaxOutputTokens: e.MaxOutputTokens,
	}
	for _, child := range e.SubAgents {
		a.SubAgents = append(a.SubAgents, child.Name)
	}
	return a, cmp.Or(
		e.checkName(d), required("version", e.Version), required("description", e.Description),
		fault.OneOf("mode", e.Mode, Chat, Task, SingleTurn), CheckTemperature(e.Temperature),
		fault.Range("maxOutputTokens", e.MaxOutputTokens, 0, math.MaxInt32),
		e.readInstruction(folder, a), e.readOutput(folder, a), e.readTools(d, a), e.readSkills(a))
}

func (e *agentEntry) readInstruction(folder *os.Root, a *Agent) error {
	file, err := readInside(folder, "instruction.path", e.Instruction.Path, maxTextBytes)
	a.Instruction, a.InstructionDigest = file.text, Digest(file.raw)
	return err
}

func (e *agentEntry) readOutput(folder *os.Root, a *Agent) error {
	path, pointer := e.Output.Schema.Path, e.Output.TextPointer
	switch {
	case path == "" && pointer == "":
		return nil
	case path == "" || pointer == "":
		return errors.New("output needs both schema.path and textPointer, or neither")
	}
	file, err := readInside(folder, "output.schema.path", path, maxSchemaBytes)
	if err != nil {
		return err
	}
	if a.Schema, err = readSchema(file.text); err != nil {
		return fmt.Errorf("output.schema.path: %s: %w", path, err)
	}
	a.TextPointer, a.schemaDigest = pointer, Digest(file.raw)
	return checkPointer(a.Schema, pointer)
}

var toolName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

// CheckTools checks one agent's allowlist. The model knows tools by their bare names, so those must differ.
func CheckTools(tools []Tool) error {
	taken := map[string]bool{}
	for _, tool := range tools {
		switch {
		case !toolName.MatchString(tool.Name):
			return fmt.Errorf("%.140q is not a tool's name: 1 to 128 letters, digits, _, . and -, with no wildcard", tool.Name)
		case taken[tool.Name]:
			return fmt.Errorf("two tools are called %q", tool.Name)
		case tool.Name == TransferTool || tool.Name == FinishTool:
			return fmt.Errorf("%q is the name of a built-in tool", tool.Name)
		}
		taken[tool.Name] = true
	}
	return nil
}

func (e *agentEntry) readTools(d *Deployment, a *Agent) error {
	for _, server := range slices.Sorted(maps.Keys(e.Tools.Allow)) {
		if server != SkillServer && !slices.ContainsFunc(d.Servers, func(s Server) bool { return s.Name == server }) {
			return fmt.Errorf("tools.allow: spec.mcpServers has no server %.80q", server)
		}
		for _, name := range e.Tools.Allow[server] {
			a.Tools = append(a.Tools, Tool{server, name})
		}
	}
	if err := CheckTools(a.Tools); err != nil {
		return fmt.Errorf("tools.allow: %w", err)
	}
	return nil
}

func (e *agentEntry) readSkills(a *Agent) error {
	allowed, allows := e.Tools.Allow[SkillServer]
	all := []string{ListSkillsTool, LoadSkillTool, SkillResourceTool}
	switch {
	case e.Skills == nil && !allows:
		return nil
	case e.Skills == nil || !slices.Equal(slices.Sorted(slices.Values(allowed)), all):
		return fmt.Errorf("skills goes with a tools.allow.%s of exactly %s", SkillServer, strings.Join(all, ", "))
	case !filepath.IsAbs(e.Skills.Root) && !strings.HasPrefix(e.Skills.Root, "/"):
		return fmt.Errorf("skills.root must be an absolute path, not %.200q", e.Skills.Root)
	}
	a.Skills = &Skills{Root: e.Skills.Root, Preload: cmp.Or(e.Skills.Preload, PreloadFrontMatter)}
	return fault.OneOf("skills.preload", a.Skills.Preload, PreloadFrontMatter, PreloadComplete)
}
