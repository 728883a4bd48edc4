// Package script makes a program an agent. The server uses it for the command mode, and `patchbay worker` for its command.
package script

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/command"
	"patchbay/app/payload"
	"patchbay/app/run"
)

// The error codes of a program's own.
const (
	CodeFailed     = "COMMAND_FAILED"
	CodeNotStarted = "COMMAND_NOT_STARTED"
)

// Connector implements run.Connector.
type Connector struct {
	// Environment is what every program inherits.
	Environment []string
	// Stderr, if set, gets a copy of what programs write there.
	Stderr io.Writer
}

// NeedsEndpoint implements agent.Mode.
func (*Connector) NeedsEndpoint() bool { return false }

// Local implements agent.LocalMode.
func (*Connector) Local() {}

// CheckSettings implements agent.Mode.
func (*Connector) CheckSettings(settings []byte) error {
	_, err := command.Parse(settings)
	return err
}

// BasicEnvironment picks the variables that any program may need. A server's others may be its secrets.
func BasicEnvironment(all []string) []string {
	names := strings.Fields("PATH HOME USER LOGNAME SHELL LANG TZ TMPDIR TEMP TMP SYSTEMROOT COMSPEC PATHEXT USERPROFILE")
	return slices.DeleteFunc(slices.Clone(all), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return !slices.Contains(names, name) && !strings.HasPrefix(name, "LC_")
	})
}

// Call implements run.Connector.
func (c *Connector) Call(ctx context.Context, attempt *run.Attempt, emit run.Emit) (jsontext.Value, error) {
	settings, err := command.Parse(attempt.Target.ModeSettings)
	if err != nil {
		return nil, notStarted(err)
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var oneAtATime sync.Mutex
	record := func(eventType string, content jsontext.Value) error {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		err := emit(eventType, content)
		if err != nil {
			abort(err)
		}
		return err
	}
	helper, err := startHelper(ctx, attempt, record)
	if err != nil {
		return nil, err
	}
	defer helper.stop()

	stdout := &output{emit: record, abort: abort}
	process := NewProcess(ctx, command.Program{Settings: settings, Environment: c.environment(attempt, helper.url)}, c.Stderr)
	process.Stdin, process.Stdout = bytes.NewReader(inputOf(attempt.Input)), stdout
	wait, err := process.Start()
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	err = wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		// Whether the failure will pass is not known, so it is left to the agent's max_attempts.
		return nil, &run.Failure{Code: CodeFailed, Message: err.Error(), Retryable: true}
	}
	return stdout.result()
}

func (c *Connector) environment(attempt *run.Attempt, helperURL string) []string {
	own := strings.FieldsFunc(attempt.Target.Secrets.Environment, func(r rune) bool { return r == 0 })
	self, _ := os.Executable()
	return slices.Concat(c.Environment, own, []string{HelperVariable + "=" + helperURL, "PATCHBAY_RUN_ID=" + attempt.RunID.String(), "PATCHBAY=" + self})
}

// inputOf is what a program reads: the input's text, or without one, its JSON on one line.
func inputOf(input jsontext.Value) []byte {
	if text, isText := payload.String(payload.Open(input).Get("text")); isText {
		return []byte(text)
	}
	return append(payload.Encode(input), '\n')
}

// output streams what a program writes, and keeps it.
type output struct {
	emit  run.Emit
	abort func(error)
	whole []byte
	// sent is how much has been streamed. The rest is the start of a character.
	sent int
}

func tooLarge() error {
	return run.Fail(run.CodeTooLarge, "the program's output is larger than the limit of %d bytes, as JSON", run.MaxWorkerBytes)
}

func notText() error {
	return run.Fail(run.CodeInvalidResponse, "the program's output is not UTF-8 text; have it write base64, for example")
}

func (o *output) Write(piece []byte) (int, error) {
	o.whole = append(o.whole, piece...)
	end := len(o.whole)
	for start := end - 1; start >= max(o.sent, end-utf8.UTFMax); start-- {
		if utf8.RuneStart(o.whole[start]) {
			if !utf8.FullRune(o.whole[start:]) {
				end = start
			}
			break
		}
	}
	var err error
	switch text := o.whole[o.sent:end]; {
	case len(o.whole) > run.MaxWorkerBytes:
		err = tooLarge()
	case !utf8.Valid(text):
		err = notText()
	case len(text) > 0:
		o.sent, err = end, o.emit(run.EventMessage, payload.Text(string(text)))
	}
	if err != nil {
		o.abort(err)
	}
	return len(piece), err
}

func (o *output) result() (jsontext.Value, error) {
	if o.sent < len(o.whole) {
		return nil, notText()
	}
	var object jsontext.Value
	if trimmed := payload.Trim(o.whole); payload.IsObject(trimmed) && payload.Decode(trimmed, &object) == nil {
		return object, nil
	}
	if text := payload.Text(string(o.whole)); len(text) <= run.MaxWorkerBytes {
		return text, nil
	}
	return nil, tooLarge()
}
