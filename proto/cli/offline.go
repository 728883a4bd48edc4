package cli

import (
	"github.com/spf13/cobra"

	"patchbay/app/account"
	"patchbay/proto/server"
)

func (c *console) validate() *cobra.Command {
	var out output
	command := &cobra.Command{
		Use: "validate PATH", Short: "Check a config file, with this environment", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if args[0] == "" {
				return misuse("the path is empty")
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
	return command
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
