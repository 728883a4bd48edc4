package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"patchbay/app/access"
	"patchbay/app/account"
	"patchbay/proto/rest"
	"patchbay/store"
)

const (
	myTokens    = "/user-tokens"
	agentTokens = "/creator/agent-tokens"
)

func (c *console) token() *cobra.Command {
	return group("token", "Create, list and revoke tokens", c.createToken(), c.inviteAgent(),
		c.remoteCommand("list", "List your tokens", cobra.NoArgs, listTokens),
		c.remoteCommand("revoke NAME|ID", "Revoke a token", cobra.ExactArgs(1), revokeToken))
}

func (c *console) createToken() *cobra.Command {
	var scopes, agents []string
	var lifetime time.Duration
	command := c.remoteCommand("create NAME", "Create a User Token, and print its secret", cobra.ExactArgs(1),
		func(ctx context.Context, r *remote, args []string) error {
			spec := account.TokenSpec{Name: &args[0], Rights: account.Rights{Scopes: scopes}}
			if lifetime != 0 {
				spec.ExpiresAt = store.At(time.Now().Add(lifetime))
			}
			if agents != nil {
				if len(agents) == 0 || !slices.Contains(scopes, access.AgentsRun) || slices.Contains(scopes, access.Admin) {
					return misuse("--agent takes a slug, and limits the %s scope: the token must have that, and not %s", access.AgentsRun, access.Admin)
				}
				ids, err := r.agentIDs(ctx, agents)
				if err != nil {
					return err
				}
				spec.Rights = account.RunningOnly(ids, scopes)
			}
			var token rest.UserToken
			if err := r.call(ctx, http.MethodPost, myTokens, spec, &token); err != nil {
				return err
			}
			return r.showSecret(token, token.Secret)
		})
	command.Example = "  patchbay token create my-app\n  patchbay token create ci --agent echo --expires 720h"
	command.Flags().StringSliceVar(&scopes, "scope", []string{access.AgentsRun, access.RunsRead, access.RunsCancel}, "a permission; may be repeated")
	command.Flags().StringSliceVar(&agents, "agent", nil, "let it run only this agent; may be repeated")
	command.Flags().DurationVar(&lifetime, "expires", 0, "how long it lasts, such as 720h (default: for ever)")
	return command
}

// agentIDs resolves the slugs of the caller's own agents, and of others' that can be seen.
func (r *remote) agentIDs(ctx context.Context, slugs []string) ([]string, error) {
	var ids []string
	for _, slug := range slugs {
		found, err := r.ownAgent(ctx, slug)
		if hasStatus(err, http.StatusNotFound) {
			err = r.call(ctx, http.MethodGet, "/agents/"+url.PathEscape(slug), nil, found)
		}
		if err != nil {
			return nil, err
		}
		ids = append(ids, found.ID.String())
	}
	return ids, nil
}

// showSecret prints only the secret on standard output, so that a script can capture it.
func (r *remote) showSecret(token any, secret string) error {
	if !r.json {
		r.note("Keep this now; it cannot be shown again.")
	}
	return r.report(token, "%s", secret)
}

func (c *console) inviteAgent() *cobra.Command {
	var lifetime time.Duration
	command := c.remoteCommand("invite NAME", "Create an Agent Token with which one agent can register itself", cobra.ExactArgs(1),
		func(ctx context.Context, r *remote, args []string) error {
			var token rest.AgentToken
			spec := account.AgentTokenSpec{Name: args[0], ExpiresInMinutes: inUnits(lifetime, time.Minute)}
			if err := r.call(ctx, http.MethodPost, agentTokens, spec, &token); err != nil {
				return err
			}
			return r.showSecret(token, token.Secret)
		})
	command.Flags().DurationVar(&lifetime, "expires", 30*time.Minute, "how long it can be used to register, from 5m to 24h")
	return command
}

// listedToken is a User Token or, with a status, an Agent Token.
type listedToken struct {
	rest.UserToken
	AgentID store.ID `json:"agent_id,omitzero"`
	Status  string   `json:"status,omitzero"`
}

func allTokens(ctx context.Context, r *remote) ([]listedToken, error) {
	users, err := listAll[listedToken](ctx, r, myTokens, url.Values{})
	if err != nil {
		return nil, err
	}
	agents, err := listAll[listedToken](ctx, r, agentTokens, url.Values{})
	if hasStatus(err, http.StatusForbidden) { // only creators have any
		return users, nil
	}
	return append(users, agents...), err
}

func listTokens(ctx context.Context, r *remote, _ []string) error {
	tokens, err := allTokens(ctx, r)
	if err != nil {
		return err
	}
	return showTable(&r.output, tokens, "ID\tNAME\tPREFIX\tSCOPES\tLAST USED\tEXPIRES\tREVOKED", func(t listedToken) []any {
		return []any{t.ID, t.Name, t.Prefix, strings.Join(t.Scopes, ","), when(t.LastUsedAt), when(t.ExpiresAt), when(t.RevokedAt)}
	})
}

func revokeToken(ctx context.Context, r *remote, args []string) error {
	tokens, err := allTokens(ctx, r)
	if err != nil {
		return err
	}
	tokens = slices.DeleteFunc(tokens, func(t listedToken) bool {
		return t.RevokedAt != nil || t.Name != args[0] && t.ID.String() != args[0]
	})
	if len(tokens) != 1 {
		return fmt.Errorf("%d unrevoked tokens match %q; give one's id, from `patchbay token list`", len(tokens), args[0])
	}
	token, path := tokens[0], myTokens
	if token.Status != "" {
		path = agentTokens
	}
	if err := r.call(ctx, http.MethodDelete, path+"/"+token.ID.String(), nil, nil); err != nil {
		return err
	}
	return r.report(map[string]any{"id": token.ID, "revoked": true}, "revoked %s", token.Name)
}
