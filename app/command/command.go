// Package command describes agents that are programs. Package script runs them.
package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"patchbay/app/payload"
)

// Mode is the name of this connection mode.
const Mode = "command"

// Settings are a command agent's mode_settings.
type Settings struct {
	// Argv is the program and its arguments. No shell reads them.
	Argv []string `json:"command"`
	// Dir is where it runs, and what a relative path to it starts from. Empty means the working directory.
	Dir string `json:"dir,omitzero"`
}

// Program is a command with the variables that it is given, each as NAME=value.
type Program struct {
	Settings
	Environment []string
}

// Parse reads settings, and checks them.
func Parse(encoded []byte) (settings Settings, err error) {
	if encoded != nil {
		err = payload.Decode(encoded, &settings)
	}
	if err != nil {
		return settings, err
	}
	return settings, settings.Check()
}

// Check checks that the program can be run.
func (s Settings) Check() error {
	if len(s.Argv) == 0 {
		return errors.New(`command is required: the program and its arguments, such as ["python3", "agent.py"]`)
	}
	if info, err := os.Stat(cmp.Or(s.Dir, ".")); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no folder %s", s.Dir)
	}
	program := s.Argv[0]
	if filepath.Base(program) != program && !filepath.IsAbs(program) && s.Dir != "" {
		program = filepath.Join(s.Dir, program)
	}
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%q cannot be run (%w); %s", s.Argv[0], errors.Unwrap(err), advice(s.Argv[0], err))
	}
	return nil
}

func advice(program string, err error) string {
	switch {
	case errors.Is(err, os.ErrPermission):
		return "make it executable with chmod +x"
	case strings.Contains(program, " "):
		return "give the program and each argument separately"
	default:
		return "check its name, and start a path to it with ./"
	}
}
