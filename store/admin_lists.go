package store

import (
	"context"
	"slices"
)

// lastRunSQL selects when the newest run in some buckets of run_counts was made. It reads the end of each bucket, and no more.
func lastRunSQL(buckets string) string {
	return `COALESCE((SELECT created_at FROM runs WHERE runs.seq = (
		SELECT MAX((SELECT MAX(r.seq) FROM runs r WHERE r.status = c.status AND r.user_id = c.user_id AND r.agent_id = c.agent_id AND r.source = c.source))
		FROM run_counts c WHERE c.runs > 0 AND ` + buckets + `)), 0)`
}

// UserFilter narrows a list of users. An unknown Role narrows nothing.
type UserFilter struct {
	Text, Role string
	Page
}

var userRoles = map[string]string{
	"admin":            `is_admin`,
	"creator":          `is_creator`,
	"creator_verified": `creator_verified`,
	"regular":          `NOT is_admin AND NOT is_creator`,
	"disabled":         `disabled_at <> 0`,
}

// ListedUser is a user, with what they own and have run.
type ListedUser struct {
	User
	Agents, ActiveAgents int
	Runs                 int64
	LastRunAt            Time
}

// Users lists the users that have not been deleted, newest first.
func (s *Store) Users(ctx context.Context, filter UserFilter) (List[ListedUser], error) {
	var q query
	q.where(`deleted_at = 0`)
	if filter.Text != "" {
		q.where(q.contains(filter.Text, "email", "folded_name"))
	}
	if condition, known := userRoles[filter.Role]; known {
		q.where(condition)
	}
	columns := users.columns + `, (SELECT COUNT(*) FROM agents WHERE owner_id = users.id),
		(SELECT COUNT(*) FROM agents WHERE owner_id = users.id AND NOT disabled),
		(SELECT CAST(COALESCE(SUM(runs), 0) AS BIGINT) FROM run_counts WHERE user_id = users.id), ` + lastRunSQL(`c.user_id = users.id`)
	fields := func(u *ListedUser) []any {
		return append(users.fields(&u.User), &u.Agents, &u.ActiveAgents, &u.Runs, &u.LastRunAt)
	}
	return readPage(ctx, s, fields, columns, users.name, q, `seq DESC`, filter.Page)
}

// ModerationFilter narrows a list of everyone's agents. An unknown value narrows nothing.
type ModerationFilter struct {
	Text, Lifecycle, Visibility, Certification string
	// AwaitingReview selects the active agents that have asked for certification, the longest waiting first.
	AwaitingReview bool
	Now            Time
	Page
}

var lifecycles = map[string]string{"active": `NOT disabled`, "disabled": `disabled`}

// OwnedListing is a Listing with what only an admin is shown.
type OwnedListing struct {
	Listing
	OwnerEmail string
	LastRunAt  Time
}

// AllListings lists everyone's agents, the last changed first.
func (s *Store) AllListings(ctx context.Context, filter ModerationFilter) (List[OwnedListing], error) {
	var q query
	if condition, known := lifecycles[filter.Lifecycle]; known {
		q.where(condition)
	}
	if slices.Contains([]string{Public, Unlisted, Private}, filter.Visibility) {
		q.where(`visibility = ` + q.arg(filter.Visibility))
	}
	if slices.Contains(Certifications, filter.Certification) {
		q.where(`certification = ` + q.arg(filter.Certification))
	}
	if filter.Text != "" {
		q.where(`(` + q.contains(filter.Text, "slug", "folded_name", "folded_description") +
			` OR owner_id IN (SELECT id FROM users WHERE ` + q.contains(filter.Text, "email", "users.folded_name") + `))`)
	}
	order := `updated_at DESC, seq DESC`
	if filter.AwaitingReview {
		q.where(awaitingReview)
		order = `certification_at, seq`
	}
	columns := listingColumns(filter.Now) + `, COALESCE((SELECT email FROM users WHERE users.id = owner_id AND deleted_at = 0), ''), ` +
		lastRunSQL(`c.agent_id = agents.id`)
	fields := func(l *OwnedListing) []any { return append(listingFields(&l.Listing), &l.OwnerEmail, &l.LastRunAt) }
	return readPage(ctx, s, fields, columns, listingFrom, q, order, filter.Page)
}

// Census counts the agents, and the users that have not been deleted.
type Census struct {
	Users, Admins, Creators, VerifiedCreators            int
	Agents, ActiveAgents, PendingAgents, CertifiedAgents int
}

// Census takes one.
func (s *Store) Census(ctx context.Context) (*Census, error) {
	fields := func(c *Census) []any {
		return []any{&c.Users, &c.Admins, &c.Creators, &c.VerifiedCreators, &c.Agents, &c.ActiveAgents, &c.PendingAgents, &c.CertifiedAgents}
	}
	return readOne(ctx, s, fields, `SELECT * FROM
		(SELECT COUNT(*) AS total, COUNT(*) FILTER (WHERE is_admin) AS admins, COUNT(*) FILTER (WHERE is_creator) AS creators,
			COUNT(*) FILTER (WHERE creator_verified) AS verified FROM users WHERE deleted_at = 0) u CROSS JOIN
		(SELECT COUNT(*) AS total, COUNT(*) FILTER (WHERE NOT disabled) AS active, COUNT(*) FILTER (WHERE `+awaitingReview+`) AS pending,
			COUNT(*) FILTER (WHERE certification = 'certified') AS certified FROM agents) a`)
}

// OwnListings lists one user's agents in any state, newest first.
func (s *Store) OwnListings(ctx context.Context, owner ID, now Time, page Page) (List[Listing], error) {
	var q query
	q.where(`owner_id = ` + q.arg(owner))
	return readPage(ctx, s, listingFields, listingColumns(now), listingFrom, q, `seq DESC`, page)
}
