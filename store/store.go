// Package store holds all of Patchbay's SQL: records, queries and migrations.
// The databases themselves plug in through Driver.
package store

import (
	"context"
	"errors"
	"fmt"
)

// Store is the database. It is safe for concurrent use.
type Store struct {
	driver Driver
	writer *writer
	// insertRunRequest is built once: it depends on the dialect, and every run needs it.
	insertRunRequest string
}

// New takes ownership of a driver, whose database has been migrated.
func New(driver Driver) *Store {
	return &Store{driver: driver, writer: startWriter(driver), insertRunRequest: insertRunRequestSQL(driver.Dialect())}
}

// Close finishes the queued writes and closes the database.
func (s *Store) Close() error {
	s.writer.stop()
	return s.driver.Close()
}

// Bus carries a signal for each committed change.
func (s *Store) Bus() Bus { return s.driver.Bus() }

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error {
	var one int
	return s.readRow(ctx, `SELECT 1`, nil, &one)
}

// errEnough ends a read early, without failing it.
var errEnough = errors.New("enough rows")

func (s *Store) read(ctx context.Context, sql string, args []any, each func(Row) error) error {
	if err := toDriverValues(args); err != nil {
		return err
	}
	switch err := s.driver.Query(ctx, sql, args, each); {
	case err == nil, errors.Is(err, errEnough):
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
}

func (s *Store) readRow(ctx context.Context, sql string, args []any, dest ...any) error {
	found := false
	err := s.read(ctx, sql, args, func(row Row) error {
		found = true
		return row.Scan(dest...)
	})
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

func readOne[T any](ctx context.Context, s *Store, fields func(*T) []any, sql string, args ...any) (*T, error) {
	record := new(T)
	if err := s.readRow(ctx, sql, args, fields(record)...); err != nil {
		return nil, err
	}
	return record, nil
}

func readAll[T any](ctx context.Context, s *Store, fields func(*T) []any, sql string, args ...any) ([]*T, error) {
	var records []*T
	err := s.read(ctx, sql, args, func(row Row) error {
		record := new(T)
		records = append(records, record)
		return row.Scan(fields(record)...)
	})
	return records, err
}

// commit writes statements atomically, then signals the topics.
func (s *Store) commit(statements []Statement, topics ...Topic) error {
	return s.writer.submit(&write{statements: statements, topics: topics})
}
