package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 4 << 20

// readText reads a text file, with or without the byte order mark that Windows tools add.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", pathErr.Err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", fmt.Errorf("it is larger than the limit of %d bytes", maxFileBytes)
	}
	return string(text), err
}

func (c *Config) readFile() error {
	text, err := readText(c.File)
	if err != nil {
		return err
	}
	// A multi-line string must not depend on which system saved the file.
	text = strings.ReplaceAll(text, "\r\n", "\n")
	read, err := toml.Decode(text, c)
	if err != nil {
		return explain(err)
	}
	// The library passes over a list or a value that stands where it expects a map.
	for _, section := range []string{"users", "tokens", "agents", "mcp_servers", "models", "delivery_targets"} {
		if kind := read.Type(section); kind != "" && kind != "Hash" {
			return fmt.Errorf("line %d: give each entry a table of its own, as [%s.name]", lineOf(text, toml.Key{section}), section)
		}
	}
	if unknown := read.Undecoded(); len(unknown) > 0 {
		return fmt.Errorf("line %d: unknown key %s; config.example.toml lists every key", lineOf(text, unknown[0]), unknown[0])
	}
	paths := []*string{&c.MTLS.CertFile, &c.MTLS.KeyFile, &c.MTLS.ClientCAFile}
	if read.IsDefined("data_dir") {
		paths = append(paths, &c.DataDir)
	}
	for _, program := range c.programs() {
		if program.Command != nil {
			program.Dir = cmp.Or(program.Dir, ".")
			paths = append(paths, &program.Dir)
		}
	}
	for _, agent := range c.Agents {
		paths = append(paths, &agent.Deployment)
	}
	for _, path := range paths {
		if *path != "" {
			*path = c.besideFile(*path)
		}
	}
	return nil
}

// besideFile makes a path in the file mean the same wherever the server is started.
func (c *Config) besideFile(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.File), path)
}

var (
	wrongType = regexp.MustCompile(`incompatible types: TOML value has type .+; destination has type (\w+)|type mismatch for .*: expected (table).*`)
	unquoted  = regexp.MustCompile(`(expected value but found|[Ii]nvalid (integer|float)).*`)
	typeNames = map[string]string{
		"string": "text in quotes", "integer": "a whole number, without quotes", "boolean": "true or false, without quotes",
		"float": "a number, without quotes", "slice": "a list in [brackets]", "table": "a table",
	}
)

func explain(err error) error {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	message = unquoted.ReplaceAllString(message, "expected a value; text must be in quotes") // it may be a secret
	if match := wrongType.FindStringSubmatch(message); match != nil && typeNames[match[1]+match[2]] != "" {
		message = strings.Replace(message, match[0], "the value must be "+typeNames[match[1]+match[2]], 1)
	}
	return errors.New(message)
}

type refuser struct{}

func (*refuser) UnmarshalTOML(any) error { return errors.ErrUnsupported }

// lineOf finds a key by failing to decode it, as the library gives positions only in errors.
func lineOf(text string, key toml.Key) int {
	var value toml.Primitive
	read, err := toml.Decode(text, &value)
	for _, name := range key {
		var table map[string]toml.Primitive
		if err != nil || read.PrimitiveDecode(value, &table) != nil || table == nil {
			break
		}
		value = table[name]
	}
	refusal, _ := errors.AsType[toml.ParseError](read.PrimitiveDecode(value, &refuser{}))
	return refusal.Position.Line
}
