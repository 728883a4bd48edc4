package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/app/account"
	"patchbay/proto/rest"
)

const allUsers = "/admin/users"

func (c *console) user() *cobra.Command {
	return group("user", "Add, list, change and delete users, as an admin", c.addUser(), c.setUser(), c.resetPassword(), c.deleteUser(),
		c.remoteCommand("list", "List the users", cobra.NoArgs, listUsers))
}

func (c *console) addUser() *cobra.Command {
	var wanted account.NewUser
	var password passwordInput
	command := c.remoteCommand("add EMAIL", "Add a user", cobra.ExactArgs(1), func(ctx context.Context, r *remote, args []string) (err error) {
		wanted.Email, wanted.DisplayName = args[0], cmp.Or(wanted.DisplayName, account.DefaultDisplayName(args[0]))
		if wanted.Password, err = password.read(ctx, c); err != nil {
			return err
		}
		var added rest.User
		if err := r.call(ctx, http.MethodPost, allUsers, wanted, &added); err != nil {
			return err
		}
		return r.report(added, "added %s (%s)", added.Email, roles(added))
	})
	password.bind(command)
	command.Flags().StringVar(&wanted.DisplayName, "name", "", "the display name")
	command.Flags().BoolVar(&wanted.IsAdmin, "admin", false, "make the user an admin")
	command.Flags().BoolVar(&wanted.IsCreator, "creator", false, "let the user own agents")
	return command
}

func roles(user rest.User) string {
	var held []string
	if user.IsAdmin {
		held = append(held, "admin")
	}
	if user.IsCreator {
		held = append(held, "creator")
	}
	if user.Disabled {
		held = append(held, "disabled")
	}
	return cmp.Or(strings.Join(held, ", "), "member")
}

func listUsers(ctx context.Context, r *remote, _ []string) error {
	users, err := listAll[rest.User](ctx, r, allUsers, url.Values{})
	if err != nil {
		return err
	}
	return showTable(&r.output, users, "EMAIL\tNAME\tROLES\tCREATED", func(u rest.User) []any {
		return []any{u.Email, u.DisplayName, roles(u), when(&u.CreatedAt)}
	})
}

// userPath finds the API path of the user with this email.
func (r *remote) userPath(ctx context.Context, email string) (string, error) {
	users, err := listAll[rest.User](ctx, r, allUsers, url.Values{"q": {email}})
	for _, user := range users {
		if strings.EqualFold(user.Email, email) {
			return allUsers + "/" + user.ID.String(), nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("no user has the email %q; see `patchbay user list`", email))
}

func (c *console) setUser() *cobra.Command {
	var command *cobra.Command
	given := func(flag string) *bool {
		value, _ := command.Flags().GetBool(flag)
		return ifGiven(command.Flags().Changed(flag), value)
	}
	command = c.remoteCommand("set EMAIL", "Change a user's roles, or disable the account", cobra.ExactArgs(1),
		func(ctx context.Context, r *remote, args []string) error {
			path, err := r.userPath(ctx, args[0])
			if err != nil {
				return err
			}
			var changed rest.User
			flags := account.Flags{IsAdmin: given("admin"), IsCreator: given("creator"), Disabled: given("disabled")}
			if err := r.call(ctx, http.MethodPatch, path+"/flags", flags, &changed); err != nil {
				return err
			}
			return r.report(changed, "%s is now: %s", changed.Email, roles(changed))
		})
	command.Example = "  patchbay user set ada@example.com --creator\n  patchbay user set ada@example.com --disabled=false"
	command.Flags().Bool("admin", false, "whether the user is an admin")
	command.Flags().Bool("creator", false, "whether the user may own agents")
	command.Flags().Bool("disabled", false, "whether the user's sessions and tokens are refused, and their agents out of service")
	command.MarkFlagsOneRequired("admin", "creator", "disabled")
	return command
}

func (c *console) deleteUser() *cobra.Command {
	var sure bool
	command := c.remoteCommand("rm EMAIL", "Erase a user's account, revoke their tokens and disable their agents, for good", cobra.ExactArgs(1),
		func(ctx context.Context, r *remote, args []string) error {
			if !sure {
				return misuse("this cannot be undone, so add --yes; or use `patchbay user set %s --disabled`", args[0])
			}
			path, err := r.userPath(ctx, args[0])
			if err != nil {
				return err
			}
			if err := r.call(ctx, http.MethodDelete, path, nil, nil); err != nil {
				return err
			}
			return r.report(map[string]string{"email": args[0]}, "deleted %s", args[0])
		})
	command.Flags().BoolVar(&sure, "yes", false, "go ahead")
	return command
}

func (c *console) resetPassword() *cobra.Command {
	var password passwordInput
	command := c.remoteCommand("passwd EMAIL", "Set a user's password, and end their sessions", cobra.ExactArgs(1),
		func(ctx context.Context, r *remote, args []string) error {
			path, err := r.userPath(ctx, args[0])
			if err != nil {
				return err
			}
			chosen, err := password.read(ctx, c)
			if err != nil {
				return err
			}
			if err := r.call(ctx, http.MethodPost, path+"/password", map[string]string{"password": chosen}, nil); err != nil {
				return err
			}
			return r.report(map[string]string{"email": args[0]}, "changed the password of %s", args[0])
		})
	password.bind(command)
	return command
}
