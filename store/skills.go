package store

import (
	"context"
	"strings"
)

// Skill is something that an agent can say it does.
type Skill struct {
	ID          string `json:"id"`
	Category    string `json:"category"`
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
}

// SkillsChanged is signalled when a skill is added.
func SkillsChanged() Topic { return Topic{Kind: "skills"} }

var skills = table[Skill]{
	name:    "skills",
	columns: `id, category, name, description`,
	fields:  func(s *Skill) []any { return []any{&s.ID, &s.Category, &s.Name, &s.Description} },
}

// AddedSkills lists the skills that admins have added, oldest first.
func (s *Store) AddedSkills(ctx context.Context) ([]*Skill, error) {
	return skills.all(ctx, s, `TRUE ORDER BY seq`)
}

// AddSkill also merges every pending proposal of its id. It returns ErrDuplicate if the id is taken.
func (s *Store) AddSkill(skill *Skill, at Time, events ...*AuditEvent) error {
	return s.commit(append(auditing(events), skills.insert(skill), Statement{
		SQL: `UPDATE skill_proposals SET status = 'merged', matched_skill_id = $1, updated_at = $2, version = version + 1
			WHERE skill_id = $1 AND status = 'pending'`,
		Args: []any{skill.ID, at},
	}), SkillsChanged())
}

// These are facts about the agent in the current row of agents.
const (
	skillIDsSQL       = `(SELECT COALESCE(string_agg(skill_id, ','), '') FROM agent_skills k WHERE k.agent_id = agents.id)`
	verifiedSkillsSQL = `(SELECT COUNT(*) FROM agent_skills k JOIN benchmarks b ON b.seq = ` + latestBenchmarkSQL + `
		WHERE k.agent_id = agents.id AND b.status = 'verified' AND NOT b.custom)`
)

// SkillIDs reads an agent's.
func (s *Store) SkillIDs(ctx context.Context, agent ID) (ids Tags, err error) {
	err = s.readRow(ctx, `SELECT `+skillIDsSQL+` FROM agents WHERE id = $1`, []any{agent}, &ids)
	return ids, err
}

func insertSkills(agent ID, skillIDs []string) (statements []Statement) {
	for _, id := range skillIDs {
		statements = append(statements, Statement{SQL: `INSERT INTO agent_skills (agent_id, skill_id) VALUES ($1, $2)`, Args: []any{agent, id}})
	}
	return statements
}

// UpdateAgentAndSkills is UpdateAgent that also makes these the agent's only skills.
func (s *Store) UpdateAgentAndSkills(ctx context.Context, id ID, skillIDs []string, change func(*Agent) error) (*Agent, error) {
	remove := []Statement{{SQL: `DELETE FROM agent_skills WHERE agent_id = $1`, Args: []any{id}}}
	return agents.modify(ctx, s, id, change, append(remove, insertSkills(id, skillIDs)...)...)
}

// skillRows follows a SELECT of the agent_skills that have one of these ids, of which there must be some.
func (q *query) skillRows(skillIDs []string) string {
	marks := make([]string, len(skillIDs))
	for i, id := range skillIDs {
		marks[i] = q.arg(id)
	}
	return ` FROM agent_skills k WHERE k.skill_id IN (` + strings.Join(marks, ", ") + `)`
}

// hasSkill is a condition: the agent has one of these skills.
func (q *query) hasSkill(skillIDs []string) string {
	if len(skillIDs) == 0 {
		return `FALSE`
	}
	return `agents.id IN (SELECT k.agent_id` + q.skillRows(skillIDs) + `)`
}

// CandidateFilter says which agents could do a task.
type CandidateFilter struct {
	// SkillIDs must not be empty. An agent needs one of them.
	SkillIDs []string
	// OwnerID, if set, admits that user's agents unless they are unreachable. Others must be public and callable.
	OwnerID ID
	// WithoutTags keeps out public agents that have one of them.
	WithoutTags []string
	Limit       int
}

// Candidates lists agents by how many of the skills they have, and then by how dependable they are.
func (s *Store) Candidates(ctx context.Context, filter CandidateFilter) ([]*ID, error) {
	var q query
	public := []string{`visibility = 'public'`, callableSQL}
	for _, tag := range filter.WithoutTags {
		public = append(public, `NOT `+q.contains(","+tag+",", "tags"))
	}
	q.where(`NOT disabled AND ` + q.hasSkill(filter.SkillIDs))
	q.where(`(` + strings.Join(public, ` AND `) + ` OR owner_id = ` + q.arg(filter.OwnerID) + ` AND ` + availabilitySQL + ` <> 'unreachable')`)
	sql := `SELECT id FROM ` + listingFrom + q.clause() + `
		ORDER BY (SELECT COUNT(*)` + q.skillRows(filter.SkillIDs) + ` AND k.agent_id = agents.id) DESC, ` + agentOrders["rank"] + `
		succeeded_at DESC, ` + verifiedSkillsSQL + ` DESC, successful_runs DESC, seq DESC` + q.limit(Page{Limit: filter.Limit})
	return readAll(ctx, s, idField, sql, q.args...)
}
