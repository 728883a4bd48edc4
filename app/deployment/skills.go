package deployment

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// How much of each skill is in the prompt from the start.
const (
	PreloadFrontMatter = "frontmatter"
	PreloadComplete    = "complete"
)

const skillFile = "SKILL.md"

// Skills are the folders of instructions that an agent may read.
type Skills struct {
	Root    string  `json:"root"`
	Preload string  `json:"preload"`
	Loaded  []Skill `json:"loaded,omitempty"`
}

// Skill is one SKILL.md, and the names of the files beside it.
type Skill struct {
	Name         string   `json:"name" yaml:"name"`
	Description  string   `json:"description" yaml:"description"`
	Instructions string   `json:"instructions,omitzero" yaml:"-"`
	Resources    []string `json:"resources,omitempty" yaml:"-"`
}

// LoadSkills reads each agent's skills, from otherRoot if that is set.
func (d *Deployment) LoadSkills(otherRoot string) error {
	digest := sha256.New()
	for i, a := range d.Agents {
		if a.Skills == nil {
			continue
		}
		a.Skills.Root = cmp.Or(otherRoot, a.Skills.Root)
		if err := a.Skills.load(digest); err != nil {
			return inAgent(i, fmt.Errorf("skills.root: %s: %w", a.Skills.Root, err))
		}
		d.SkillsDigest = fmt.Sprintf("sha256:%x", digest.Sum(nil))
	}
	return nil
}

func hidden(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), ".") }

func (s *Skills) load(digest hash.Hash) error {
	entries, err := os.ReadDir(s.Root)
	for _, entry := range entries {
		// Stat follows a link, as a skill that is mounted in a container often is one.
		if info, err := os.Stat(filepath.Join(s.Root, entry.Name())); hidden(entry) || err == nil && !info.IsDir() {
			continue
		}
		skill, err := s.loadSkill(entry.Name(), digest)
		if err != nil {
			return fmt.Errorf("%s: %w", path.Join(entry.Name(), skillFile), err)
		}
		s.Loaded = append(s.Loaded, skill)
	}
	return err
}

func (s *Skills) loadSkill(name string, digest hash.Hash) (skill Skill, err error) {
	folder, err := os.OpenRoot(filepath.Join(s.Root, name))
	if err != nil {
		return skill, err
	}
	defer folder.Close()
	file, err := readFile(folder.Open, skillFile, maxTextBytes)
	if err != nil {
		return skill, err
	}
	rest, opens := strings.CutPrefix(file.text, "---")
	front, body, closes := strings.Cut(rest, "\n---")
	if !opens || !closes {
		return skill, errors.New("it must start with front matter, between two lines of ---")
	}
	if err := yaml.Unmarshal([]byte(front), &skill); err != nil {
		return skill, err
	}
	if skill.Name != name {
		return skill, fmt.Errorf("its name must be that of its folder, not %.80q", skill.Name)
	}
	skill.Instructions = strings.TrimSpace(body)
	err = fs.WalkDir(folder.FS(), ".", func(at string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || at == ".":
			return err
		case hidden(entry) && entry.IsDir():
			return fs.SkipDir
		case hidden(entry) || !entry.Type().IsRegular():
			return nil
		case at != skillFile:
			skill.Resources = append(skill.Resources, at)
		}
		return addToDigest(digest, folder, name, at)
	})
	return skill, err
}

func addToDigest(digest hash.Hash, folder *os.Root, skill, at string) error {
	file, err := folder.Open(at)
	if err != nil {
		return err
	}
	defer file.Close()
	content := sha256.New()
	_, err = io.Copy(content, file)
	fmt.Fprintf(digest, "%x %q\n", content.Sum(nil), path.Join(skill, at))
	return err
}

// Find returns the skill of this name.
func (s *Skills) Find(name string) (*Skill, error) {
	if i := slices.IndexFunc(s.Loaded, func(skill Skill) bool { return skill.Name == name }); i >= 0 {
		return &s.Loaded[i], nil
	}
	return nil, fmt.Errorf("there is no skill %.80q; call %s", name, ListSkillsTool)
}

// Resource reads one of the files that a skill had when it was loaded.
func (s *Skills) Resource(name, at string) (string, error) {
	skill, err := s.Find(name)
	if err != nil {
		return "", err
	}
	if !slices.Contains(skill.Resources, path.Clean(at)) {
		return "", fmt.Errorf("the skill has no resource %.200q; %s lists them", at, LoadSkillTool)
	}
	file, err := readFile(func(at string) (*os.File, error) { return os.OpenInRoot(filepath.Join(s.Root, name), at) }, at, maxTextBytes)
	return file.text, err
}
