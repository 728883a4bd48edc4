package store

import (
	"context"
	"strconv"
	"strings"
)

// Page selects part of a list.
type Page struct {
	Limit, Offset int
}

// List is one page of records, with the number that all pages hold.
type List[T any] struct {
	Items []*T
	Total int
}

// MapList converts each record of a list, unless reading the list failed.
func MapList[R, V any](list List[R], err error, convert func(*R) (*V, error)) (List[V], error) {
	converted := List[V]{Items: make([]*V, len(list.Items)), Total: list.Total}
	for i := 0; i < len(list.Items) && err == nil; i++ {
		converted.Items[i], err = convert(list.Items[i])
	}
	return converted, err
}

// query collects the conditions and arguments of a statement that is put
// together at run time. Values only ever travel as arguments.
type query struct {
	conditions []string
	args       []any
}

// arg returns the placeholder for value.
func (q *query) arg(value any) string {
	q.args = append(q.args, value)
	return "$" + strconv.Itoa(len(q.args))
}

func (q *query) where(condition string) { q.conditions = append(q.conditions, condition) }

func (q *query) clause() string {
	if len(q.conditions) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(q.conditions, " AND ")
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// contains is a condition: one of the folded columns holds text, literally, in any case.
func (q *query) contains(text string, columns ...string) string {
	like := ` LIKE ` + q.arg("%"+likeEscaper.Replace(fold(text))+"%") + ` ESCAPE '\'`
	return "(" + strings.Join(columns, like+" OR ") + like + ")"
}

// fold prepares text for searching and sorting. SQLite's own lower() knows only ASCII.
func fold(text string) string { return strings.ToLower(text) }

func (q *query) limit(page Page) string {
	return " LIMIT " + q.arg(page.Limit) + " OFFSET " + q.arg(page.Offset)
}

// readPage counts the rows of from that match q, and reads one page of them.
func readPage[T any](ctx context.Context, s *Store, fields func(*T) []any, columns, from string, q query, order string, page Page) (List[T], error) {
	var list List[T]
	from += q.clause()
	if err := s.readRow(ctx, `SELECT COUNT(*) FROM `+from, q.args, &list.Total); err != nil {
		return list, err
	}
	sql := `SELECT ` + columns + ` FROM ` + from + ` ORDER BY ` + order + q.limit(page)
	var err error
	list.Items, err = readAll(ctx, s, fields, sql, q.args...)
	return list, err
}

func direction(ascending bool) string {
	if ascending {
		return " ASC"
	}
	return " DESC"
}
