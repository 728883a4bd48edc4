package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/spf13/cobra"

	"patchbay/app/account"
	"patchbay/app/agent"
	"patchbay/app/command"
	"patchbay/app/dispatch"
	"patchbay/app/egress"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/proto/direct"
	"patchbay/proto/outbound"
	"patchbay/proto/rest"
	"patchbay/proto/script"
	"patchbay/proto/worker"
	"patchbay/proto/worker/runner"
	"patchbay/store"
)

type workerFlags struct {
	remote
	options         runner.Options
	certificates    runner.Certificates
	forward, secret string
}

func (c *console) worker() *cobra.Command {
	f := &workerFlags{}
	f.console = c
	cmd := &cobra.Command{
		Use: "worker --token TOKEN -- COMMAND [ARGUMENT...]", Short: "Make a program, or a local HTTP agent, a server's agent",
		Long: "Connect out to a server, and run COMMAND for each of an agent's runs.\n" +
			"It reads the input's text, and what it writes is the answer. `patchbay agent add SLUG --worker` gives the token.",
		Example: "  patchbay worker --url http://pi:8080 --token ol_agent_… -- ./temp.sh\n  patchbay worker --token ol_agent_… --forward http://127.0.0.1:9000/run",
		RunE:    func(cmd *cobra.Command, argv []string) error { return f.run(cmd.Context(), argv) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program's name is its own
	flags.StringVar(&f.url, "url", "", "the server's URL (or OPENLINKER_URL)")
	flags.StringVar(&f.options.Token, "token", "", "the Agent Token: the text, or @file (or OPENLINKER_AGENT_TOKEN)")
	flags.StringVar(&f.dataDir, "data", "", "find the server that runs on this data folder (default ./data)")
	flags.StringVar(&f.forward, "forward", "", "send each run to the HTTP agent at this URL, in place of a command")
	flags.StringVar(&f.secret, "secret", "", "a secret to send that agent as X-OpenLinker-Token: the text, or @file")
	flags.IntVar(&f.options.Capacity, "concurrency", 1, "how many runs to take at once")
	flags.StringVar(&f.options.Transport, "transport", worker.Auto, "auto, websocket or long_poll")
	flags.StringVar(&f.options.SpoolDir, "spool", "", "where results wait for the server (default: patchbay/worker in your config folder)")
	flags.StringVar(&f.certificates.CertFile, "cert", "", "this node's certificate, if the server's operator issues them")
	flags.StringVar(&f.certificates.KeyFile, "key", "", "that certificate's key")
	flags.StringVar(&f.certificates.CAFile, "ca-cert", "", "the authority of that server's own certificate")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return cmd
}

func (f *workerFlags) run(ctx context.Context, argv []string) error {
	o := f.options
	o.Token, f.secret = conceal("--token", o.Token), conceal("--secret", f.secret)
	token, err := f.readValue(ctx, cmp.Or(o.Token, f.getenv("OPENLINKER_AGENT_TOKEN")))
	if o.Token = strings.TrimSpace(token); err != nil {
		return err
	}
	switch {
	case o.Token == "":
		return misuse("give --token, or set OPENLINKER_AGENT_TOKEN; `patchbay agent add SLUG --worker` makes one")
	case (len(argv) == 0) == (f.forward == ""):
		return misuse("give either a command, after --, or --forward")
	}
	if err := cmp.Or(fault.Range("--concurrency", o.Capacity, 1, dispatch.MaxCapacity),
		fault.OneOf("--transport", o.Transport, worker.Auto, dispatch.WebSocket, dispatch.LongPoll)); err != nil {
		return usageError{err}
	}
	api, err := f.locate()
	if err != nil {
		return err
	}
	if o.SpoolDir == "" {
		home, _ := os.UserConfigDir() // without one, the working directory serves
		o.SpoolDir = filepath.Join(home, "patchbay", "worker")
	}
	if f.certificates.CertFile != "" {
		o.TLS = &f.certificates
	}
	o.URL, o.Version, o.Log, o.StopPatience = api.URL, payload.Clip(version(), 80), f.logger(slog.LevelInfo), 20*time.Second
	if f.forward != "" {
		err = f.forwarding(ctx, &o)
	} else {
		err = f.running(argv, &o)
	}
	if err != nil {
		return err
	}
	return runner.Run(ctx, o)
}

// running gives the program the worker's environment, less anything of Patchbay's.
func (f *workerFlags) running(argv []string, o *runner.Options) error {
	environment := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "OPENLINKER_") || strings.HasPrefix(variable, "PATCHBAY_") || strings.Contains(variable, o.Token)
	})
	o.Connector = &script.Connector{Environment: environment, Stderr: f.stderr}
	o.Target = &agent.Target{Agent: &store.Agent{ModeSettings: payload.Encode(command.Settings{Argv: argv})}}
	return o.Connector.CheckSettings(o.Target.ModeSettings)
}

func (f *workerFlags) forwarding(ctx context.Context, o *runner.Options) error {
	policy := &egress.Policy{Resolver: net.DefaultResolver}
	if err := policy.CheckURL(ctx, "--forward", f.forward, true); err != nil {
		return usageError{err}
	}
	secret, err := f.readValue(ctx, f.secret)
	o.Connector = &direct.Connector{Client: outbound.New(policy, new(net.Dialer).DialContext), Clock: clockwork.NewRealClock()}
	o.Target = &agent.Target{Agent: &store.Agent{EndpointURL: f.forward, EndpointTrusted: true}, Secrets: agent.Secrets{AuthHeader: strings.TrimSpace(secret)}}
	return err
}

func addWorkerToken(ctx context.Context, r *remote, args []string) error {
	found, err := r.ownAgent(ctx, args[0])
	if err != nil {
		return err
	}
	if found.ConnectionMode != store.ModeRuntime {
		return fmt.Errorf("%s is a %s agent; make it a worker agent with `patchbay agent set %[1]s --worker`", found.Slug, found.ConnectionMode)
	}
	return r.showWorkerLine(ctx, &found.Agent)
}

// showWorkerLine makes a token for an agent, and prints the command that uses it.
func (r *remote) showWorkerLine(ctx context.Context, added *rest.Agent) error {
	var token rest.AgentToken
	if err := r.call(ctx, http.MethodPost, agentTokens, account.AgentTokenSpec{Name: added.Slug, AgentID: added.ID}, &token); err != nil {
		return fmt.Errorf("%s has no token yet: %w; make one with `patchbay agent token %[1]s`", added.Slug, err)
	}
	api, err := r.locate()
	var described struct {
		URLs map[string]string `json:"base_urls"`
	}
	if err = cmp.Or(err, api.CallRoot(ctx, http.MethodGet, "/.well-known/openlinker.json", nil, &described)); err != nil {
		return err
	}
	address := described.URLs["api"]
	line := fmt.Sprintf("patchbay worker --url %s --token %s -- ./%s.sh", shellWord(address), token.Secret, added.Slug)
	if !r.json {
		r.note("Run this where your program is, with its name at the end. The token cannot be shown again.")
		if egress.IsLoopback(address) {
			r.note("For another machine, let the server listen there (--listen :8080), and put this machine's address in the URL.")
		}
	}
	return r.show(struct {
		*rest.Agent
		Token   string `json:"token"`
		Command string `json:"command"`
	}{added, token.Secret, line}, func(w io.Writer) { fmt.Fprintln(w, line) })
}

// shellWord quotes text if a shell would otherwise act on it.
func shellWord(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
