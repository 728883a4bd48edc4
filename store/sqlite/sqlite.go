// Package sqlite is the embedded store driver.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/pressly/goose/v3"

	"patchbay/store"
)

const readConnections = 4

var dialect = store.Dialect{
	Goose: goose.DialectSQLite3,
	Types: []string{
		"{seq}", "INTEGER PRIMARY KEY", "{key}", "INTEGER", "{blob}", "BLOB", "{text}", "TEXT", "{clustered}", "WITHOUT ROWID",
	},
	ListTables:   `SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name`,
	LastSeq:      `last_insert_rowid()`,
	InCorrelated: `IN (%s)`,
}

// Driver implements store.Driver.
type Driver struct {
	db  *sql.DB
	bus store.LocalBus
	// Each channel holds its idle connections. A temporary database has one
	// connection, so there the two are the same channel.
	writer, readers chan *conn
	// log is nil for a temporary database, which has none.
	log *writeAheadLog
}

// Open opens or creates the database at path, and migrates it.
func Open(ctx context.Context, path string) (*Driver, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// SQLite would create it readable by everyone. Its other files copy this one's mode.
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	location := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	d := &Driver{writer: make(chan *conn, 1), readers: make(chan *conn, readConnections), log: &writeAheadLog{path: path + "-wal"}}
	err = d.open(ctx, location.String(), writerPragmas+logPragmas)
	for i := 0; i < readConnections && err == nil; i++ {
		err = d.connect(ctx, d.readers, `PRAGMA query_only = ON; PRAGMA cache_size = -1024; PRAGMA temp_store = MEMORY;`)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use the database %s: %w", path, err), d.Close())
	}
	return d, nil
}

// OpenTemporary opens a private database that has no name on disk, so nothing of
// it outlives the process, however that ends.
func OpenTemporary(ctx context.Context) (*Driver, error) {
	only := make(chan *conn, 1)
	d := &Driver{writer: only, readers: only}
	if err := d.open(ctx, "file:", writerPragmas); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make a temporary database: %w", err), d.Close())
	}
	return d, nil
}

const writerPragmas = `PRAGMA foreign_keys = ON; PRAGMA cache_size = -8192;`

func (d *Driver) open(ctx context.Context, location, pragmas string) (err error) {
	// FULL syncs at every commit. On macOS only fullfsync reaches the disk itself.
	d.db, err = sql.Open("sqlite", location+"?_pragma=busy_timeout(5000)&_pragma=synchronous(FULL)&_pragma=fullfsync(ON)")
	if err != nil {
		return err
	}
	// This comes first, so that another program's database is refused untouched.
	if err := store.Migrate(ctx, d.db, dialect); err != nil {
		return err
	}
	return d.connect(ctx, d.writer, pragmas)
}

func (d *Driver) connect(ctx context.Context, pool chan *conn, pragmas string) error {
	c, err := newConn(ctx, d.db)
	if err != nil {
		return err
	}
	pool <- c
	_, err = c.sql.ExecContext(ctx, pragmas)
	return err
}

// Dialect implements store.Driver.
func (d *Driver) Dialect() store.Dialect { return dialect }

// Bus implements store.Driver.
func (d *Driver) Bus() store.Bus { return &d.bus }

// Transact implements store.Driver.
func (d *Driver) Transact(_ context.Context, body func(store.Tx) error) error {
	c := <-d.writer
	defer func() { d.writer <- c }()

	err := c.exec(store.Statement{SQL: `BEGIN IMMEDIATE`})
	if err == nil {
		err = body(c.run)
	}
	if err == nil {
		err = c.exec(store.Statement{SQL: `COMMIT`})
	}
	if err != nil {
		// This fails only if SQLite has already rolled back, as it does on a full disk.
		_ = c.exec(store.Statement{SQL: `ROLLBACK`})
		return err
	}
	if d.log != nil {
		d.log.limit(c, d.readers)
	}
	return nil
}

// Query implements store.Driver.
func (d *Driver) Query(ctx context.Context, sql string, args []any, each func(store.Row) error) error {
	select {
	case c := <-d.readers:
		defer func() { d.readers <- c }()
		return c.query(sql, args, each)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close implements store.Driver. Nothing may be using the database.
func (d *Driver) Close() error {
	var errs []error
	// The writer goes last: the last connection folds the log into the database.
	for _, pool := range []chan *conn{d.readers, d.writer} {
		for len(pool) > 0 {
			errs = append(errs, (<-pool).close())
		}
	}
	if d.db != nil {
		errs = append(errs, d.db.Close())
	}
	return errors.Join(errs...)
}
