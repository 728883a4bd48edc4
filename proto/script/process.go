package script

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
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
)

// Process is a program that, with all that it starts, stops when its context ends or we die.
type Process struct {
	*exec.Cmd
	ctx    context.Context
	stderr *tail
}

// NewProcess returns a process that has only the program's own variables. Stderr, which may be nil, gets a copy of its own.
func NewProcess(ctx context.Context, program command.Program, stderr io.Writer) *Process {
	p := &Process{Cmd: exec.CommandContext(ctx, program.Argv[0], program.Argv[1:]...), ctx: ctx, stderr: &tail{copy: cmp.Or(stderr, io.Discard)}}
	p.Dir, p.Env, p.Stderr, p.WaitDelay = program.Dir, append([]string{}, program.Environment...), p.stderr, stopPatience
	return p
}

// Start returns a *run.Failure if it cannot. The error of wait ends with the program's last words.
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
		// After a success, what is left may be meant to run on. After a failure it could overlap a retry.
		finishTree(err != nil || p.ctx.Err() != nil)
		if err != nil {
			return errors.New(strings.TrimSuffix(err.Error()+": "+p.stderr.String(), ": "))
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
	copy io.Writer
}

func (t *tail) Write(piece []byte) (int, error) {
	_, _ = t.copy.Write(piece) // a terminal that has gone is no fault of the program's
	t.end = append(t.end, piece...)
	t.end = t.end[max(0, len(t.end)-stderrKept):]
	return len(piece), nil
}

func (t *tail) String() string { return strings.TrimSpace(strings.ToValidUTF8(string(t.end), "")) }
