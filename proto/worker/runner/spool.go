package runner

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"

	"patchbay/app/dispatch"
	"patchbay/app/payload"
	"patchbay/app/pki"
	"patchbay/store"
)

const attemptSuffix = ".attempt"

// spool is one worker's folder: its identity, and a file for each attempt that the server does not have yet.
type spool struct {
	// nodeDir is shared by the workers that have the same token. Each has a numbered dir in it.
	nodeDir, dir string
	lock         *flock.Flock
	identity     struct {
		WorkerID string `json:"worker_id"`
		Epoch    int64  `json:"epoch"`
	}
}

// openSpool takes the first folder that no other worker has, so a restarted worker finds what it left.
func openSpool(root string, node store.ID) (s *spool, err error) {
	for n := 1; s == nil && err == nil; n++ {
		s, err = trySpool(filepath.Join(root, node.String(), strconv.Itoa(n)))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the spool: %w; choose another folder with --spool", err)
	}
	return s, nil
}

// abandoned takes the other folders that hold attempts and have no worker, as when fewer restart than stopped.
func (s *spool) abandoned() (others []*spool) {
	attempts, _ := fs.Glob(os.DirFS(s.nodeDir), "*/*"+attemptSuffix)
	for _, attempt := range attempts {
		if other, _ := trySpool(filepath.Join(s.nodeDir, filepath.Dir(attempt))); other != nil {
			others = append(others, other)
		}
	}
	return others
}

// trySpool returns nil if the folder is taken.
func trySpool(dir string) (*spool, error) {
	s := &spool{nodeDir: filepath.Dir(dir), dir: dir, lock: flock.New(filepath.Join(dir, "lock"))}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if locked, err := s.lock.TryLock(); !locked {
		return nil, err
	}
	path := filepath.Join(s.dir, "identity.json")
	if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &s.identity) != nil || s.identity.WorkerID == "" {
		s.identity.WorkerID, s.identity.Epoch = store.NewID().String(), 0
	}
	s.identity.Epoch++
	if err := atomic.WriteFile(path, bytes.NewReader(payload.Encode(&s.identity))); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *spool) close() { _ = s.lock.Unlock() }

// nodeKey returns the key that the token is bound to under mutual TLS, after making it if there is none.
func (s *spool) nodeKey() (crypto.Signer, []byte, error) {
	lock := flock.New(filepath.Join(s.nodeDir, "lock"))
	if err := lock.Lock(); err != nil {
		return nil, nil, err
	}
	defer lock.Close()
	path := filepath.Join(s.nodeDir, "node.key")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, text, err = pki.NewKey(); err == nil {
			err = atomic.WriteFile(path, bytes.NewReader(text))
		}
	}
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.ParseKey(text)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, text, nil
}

func openOutbox(path string, log *slog.Logger) *outbox {
	box := &outbox{path: path, log: log, changed: make(chan struct{}, 1)}
	var err error
	if box.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		log.Warn("the spool cannot be written, so this run's result is only in memory", "error", err)
	}
	return box
}

func (s *spool) newOutbox(about dispatch.About, log *slog.Logger) *outbox {
	box := openOutbox(filepath.Join(s.dir, about.Attempt.AttemptID.String()+attemptSuffix), log)
	box.About = about
	box.record(entry{Attempt: &about})
	return box
}

// leftovers reads back the attempts of an earlier process. Sending an event again is harmless, so all count as unsent.
func (s *spool) leftovers(log *slog.Logger) ([]*outbox, error) {
	files, err := os.ReadDir(s.dir)
	var boxes []*outbox
	for _, file := range files {
		if filepath.Ext(file.Name()) != attemptSuffix {
			continue
		}
		path := filepath.Join(s.dir, file.Name())
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		box := openOutbox(path, log)
		// A crash can leave half a line at the end, which later lines must not follow.
		if whole := box.replay(text); whole < len(text) {
			_ = os.Truncate(path, int64(whole))
		}
		if box.Attempt.AttemptID.IsZero() {
			box.close(false)
		} else {
			boxes = append(boxes, box)
		}
	}
	return boxes, err
}

// replay reads an attempt's file, and returns how much of it is sound.
func (o *outbox) replay(text []byte) (whole int) {
	for line := range bytes.Lines(text) {
		var read entry
		if !bytes.HasSuffix(line, []byte("\n")) || json.Unmarshal(line, &read, payload.Lenient) != nil {
			break
		}
		switch whole += len(line); {
		case read.Attempt != nil:
			o.About = *read.Attempt
		case read.Event != nil:
			o.unsent, o.lastSeq = append(o.unsent, read.Event), read.Event.Seq
		default:
			o.result = read.Result
		}
	}
	return whole
}
