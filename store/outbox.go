package store

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
)

// The statuses of a delivery.
const (
	DeliveryPending = "pending"
	DeliverySuccess = "success"
	DeliveryFailed  = "failed"
)

// Delivery is one event on its way to one receiver.
type Delivery struct {
	Seq   int64
	To    Subscription
	RunID ID
	// Event is an event's type or, for A2A, the state in which the run left its task.
	Event string
	// Occasion tells apart a run's deliveries of one Event to one receiver. For a callback it is the event's sequence.
	Occasion int64
	Status   string
	Attempts int
	// LastChance means that it had failed, and was given one more attempt.
	LastChance    bool
	NextAttemptAt Time
	// These describe the latest attempt. LastAnswer is an HTTP status, or 0.
	LastURL, LastError   string
	LastAnswer           int
	CreatedAt, UpdatedAt Time
}

// seqInID is where a delivery's id starts to hold its Seq.
const seqInID = 10

// ID is not stored, as one statement makes many deliveries. It ends with Seq, by which it is found.
func (d *Delivery) ID() ID {
	id := d.To.ID.Derive(fmt.Sprint(d.RunID, d.Event, d.CreatedAt), 0)
	copy(id[seqInID:], binary.BigEndian.AppendUint64(nil, uint64(d.Seq))[seqInID-8:])
	return id
}

var selectDelivery = `SELECT s.` + strings.ReplaceAll(subscriptions.columns, ", ", ", s.") + `, d.seq, d.run_id, d.event, d.occasion, d.status,
	d.attempts, d.last_chance, d.next_attempt_at, d.last_url, d.last_error, d.last_answer, d.created_at, d.updated_at FROM `

const withSubscription = ` d CROSS JOIN subscriptions s WHERE s.id = d.subscription_id`

func deliveryFields(d *Delivery) []any {
	return append(subscriptions.fields(&d.To), &d.Seq, &d.RunID, &d.Event, &d.Occasion, &d.Status,
		&d.Attempts, &d.LastChance, &d.NextAttemptAt, &d.LastURL, &d.LastError, &d.LastAnswer, &d.CreatedAt, &d.UpdatedAt)
}

// enqueueSQL makes a delivery of the run $1, at the time $3, for each subscription that matches.
func enqueueSQL(event, occasion, matches string) string {
	return `INSERT INTO deliveries (subscription_id, lane, kind, user_id, run_id, event, occasion, created_at, updated_at)
		SELECT id, lane, kind, user_id, $1, ` + event + `, ` + occasion + `, $3, $3 FROM subscriptions WHERE ` + matches + ` ON CONFLICT DO NOTHING`
}

func (w *write) enqueue(sql string, args ...any) {
	w.statements = append(w.statements, Statement{SQL: sql, Args: args, OnMatch: func() { w.topics = append(w.topics, OutboxChanged()) }})
}

// announce puts a state of a run's task in the outbox, once for each subscription to that.
func (w *write) announce(r *Run, state string, at Time) {
	w.enqueue(enqueueSQL(`$2`, `0`, `task_id = $4`), r.ID, state, at, r.Task())
}

// Every run's end has this statement, so it is one for all kinds of receiver.
var announceEndSQL = enqueueSQL(`CASE WHEN kind = 'a2a' THEN $5 ELSE $2 END`,
	`CASE WHEN kind = 'callback' THEN (SELECT last_sequence + 1 FROM runs WHERE id = $1) ELSE 0 END`,
	`(task_id = $4 OR run_id = $1 OR default_for = $6) AND (kind = 'a2a' OR status = 'active' AND `+listsEvent(`$2`)+`)`)

func (w *write) announceEnd(r *Run, finish Finish) {
	var user ID
	if finish.ForTarget {
		user = r.UserID
	}
	w.enqueue(announceEndSQL, r.ID, finish.LastEvent(), finish.FinishedAt, r.Task(), finish.State(), user)
}

// Announce tells the state in which a run has left its task to the subscriptions that have not been told.
func (s *Store) Announce(r *Run, at Time) error {
	var w write
	w.announce(r, r.State(), at)
	return s.writer.submit(&w)
}

func (s *Store) deliverTo(subscription, run ID, event string, occasion int64, at Time) error {
	var w write
	w.enqueue(enqueueSQL(`$2`, `$4`, `id = $5 AND status = 'active'`), run, event, at, occasion, subscription)
	return s.writer.submit(&w)
}

// Deliver makes a new delivery of an ended run. It returns ErrNotFound if the target has been deleted.
func (s *Store) Deliver(ctx context.Context, target ID, r *Run, at Time) (*Delivery, error) {
	occasion := rand.Int64()
	if err := s.deliverTo(target, r.ID, r.LastEvent(), occasion, at); err != nil {
		return nil, err
	}
	return readOne(ctx, s, deliveryFields, selectDelivery+`deliveries`+withSubscription+` AND d.run_id = $1 AND d.occasion = $2`, r.ID, occasion)
}

// pendingLanes finds each lane that has a pending delivery, by one step in the index.
const pendingLanes = `WITH RECURSIVE lanes (lane) AS (
	SELECT MIN(lane) FROM deliveries WHERE status = 'pending'
	UNION ALL SELECT (SELECT MIN(lane) FROM deliveries WHERE status = 'pending' AND lane > o.lane) FROM lanes o WHERE o.lane IS NOT NULL) `

// PendingDeliveries lists, soonest first, at most perLane for each lane. It leaves out these lanes, and those in which one of
// these users is first. Of an A2A receiver's, which go in order, it lists only the oldest.
// Its cost follows the number of lanes, and not their backlogs.
func (s *Store) PendingDeliveries(ctx context.Context, except []string, exceptUsers []ID, perLane, limit int) ([]*Delivery, error) {
	var q query
	for _, lane := range except {
		q.where(`o.lane <> ` + q.arg(lane))
	}
	for _, user := range exceptUsers {
		q.where(`d.user_id <> ` + q.arg(user))
	}
	const queue = `SELECT seq FROM deliveries h WHERE lane = o.lane AND status = 'pending'
		AND (kind <> 'a2a' OR h.seq = (SELECT MIN(CASE WHEN status = 'pending' THEN seq END) FROM deliveries WHERE subscription_id = h.subscription_id))
		ORDER BY next_attempt_at, seq LIMIT `
	const order = ` ORDER BY next_attempt_at, d.seq`
	soonest := order + ` LIMIT ` + q.arg(limit)
	heads := func(n string) string { return `d.seq ` + fmt.Sprintf(s.driver.Dialect().InCorrelated, queue+n) }
	// Only the lanes whose first deliveries are soonest can have any on the list.
	q.where(heads(`1`))
	lanes := `SELECT o.lane FROM lanes o CROSS JOIN deliveries d` + q.clause() + soonest
	sql := pendingLanes + selectDelivery + `(SELECT d.* FROM (` + lanes + `) o CROSS JOIN deliveries d WHERE ` + heads(q.arg(perLane)) + soonest + `)` +
		withSubscription + order
	return readAll(ctx, s, deliveryFields, sql, q.args...)
}

// RecordAttempt stores how a delivery stands after an attempt. A failure does not revive one that was ended meanwhile.
func (s *Store) RecordAttempt(d *Delivery) error {
	statements := []Statement{{
		SQL: `UPDATE deliveries SET status = $3, attempts = $4, next_attempt_at = $5, last_url = $6, last_error = $7, last_answer = $8, updated_at = $9
			WHERE seq = $1 AND subscription_id = $2 AND (status = 'pending' OR $10)`,
		Args: []any{d.Seq, d.To.ID, d.Status, d.Attempts, d.NextAttemptAt, d.To.URL, d.LastError, d.LastAnswer, d.UpdatedAt, d.Status == DeliverySuccess},
	}}
	switch d.To.Kind {
	case ReceiverCallback:
		statements = append(statements, countFailure(d)...)
	case ReceiverA2A:
		var heldUntil Time
		if d.Status == DeliveryPending {
			heldUntil = d.NextAttemptAt
		}
		// Those that wait for it stay behind it in the index, where no search has to pass them.
		statements = append(statements, Statement{
			SQL:  `UPDATE deliveries SET next_attempt_at = $3 WHERE subscription_id = $2 AND status = 'pending' AND seq > $1`,
			Args: []any{d.Seq, d.To.ID, heldUntil},
		})
	}
	return s.commit(statements)
}

// RetryDelivery makes one due now. It returns ErrStale if that has succeeded, or its receiver is deleted.
func (s *Store) RetryDelivery(d *Delivery, at Time) error {
	return s.commit([]Statement{{
		SQL: `UPDATE deliveries SET last_chance = (last_chance OR status = 'failed'), status = 'pending', next_attempt_at = 0, updated_at = $3
			WHERE seq = $1 AND subscription_id = $2 AND status <> 'success' AND (SELECT status FROM subscriptions WHERE id = $2) <> 'deleted'`,
		Args: []any{d.Seq, d.To.ID, at}, MustMatch: true,
	}}, OutboxChanged())
}

// Delivery finds one.
func (s *Store) Delivery(ctx context.Context, id ID) (*Delivery, error) {
	seq := int64(binary.BigEndian.Uint64(append(make([]byte, seqInID-8), id[seqInID:]...)))
	d, err := readOne(ctx, s, deliveryFields, selectDelivery+`deliveries`+withSubscription+` AND d.seq = $1`, seq)
	if err == nil && d.ID() != id {
		return nil, ErrNotFound
	}
	return d, err
}

// DeliveryFilter narrows a list of one user's deliveries. What is unset matches all.
type DeliveryFilter struct {
	UserID, RunID, AgentID ID
	Kinds                  []string
	Status                 string
	Page
}

// Deliveries lists them newest first.
func (s *Store) Deliveries(ctx context.Context, filter DeliveryFilter) ([]*Delivery, error) {
	var q query
	q.where(q.ofUserAndRun(filter.UserID, filter.RunID))
	if !filter.AgentID.IsZero() {
		q.where(`(SELECT agent_id FROM runs WHERE id = run_id) = ` + q.arg(filter.AgentID))
	}
	if len(filter.Kinds) > 0 {
		q.where(q.anyOfTexts(`kind`, filter.Kinds))
	}
	if filter.Status != "" {
		q.where(`status = ` + q.arg(filter.Status))
	}
	page := `(SELECT * FROM deliveries` + q.clause() + ` ORDER BY seq DESC` + q.limit(filter.Page) + `)`
	return readAll(ctx, s, deliveryFields, selectDelivery+page+withSubscription+` ORDER BY d.seq DESC`, q.args...)
}

// ofUserAndRun is a condition: a row is this user's, and this run's if one is given.
func (q *query) ofUserAndRun(user, run ID) string {
	if run.IsZero() {
		return `user_id = ` + q.arg(user)
	}
	// IS TRUE keeps planners from walking all of the user's.
	return `(user_id = ` + q.arg(user) + `) IS TRUE AND run_id = ` + q.arg(run)
}

// anyOfTexts is a condition: a column holds one of some texts.
func (q *query) anyOfTexts(column string, texts []string) string {
	marks := make([]string, len(texts))
	for i, text := range texts {
		marks[i] = q.arg(text)
	}
	return column + ` IN (` + strings.Join(marks, ", ") + `)`
}

// DeliveryBytes returns the size of the payloads that a delivery's body may be made from, without reading them.
func (s *Store) DeliveryBytes(ctx context.Context, d *Delivery) (size int64, err error) {
	err = s.readRow(ctx, `SELECT COALESCE(length(output), 0) + (SELECT length(input) FROM run_requests WHERE run_seq = seq)
		+ COALESCE((SELECT length(payload) FROM run_events WHERE run_seq = seq AND sequence = CAST($2 AS BIGINT)), 0)
		FROM runs WHERE id = $1`, []any{d.RunID, d.Occasion}, &size)
	return size, err
}
