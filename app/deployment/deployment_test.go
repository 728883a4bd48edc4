package deployment_test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"patchbay/app/deployment"
	"patchbay/app/payload"
)

type files map[string]string

const manifest = `{
  "schema_version": "liki.agent-deployment.v1",
  "metadata": {"name": "shop", "version": "2"},
  "spec": {
    "mcpServers": [{"name": "stock", "endpointEnv": "STOCK_URL", "tokenEnv": "STOCK_TOKEN"}, {"name": "mail", "endpointEnv": "MAIL_URL"}],
    "agents": [
      {"name": "clerk", "version": "3", "description": "Counts <tea> & café", "mode": "task", "instruction": {"path": "prompts/clerk.md"},
       "output": {"schema": {"path": "out.json"}, "textPointer": "/lines/0/text"},
       "tools": {"allow": {"stock": ["take", "count"], "mail": ["send"]}}, "temperature": 0, "maxOutputTokens": 50},
      {"name": "desk", "version": "1", "description": "Greets", "mode": "chat", "instruction": {"path": "desk.md"},
       "sub_agents": [{"name": "porter"}, {"name": "clerk"}]},
      {"name": "porter", "version": "1", "description": "Carries", "mode": "single_turn", "instruction": {"path": "desk.md"}}
    ]
  }
}
`

const schema = `{"type": "object",
"properties": {"lines": {"type": "array", "items": {"type": "object", "properties": {"text": {"type": "string"}}}}}}
`

func shop(changed files) files {
	all := files{"deployment.json": manifest, "out.json": schema, "prompts/clerk.md": "Count {all} the thé.\nTwice.\n", "desk.md": "Greet.\n"}
	maps.Copy(all, changed)
	return all
}

// edited replaces the first of each pair in the manifest, once, with the second.
func edited(pairs ...string) files {
	text := manifest
	for i := 0; i < len(pairs); i += 2 {
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	return files{"deployment.json": text}
}

func skilled(skills, tools string) files {
	return edited(`"Carries",`, `"Carries", "skills": `+skills+`, "tools": {"allow": {"skilltoolset": [`+tools+`]}},`)
}

const skillTools = `"load_skill", "list_skills", "load_skill_resource"`

// write makes a folder. A text that starts with "-> " is the target of a link.
func write(t *testing.T, all files) string {
	dir := filepath.Join(t.TempDir(), "shop")
	for name, text := range all {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			err = cmp.Or(err, os.Symlink(target, path))
		} else {
			err = cmp.Or(err, os.WriteFile(path, []byte(text), 0o600))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func load(t *testing.T, all files) *deployment.Deployment {
	t.Helper()
	d, err := deployment.Load(write(t, all))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// The digests were computed with Python's json and hashlib, from the format's definition.
func TestDigestsMatchAnIndependentComputation(t *testing.T) {
	d := load(t, shop(nil))
	got := []string{d.Entrypoint, d.Digest, d.Agent("clerk").Digest, d.Agent("desk").Digest}
	want := []string{
		"desk",
		"sha256:1edbdc9020a01c7c435982eae6aef1454ef1d2249b85953801482db726899160",
		"sha256:62e725a47ca54c8dd96c7e4c7f9dcab75783ad3ce31a5026ae4b11d7869196b2",
		"sha256:16fbb6d5d2e4772e6c2ea0d4cd4a444d1996eb323a59bda99655d9846e5d53ef",
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestWhatIsAllowedLoads(t *testing.T) {
	for name, changed := range map[string]files{
		"the later version":       edited("liki.agent-deployment.v1", "agent.deployment.v1"),
		"no version":              edited(`"schema_version": "liki.agent-deployment.v1",`, ""),
		"a link within":           {"desk.md": "-> prompts/clerk.md"},
		"the largest instruction": {"desk.md": strings.Repeat("x", 2<<20)},
		"the largest schema":      {"out.json": schema + strings.Repeat(" ", 4<<20-len(schema))},
		"a pointer to an enum":    {"out.json": strings.Replace(schema, `"type": "string"`, `"enum": ["a"]`, 1)},
		"a pointer through a map": {"out.json": strings.Replace(schema, `"array", "items"`, `"object", "additionalProperties"`, 1)},
		"skills that are absent":  skilled(`{"root": "/absent"}`, skillTools),
	} {
		t.Run(name, func(t *testing.T) { load(t, shop(changed)) })
	}
}

func TestARefusalNamesTheFileAndTheField(t *testing.T) {
	leaf := func(text string) files {
		return files{"out.json": strings.Replace(schema, `"type": "string"`, text, 1)}
	}
	children := func(name string) string { return `"sub_agents": [{"name": "` + name + `"}], "mode"` }
	const ofLeaf = "spec.agents.0.output.schema.path: out.json: /properties/lines/items/properties/text/"
	for _, c := range []struct {
		changed files
		want    string
	}{
		{edited(`"temperature"`, `"Temperature"`), "spec.agents.0.Temperature is not a known field"},
		{edited(`"version": "2"`, `"version": "2", "version": "2"`), "metadata.version: duplicate"},
		{files{"deployment.json": manifest + "{}"}, "after top-level value"},
		{files{"deployment.json": manifest + strings.Repeat(" ", 2<<20)}, "larger than the limit"},
		{files{"deployment.json": `{"metadata": {"name": "a", "version": "1"}}`}, "spec.agents"},
		{edited("liki.agent-deployment.v1", "v2"), "schema_version"},
		{edited("liki.agent-deployment.v1", ""), "schema_version"},
		{edited(`"shop"`, `" "`), "metadata.name"},
		{edited(`"2"`, `""`), "metadata.version"},
		{edited(`"mail"`, `"stock"`), "spec.mcpServers.1.name"},
		{edited(`"mail"`, `"mail "`), "spec.mcpServers.1.name"},
		{edited(`"MAIL_URL"`, `""`), "spec.mcpServers.1.endpointEnv"},
		{edited(`"STOCK_TOKEN"`, `" STOCK_TOKEN"`), "spec.mcpServers.0.tokenEnv"},

		{edited(`"clerk"`, `"user"`), "spec.agents.0.name"},
		{edited(`"clerk"`, `"a.b"`), "spec.agents.0.name"},
		{edited(`"clerk"`, `"a\tb"`), "spec.agents.0.name"},
		{edited(`"clerk"`, `""`), "spec.agents.0.name"},
		{edited(`"clerk"`, `"desk"`), "spec.agents.1.name"},
		{edited(`"3"`, `""`), "spec.agents.0.version"},
		{edited(`"Greets"`, `" "`), "spec.agents.1.description"},
		{edited(`"mode": "task",`, ""), "spec.agents.0.mode"},
		{edited(`"chat"`, `"task"`), "spec.agents.1.mode must be chat"},
		{edited(`"temperature": 0`, `"temperature": 2.1`), "spec.agents.0.temperature"},
		{edited("50", "-1"), "spec.agents.0.maxOutputTokens"},
		{edited("50", "2147483648"), "spec.agents.0.maxOutputTokens"},

		{edited(`{"name": "porter"}`, `"porter"`), "spec.agents.1.sub_agents.0 must be an object"},
		{edited(`{"name": "porter"}, `, ""), "spec.agents: exactly one agent may have no parent"},
		{edited(`{"name": "porter"}`, `{"name": "ghost"}`), `spec.agents.1.sub_agents: "ghost" is not in`},
		{edited(`{"name": "porter"}`, `{"name": "desk"}`), `spec.agents.1.sub_agents: "desk" is the agent itself`},
		{edited(`{"name": "porter"}`, `{"name": "clerk"}`), `spec.agents.1.sub_agents: "clerk" is listed twice`},
		{edited(`"mode"`, children("porter")), `spec.agents.1.sub_agents: "porter" already has the parent`},
		{edited(`"mode"`, children("desk")), "spec.agents.0.name: \"clerk\" cannot be reached"},
		{edited(`{"name": "porter"}, {"name": "clerk"}`, "", `"mode"`, children("porter"), `"Carries", "mode"`, `"Carries", `+children("clerk")), "cycle"},

		{edited(`"mail": [`, `"post": [`), `spec.agents.0.tools.allow: spec.mcpServers has no server "post"`},
		{edited(`"send"`, `"*"`), "spec.agents.0.tools.allow"},
		{edited(`"send"`, `"`+strings.Repeat("x", 129)+`"`), "spec.agents.0.tools.allow"},
		{edited(`"send"`, `"take"`), "spec.agents.0.tools.allow: two tools"},
		{edited(`"send"`, `"finish_task"`), "spec.agents.0.tools.allow"},
		{edited(`"Greets",`, `"Greets", "tools": {"allow": {"mail": ["porter"]}},`), `spec.agents.1.sub_agents: "porter" is called as a tool`},

		{edited("prompts/clerk.md", ""), "spec.agents.0.instruction.path"},
		{edited("prompts/clerk.md", "absent.md"), "spec.agents.0.instruction.path: absent.md"},
		{edited("prompts/clerk.md", "prompts"), "spec.agents.0.instruction.path: prompts"},
		{edited("prompts/clerk.md", "../shop/desk.md"), "spec.agents.0.instruction.path"},
		{edited("prompts/clerk.md", "/desk.md"), "spec.agents.0.instruction.path"},
		{files{"desk.md": "-> ../outside.md", "../outside.md": "x"}, "spec.agents.1.instruction.path: desk.md: path escapes"},
		{files{"desk.md": "-> up/outside.md", "up": "-> ..", "../outside.md": "x"}, "spec.agents.1.instruction.path: desk.md: path escapes"},
		{files{"out.json": "-> ../out.json", "../out.json": schema}, "spec.agents.0.output.schema.path: out.json: path escapes"},
		{files{"desk.md": "\ufeff \r\n"}, "spec.agents.1.instruction.path: desk.md: it is blank"},
		{files{"desk.md": "th\xe9"}, "desk.md: it is not UTF-8"},
		{files{"desk.md": "H\x00i\x00"}, "desk.md: it is not UTF-8"},
		{files{"desk.md": strings.Repeat("x", 2<<20+1)}, "spec.agents.1.instruction.path: desk.md: it is larger"},
		{files{"out.json": schema + strings.Repeat(" ", 4<<20)}, "spec.agents.0.output.schema.path: out.json: it is larger"},

		{edited(`"/lines/0/text"`, `""`), "spec.agents.0.output needs both"},
		{edited(`"/lines/0/text"`, `"/"`), "spec.agents.0.output.textPointer"},
		{edited(`"/lines/0/text"`, `"lines"`), "spec.agents.0.output.textPointer"},
		{edited(`"/lines/0/text"`, `"/lines/x/text"`), "spec.agents.0.output.textPointer"},
		{leaf(`"type": "integer"`), "spec.agents.0.output.textPointer"},
		{files{"out.json": strings.Replace(schema, `"object"`, `"array"`, 1)}, "spec.agents.0.output.schema.path: out.json"},
		{files{"out.json": strings.Replace(schema, `"type": "object",`, "", 1)}, "spec.agents.0.output.schema.path: out.json"},
		{leaf(`"type": "string", "type": "string"`), "duplicate"},
		{leaf(`"type": "string", "minLength": "x"`), "spec.agents.0.output.schema.path: out.json"},
		{leaf(`"$ref": "#"`), ofLeaf + "$ref"},
		{leaf(`"allOf": [{}]`), ofLeaf + "allOf"},
		{leaf(`"anyOf": [{}]`), ofLeaf + "anyOf"},
		{leaf(`"oneOf": [{}]`), ofLeaf + "oneOf"},
		{leaf(`"not": {}`), ofLeaf + "not"},
		{leaf(`"type": ["string"]`), ofLeaf + "type"},
		{leaf(`"type": "null"`), ofLeaf + "type"},
		{leaf(`"enum": ["a", 1]`), ofLeaf + "enum"},

		{skilled("null", skillTools), "spec.agents.2.skills"},
		{edited(`"Carries",`, `"Carries", "skills": {"root": "/skills"},`), "spec.agents.2.skills"},
		{skilled(`{"root": "/skills"}`, `"list_skills"`), "spec.agents.2.skills"},
		{skilled(`{"root": "skills"}`, skillTools), "spec.agents.2.skills.root"},
		{skilled(`{"root": "/skills", "preload": "all"}`, skillTools), "spec.agents.2.skills.preload"},
	} {
		dir := write(t, shop(c.changed))
		_, err := deployment.Load(dir)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, filepath.Join(dir, "deployment.json")+": ") || !strings.Contains(got, c.want) {
			t.Errorf("got %.300s, want %s", got, c.want)
		}
	}
}

const skill = "---\nname: tea\ndescription: >-\n  Brewing\n  thé.\n---\nBoil.\nPour.\n"

func TestFilesMeanTheSameHoweverTheyWereSaved(t *testing.T) {
	read := func(save func(string) string) *deployment.Deployment {
		all := shop(skilled(`{"root": "/skills"}`, skillTools))
		all["skills/tea/SKILL.md"] = skill
		for name, text := range all {
			all[name] = save(text)
		}
		dir := write(t, all)
		d, err := deployment.Load(dir)
		if err == nil {
			err = d.LoadSkills(filepath.Join(dir, "skills"))
		}
		if err != nil {
			t.Fatal(err)
		}
		// Digests are of the bytes.
		d.Digest, d.SkillsDigest, d.Agent("porter").Skills.Root = "", "", ""
		for _, a := range d.Agents {
			a.Digest, a.InstructionDigest = "", ""
		}
		return d
	}
	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			saved, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf(text))
			return saved
		}
	}
	want := payload.Encode(read(strings.Clone))
	for name, save := range map[string]func(string) string{
		"BOM": func(text string) string { return "\ufeff" + text }, "CRLF": crlf, "UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
	} {
		if got := payload.Encode(read(save)); string(got) != string(want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestSkillsAreCheckedAndHaveADigestOfTheirOwn(t *testing.T) {
	loadSkills := func(skills files) (string, error) {
		d := load(t, shop(skilled(`{"root": "/skills"}`, skillTools)))
		err := d.LoadSkills(write(t, skills))
		return d.SkillsDigest, err
	}
	for want, skills := range map[string]files{
		"no such file":                    nil,
		"tea/SKILL.md: no such file":      {"tea/notes.md": "x"},
		"tea/SKILL.md: it must start":     {"tea/SKILL.md": "Boil."},
		"tea/SKILL.md: path escapes":      {"tea/SKILL.md": "-> ../outside.md", "outside.md": skill},
		"coffee/SKILL.md: its name must ": {"coffee/SKILL.md": skill},
	} {
		if _, err := loadSkills(skills); !strings.HasPrefix(fmt.Sprint(err), "spec.agents.2.skills.root: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	digestWith := func(notes string) string {
		digest, err := loadSkills(files{"tea/SKILL.md": skill, "tea/notes.md": notes})
		if err != nil {
			t.Fatal(err)
		}
		return digest
	}
	if first := digestWith("a"); first != digestWith("a") || first == digestWith("b") {
		t.Error("the digest must follow the content, and nothing else")
	}
}
