package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"patchbay/app/payload"
	"patchbay/proto/route"
)

// interruptibly waits for a read that cannot itself be interrupted.
func interruptibly(ctx context.Context, read func() ([]byte, error)) (string, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return string(data), err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// readText reads all of a file, with or without the byte order mark that Windows tools add.
func readText(ctx context.Context, file io.Reader) (string, error) {
	text, err := interruptibly(ctx, func() ([]byte, error) {
		return io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), route.MaxBodyBytes+1))
	})
	if len(text) > route.MaxBodyBytes {
		return "", fmt.Errorf("the input is larger than the limit of %d bytes", route.MaxBodyBytes)
	}
	return text, err
}

// readValue resolves a flag's value: "-" is standard input, and "@path" is a file.
func (c *console) readValue(ctx context.Context, value string) (string, error) {
	if value == "-" {
		return readText(ctx, c.stdin)
	}
	path, isFile := strings.CutPrefix(value, "@")
	if !isFile {
		return value, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return readText(ctx, file)
}

// readObject is readValue for a flag that takes a JSON object.
func (c *console) readObject(ctx context.Context, flag, value string) (jsontext.Value, error) {
	text, err := c.readValue(ctx, value)
	if err != nil {
		return nil, err
	}
	var object jsontext.Value
	if err := payload.Decode(payload.Trim([]byte(text)), &object); err != nil {
		return nil, misuse("%s: %v", flag, err)
	}
	if !payload.IsObject(object) {
		return nil, misuse(`%s must be a JSON object, such as '{"text": "hello"}'`, flag)
	}
	return object, nil
}

const inputHelp = "the input as a JSON object, @file, or - for standard input"

// runInput returns the input that --input or the words give, or nil if neither does.
func (c *console) runInput(ctx context.Context, inputFlag string, words []string) (jsontext.Value, error) {
	switch {
	case inputFlag != "" && len(words) > 0:
		return nil, misuse("give either text or --input, not both")
	case inputFlag != "":
		return c.readObject(ctx, "--input", inputFlag)
	case len(words) == 0:
		return nil, nil
	}
	text := strings.Join(words, " ")
	if text == "-" {
		var err error
		if text, err = readText(ctx, c.stdin); err != nil {
			return nil, err
		}
	}
	return textInput(text)
}

func textInput(text string) (jsontext.Value, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not UTF-8; convert it first, with iconv for example")
	}
	return payload.Text(text), nil
}

// passwordInput keeps passwords out of the command line, where other users could see them.
type passwordInput struct{ fromStdin bool }

func (p *passwordInput) bind(command *cobra.Command) {
	command.Flags().BoolVar(&p.fromStdin, "password-stdin", false, "read the password from standard input, and do not ask for it")
}

func (p *passwordInput) read(ctx context.Context, c *console) (string, error) {
	if p.fromStdin {
		text, err := readText(ctx, c.stdin)
		return strings.TrimRight(text, "\r\n"), err
	}
	terminal := int(c.stdin.Fd())
	before, err := term.GetState(terminal)
	if err != nil {
		return "", misuse("there is no terminal to ask for a password; send it with --password-stdin")
	}
	defer func() { _ = term.Restore(terminal, before) }() // an interrupt would leave the echo off

	var typed [2]string
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(c.stderr, prompt)
		typed[i], err = interruptibly(ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
		if c.note(""); err != nil {
			return "", err
		}
	}
	if typed[0] != typed[1] {
		return "", errors.New("the passwords differ; try again")
	}
	return typed[0], nil
}
