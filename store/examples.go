package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// Example is a sample input for an agent. Checks send the first.
type Example struct {
	ID, AgentID           ID
	Title                 string
	Input, ExpectedOutput jsontext.Value
	SortOrder             int32
	CreatedAt             Time
}

var examples = table[Example]{
	name:    "examples",
	columns: `id, agent_id, title, input, expected_output, sort_order, created_at`,
	fields: func(e *Example) []any {
		return []any{&e.ID, &e.AgentID, &e.Title, raw(&e.Input), raw(&e.ExpectedOutput), &e.SortOrder, &e.CreatedAt}
	},
}

// AddExample returns ErrStale if the agent already has limit examples.
func (s *Store) AddExample(example *Example, limit int) error {
	hasRoom := Statement{
		SQL:       `UPDATE agents SET version = version + 1 WHERE id = $1 AND (SELECT COUNT(*) FROM examples WHERE agent_id = $1) < $2`,
		Args:      []any{example.AgentID, limit},
		MustMatch: true,
	}
	return s.commit([]Statement{hasRoom, examples.insert(example)})
}

// ReplaceExamples makes these the agent's only examples.
func (s *Store) ReplaceExamples(agent ID, replacements []*Example) error {
	statements := []Statement{{SQL: `DELETE FROM examples WHERE agent_id = $1`, Args: []any{agent}}}
	for _, example := range replacements {
		statements = append(statements, examples.insert(example))
	}
	return s.commit(statements)
}

// DeleteExample returns ErrStale if the agent has no such example.
func (s *Store) DeleteExample(agent, id ID) error {
	return s.commit([]Statement{{SQL: `DELETE FROM examples WHERE agent_id = $1 AND id = $2`, Args: []any{agent, id}, MustMatch: true}})
}

// Examples lists an agent's examples by sort order, then age.
func (s *Store) Examples(ctx context.Context, agent ID) ([]*Example, error) {
	return examples.all(ctx, s, `agent_id = $1 ORDER BY sort_order, seq`, agent)
}
