package store

import (
	"cmp"
	"context"
	"strconv"
	"strings"
)

// The states of an agent's availability.
const (
	Healthy     = "healthy"
	Unknown     = "unknown"
	Degraded    = "degraded"
	Unreachable = "unreachable"
)

// Health is what runs and checks have shown about an agent.
type Health struct {
	Availability string
	Callable     bool
	// Failures counts those since the last success.
	Failures                         int
	SuccessfulRuns                   int64
	SucceededAt, FailedAt, CheckedAt Time
	// CheckError is empty if the latest check passed.
	CheckError string
}

// Listing is an agent with the facts that are shown beside it.
type Listing struct {
	Agent
	Health
	OwnerName      string
	CallsThisMonth int64
	// VerifiedSkills counts those whose latest benchmark passed the built-in cases.
	VerifiedSkills int
}

// Availability is worked out in SQL, and only there, because lists filter and sort by it.
const (
	availabilitySQL = `CASE WHEN mode = 'runtime' AND has_worker THEN 'healthy' WHEN mode = 'runtime' OR failures >= 3 THEN 'unreachable'
		WHEN failures > 0 THEN 'degraded' WHEN succeeded_at <> 0 THEN 'healthy' ELSE 'unknown' END`
	callableSQL    = `(NOT disabled AND CASE WHEN mode = 'runtime' THEN has_worker ELSE succeeded_at <> 0 AND failures < 3 END)`
	awaitingReview = `NOT disabled AND certification = 'pending'`
	listingFrom    = `agents JOIN agent_health ON agent_id = id`
)

func listingColumns(now Time) string {
	return agents.columns + `, ` + availabilitySQL + `, ` + callableSQL + `,
		failures, successful_runs, succeeded_at, failed_at, checked_at, check_error,
		(SELECT display_name FROM users WHERE users.id = owner_id),
		(SELECT CAST(COALESCE(SUM(runs), 0) AS BIGINT) FROM run_counts c
			WHERE c.agent_id = agents.id AND status = 'success' AND month = ` + strconv.Itoa(now.Month()) + `) AS calls_this_month,
		` + skillIDsSQL + `, ` + verifiedSkillsSQL
}

func listingFields(l *Listing) []any {
	return append(agents.fields(&l.Agent), &l.Availability, &l.Callable, &l.Failures, &l.SuccessfulRuns,
		&l.SucceededAt, &l.FailedAt, &l.CheckedAt, &l.CheckError, &l.OwnerName, &l.CallsThisMonth, &l.SkillIDs, &l.VerifiedSkills)
}

// Listing finds one agent, in any state.
func (s *Store) Listing(ctx context.Context, id ID, now Time) (*Listing, error) {
	return readOne(ctx, s, listingFields, `SELECT `+listingColumns(now)+` FROM `+listingFrom+` WHERE id = $1`, id)
}

// AgentFilter narrows a list of agents.
type AgentFilter struct {
	// OwnerID selects one user's agents. Without it, the list is of public agents.
	OwnerID  ID
	Text     string
	Tags     []string // any may match
	SkillIDs []string // any may match
	// SkillsWithText are skills that match Text for the agents that have them.
	SkillsWithText []string
	Visibility     string
	Certification  string
	// State is online, offline, degraded, review or disabled; anything else means active.
	State string
	// SortBy is rank, name, lifetime_calls or calls_this_month; anything else means newest first.
	SortBy string
	Now    Time
	Page
}

var agentStates = map[string]string{
	"online":   callableSQL,
	"offline":  `NOT disabled AND NOT ` + callableSQL + ` AND ` + availabilitySQL + ` <> 'degraded'`,
	"degraded": `NOT disabled AND ` + availabilitySQL + ` = 'degraded'`,
	"review":   awaitingReview,
	"disabled": `disabled`,
}

var agentOrders = map[string]string{
	"rank": callableSQL + ` DESC,
		CASE ` + availabilitySQL + ` WHEN 'healthy' THEN 0 WHEN 'unknown' THEN 1 WHEN 'degraded' THEN 2 ELSE 3 END, `,
	"name":             `folded_name, `,
	"lifetime_calls":   `successful_runs DESC, `,
	"calls_this_month": `calls_this_month DESC, `,
}

// Listings lists agents.
func (s *Store) Listings(ctx context.Context, filter AgentFilter) (List[Listing], error) {
	var q query
	searched := []string{"slug", "folded_name", "folded_description", "tags"}
	if filter.OwnerID.IsZero() {
		filter.Visibility = Public
	} else {
		q.where(`owner_id = ` + q.arg(filter.OwnerID))
		searched = append(searched, "lower(endpoint_url)") // a URL may hold a secret
	}
	q.where(cmp.Or(agentStates[filter.State], `NOT disabled`))
	if filter.Visibility != "" {
		q.where(`visibility = ` + q.arg(filter.Visibility))
	}
	if filter.Certification != "" {
		q.where(`certification = ` + q.arg(filter.Certification))
	}
	if filter.Text != "" {
		q.where(`(` + q.contains(filter.Text, searched...) + ` OR ` + q.hasSkill(filter.SkillsWithText) + `)`)
	}
	if len(filter.SkillIDs) > 0 {
		q.where(q.hasSkill(filter.SkillIDs))
	}
	if len(filter.Tags) > 0 {
		var matches []string
		for _, tag := range filter.Tags {
			matches = append(matches, q.contains(","+tag+",", "tags"))
		}
		q.where("(" + strings.Join(matches, " OR ") + ")")
	}
	order := agentOrders[filter.SortBy] + `seq DESC`
	return readPage(ctx, s, listingFields, listingColumns(filter.Now), listingFrom, q, order, filter.Page)
}

// AgentCounts summarises one user's active agents.
type AgentCounts struct {
	Total, Online, Public, Unlisted, Private, Pending int
}

// CountAgents counts one user's active agents.
func (s *Store) CountAgents(ctx context.Context, owner ID) (*AgentCounts, error) {
	fields := func(c *AgentCounts) []any {
		return []any{&c.Total, &c.Online, &c.Public, &c.Unlisted, &c.Private, &c.Pending}
	}
	return readOne(ctx, s, fields, `SELECT COUNT(*), COUNT(*) FILTER (WHERE `+callableSQL+`),
		COUNT(*) FILTER (WHERE visibility = 'public'), COUNT(*) FILTER (WHERE visibility = 'unlisted'),
		COUNT(*) FILTER (WHERE visibility = 'private'), COUNT(*) FILTER (WHERE certification = 'pending')
		FROM `+listingFrom+` WHERE owner_id = $1 AND NOT disabled`, owner)
}

// RecordCheck notes a check of an agent, which passed if problem is empty.
func (s *Store) RecordCheck(agent ID, problem string, at Time) error {
	verdict := AgentUp
	if problem != "" {
		verdict = AgentDown
	}
	return s.writer.submit(&write{
		statements: []Statement{{SQL: `UPDATE agent_health SET checked_at = $2, check_error = $3 WHERE agent_id = $1`, Args: []any{agent, at, problem}}},
		tally:      tally{health: healthAfter(agent, verdict, at)},
	})
}

// DueForCheck lists the active agents that have a capability and an example, and
// were neither run nor checked after quietSince. The longest unchecked come first.
func (s *Store) DueForCheck(ctx context.Context, quietSince, now Time, limit int) ([]*Listing, error) {
	// A time in the future was written by a clock that has since been put back.
	return readAll(ctx, s, listingFields, `SELECT `+listingColumns(now)+` FROM `+listingFrom+`
		WHERE NOT disabled AND mode <> 'runtime' AND capability <> $1
			AND (succeeded_at <= $2 OR succeeded_at > $3) AND (failed_at <= $2 OR failed_at > $3)
			AND EXISTS (SELECT 1 FROM examples e WHERE e.agent_id = agents.id)
		ORDER BY checked_at, seq LIMIT $4`, asJSON{(*Capability)(nil)}, quietSince, now, limit)
}
