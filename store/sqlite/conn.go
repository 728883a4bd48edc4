package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"patchbay/store"
)

const maxPreparedStatements = 64

// conn is one connection with its prepared statements, used by one goroutine at a
// time. Statements run without a context: they are short, and watching one would
// cost more than most of them do.
type conn struct {
	sql      *sql.Conn
	prepared *simplelru.LRU[string, *sql.Stmt]
}

func newConn(ctx context.Context, db *sql.DB) (*conn, error) {
	prepared, err := simplelru.NewLRU(maxPreparedStatements, func(_ string, evicted *sql.Stmt) { _ = evicted.Close() })
	if err != nil {
		return nil, err
	}
	connection, err := db.Conn(ctx)
	return &conn{sql: connection, prepared: prepared}, err
}

func (c *conn) close() error {
	c.prepared.Purge()
	return c.sql.Close()
}

func (c *conn) prepare(sql string) (*sql.Stmt, error) {
	if prepared, found := c.prepared.Get(sql); found {
		return prepared, nil
	}
	prepared, err := c.sql.PrepareContext(context.Background(), sql)
	if err == nil {
		c.prepared.Add(sql, prepared)
	}
	return prepared, err
}

// run is a store.Tx.
func (c *conn) run(statements []store.Statement) error {
	for _, statement := range statements {
		if err := c.exec(statement); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) exec(statement store.Statement) error {
	prepared, err := c.prepare(statement.SQL)
	if err != nil {
		return err
	}
	result, err := prepared.ExecContext(context.Background(), statement.Args...)
	if cause, ok := errors.AsType[*sqlite.Error](err); ok && cause.Code() == codes.SQLITE_CONSTRAINT_UNIQUE {
		return store.ErrDuplicate
	}
	if err != nil || !statement.CountsRows() {
		return err
	}
	changed, err := result.RowsAffected()
	if err == nil && !statement.Changed(changed) {
		return store.ErrStale
	}
	return err
}

func (c *conn) query(sql string, args []any, each func(store.Row) error) error {
	prepared, err := c.prepare(sql)
	if err != nil {
		return err
	}
	rows, err := prepared.QueryContext(context.Background(), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
