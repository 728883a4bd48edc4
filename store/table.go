package store

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// table writes the SQL that every editable record needs. Its rows have an id, and
// a version for compare-and-set.
type table[T any] struct {
	name string
	// columns lists the columns in the order of fields; the first is the id.
	columns string
	fields  func(*T) []any
	// derive fills in the columns that follow from the others. It may be nil.
	derive func(*T)
	topics []Topic
	// cascade returns the statements that keep other tables in step with a changed record. It may be nil.
	cascade func(*T) []Statement
	events  []*AuditEvent
}

// audited returns the table with events that modify commits, if it changes anything.
func (t table[T]) audited(events []*AuditEvent) table[T] {
	t.events = events
	return t
}

func (t table[T]) get(ctx context.Context, s *Store, condition string, args ...any) (*T, error) {
	return readOne(ctx, s, t.fields, `SELECT `+t.columns+` FROM `+t.name+` WHERE `+condition, args...)
}

func (t table[T]) all(ctx context.Context, s *Store, condition string, args ...any) ([]*T, error) {
	return readAll(ctx, s, t.fields, `SELECT `+t.columns+` FROM `+t.name+` WHERE `+condition, args...)
}

// values returns the record's column values and their placeholders.
func (t table[T]) values(record *T) ([]any, string) {
	if t.derive != nil {
		t.derive(record)
	}
	args := t.fields(record)
	marks := make([]string, len(args))
	for i := range marks {
		marks[i] = "$" + strconv.Itoa(i+1)
	}
	return args, strings.Join(marks, ", ")
}

func (t table[T]) insert(record *T) Statement {
	args, marks := t.values(record)
	return Statement{SQL: `INSERT INTO ` + t.name + ` (` + t.columns + `) VALUES (` + marks + `)`, Args: args}
}

// modify reads a record, lets change edit it, and writes it back. If another write
// came between, it starts again. A change that changes nothing writes nothing.
// The statements in also are committed with the change.
func (t table[T]) modify(ctx context.Context, s *Store, id ID, change func(*T) error, also ...Statement) (*T, error) {
	for {
		record := new(T)
		var version int64
		sql := `SELECT ` + t.columns + `, version FROM ` + t.name + ` WHERE id = $1`
		if err := s.readRow(ctx, sql, []any{id}, append(t.fields(record), &version)...); err != nil {
			return nil, err
		}
		before, _ := t.values(record)
		if err := errors.Join(toDriverValues(before), change(record)); err != nil {
			return nil, err
		}
		after, marks := t.values(record)
		if err := toDriverValues(after); err != nil {
			return nil, err
		}
		if len(also) == 0 && reflect.DeepEqual(before, after) {
			return record, nil
		}

		q := query{args: after}
		sql = `UPDATE ` + t.name + ` SET (` + t.columns + `) = (` + marks + `), version = version + 1
			WHERE id = $1 AND version = ` + q.arg(version)
		update := Statement{SQL: sql, Args: q.args, MustMatch: true}
		statements := slices.Concat(also, []Statement{update}, auditing(t.events))
		if t.cascade != nil {
			statements = append(statements, t.cascade(record)...)
		}
		if err := s.commit(statements, t.topics...); !errors.Is(err, ErrStale) {
			return record, err
		}
	}
}
