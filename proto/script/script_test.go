//go:build unix

package script_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/command"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/script"
	"patchbay/store"
)

func call(ctx context.Context, dir, input string, emit run.Emit, argv ...string) string {
	target := &agent.Target{Agent: &store.Agent{ModeSettings: payload.Encode(command.Settings{Argv: argv, Dir: dir})}}
	connector := &script.Connector{Environment: script.BasicEnvironment(os.Environ())}
	output, err := connector.Call(ctx, &run.Attempt{Target: target, Input: jsontext.Value(input)}, emit)
	if err != nil {
		return err.Error()
	}
	return string(payload.Encode(output))
}

func discard(string, jsontext.Value) error { return nil }

func TestWhatAProgramReadsAndAnswers(t *testing.T) {
	t.Setenv("JWT_SECRET", "secret")
	for _, c := range []struct{ shell, input, want string }{
		{`cat`, `{"text":"$(id); é\n","n":1}`, `{"text":"$(id); é\n"}`},
		{`read -r line && echo "$line"`, `{ "id": 9007199254740993 }`, `{"id":9007199254740993}`},
		{`echo '{"a":1}'; echo '{"a":2}'`, `{}`, `{"text":"{\"a\":1}\n{\"a\":2}\n"}`},
		{`echo '[1]'`, `{}`, `{"text":"[1]\n"}`},
		{`true`, `{"text":"` + strings.Repeat("x", 1<<20) + `"}`, `{"text":""}`},
		{`printf %s "$JWT_SECRET"`, `{}`, `{"text":""}`},
		{`yes é | head -c 300000 | wc -c | tr -d ' \n'`, `{}`, `{"text":"300000"}`},
		{`echo so far; printf '%5000s' '' | tr ' ' x >&2; printf '%400s' 'the cause' >&2; exit 3`, `{}`, "COMMAND_FAILED: exit status 3: the cause"},
		{`kill -9 $$`, `{}`, `COMMAND_FAILED: signal: killed`},
		{`printf 'a\377'`, `{}`, `INVALID_RESPONSE`},
		{`printf 'a\303'`, `{}`, `INVALID_RESPONSE`},
		{`yes`, `{}`, `RESPONSE_TOO_LARGE`},
		{`head -c 1000000 /dev/zero`, `{}`, `RESPONSE_TOO_LARGE`},
	} {
		if got := call(t.Context(), "", c.input, discard, "sh", "-c", c.shell); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s gave %.200q, want %q", c.shell, got, c.want)
		}
	}
}

func TestAProgramThatCannotStartSaysWhy(t *testing.T) {
	dir := t.TempDir()
	for want, file := range map[string]struct {
		text string
		mode os.FileMode
	}{"chmod +x": {"#!/bin/sh\n", 0o644}, "Unix line ends": {"#!/bin/sh\r\n", 0o755}, "a first line like": {"echo\n", 0o755}} {
		name := fmt.Sprint("./", len(want))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(file.text), file.mode); err != nil {
			t.Fatal(err)
		}
		if got := call(t.Context(), dir, `{}`, discard, name); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOutputStreamsInWholeCharactersAndCancelKillsTheTree(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "alive"), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	streamed, ended := make(chan string, 10), make(chan string)
	go func() {
		// The grandchild ignores SIGTERM, and holds the pipe open for as long as it lives.
		ended <- call(ctx, dir, `{}`, func(_ string, event jsontext.Value) error {
			streamed <- string(event)
			return nil
		}, "sh", "-c", `printf 'a\303'; (trap '' TERM; exec 3>alive; printf '\251'; sleep 600) & wait`)
	}()
	first := <-streamed
	alive, err := os.Open(filepath.Join(dir, "alive"))
	if err != nil {
		t.Fatal(err)
	}
	defer alive.Close()
	if got := first + <-streamed; got != `{"text":"a"}{"text":"é"}` {
		t.Errorf("it streamed %s", got)
	}
	cancel()
	if got := <-ended; got != context.Canceled.Error() {
		t.Errorf("it ended with %s", got)
	}
	if _, err := io.ReadAll(alive); err != nil {
		t.Fatal(err)
	}
}

func TestNothingOutlivesAFailureOrItsRunner(t *testing.T) {
	// The script's child holds a pipe open for as long as it lives, and writes nowhere that could break.
	const lingering = `(exec 3>alive >/dev/null 2>&1; sleep 600) & read -r line <gate; exit 1`
	if dir := os.Getenv("RUNNER_DIR"); dir != "" {
		t.Fatal(call(t.Context(), dir, `{}`, discard, "sh", "-c", lingering))
	}
	for _, killed := range []bool{false, true} {
		dir := t.TempDir()
		runner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		runner.Env = append(os.Environ(), "RUNNER_DIR="+dir)
		if err := errors.Join(syscall.Mkfifo(filepath.Join(dir, "alive"), 0o600), syscall.Mkfifo(filepath.Join(dir, "gate"), 0o600), runner.Start()); err != nil {
			t.Fatal(err)
		}
		alive, err := os.Open(filepath.Join(dir, "alive"))
		if killed {
			err = errors.Join(err, runner.Process.Kill())
		} else {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, "gate"), nil, 0o600))
		}
		_ = runner.Wait() // it fails either way
		err = errors.Join(err, alive.SetReadDeadline(time.Now().Add(20*time.Second)))
		_, readErr := io.ReadAll(alive)
		if err := errors.Join(err, readErr, alive.Close()); err != nil {
			t.Errorf("with the runner killed (%v): %v", killed, err)
		}
	}
}
