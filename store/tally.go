package store

// tally is what a write adds to the running totals. Totals keep lists and
// dashboards as quick at a million runs as at a thousand, and the writes of one
// commit share a single update of each.
type tally struct {
	// A run enters one bucket and, unless it is new, leaves another.
	enters, leaves bucket
	health         healthChange
}

// bucket is the key of run_counts.
type bucket struct {
	user, agent    ID
	status, source string
	month          int
}

// Verdict is what a call showed about an agent's availability.
type Verdict int

// The verdicts. A business error or a cancellation shows nothing.
const (
	NoVerdict Verdict = iota
	AgentUp
	AgentDown
)

type healthChange struct {
	agent                    ID
	recovered                bool // the earlier failures no longer count
	failures, successfulRuns int64
	succeededAt, failedAt    Time
}

func healthAfter(agent ID, verdict Verdict, at Time) healthChange {
	switch verdict {
	case AgentUp:
		return healthChange{agent: agent, recovered: true, succeededAt: at}
	case AgentDown:
		return healthChange{agent: agent, failures: 1, failedAt: at}
	default:
		return healthChange{}
	}
}

// then returns the effect of h followed by next.
func (h healthChange) then(next healthChange) healthChange {
	if !next.recovered {
		next.recovered = h.recovered
		next.failures += h.failures
	}
	next.successfulRuns += h.successfulRuns
	next.succeededAt = max(next.succeededAt, h.succeededAt)
	next.failedAt = max(next.failedAt, h.failedAt)
	return next
}

type tallySum struct {
	runs   map[bucket]int64
	health map[ID]healthChange
}

func (sum *tallySum) add(t tally) {
	if sum.runs == nil {
		sum.runs, sum.health = map[bucket]int64{}, map[ID]healthChange{}
	}
	if t.enters != (bucket{}) {
		sum.runs[t.enters]++
	}
	if t.leaves != (bucket{}) {
		sum.runs[t.leaves]--
	}
	if agent := t.health.agent; !agent.IsZero() {
		sum.health[agent] = sum.health[agent].then(t.health)
	}
}

func (sum *tallySum) appendStatements(statements []Statement) []Statement {
	for b, change := range sum.runs {
		if change == 0 {
			continue
		}
		statements = append(statements, Statement{
			SQL: `INSERT INTO run_counts (user_id, agent_id, status, source, month, runs) VALUES ($1, $2, $3, $4, $5, $6)
				ON CONFLICT (user_id, agent_id, status, source, month) DO UPDATE SET runs = run_counts.runs + excluded.runs`,
			Args: []any{b.user[:], b.agent[:], b.status, b.source, int64(b.month), change},
		})
	}
	for agent, h := range sum.health {
		statements = append(statements, Statement{
			SQL: `UPDATE agent_health SET
				failures = CASE WHEN $2 THEN 0 ELSE failures END + $3,
				successful_runs = successful_runs + $4,
				succeeded_at = COALESCE(NULLIF(CAST($5 AS BIGINT), 0), succeeded_at),
				failed_at = COALESCE(NULLIF(CAST($6 AS BIGINT), 0), failed_at)
				WHERE agent_id = $1`,
			Args: []any{agent[:], h.recovered, h.failures, h.successfulRuns, int64(h.succeededAt), int64(h.failedAt)},
		})
	}
	return statements
}
