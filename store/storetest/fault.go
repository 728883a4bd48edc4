package storetest

import (
	"database/sql"
	"testing"
)

// WithoutTable makes every use of one table of a SQLite database fail, for as long as during runs.
func WithoutTable(t *testing.T, path, table string, during func()) {
	t.Helper()
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(20000)")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	rename := func(from, to string) {
		if _, err := db.ExecContext(t.Context(), "ALTER TABLE "+from+" RENAME TO "+to); err != nil {
			t.Fatal(err)
		}
	}
	rename(table, "away")
	during()
	rename("away", table)
}
