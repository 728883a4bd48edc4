// Package cli is the command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"patchbay/app/config"

	"github.com/spf13/cobra"
)

// The exit codes, besides 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Version is set by the linker in a release.
var Version string

// console is the process's surroundings.
type console struct {
	stdin          *os.File
	stdout, stderr *os.File
	getenv         func(string) string
	// conversing means that a person reads standard output, even through a pipe.
	conversing bool
}

// usageError is a mistake in the command line that only the command itself could notice.
type usageError struct{ error }

func misuse(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the process's command line, and returns its exit code.
func Main() int {
	stopSignals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	defer stop()
	// A second signal ends the process at once, which a server's data is built to survive.
	context.AfterFunc(ctx, stop)
	c := &console{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}

	understood := false
	root := c.root()
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		err := command.ValidateFlagGroups()
		understood = err == nil
		return err
	}
	root.SetArgs(c.arguments(os.Args[1:]))
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	c.note("patchbay: %v", err)
	if _, isUsage := errors.AsType[usageError](err); isUsage || !understood {
		c.note("Usage: %s\nSee `%s --help`.", command.UseLine(), command.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// arguments lets the binary be started as liki-agent-runtime is: bare to serve, and with -deployment to validate.
func (c *console) arguments(given []string) []string {
	if len(given) == 0 && c.getenv(config.DropInVariable) != "" {
		return []string{"serve"}
	}
	for i, argument := range given {
		if name, _, _ := strings.Cut(argument, "="); given[0] == "validate" && name == "-deployment" {
			given[i] = "-" + argument
		}
	}
	return given
}

func (c *console) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "patchbay",
		Short:         "Patchbay registers AI agents and runs them durably.",
		Example:       "  patchbay serve\n  patchbay run echo hello",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(c.serve(), c.run(), c.chat(), c.runs(), c.approvals(), c.agent(), c.mcp(), c.token(), c.user(), c.deliveryTarget(), c.deliveries(),
		c.worker(), c.emit(), c.call(), c.runtimeNode(),
		c.audit(), c.reload(), c.validate(), c.migrate(), c.bootstrapAdmin(), c.healthcheck(), c.version())
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		// Without this, an unknown subcommand would print help and succeed.
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	parent.AddCommand(commands...)
	return parent
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && Version == "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	if Version == "" {
		return "dev"
	}
	return Version
}

func (c *console) version() *cobra.Command {
	var out output
	command := &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			facts := map[string]string{"version": version(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH}
			return out.report(facts, "patchbay %s (%s, %s)", facts["version"], facts["go"], facts["platform"])
		},
	}
	out.bind(c, command)
	return command
}
