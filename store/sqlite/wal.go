package sqlite

import (
	"errors"
	"os"
	"time"

	"patchbay/store"
)

// A checkpoint every 16 MB writes a busy page to the database once, not once per
// commit. The log is then reused in place, which makes its syncs cheaper.
const logPragmas = `PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;
	PRAGMA temp_store = MEMORY;`

const (
	maxLogBytes = 64 << 20
	// readerPatience is how long writes may stall for readers to finish.
	readerPatience = 100 * time.Millisecond
	// restartBackoff keeps a long reader, such as a backup, from stalling every commit.
	restartBackoff = 2 * time.Second
)

// writeAheadLog keeps SQLite's log from growing without bound. SQLite reuses the
// log only at a moment when nobody is reading, and a busy server has no such moment.
type writeAheadLog struct {
	path      string
	notBefore time.Time
}

// limit makes such a moment once the log is too large.
func (w *writeAheadLog) limit(writer *conn, readers chan *conn) {
	info, err := os.Stat(w.path)
	if err != nil || info.Size() < maxLogBytes || time.Now().Before(w.notBefore) {
		return
	}
	if !truncateLog(writer, readers) {
		w.notBefore = time.Now().Add(restartBackoff)
	}
}

func truncateLog(writer *conn, readers chan *conn) bool {
	giveUp := time.After(readerPatience)
	for range cap(readers) {
		select {
		case idle := <-readers:
			defer func() { readers <- idle }()
		case <-giveUp:
			return false
		}
	}
	// PASSIVE never waits. If it could copy the whole log, no outside reader is behind,
	// and TRUNCATE will not wait long either.
	return checkpoint(writer, `PRAGMA wal_checkpoint(PASSIVE)`) && checkpoint(writer, `PRAGMA wal_checkpoint(TRUNCATE)`)
}

func checkpoint(writer *conn, pragma string) (complete bool) {
	var blocked, logged, copied int
	err := writer.query(pragma, nil, func(row store.Row) error { return row.Scan(&blocked, &logged, &copied) })
	return err == nil && blocked == 0 && copied == logged
}

// Scrub implements store.Scrubber.
func (d *Driver) Scrub() error {
	writer := <-d.writer
	defer func() { d.writer <- writer }()
	if err := writer.query(`PRAGMA secure_delete = ON`, nil, func(store.Row) error { return nil }); err != nil {
		return err
	}
	if d.log != nil && !truncateLog(writer, d.readers) {
		return errors.New("a reader is using the log")
	}
	return nil
}
