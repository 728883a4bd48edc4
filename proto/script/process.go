package script

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"patchbay/app/command"
	"patchbay/app/run"
)

const (
	// stopPatience is how long a program has between being asked to stop and being killed. It is also
	// how long the output of what it left running is waited for.
	stopPatience = 2 * time.Second
	// stderrKept is what fits in a run's error message.
	stderrKept = 400
	// shortestSecret spares values such as the 1 of DEBUG=1, which would be found everywhere.
	shortestSecret = 4
)

// Process is a program that, with all that it starts, stops when its context ends or we die.
type Process struct {
	*exec.Cmd
	ctx    context.Context
	stderr *tail
	// isService means that nothing it starts is meant to outlive it.
	isService bool
	secrets   []string
}

// Exit is the error of a program that has ended badly.
type Exit struct {
	Status error
	// LastWords are the end of its standard error.
	LastWords string
}

func (e *Exit) Error() string { return strings.TrimSuffix(e.Status.Error()+": "+e.LastWords, ": ") }

// NewProcess returns a process that has only the program's own variables. Stderr, which may be nil, gets a copy of its own.
func NewProcess(ctx context.Context, program command.Program, stderr io.Writer) *Process {
	p := &Process{Cmd: exec.CommandContext(ctx, program.Argv[0], program.Argv[1:]...), ctx: ctx, stderr: &tail{size: stderrKept, copy: cmp.Or(stderr, io.Discard)}}
	p.Dir, p.Env, p.Stderr, p.WaitDelay = program.Dir, append([]string{}, program.Environment...), p.stderr, stopPatience
	return p
}

// NewService returns a process that serves many calls, and takes all that it started with it however it ends.
// It has the inherited variables too. The values of its own are kept out of its last words.
func NewService(ctx context.Context, program command.Program, inherited []string) *Process {
	p := NewProcess(ctx, program, nil)
	p.Env, p.isService = append(append([]string{}, inherited...), p.Env...), true
	for _, variable := range program.Environment {
		if _, value, _ := strings.Cut(variable, "="); len(value) >= shortestSecret {
			p.secrets = append(p.secrets, value)
			p.stderr.size = max(p.stderr.size, stderrKept+len(value)) // one that is cut in two must still be recognized
		}
	}
	slices.SortFunc(p.secrets, func(a, b string) int { return len(b) - len(a) }) // one may hold another
	return p
}

// Redact hides a service's secrets in something that it wrote.
func (p *Process) Redact(text string) string { return p.redactEnd(text, len(text)) }

var blanks = regexp.MustCompile("\x00+")

// redactEnd is Redact for the last so many bytes.
func (p *Process) redactEnd(text string, size int) string {
	for _, secret := range p.secrets {
		text = strings.ReplaceAll(text, secret, strings.Repeat("\x00", len(secret)))
	}
	text = blanks.ReplaceAllString(text[max(0, len(text)-size):], "[…]")
	return strings.TrimSpace(strings.ToValidUTF8(text, ""))
}

// Start returns a *run.Failure if it cannot. The error of wait is an *Exit. A service has one even for status 0.
func (p *Process) Start() (wait func() error, err error) {
	keepPrivate()
	finishTree, err := startTree(p.Cmd)
	if err != nil {
		return nil, notStarted(err)
	}
	return func() error {
		err := p.Wait()
		if errors.Is(err, exec.ErrWaitDelay) {
			err = nil
		}
		if err == nil && p.isService {
			err = errors.New(p.ProcessState.String())
		}
		// After a success, what is left may be meant to run on. After a failure it could overlap a retry.
		finishTree(err != nil || p.ctx.Err() != nil)
		if err != nil {
			return &Exit{err, p.redactEnd(string(p.stderr.end), stderrKept)}
		}
		return nil
	}, nil
}

func notStarted(cause error) *run.Failure {
	advice := ""
	if errors.Is(cause, os.ErrNotExist) || strings.Contains(cause.Error(), "exec format") {
		advice = "; a script needs a first line like #!/bin/sh, with Unix line ends"
	}
	return run.Outage(CodeNotStarted, "the program could not be started: %v%s", cause, advice).At(run.HopProgram)
}

// tail keeps the end of what is written to it.
type tail struct {
	end  []byte
	size int
	copy io.Writer
}

func (t *tail) Write(piece []byte) (int, error) {
	_, _ = t.copy.Write(piece) // a terminal that has gone is no fault of the program's
	t.end = append(t.end, piece...)
	t.end = t.end[max(0, len(t.end)-t.size):]
	return len(piece), nil
}
