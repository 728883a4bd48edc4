package store

import (
	"context"
	"errors"

	"github.com/pressly/goose/v3"
)

// The errors that callers branch on. Drivers report ErrDuplicate, ErrStale and
// ErrCommitUnknown. The store wraps all but the first two in ErrUnavailable.
var (
	ErrNotFound  = errors.New("no such record")
	ErrDuplicate = errors.New("a record with that key exists")
	// ErrStale means that a compare-and-set lost: the record had moved on.
	ErrStale = errors.New("the record has changed")
	// ErrBadText means text that Postgres cannot hold. SQLite could, but refusing
	// it everywhere keeps a database movable between the two.
	ErrBadText = errors.New("text must be valid UTF-8 without NUL characters")
	// ErrOverloaded means that the write was refused before it was queued.
	ErrOverloaded = errors.New("too many writes are waiting")
	// ErrUnavailable means that the database failed.
	ErrUnavailable = errors.New("the database is unavailable")
	// ErrCommitUnknown accompanies ErrUnavailable if a write may have been committed all the same.
	ErrCommitUnknown = errors.New("the commit got no answer")
)

// Driver is what a database supplies. The SQL is shared, with $n parameters.
type Driver interface {
	Dialect() Dialect
	Bus() Bus
	// Transact commits durably if body succeeds, and rolls back otherwise.
	// The store never runs two at once.
	Transact(ctx context.Context, body func(Tx) error) error
	// Query reads committed data, calling each for every row until it fails.
	Query(ctx context.Context, sql string, args []any, each func(Row) error) error
	Close() error
}

// Tx runs statements in order, and stops at the first that fails.
type Tx func(statements []Statement) error

// Statement is one step of a write. It returns nothing, so a driver can send
// many in one round trip, and the store can run it again after a rollback.
type Statement struct {
	SQL  string
	Args []any
	// MustMatch fails the write with ErrStale unless the statement changes a row.
	MustMatch bool
	// OnMatch, if set, is called if the statement changes a row. It may yet be rolled back.
	OnMatch func()
}

// CountsRows reports whether the driver must tell Changed how many rows the statement changed.
func (s Statement) CountsRows() bool { return s.MustMatch || s.OnMatch != nil }

// Changed reports whether the write may go on. If not, the driver returns ErrStale.
func (s Statement) Changed(rows int64) bool {
	if rows > 0 && s.OnMatch != nil {
		s.OnMatch()
	}
	return rows > 0 || !s.MustMatch
}

// Row is one row of a query's result.
type Row interface {
	Scan(dest ...any) error
}

// Dialect holds all that differs between the databases' SQL.
type Dialect struct {
	Goose goose.Dialect
	// Types replaces the {placeholders} in migrations, as old, new pairs.
	Types []string
	// ListTables selects the names of the tables that exist.
	ListTables string
	// LastSeq is the sequence number that the previous INSERT assigned.
	LastSeq string
	// InCorrelated formats a membership test whose subquery is run once for each
	// outer row, and whose results are then looked up by index.
	InCorrelated string
}
