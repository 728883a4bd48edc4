package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"patchbay/app/agent"
	"patchbay/app/hosted"
	"patchbay/app/mock"
	"patchbay/app/payload"
	"patchbay/proto/a2a"
	"patchbay/proto/direct"
	"patchbay/proto/rest"
	"patchbay/store"
)

// agentFlags describe an agent. Only those that are given go into its spec.
type agentFlags struct {
	given func(name string) bool

	name, description, visibility string
	tags                          []string
	worker                        bool
	callableBy                    string
	endpoint, mock                string
	mcp, tool, a2a                string
	model, instruction            string
	tools, needsApproval          []string
	authHeader, signingSecret     string
	timeout, retryDelay           time.Duration
	concurrency, attempts         int
}

func (f *agentFlags) bind(command *cobra.Command) {
	flags := command.Flags()
	f.given = flags.Changed
	flags.StringVar(&f.endpoint, "http", "", "the URL to POST runs to; the same as the URL argument")
	flags.StringVar(&f.mcp, "mcp", "", "the URL of an MCP server, or stdio:NAME for one in the server's config file")
	flags.StringVar(&f.tool, "tool", "", "the one tool of the MCP server that the agent is")
	flags.StringVar(&f.a2a, "a2a", "", "the URL of an A2A agent, or of its card")
	flags.StringVar(&f.mock, "mock", "", "let the server play the agent; it echoes, unless given settings as --mock='{…}'")
	flags.Lookup("mock").NoOptDefVal = "{}"
	flags.StringVar(&f.model, "model", "", "host the agent on this model of the server's config file")
	flags.StringVar(&f.instruction, "instruction", "", "a hosted agent's instruction: the text, @file, or -")
	flags.StringSliceVar(&f.tools, "tools", nil, "a hosted agent's tools, each as server/tool or an agent's slug")
	flags.StringSliceVar(&f.needsApproval, "needs-approval", nil, "those of its tools that wait for the caller's approval")
	flags.BoolVar(&f.worker, "worker", false, "let workers fetch its runs; see patchbay worker --help")
	flags.StringVar(&f.callableBy, "callable-by", "", "which agents may call it: public (the default), same_creator or private")
	flags.StringVar(&f.name, "name", "", "the display name (default: the slug)")
	flags.StringVar(&f.description, "description", "", "what the agent does")
	flags.StringSliceVar(&f.tags, "tag", nil, "a tag; may be repeated")
	flags.StringVar(&f.visibility, "visibility", "", "private (the default), unlisted or public")
	flags.StringVar(&f.authHeader, "secret", "", "the secret to show the agent: the text, @file, or - for standard input")
	flags.StringVar(&f.signingSecret, "signing-secret", "", "a secret to sign requests with: the text, @file, or -")
	flags.DurationVar(&f.timeout, "timeout", 0, "how long an attempt may take, such as 90s or 10m")
	flags.IntVar(&f.concurrency, "concurrency", 0, "how many runs may execute at once")
	flags.IntVar(&f.attempts, "attempts", 0, "how many attempts a run gets; above 1, the agent may be called twice for one run")
	flags.DurationVar(&f.retryDelay, "retry-delay", 0, "the wait before the second attempt, which then doubles")
}

func ifGiven[T any](given bool, value T) *T {
	if !given {
		return nil
	}
	return &value
}

// inUnits rounds up, as 0 would mean the default.
func inUnits(d, unit time.Duration) int {
	if d < 0 {
		return -1 // for the server to refuse
	}
	return int((d + unit - 1) / unit)
}

func (f *agentFlags) isHosted() bool {
	return slices.ContainsFunc([]string{"model", "instruction", "tools", "needs-approval"}, f.given)
}

// hostedSettings changes only what the flags give.
func (f *agentFlags) hostedSettings(ctx context.Context, c *console, current *rest.Agent) (jsontext.Value, error) {
	var settings payload.Object
	if current != nil && current.ConnectionMode == hosted.Mode {
		settings = payload.Open(current.ModeSettings)
	}
	instruction, err := c.readValue(ctx, f.instruction)
	for flag, value := range map[string]any{"model": f.model, "instruction": instruction, "tools": f.tools, "needs-approval": f.needsApproval} {
		if f.given(flag) {
			settings = settings.With(strings.ReplaceAll(flag, "-", "_"), value)
		}
	}
	return payload.Encode(settings), err
}

// spec takes the arguments that follow the slug, which are none or a URL, and the agent if it exists.
func (f *agentFlags) spec(ctx context.Context, c *console, urlArgs []string, current *rest.Agent) (agent.Spec, error) {
	spec := agent.Spec{
		Name: ifGiven(f.given("name"), f.name), Description: ifGiven(f.given("description"), f.description), Tags: f.tags, Visibility: f.visibility,
		CallableBy: f.callableBy, ToolName: f.tool,
		TimeoutSeconds: ifGiven(f.given("timeout"), inUnits(f.timeout, time.Second)),
		RetryDelayMS:   ifGiven(f.given("retry-delay"), inUnits(f.retryDelay, time.Millisecond)),
		MaxConcurrency: ifGiven(f.given("concurrency"), f.concurrency), MaxAttempts: ifGiven(f.given("attempts"), f.attempts),
		ClearAuthHeader: f.given("secret") && f.authHeader == "", ClearSigningSecret: f.given("signing-secret") && f.signingSecret == "",
	}
	ways := len(urlArgs)
	if ways > 0 {
		spec.Mode, spec.EndpointURL = direct.Mode, urlArgs[0]
	}
	for _, way := range []struct{ flag, mode, endpoint string }{
		{"http", direct.Mode, f.endpoint}, {"mcp", agent.MCPMode, f.mcp}, {"a2a", a2a.Mode, f.a2a}, {"worker", store.ModeRuntime, ""}, {"mock", mock.Mode, ""},
	} {
		if f.given(way.flag) {
			ways, spec.Mode, spec.EndpointURL = ways+1, way.mode, way.endpoint
		}
	}
	if f.isHosted() {
		ways, spec.Mode = ways+1, hosted.Mode
	}
	var modeErr, authErr, signingErr error
	switch {
	case ways > 1:
		return spec, misuse("give one URL, or one of --mcp, --a2a, --model, --worker and --mock; a mock's settings follow an equals sign, as --mock='{…}'")
	case f.given("tool") && ways == 1 && spec.Mode != agent.MCPMode:
		return spec, misuse("--tool goes with --mcp")
	case spec.Mode == hosted.Mode:
		spec.ModeSettings, modeErr = f.hostedSettings(ctx, c, current)
	case spec.Mode == mock.Mode:
		spec.ModeSettings, modeErr = c.readObject(ctx, "--mock", f.mock)
	case ways == 1 && spec.Mode != store.ModeRuntime && strings.TrimSpace(spec.EndpointURL) == "":
		return spec, misuse("the agent's URL is empty")
	}
	spec.AuthHeader, authErr = c.readValue(ctx, f.authHeader)
	spec.SigningSecret, signingErr = c.readValue(ctx, f.signingSecret)
	return spec, errors.Join(modeErr, authErr, signingErr)
}
