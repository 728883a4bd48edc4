// Package liki serves one hosted agent at the paths, and by the rules, of liki-agent-runtime.
package liki

import (
	"cmp"
	"context"
	"crypto/hmac"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/hosted"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/app/throttle"
	"patchbay/proto/a2a"
	"patchbay/proto/agui"
	"patchbay/proto/route"
	"patchbay/store"
)

// A source that guesses at the token so often must then wait so long for each further guess.
const (
	MaxGuesses = 10
	GuessPause = time.Minute
)

const readinessPatience = 1500 * time.Millisecond

// Server is the drop-in surface.
type Server struct {
	AgentID store.ID
	// Token is empty if callers need none.
	Token, Version string
	// Operator finds the user whose runs these are.
	Operator func(context.Context) (*access.Principal, error)
	Guesses  *throttle.Throttle
	// Ping reports whether the database answers.
	Ping   func(context.Context) error
	Agents *agent.Registry
	Runs   *run.Engine
	Hosted *hosted.Connector
	A2A    *a2a.Server
	AGUI   *agui.Server
}

// Routes returns the route table. Its /readyz takes the place of the usual one.
func (s *Server) Routes() []route.Route {
	shared := *s.A2A
	shared.SharedCredential = true
	serveRPC := shared.RPCHandler()
	return []route.Route{
		{Method: "POST", Path: a2aPath, Handle: s.guarded(func(c *route.Call, caller *access.Principal) error {
			return serveRPC(c, caller, s.AgentID.String())
		})},
		{Method: "POST", Path: "/ag-ui", Handle: s.guarded(func(c *route.Call, caller *access.Principal) error {
			user := strings.TrimSpace(c.R.Header.Get("X-Liki-User-ID"))
			if agui.CheckID("", user) != nil {
				return fault.Unauthorized.New("X-Liki-User-ID must name the user, in 1 to 128 printable characters").WithCode("identity_required", nil)
			}
			return s.AGUI.Serve(c, caller, s.AgentID.String(), user)
		})},
		{Method: "GET", Path: "/.well-known/agent-card.json", Handle: s.card},
		{Method: "GET", Path: "/version", Handle: s.version},
		{Method: "GET", Path: "/readyz", Handle: s.readiness, Unlimited: true},
	}
}

func (s *Server) guarded(handle func(*route.Call, *access.Principal) error) func(*route.Call) error {
	return func(c *route.Call) error {
		caller, err := s.authenticate(c)
		if err == nil {
			err = handle(c, caller)
		}
		if err != nil && !c.Stream().Started() {
			sendProblem(c, fault.From(err))
		}
		return err
	}
}

// authenticate looks at the block first, so that not even a right guess gets through it.
func (s *Server) authenticate(c *route.Call) (*access.Principal, error) {
	const what = "wrong tokens"
	if s.Token != "" {
		if err := s.Guesses.Check(c.Source(), what); err != nil {
			return nil, err
		}
		if !hmac.Equal([]byte(c.Bearer()), []byte(s.Token)) {
			return nil, cmp.Or(s.Guesses.Use(c.Source(), what), error(fault.Unauthorized.New("send the runtime's token as Authorization: Bearer")))
		}
		s.Guesses.Forget(c.Source())
	}
	operator, err := s.Operator(c.Context())
	if err != nil {
		return nil, err
	}
	// The token is good for this one agent, and only on these routes.
	return &access.Principal{User: operator.User, Token: &store.Token{Grants: []store.Grant{
		{Permission: access.AgentsRun, ResourceID: s.AgentID}, {Permission: access.RunsRead}, {Permission: access.RunsCancel},
	}}}, nil
}

func sendProblem(c *route.Call, refusal *fault.Error) {
	status := route.StatusOf(refusal)
	c.AdviseRetry(refusal.RetryAfter)
	_ = c.Send(status, "application/problem+json", payload.Encode(map[string]any{
		"type": "about:blank", "title": http.StatusText(status), "status": status, "code": strings.ToLower(refusal.Code), "detail": refusal.Message,
	}))
}

func (s *Server) version(c *route.Call) error {
	built := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			built[setting.Key] = setting.Value
		}
	}
	return c.JSON(http.StatusOK, map[string]any{
		"service": "patchbay", "version": s.Version, "commit": built["vcs.revision"], "build_time": built["vcs.time"],
		"protocols": map[string]string{"a2a": "1.0", "ag_ui": "1.0"},
	})
}

func (s *Server) readiness(c *route.Call) error {
	if s.Runs.Draining() {
		return c.JSON(http.StatusServiceUnavailable, map[string]any{"status": "draining", "ready": false})
	}
	ctx, cancel := context.WithTimeout(c.Context(), readinessPatience)
	defer cancel()
	var problems map[string]error
	target, err := s.Agents.Target(ctx, s.AgentID)
	if err = cmp.Or(err, s.Ping(ctx)); err == nil {
		problems, err = s.Hosted.CheckServers(ctx, target)
	}
	var down []string
	for _, name := range slices.Sorted(maps.Keys(problems)) {
		down = append(down, "mcp:"+name)
	}
	if err != nil {
		down = append(down, "database")
	}
	if down != nil {
		return c.JSON(http.StatusServiceUnavailable, map[string]any{"status": "unavailable", "ready": false, "dependencies": down})
	}
	return c.JSON(http.StatusOK, map[string]any{"status": "ready", "ready": true})
}
