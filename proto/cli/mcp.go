package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"patchbay/app/payload"
	"patchbay/proto/mcp"
)

func (c *console) mcp() *cobra.Command {
	var printConfig bool
	command := c.remoteCommand("mcp", "Serve your agents as tools to an MCP client that speaks stdio", cobra.NoArgs,
		func(ctx context.Context, r *remote, _ []string) error {
			if printConfig {
				return r.printMCPConfig()
			}
			if isTerminal(c.stdin) {
				r.note("patchbay: this command is for an MCP client to start; `patchbay mcp --print-config` shows how")
			}
			return mcp.Bridge(ctx, c.stdin, c.stdout, r.locate)
		})
	command.Flags().BoolVar(&printConfig, "print-config", false, "print the entry for an MCP client's config file, and exit")
	return command
}

// printMCPConfig prints what finds the same server from any folder. The operator's token is not in it, as that changes at each start.
func (r *remote) printMCPConfig() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	entry := struct {
		Command string            `json:"command"`
		Args    []string          `json:"args"`
		Env     map[string]string `json:"env,omitempty"`
	}{self, []string{"mcp"}, map[string]string{}}
	given, err := r.given()
	if err != nil {
		return err
	}
	if given.URL != "" {
		entry.Env["OPENLINKER_URL"] = given.URL
	}
	if given.Token != "" {
		entry.Env["OPENLINKER_USER_TOKEN"] = given.Token
	}
	if given.URL == "" || given.Token == "" {
		dataDir, err := filepath.Abs(r.localData())
		if _, notFound := r.locate(); cmp.Or(err, notFound) != nil {
			r.note("patchbay: %v", cmp.Or(err, notFound))
		}
		entry.Args = append(entry.Args, "--data", dataDir)
	}
	config := payload.Encode(map[string]any{"mcpServers": map[string]any{"patchbay": entry}})
	return cmp.Or(config.Indent(jsontext.WithIndent("  ")), r.print(string(config)+"\n"))
}
