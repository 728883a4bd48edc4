package cli

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/app/account"
	"patchbay/app/deployment"
	"patchbay/proto/server"
)

func (c *console) validate() *cobra.Command {
	var out output
	var artifact string
	command := &cobra.Command{
		Use: "validate PATH", Short: "Check a config file, with this environment, or a deployment's manifest or folder", Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			switch {
			case artifact != "" && len(args) == 0:
				return out.validateDeployment(artifact)
			case artifact != "" || len(args) == 0:
				return misuse("give one path")
			case args[0] == "":
				return misuse("the path is empty")
			}
			if info, err := os.Stat(args[0]); err == nil && info.IsDir() || strings.EqualFold(filepath.Ext(args[0]), ".json") {
				return out.validateDeployment(args[0])
			}
			loaded, err := c.load(settings{file: args[0]})
			if err != nil {
				return err
			}
			if err := server.Validate(command.Context(), loaded); err != nil {
				return err
			}
			users, tokens, agents := len(loaded.Users), len(loaded.Tokens), len(loaded.Agents)
			return out.report(map[string]int{"users": users, "tokens": tokens, "agents": agents},
				"%s is valid (users: %d, tokens: %d, agents: %d)", args[0], users, tokens, agents)
		},
	}
	out.bind(c, command)
	command.Flags().StringVar(&artifact, "deployment", "", "a deployment's manifest, whatever its name, in place of PATH")
	return command
}

func (o *output) validateDeployment(path string) error {
	d, err := deployment.Load(path)
	if err != nil {
		return err
	}
	return o.report(map[string]any{"name": d.Name, "version": d.Version, "digest": d.Digest, "entrypoint": d.Entrypoint, "agents": len(d.Agents)},
		"valid agent deployment name=%s version=%s digest=%s entrypoint=%s agents=%d", d.Name, d.Version, d.Digest, d.Entrypoint, len(d.Agents))
}

func (c *console) migrate() *cobra.Command {
	var flags settings
	var newKey bool
	command := &cobra.Command{
		Use: "migrate", Short: "Bring a stopped server's database up to date (serve also does)", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			loaded, err := c.load(flags)
			if err != nil {
				return err
			}
			if err := server.Migrate(command.Context(), loaded, newKey); err != nil {
				return err
			}
			return c.print("the database is up to date\n")
		},
	}
	flags.bind(command)
	command.Flags().BoolVar(&newKey, "new-key", false, "if the database's key is lost, use a new one, and drop the agents' stored secrets")
	return command
}

func (c *console) bootstrapAdmin() *cobra.Command {
	var flags settings
	var profile account.Profile
	var password passwordInput
	var reset bool
	command := &cobra.Command{
		Use: "bootstrap-admin", Short: "Give a stopped server its first admin, without a browser", Args: cobra.NoArgs,
		Long: "Give the operator's account of a stopped server its email and password.\n" +
			"They can also come from OPENLINKER_BOOTSTRAP_ADMIN_EMAIL and OPENLINKER_BOOTSTRAP_ADMIN_PASSWORD.",
		RunE: func(command *cobra.Command, _ []string) error {
			loaded, err := c.load(flags)
			if err != nil {
				return err
			}
			if profile.Email == "" && loaded.Bootstrap.Email == "" {
				return misuse("give --email")
			}
			if password.fromStdin || loaded.Bootstrap.Password.Value == "" {
				if profile.Password, err = password.read(command.Context(), c); err != nil {
					return err
				}
			}
			email, err := server.BootstrapAdmin(command.Context(), loaded, profile, reset)
			if err != nil {
				return err
			}
			return c.print(email + " can now sign in as the operator\n")
		},
	}
	flags.bind(command)
	password.bind(command)
	command.Flags().StringVar(&profile.Email, "email", "", "the admin's email")
	command.Flags().StringVar(&profile.DisplayName, "name", "", "the admin's display name")
	command.Flags().BoolVar(&reset, "reset", false, "replace the sign-in that the operator has, such as a forgotten one")
	return command
}
