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

// Parse reads settings, and checks that their program can be run.
func Parse(encoded []byte) (settings Settings, err error) {
	if encoded == nil || payload.Decode(encoded, &settings) != nil || len(settings.Argv) == 0 {
		return settings, errors.New(`command is required: the program and its arguments, such as ["python3", "agent.py"]`)
	}
	if info, err := os.Stat(cmp.Or(settings.Dir, ".")); err != nil || !info.IsDir() {
		return settings, fmt.Errorf("there is no folder %s", settings.Dir)
	}
	program := settings.Argv[0]
	if filepath.Base(program) != program && !filepath.IsAbs(program) && settings.Dir != "" {
		program = filepath.Join(settings.Dir, program)
	}
	if _, err := exec.LookPath(program); err != nil {
		return settings, fmt.Errorf("%q cannot be run (%w); %s", settings.Argv[0], errors.Unwrap(err), advice(settings.Argv[0], err))
	}
	return settings, nil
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
