package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"patchbay/app/config"
	"patchbay/proto/client"
	"patchbay/proto/rest"
	"patchbay/proto/server"
	"patchbay/store"
)

// remote is what a command needs in order to call a running server.
type remote struct {
	output
	url, token, dataDir string
	// noted holds the approvals that the user has been told of.
	noted []store.ID
}

// remoteCommand returns a command that calls a server. The usage names its arguments.
func (c *console) remoteCommand(usage, short string, args cobra.PositionalArgs, do func(context.Context, *remote, []string) error) *cobra.Command {
	r := &remote{}
	command := &cobra.Command{
		Use: usage, Short: short, Args: args,
		RunE: func(command *cobra.Command, args []string) error { return do(command.Context(), r, args) },
	}
	r.bind(c, command)
	command.Flags().StringVar(&r.url, "url", "", "the server's URL (or OPENLINKER_URL)")
	command.Flags().StringVar(&r.token, "token", "", "a User Token (or OPENLINKER_USER_TOKEN)")
	command.Flags().StringVar(&r.dataDir, "data", "", "find the server that runs on this data folder (default ./data)")
	return command
}

// given returns the URL and the token that the flags and the environment give. Either may be empty.
func (r *remote) given() (client.Client, error) {
	found := client.Client{URL: cmp.Or(r.url, r.getenv("OPENLINKER_URL")), Token: cmp.Or(r.token, r.getenv("OPENLINKER_USER_TOKEN"))}
	found.URL, found.Token = strings.TrimRight(strings.TrimSpace(found.URL), "/"), strings.TrimSpace(found.Token)
	if found.URL != "" && !strings.HasPrefix(found.URL, "http://") && !strings.HasPrefix(found.URL, "https://") {
		return found, misuse("the server's URL must start with http:// or https://, like http://%s", config.DefaultListen)
	}
	return found, nil
}

func (r *remote) localData() string {
	return cmp.Or(r.dataDir, r.getenv("PATCHBAY_DATA_DIR"), config.DropInDataDir(r.getenv), config.Default().DataDir)
}

// locate finds the server and a credential. The operator's token goes only to the server that wrote it.
func (r *remote) locate() (client.Client, error) {
	found, err := r.given()
	if err != nil {
		return found, err
	}
	dataDir := r.localData()
	local, err := server.ReadContact(dataDir)
	switch {
	case err == nil && (found.URL == "" || found.URL == local.URL):
		found.URL, found.Token = local.URL, cmp.Or(found.Token, local.AdminToken)
	case found.URL != "":
	case errors.Is(err, fs.ErrNotExist):
		return found, noServer{dataDir}
	default:
		return found, fmt.Errorf("cannot find the server on %s: %w; run as its user, or give --url and --token", dataDir, err)
	}
	return found, nil
}

type noServer struct{ dataDir string }

func (e noServer) Error() string {
	return fmt.Sprintf("no server is running on the data folder %q; start one with `patchbay serve`, or give --data, or --url and --token", e.dataDir)
}

func (r *remote) call(ctx context.Context, method, path string, body, answer any) error {
	api, err := r.locate()
	if err != nil {
		return err
	}
	err = api.Call(ctx, method, path, body, answer)
	return explainMissingToken(api, err)
}

func explainMissingToken(api client.Client, err error) error {
	if hasStatus(err, http.StatusUnauthorized) && api.Token == "" {
		return errors.New("this needs a token; give --token, or set OPENLINKER_USER_TOKEN")
	}
	return err
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*client.Refusal](err)
	return ok && refusal.Status == status
}

// outagePatience is long enough for a server to restart.
const outagePatience = time.Minute

// persist repeats a request that is safe to repeat while the server is away. It looks for
// the server afresh each time, as a restart changes the operator's token.
func (r *remote) persist(ctx context.Context, request func(client.Client) error) error {
	var giveUp time.Time
	for {
		began := time.Now()
		api, err := r.locate()
		if err == nil {
			err = request(api)
		}
		if !isOutage(err) {
			return explainMissingToken(api, err)
		}
		if giveUp.IsZero() || time.Since(began) > 15*time.Second { // it had been working
			giveUp = time.Now().Add(outagePatience)
			r.note("patchbay: lost the server (%v); trying again", err)
		}
		if time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// callPatiently is call for a request that is safe to repeat, and must outlast a restart.
func (r *remote) callPatiently(ctx context.Context, method, path string, body, answer any) error {
	return r.persist(ctx, func(api client.Client) error { return api.Call(ctx, method, path, body, answer) })
}

func isOutage(err error) bool {
	_, unreachable := errors.AsType[*client.Unreachable](err)
	_, stopped := errors.AsType[noServer](err)
	return (unreachable || stopped) && !errors.Is(err, context.Canceled) ||
		hasStatus(err, http.StatusBadGateway) || hasStatus(err, http.StatusServiceUnavailable) || hasStatus(err, http.StatusGatewayTimeout)
}

// listAll reads every page of a list that is paged by offset.
func listAll[T any](ctx context.Context, r *remote, path string, query url.Values) ([]T, error) {
	var all []T
	query.Set("limit", "100")
	for {
		query.Set("offset", strconv.Itoa(len(all)))
		var page rest.Items[T]
		if err := r.call(ctx, http.MethodGet, path+"?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		if all = append(all, page.Items...); len(all) >= page.Total || len(page.Items) == 0 {
			return all, nil
		}
	}
}

func (c *console) healthcheck() *cobra.Command {
	return c.remoteCommand("healthcheck", "Exit 0 if the server is ready for runs", cobra.NoArgs, func(ctx context.Context, r *remote, _ []string) error {
		api, err := r.locate()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		var readiness rest.Readiness
		if err := api.CallRoot(ctx, http.MethodGet, "/readyz", nil, &readiness); err != nil {
			return err
		}
		if !readiness.Ready {
			return fmt.Errorf("%s is not a ready Patchbay server", api.URL)
		}
		return r.report(readiness, "ready")
	})
}
