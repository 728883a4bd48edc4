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
}

// maxEventPageBytes keeps a read short and small, however large the events are.
const maxEventPageBytes = 4 << 20

func insertEvent(run ID, event Event) Statement {
	return Statement{
		SQL: `INSERT INTO run_events (run_seq, sequence, type, created_at, payload)
			VALUES ((SELECT seq FROM runs WHERE id = $1), $2, $3, $4, $5)`,
		Args: []any{run, event.Sequence, event.Type, event.CreatedAt, []byte(event.Payload)},
	}
}

// Events reads a run's stored events numbered above after and at most through. It
// stops early once they are large, but returns at least one if there is any.
func (s *Store) Events(ctx context.Context, run ID, after, through int) ([]Event, error) {
	var events []Event
	size := 0
	err := s.read(ctx, `SELECT sequence, type, created_at, payload FROM run_events
		WHERE run_seq = (SELECT seq FROM runs WHERE id = $1) AND sequence > $2 AND sequence <= $3 ORDER BY sequence`,
		[]any{run, after, through}, func(row Row) error {
			var event Event
			if err := row.Scan(&event.Sequence, &event.Type, &event.CreatedAt, raw(&event.Payload)); err != nil {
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
