package store

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf8"
)

// How a run stands to others.
const (
	Direct = "direct"
	Parent = "a2a_parent"
	Child  = "a2a_child"
)

// RunFilter narrows a list of runs.
type RunFilter struct {
	// The list holds the runs that MadeBy started and those of ReceivedBy's agents. One must be set.
	MadeBy, ReceivedBy ID
	AgentSlug          string
	Status, Source     string
	Relation           string
	// Text is part of an agent's slug or name, or the start of an agent, run or context id.
	Text                  string
	ByDuration, Ascending bool
	Page
}

// ListedRun is a run without its payloads.
type ListedRun struct {
	Run
	Children int
}

// minIDPrefix keeps a search from matching most ids, and so from reading most runs.
const minIDPrefix = 8

// scope is the filter's conditions on the columns that runs and run_counts share.
func (f RunFilter) scope(q *query) string {
	var views []string
	if !f.MadeBy.IsZero() {
		views = append(views, `user_id = `+q.arg(f.MadeBy))
	}
	if !f.ReceivedBy.IsZero() {
		views = append(views, `agent_id IN (SELECT id FROM agents WHERE owner_id = `+q.arg(f.ReceivedBy)+`)`)
	}
	scope := "(" + strings.Join(views, " OR ") + ")"
	if f.AgentSlug != "" {
		scope += ` AND agent_id = (SELECT id FROM agents WHERE slug = ` + q.arg(f.AgentSlug) + `)`
	}
	if f.Status != "" {
		scope += ` AND status = ` + q.arg(f.Status)
	}
	if f.Source != "" {
		scope += ` AND source = ` + q.arg(f.Source)
	}
	return scope
}

// agentMatches is a condition: Text, if any, names the run's agent.
func (f RunFilter) agentMatches(q *query) string {
	if f.Text == "" {
		return `TRUE`
	}
	return `agent_id IN (SELECT id FROM agents WHERE ` + q.contains(f.Text, "slug", "folded_name") + ` OR ` + idStartsWith(q, f.Text) + `)`
}

// namedSeqs selects the runs that Text names, or whose conversation it names.
func (f RunFilter) namedSeqs(q *query) string {
	last := f.Text
	if len(f.Text) >= minIDPrefix {
		last += string(utf8.MaxRune)
	}
	return `SELECT seq AS found FROM runs WHERE ` + idStartsWith(q, strings.TrimPrefix(f.Text, ownConversation)) + ` UNION
		SELECT seq FROM runs WHERE context_id <> '' AND context_id BETWEEN ` + q.arg(f.Text) + ` AND ` + q.arg(last)
}

// among starts a FROM and WHERE over the few runs that seqs finds. The join's order is fixed,
// as SQLite would otherwise read a whole bucket to find them.
func among(seqs string) string {
	return ` FROM (` + seqs + `) few CROSS JOIN runs WHERE seq = found AND source <> 'check' AND `
}

func idStartsWith(q *query, text string) string {
	digits := strings.ReplaceAll(text, "-", "")
	missing := 2*len(ID{}) - len(digits)
	if len(digits) < minIDPrefix || missing < 0 {
		return `FALSE`
	}
	first, err := hex.DecodeString(digits + strings.Repeat("0", missing))
	if err != nil {
		return `FALSE`
	}
	last, _ := hex.DecodeString(digits + strings.Repeat("f", missing))
	return `id BETWEEN ` + q.arg(first) + ` AND ` + q.arg(last)
}

const (
	childSeqs  = `SELECT seq AS found FROM runs WHERE parent_id IS NOT NULL`
	parentSeqs = `SELECT DISTINCT p.seq AS found FROM runs c CROSS JOIN runs p WHERE c.parent_id IS NOT NULL AND p.id = c.parent_id AND p.parent_id IS NULL`
)

var relations = map[string]string{
	"":     `TRUE`,
	Direct: `parent_id IS NULL AND NOT EXISTS (SELECT 1 FROM runs c WHERE c.parent_id = runs.id)`,
	Child:  `seq IN (` + childSeqs + `)`,
	Parent: `seq IN (` + parentSeqs + `)`,
}

// Runs lists runs. Its cost follows the page and the number of buckets in run_counts,
// not the number of runs, except when it sorts by duration.
func (s *Store) Runs(ctx context.Context, f RunFilter) (List[ListedRun], error) {
	total, err := s.countRuns(ctx, f)
	if err != nil || f.Offset >= total {
		return List[ListedRun]{Total: total}, err
	}
	order := `seq` + direction(f.Ascending)
	if f.ByDuration {
		order = `duration_ms` + direction(f.Ascending) + `, ` + order
	}

	// The page is among the first offset+limit runs of each bucket, and those found by id.
	var q query
	firstOfBucket := `SELECT seq FROM runs
		WHERE status = b.status AND user_id = b.user_id AND agent_id = b.agent_id AND source = b.source AND ` + relations[f.Relation] + `
		ORDER BY ` + order + ` LIMIT ` + q.arg(f.Offset+f.Limit)
	candidates := `SELECT r.seq, r.duration_ms
		FROM (SELECT DISTINCT status, user_id, agent_id, source FROM run_counts
			WHERE runs > 0 AND ` + f.scope(&q) + ` AND ` + f.agentMatches(&q) + `) b
		CROSS JOIN runs r WHERE r.seq ` + fmt.Sprintf(s.driver.Dialect().InCorrelated, firstOfBucket)
	if f.Text != "" {
		candidates += ` UNION SELECT seq, duration_ms` + among(f.namedSeqs(&q)) + f.scope(&q) + ` AND ` + relations[f.Relation]
	}
	sql := `SELECT ` + runSummaryColumns + `, (SELECT COUNT(*) FROM runs c WHERE c.parent_id = runs.id) FROM runs
		WHERE seq IN (SELECT seq FROM (` + candidates + `) candidates ORDER BY ` + order + q.limit(f.Page) + `) ORDER BY ` + order
	items, err := readAll(ctx, s, func(r *ListedRun) []any { return append(runSummaryFields(&r.Run), &r.Children) }, sql, q.args...)
	return List[ListedRun]{Items: items, Total: total}, err
}

func (s *Store) countRuns(ctx context.Context, f RunFilter) (int, error) {
	var q query
	all := func() string {
		sum := `(SELECT CAST(COALESCE(SUM(runs), 0) AS BIGINT) FROM run_counts WHERE ` + f.scope(&q) + ` AND ` + f.agentMatches(&q) + `)`
		if f.Text != "" {
			sum += ` + (SELECT COUNT(*)` + among(f.namedSeqs(&q)) + f.scope(&q) + ` AND NOT ` + f.agentMatches(&q) + `)`
		}
		return sum
	}
	related := func(seqs string) string {
		matches := f.agentMatches(&q)
		if f.Text != "" {
			matches += ` OR seq IN (` + f.namedSeqs(&q) + `)`
		}
		return `(SELECT COUNT(*)` + among(seqs) + f.scope(&q) + ` AND (` + matches + `))`
	}

	var sum string
	switch f.Relation {
	case "":
		sum = all()
	case Direct:
		sum = all() + ` - ` + related(childSeqs) + ` - ` + related(parentSeqs)
	case Child:
		sum = related(childSeqs)
	default:
		sum = related(parentSeqs)
	}
	var total int
	err := s.readRow(ctx, `SELECT `+sum, q.args, &total)
	return total, err
}

// RunUsage counts runs in all, and in one month.
type RunUsage struct {
	Total, ThisMonth int64
}

// Usage counts the runs in the filter's view, status and source.
func (s *Store) Usage(ctx context.Context, f RunFilter, now Time) (*RunUsage, error) {
	var q query
	sql := `SELECT CAST(COALESCE(SUM(runs), 0) AS BIGINT), CAST(COALESCE(SUM(runs) FILTER (WHERE month = ` + q.arg(now.Month()) + `), 0) AS BIGINT)
		FROM run_counts WHERE ` + f.scope(&q)
	return readOne(ctx, s, func(u *RunUsage) []any { return []any{&u.Total, &u.ThisMonth} }, sql, q.args...)
}
