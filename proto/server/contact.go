package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/natefinch/atomic"

	"patchbay/app/payload"
)

// contactFile, in the data folder, is how commands find the server that is running on it.
const contactFile = "server.json"

// Contact is how to reach a running server as its operator. It is the content of the ready file.
type Contact struct {
	URL        string `json:"url"`
	AdminToken string `json:"admin_token"`
}

// ReadContact finds the server that is running on a data folder.
func ReadContact(dataDir string) (Contact, error) {
	var contact Contact
	text, err := os.ReadFile(filepath.Join(dataDir, contactFile))
	if err != nil {
		return contact, err
	}
	return contact, payload.Decode(text, &contact)
}

func (s *Server) contactFiles() []string {
	var paths []string
	if !s.options.Config.Ephemeral {
		paths = append(paths, filepath.Join(s.options.Config.DataDir, contactFile))
	}
	if s.options.ReadyFile != "" {
		paths = append(paths, s.options.ReadyFile)
	}
	return paths
}

// announce writes the contact to a file, which is removed when the server stops.
func (s *Server) announce(path string) error {
	if err := writePrivateFile(path, string(payload.Encode(s.Contact))+"\n"); err != nil {
		return err
	}
	s.onClose(func() error { return removeIfPresent(path) })
	return nil
}

// writePrivateFile makes a file appear whole, readable only by its owner, and durable.
func writePrivateFile(path, content string) error {
	// A replacement would take the old file's mode.
	err := removeIfPresent(path)
	if err == nil {
		err = atomic.WriteFile(path, strings.NewReader(content))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every system can sync a folder
		return dir.Close()
	}
	return nil
}

func removeIfPresent(path string) error {
	if info, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not an ordinary file")
	}
	return os.Remove(path)
}
