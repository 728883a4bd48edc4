// Package skill is the catalogue of what agents can say they do, and the proposals to extend it.
package skill

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jonboulle/clockwork"

	"patchbay/app/access"
	"patchbay/app/audit"
	"patchbay/app/fault"
	"patchbay/store"
)

const (
	// maxSkills keeps the catalogue small enough to hold in memory, and to show to a model.
	maxSkills = 500
	maxID     = 120
)

// Entry is a skill with its place in the catalogue.
type Entry struct {
	store.Skill
	// SortOrder counts from 1 within the category, and Age across the catalogue.
	SortOrder, Age int
}

// Entries are in the catalogue's order: by category, and then oldest first.
type Entries []*Entry

// Find returns nil for an unknown id.
func (entries Entries) Find(id string) *Entry {
	if i := slices.IndexFunc(entries, func(e *Entry) bool { return e.ID == id }); i >= 0 {
		return entries[i]
	}
	return nil
}

func (entries Entries) where(wanted func(*Entry) bool) Entries {
	return slices.DeleteFunc(slices.Clone(entries), func(e *Entry) bool { return !wanted(e) })
}

// Select returns the entries that have one of these ids.
func (entries Entries) Select(ids []string) Entries {
	return entries.where(func(e *Entry) bool { return slices.Contains(ids, e.ID) })
}

// Containing returns the entries whose id, name or description holds text, in any case.
func (entries Entries) Containing(text string) Entries {
	text = strings.ToLower(text)
	return entries.where(func(e *Entry) bool {
		return strings.Contains(strings.ToLower(e.ID+"\n"+e.Name+"\n"+e.Description), text)
	})
}

// IDs lists the entries' ids.
func (entries Entries) IDs() []string {
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	return ids
}

// Describe returns the skill of each id, in the order given. An unknown one is named by its id.
func (entries Entries) Describe(ids []string) []store.Skill {
	skills := make([]store.Skill, len(ids))
	for i, id := range ids {
		skills[i] = cmp.Or(entries.Find(id), &Entry{Skill: store.Skill{ID: id, Name: id}}).Skill
	}
	return skills
}

// Catalogue holds the built-in skills, and those that admins have added.
type Catalogue struct {
	db     *store.Store
	clock  clockwork.Clock
	cached *store.Cache[struct{}, Entries]
}

// NewCatalogue returns a catalogue that is read when it is first needed.
func NewCatalogue(db *store.Store, clock clockwork.Clock) *Catalogue {
	c := &Catalogue{db: db, clock: clock}
	c.cached = store.NewCache(db.Bus(), store.SkillsChanged(), c.load)
	return c
}

func (c *Catalogue) now() store.Time { return store.At(c.clock.Now()) }

func (c *Catalogue) load(ctx context.Context, _ struct{}) (entries Entries, err error) {
	inCategory := map[string]int{}
	add := func(skill store.Skill) {
		inCategory[skill.Category]++
		entries = append(entries, &Entry{skill, inCategory[skill.Category], len(entries) + 1})
	}
	for _, skill := range builtIn {
		category, _, _ := strings.Cut(skill.id, "/")
		add(store.Skill{ID: skill.id, Category: category, Name: skill.name, Description: skill.description})
	}
	added, err := c.db.AddedSkills(ctx)
	for _, skill := range added {
		add(*skill)
	}
	slices.SortStableFunc(entries, func(a, b *Entry) int { return cmp.Compare(a.Category, b.Category) })
	return entries, err
}

// All returns entries that callers share, and so must not change.
func (c *Catalogue) All(ctx context.Context) (Entries, error) { return c.cached.Get(ctx, struct{}{}) }

// Fill sets an agent's Skills from its SkillIDs, and puts both in the catalogue's order.
func (c *Catalogue) Fill(ctx context.Context, agent *store.Agent) error {
	if len(agent.SkillIDs) == 0 {
		return nil
	}
	catalogue, err := c.All(ctx)
	agent.SkillIDs = catalogue.Select(agent.SkillIDs).IDs()
	agent.Skills = catalogue.Describe(agent.SkillIDs)
	return err
}

// Sorts are the orders of a list of skills. The first is the default.
var Sorts = []string{"order", "name_asc", "name_desc", "category_asc", "category_desc", "created_asc", "created_desc"}

// Filter narrows a list of skills.
type Filter struct {
	Text, Category, Sort string
	store.Page
}

// List returns a page of the catalogue. It drops an unknown category from the filter.
func (c *Catalogue) List(ctx context.Context, filter *Filter) (store.List[Entry], error) {
	all, err := c.All(ctx)
	if !slices.ContainsFunc(all, func(e *Entry) bool { return e.Category == filter.Category }) {
		filter.Category = ""
	}
	found := all.Containing(filter.Text).where(func(e *Entry) bool { return filter.Category == "" || e.Category == filter.Category })
	key, direction, _ := strings.Cut(filter.Sort, "_")
	slices.SortStableFunc(found, func(a, b *Entry) int {
		if direction == "desc" {
			a, b = b, a
		}
		switch key {
		case "name":
			return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name))
		case "created":
			return cmp.Compare(a.Age, b.Age)
		}
		return cmp.Compare(a.Category, b.Category)
	})
	rest := found[min(filter.Offset, len(found)):]
	return store.List[Entry]{Items: rest[:min(filter.Limit, len(rest))], Total: len(found)}, err
}

// Known returns the ids without blanks and repeats, or else names one that is not in the catalogue.
func (c *Catalogue) Known(ctx context.Context, ids []string) ([]string, error) {
	all, err := c.All(ctx)
	if err != nil {
		return nil, err
	}
	known := []string{}
	for _, id := range ids {
		if id = strings.TrimSpace(id); id == "" || slices.Contains(known, id) {
			continue
		}
		if all.Find(id) == nil {
			return nil, fault.BadRequest.New("there is no skill %.40q; GET /api/v1/skills lists them", id)
		}
		known = append(known, id)
	}
	return known, nil
}

var (
	idPattern       = regexp.MustCompile(`^[a-z][a-z0-9]*([/_-][a-z0-9]+)*$`)
	categoryPattern = regexp.MustCompile(`^[a-z][a-z0-9_-]+$`)
)

// IDForm describes what IsID accepts.
const IDForm = "lower-case letters and digits with /, _ or - between them, such as data/sql-query"

// IsID reports whether text could be a skill's id.
func IsID(text string) bool { return len(text) <= maxID && idPattern.MatchString(text) }

// normalize tidies a new skill, and checks it. idField is the request's name for its id.
func normalize(skill *store.Skill, idField string) error {
	skill.ID, skill.Category = strings.ToLower(strings.TrimSpace(skill.ID)), strings.ToLower(strings.TrimSpace(skill.Category))
	skill.Name, skill.Description = strings.TrimSpace(skill.Name), strings.TrimSpace(skill.Description)
	switch err := cmp.Or(fault.Length(idField, skill.ID, 3, maxID), fault.Length("category", skill.Category, 2, 80),
		fault.Length("name", skill.Name, 1, 120), fault.Length("description", skill.Description, 4, 1000)); {
	case err != nil:
		return err
	case !IsID(skill.ID):
		return fault.BadRequest.New("%s must be %s", idField, IDForm)
	case !categoryPattern.MatchString(skill.Category):
		return fault.BadRequest.New("category must start with a letter, and have only letters, digits, _ and -")
	}
	return nil
}

// Add puts a skill in the catalogue, for good.
func (c *Catalogue) Add(ctx context.Context, p *access.Principal, skill store.Skill) (*Entry, error) {
	return c.add(ctx, p, skill, store.ID{})
}

// add takes the id of the proposal that the skill comes from, if it does.
func (c *Catalogue) add(ctx context.Context, p *access.Principal, skill store.Skill, proposal store.ID) (*Entry, error) {
	if err := cmp.Or(p.RequireAll(access.Admin), normalize(&skill, "id")); err != nil {
		return nil, err
	}
	taken := fault.Conflict.New("the skill %q is already in the catalogue", skill.ID)
	switch all, err := c.All(ctx); {
	case err != nil:
		return nil, err
	case all.Find(skill.ID) != nil:
		return nil, taken
	case len(all) >= maxSkills:
		return nil, fault.Conflict.New("the catalogue is at its limit of %d skills; use one of those", maxSkills)
	}
	event := audit.Action{Type: "skill.added", Subject: proposal, Changes: map[string]string{"skill_id": skill.ID}}.By(audit.Caller(p), c.now())
	if err := c.db.AddSkill(&skill, c.now(), event); errors.Is(err, store.ErrDuplicate) {
		return nil, taken
	} else if err != nil {
		return nil, err
	}
	all, err := c.All(ctx)
	return all.Find(skill.ID), err
}
