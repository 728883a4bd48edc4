package mcp

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/agent"
	"patchbay/app/command"
	"patchbay/app/run"
	"patchbay/proto/outbound"
	"patchbay/proto/upstream"
	"patchbay/store"
)

const (
	// handshakePatience is long, as a program may first have to download itself. A run waits only for its own timeout.
	handshakePatience = 5 * time.Minute
	// idleLifetime is how long an HTTP session is kept after its last call. A program is kept for good.
	idleLifetime = 15 * time.Minute
)

// Connector implements run.Connector for the mcp_server mode. It keeps its sessions between calls.
type Connector struct {
	agent.NoSettings
	Client *outbound.Client
	// Programs are the config file's stdio servers, by name. They inherit Environment.
	Programs    map[string]command.Program
	Environment []string
	Version     string
	Log         *slog.Logger

	mu       sync.Mutex
	sessions map[sessionKey]*session
	// restarts holds, by name, the pause before a program that keeps failing is started again.
	restarts map[string]time.Duration
	running  sync.WaitGroup
}

// sessionKey is shared by the agents that are tools of one server, as they may share its state. For the same
// reason each caller has a session of its own, except with a program, of which there is only one.
type sessionKey struct {
	endpoint, secret string
	trusted          bool
	caller           store.ID
}

type session struct {
	key sessionKey
	// ready is closed once the handshake is over, and the next three are set.
	ready chan struct{}
	tap   *tap
	// library is nil if the handshake failed, and refusal says why. A bare endpoint is called all the same.
	library *mcp.ClientSession
	refusal error
	isBare  bool

	// end closes the session, and its program.
	end context.CancelFunc
	// These are guarded by the connector.
	users   int
	retired bool
	idle    *time.Timer
}

var (
	// errExpired means that the server does not know the session, and so did not take the request.
	errExpired = errors.New("the server has forgotten the session")
	// errMaybeExpired means that the next request needs a new session, but that this one may have been taken.
	errMaybeExpired = errors.New("the server may have forgotten the session")
)

func (s *session) isProgram() bool {
	_, isProgram := agent.ProgramName(s.key.endpoint)
	return isProgram
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// takesCalls reports whether a session that is ready can be used.
func (s *session) takesCalls() bool { return s.library != nil || s.isBare }

// survives reports whether a session is worth keeping after a request. A bare endpoint that fails may have been misjudged.
func (s *session) survives(err error) bool {
	return err == nil || !s.isBare && !errors.Is(err, errExpired) && !errors.Is(err, errMaybeExpired)
}

// withSession calls use, and once more on a new session if the first had expired.
func (c *Connector) withSession(ctx context.Context, target *agent.Target, caller store.ID, use func(*session) error) error {
	err := c.useSession(ctx, target, caller, use)
	if errors.Is(err, errExpired) {
		err = c.useSession(ctx, target, caller, use)
	}
	return err
}

func (c *Connector) useSession(ctx context.Context, target *agent.Target, caller store.ID, use func(*session) error) (err error) {
	s := c.acquire(target, caller)
	defer c.release(s)
	select {
	case <-s.ready:
	case <-ctx.Done():
		if !s.isProgram() && !isClosed(s.ready) { // a program may be slow to start, but a request that hangs says nothing about the next
			c.retire(s)
		}
		return upstream.BeforeCall(ctx.Err(), target, run.HopHandshake)
	}
	if !s.takesCalls() {
		return s.refusal
	}
	if err = use(s); !s.survives(err) {
		c.retire(s)
	}
	if program, isProgram := s.tap.transport.(*program); isProgram && err != nil {
		if ctx.Err() != nil {
			c.running.Go(func() { c.endIfHung(s) })
		}
		err = program.blame(err)
	}
	return err
}

func (c *Connector) acquire(target *agent.Target, caller store.ID) *session {
	key := sessionKey{target.EndpointURL, target.Secrets.AuthHeader, target.EndpointTrusted, caller}
	if _, isProgram := agent.ProgramName(key.endpoint); isProgram {
		key = sessionKey{endpoint: key.endpoint}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[key]
	if s == nil {
		if c.sessions == nil {
			c.sessions, c.restarts = map[sessionKey]*session{}, map[string]time.Duration{}
		}
		life, end := context.WithCancel(context.Background())
		s = &session{key: key, ready: make(chan struct{}), end: end}
		c.sessions[key] = s
		c.running.Go(func() { c.keep(life, s, target) })
	}
	if s.users++; s.idle != nil {
		s.idle.Stop()
	}
	return s
}

func (c *Connector) release(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch s.users--; {
	case s.users > 0:
	case s.retired:
		s.end()
	case s.isProgram():
	case s.idle == nil:
		s.idle = time.AfterFunc(idleLifetime, func() { c.retire(s) })
	default:
		s.idle.Reset(idleLifetime)
	}
}

// retire gives the session no more calls, and ends it once those that it has are over.
func (c *Connector) retire(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !s.retired {
		delete(c.sessions, s.key)
	}
	if s.retired = true; s.idle != nil {
		s.idle.Stop()
	}
	if s.users == 0 {
		s.end()
	}
}

// keep opens a session, and holds it until either side ends it.
func (c *Connector) keep(life context.Context, s *session, target *agent.Target) {
	defer c.retire(s)
	var err error
	if name, isProgram := agent.ProgramName(target.EndpointURL); isProgram {
		var stopped func()
		stopped, err = c.openProgram(life, s, name)
		defer stopped()
	} else {
		err = c.openHTTP(life, s, target)
	}
	if err != nil {
		s.refusal = errors.Join(upstream.BeforeCall(asFailure(err), target, run.HopHandshake), err) // Describe looks into the cause
	}
	if !s.takesCalls() {
		c.retire(s) // before anyone learns of it, so that their next call starts afresh
	}
	close(s.ready)
	if s.library != nil {
		defer context.AfterFunc(life, func() { _ = s.library.Close() })()
		_ = s.library.Wait()
	} else if s.isBare {
		<-life.Done()
	}
}

// handshake takes "" for the newest revision that both sides know.
func (c *Connector) handshake(life context.Context, s *session, revision string) (err error) {
	ctx, cancel := context.WithTimeout(life, handshakePatience)
	defer cancel()
	client := mcp.NewClient(identity(c.Version), &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	s.library, err = client.Connect(ctx, s.tap, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	return err
}

// Close ends every session, and waits for the programs to stop.
func (c *Connector) Close() {
	c.mu.Lock()
	for _, s := range c.sessions {
		s.end()
	}
	c.mu.Unlock()
	c.running.Wait()
}
