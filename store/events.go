package store

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// Event is one entry in a run's log.
type Event struct {
	Sequence  int
	Type      string
	Payload   jsontext.Value
	CreatedAt Time
	// Origin is zero unless a worker sent the event.
	Origin
}

// Origin is a worker's own names for an event, by which a repeat is known.
type Origin struct {
	Attempt   int
	ClientID  ID
	ClientSeq int64
}

// maxEventPageBytes keeps a read short and small, however large the events are.
const maxEventPageBytes = 4 << 20

// Events reads a run's stored events numbered above after and at most through. It
// stops early once they are large, but returns at least one if there is any.
func (s *Store) Events(ctx context.Context, run ID, after, through int) ([]Event, error) {
	var events []Event
	size := 0
	err := s.read(ctx, `SELECT sequence, type, created_at, attempt, client_id, client_seq, payload FROM run_events
		WHERE run_seq = (SELECT seq FROM runs WHERE id = $1) AND sequence > $2 AND sequence <= $3 ORDER BY sequence`,
		[]any{run, after, through}, func(row Row) error {
			var event Event
			if err := row.Scan(&event.Sequence, &event.Type, &event.CreatedAt, &event.Attempt, &event.ClientID, &event.ClientSeq, raw(&event.Payload)); err != nil {
				return err
			}
			events = append(events, event)
			if size += len(event.Payload); size >= maxEventPageBytes {
				return errEnough
			}
			return nil
		})
	return events, err
}

// EventOrigin is a worker's event without its content.
type EventOrigin struct {
	Origin
	Sequence, Bytes int
}

// EventOrigins lists the events that workers have sent for a run.
func (s *Store) EventOrigins(ctx context.Context, run ID) ([]*EventOrigin, error) {
	fields := func(e *EventOrigin) []any { return []any{&e.Attempt, &e.ClientID, &e.ClientSeq, &e.Sequence, &e.Bytes} }
	return readAll(ctx, s, fields, `SELECT attempt, client_id, client_seq, sequence, length(payload) FROM run_events
		WHERE run_seq = (SELECT seq FROM runs WHERE id = $1) AND client_id IS NOT NULL`, run)
}
