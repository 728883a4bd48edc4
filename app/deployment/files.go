package deployment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxTextBytes   = 2 << 20
	maxSchemaBytes = 4 << 20
)

// textFile has a file's bytes, which digests cover, and its text, which is the same whichever system saved it.
type textFile struct {
	raw  []byte
	text string
}

func readFile(open func(string) (*os.File, error), path string, limit int) (read textFile, err error) {
	file, err := open(path)
	if err == nil {
		defer file.Close()
		read.raw, err = io.ReadAll(io.LimitReader(file, int64(limit)+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the caller names the file
	}
	if err != nil {
		return read, err
	}
	if len(read.raw) > limit {
		return read, fmt.Errorf("it is larger than the limit of %d bytes", limit)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), read.raw)
	if err != nil || !utf8.Valid(text) || slices.Contains(text, 0) { // UTF-16 without its mark can pass for UTF-8
		return read, errors.New("it is not UTF-8 text; save it as that")
	}
	read.text = strings.ReplaceAll(string(text), "\r\n", "\n")
	return read, nil
}

// readInside reads a file that a field names. It must have text, and lie in the folder, through links too.
func readInside(folder *os.Root, field, path string, limit int) (textFile, error) {
	if err := required(field, path); err != nil {
		return textFile{}, err
	}
	if !filepath.IsLocal(path) {
		return textFile{}, fmt.Errorf("%s: %.200q must be a relative path that stays inside its folder", field, path)
	}
	file, err := readFile(folder.Open, path, limit)
	if err == nil && strings.TrimSpace(file.text) == "" {
		err = errors.New("it is blank")
	}
	if err != nil {
		return file, fmt.Errorf("%s: %.200s: %w", field, path, err)
	}
	return file, nil
}
