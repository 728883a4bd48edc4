package store

import "context"

// The statuses of a benchmark, beside Running and Failed, and of a case, beside Success and Failed.
const (
	Verified    = "verified"
	CasePending = "pending"
)

// Benchmark is one batch of cases, put to an agent to test one skill.
type Benchmark struct {
	ID, AgentID ID
	SkillID     string
	// Custom means that the agent's owner wrote the cases.
	Custom    bool
	Status    string
	UpdatedAt Time
	Results   []CaseResult
}

// CaseResult is how one case went. Success means that it was graded, however low.
type CaseResult struct {
	ID         ID     `json:"id"`
	Title      string `json:"test_case_title"`
	Status     string `json:"status"`
	Score      *int   `json:"score,omitzero"`
	Reasoning  string `json:"judge_reasoning,omitzero"`
	Error      string `json:"error_message,omitzero"`
	StartedAt  Time   `json:"started_at"`
	FinishedAt Time   `json:"finished_at,omitzero"`
}

var benchmarks = table[Benchmark]{
	name:    "benchmarks",
	columns: `id, agent_id, skill_id, custom, status, updated_at, results`,
	fields: func(b *Benchmark) []any {
		return []any{&b.ID, &b.AgentID, &b.SkillID, &b.Custom, &b.Status, &b.UpdatedAt, asJSON{&b.Results}}
	},
}

// latestBenchmarkSQL is the seq of the newest benchmark of k, a row of agent_skills.
const latestBenchmarkSQL = `(SELECT MAX(n.seq) FROM benchmarks n WHERE n.agent_id = k.agent_id AND n.skill_id = k.skill_id)`

// BenchmarkChanged is signalled when a benchmark is saved.
func BenchmarkChanged(id ID) Topic { return Topic{Kind: "benchmark", ID: id} }

// CreateBenchmark returns ErrDuplicate if one is running for that agent and skill.
func (s *Store) CreateBenchmark(b *Benchmark) error {
	return s.commit([]Statement{benchmarks.insert(b)})
}

// SaveBenchmark stores a benchmark's progress. Only the one goroutine that runs it may.
func (s *Store) SaveBenchmark(b *Benchmark) error {
	return s.commit([]Statement{{
		SQL: `UPDATE benchmarks SET status = $2, updated_at = $3, results = $4 WHERE id = $1`, Args: []any{b.ID, b.Status, b.UpdatedAt, asJSON{b.Results}},
	}}, BenchmarkChanged(b.ID))
}

// Benchmark finds one of an agent's benchmarks.
func (s *Store) Benchmark(ctx context.Context, agent, id ID) (*Benchmark, error) {
	return benchmarks.get(ctx, s, `agent_id = $1 AND id = $2`, agent, id)
}

// RunningBenchmarks lists those that have not ended.
func (s *Store) RunningBenchmarks(ctx context.Context) ([]*Benchmark, error) {
	return benchmarks.all(ctx, s, `status = 'running'`)
}

// LatestBenchmarks lists the newest benchmark of each skill that an agent has.
func (s *Store) LatestBenchmarks(ctx context.Context, agent ID) ([]*Benchmark, error) {
	return benchmarks.all(ctx, s, `seq IN (SELECT `+latestBenchmarkSQL+` FROM agent_skills k WHERE k.agent_id = $1) ORDER BY skill_id`, agent)
}
