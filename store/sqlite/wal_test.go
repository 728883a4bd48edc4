package sqlite

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"
	"time"

	"patchbay/store"
)

func openFile(t *testing.T) (*Driver, string) {
	path := filepath.Join(t.TempDir(), "test.db")
	d, err := Open(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d, path
}

func TestEveryCommitIsSynced(t *testing.T) {
	d, _ := openFile(t)
	writer := <-d.writer
	defer func() { d.writer <- writer }()
	for pragma, want := range map[string]string{"synchronous": "2", "journal_mode": "wal"} {
		var got string
		if err := writer.query("PRAGMA "+pragma, nil, func(row store.Row) error { return row.Scan(&got) }); err != nil || got != want {
			t.Errorf("%s is %q, want %q: %v", pragma, got, want, err)
		}
	}
}

func TestTheLogShrinksOnceALongReaderLetsIt(t *testing.T) {
	d, path := openFile(t)
	writeAndMeasure := func(statement string) int64 {
		if err := d.Transact(t.Context(), func(tx store.Tx) error { return tx([]store.Statement{{SQL: statement}}) }); err != nil {
			t.Fatal(err)
		}
		info, err := os.Stat(path + "-wal")
		if err != nil {
			t.Fatal(err)
		}
		return info.Size()
	}
	writeAndMeasure(`CREATE TABLE filler (bytes BLOB)`)

	outside, err := sql.Open("sqlite", path)
	if err != nil {
		t.Fatal(err)
	}
	defer outside.Close()
	if _, err := outside.ExecContext(t.Context(), `BEGIN; SELECT COUNT(*) FROM filler`); err != nil {
		t.Fatal(err)
	}
	for writeAndMeasure(`INSERT INTO filler VALUES (zeroblob(8000000))`) < maxLogBytes {
		continue
	}
	if d.log.notBefore.IsZero() {
		t.Error("a blocked checkpoint would be tried again at every commit")
	}

	if _, err := outside.ExecContext(t.Context(), `COMMIT`); err != nil {
		t.Fatal(err)
	}
	d.log.notBefore = time.Time{}
	if size := writeAndMeasure(`INSERT INTO filler VALUES (1)`); size != 0 {
		t.Errorf("the log still has %d bytes", size)
	}
}
