package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/command"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/script"
	"patchbay/proto/upstream"
)

const (
	// A program that keeps failing waits from the first to the second of these before each start. Lasting as long ends that.
	shortestRestart, longestRestart = 100 * time.Millisecond, 10 * time.Second
	// hungPatience is how long a program that left a call unanswered has to show that it is alive.
	hungPatience = 5 * time.Second
	// lastHandshakeRevision is asked for first, as many programs exit on any first message but initialize.
	lastHandshakeRevision = "2025-11-25"
)

// openProgram starts a session's program. Stopped waits for its end, whatever the error.
func (c *Connector) openProgram(life context.Context, s *session, name string) (stopped func(), err error) {
	settings, known := c.Programs[name]
	if !known {
		return func() {}, run.Fail(script.CodeNotStarted, "the config file no longer has [mcp_servers.%s]", name).At(run.HopProgram)
	}
	c.mu.Lock()
	pause := c.restarts[name]
	c.restarts[name] = min(max(2*pause, shortestRestart), longestRestart)
	c.mu.Unlock()
	select {
	case <-time.After(pause):
	case <-life.Done():
	}

	began := time.Now()
	settings.Environment = slices.Concat(c.Environment, settings.Environment)
	p, err := startProgram(life, settings, func() { c.retire(s) })
	if err != nil {
		return func() {}, err
	}
	s.tap = newTap(p)
	if err = c.handshake(life, s, lastHandshakeRevision); errors.As(err, new(*jsonrpc.Error)) && p.explain(nil) == nil {
		err = c.handshake(life, s, "")
	}
	if exited, ok := errors.AsType[*run.Failure](p.explain(nil)); ok && err != nil {
		err = exited.At(run.HopProgram)
	}
	return func() {
		if exited := p.explain(nil); exited != nil && !errors.Is(p.cause, context.Canceled) {
			c.Log.Warn("an MCP server stopped; its next call starts it again", "server", name, "error", exited)
		}
		p.stop()
		<-p.exited
		c.mu.Lock()
		defer c.mu.Unlock()
		if time.Since(began) > longestRestart {
			delete(c.restarts, name)
		}
	}, err
}

// endIfHung replaces a program that no longer answers, unless other calls still wait for it.
func (c *Connector) endIfHung(s *session) {
	ctx, cancel := context.WithTimeout(context.Background(), hungPatience)
	defer cancel()
	if _, err := s.library.ListTools(ctx, nil); err != nil && ctx.Err() != nil {
		c.Log.Warn("an MCP server no longer answers, and is replaced", "server", s.key.endpoint)
		c.retire(s)
	}
}

// program is an mcp.Transport to a running program. The library's own ends at a line
// that is not JSON, such as a banner, and can leave the program's children behind.
type program struct {
	stop               context.CancelFunc
	outgoing, incoming chan jsonrpc.Message
	// exited is closed once cause is set.
	exited chan struct{}
	cause  error
}

// startProgram calls onExit before any call can learn that the program has gone.
func startProgram(ctx context.Context, settings command.Program, onExit func()) (*program, error) {
	ctx, stop := context.WithCancel(ctx)
	p := &program{stop: stop, outgoing: make(chan jsonrpc.Message), incoming: make(chan jsonrpc.Message), exited: make(chan struct{})}
	process := script.NewProcess(ctx, settings, nil)
	stdout, stdoutEnd := io.Pipe()
	process.Stdout = stdoutEnd
	stdin, err := process.StdinPipe()
	var wait func() error
	if err == nil {
		wait, err = process.Start()
	}
	if err != nil {
		stop()
		return nil, err
	}
	go p.write(ctx, stdin)
	go func() { stdoutEnd.CloseWithError(cmp.Or(wait(), errors.New("exit status 0"))) }()
	go func() {
		cause := p.read(ctx, stdout)
		p.cause = cmp.Or(ctx.Err(), cause)
		stop()
		_, _ = io.Copy(io.Discard, stdout) // until it has gone
		onExit()
		close(p.exited)
	}()
	return p, nil
}

func (p *program) write(ctx context.Context, stdin io.WriteCloser) {
	defer stdin.Close()
	for {
		select {
		case message := <-p.outgoing:
			if line, err := jsonrpc.EncodeMessage(message); err == nil {
				_, _ = stdin.Write(append(line, '\n')) // its exit will say why
			}
		case <-ctx.Done():
			return
		}
	}
}

func (p *program) read(ctx context.Context, stdout io.Reader) error {
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, upstream.MaxReplyBytes+len("\r\n"))
	for lines.Scan() {
		if message, err := jsonrpc.DecodeMessage(bytes.Clone(payload.Trim(lines.Bytes()))); err == nil {
			select {
			case p.incoming <- message:
			case <-ctx.Done():
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return upstream.TooLarge("a message of the server's")
	}
	return lines.Err()
}

// explain returns why the program has gone or, if it has not, err.
func (p *program) explain(err error) error {
	select {
	case <-p.exited:
	default:
		return err
	}
	if _, isAnswer := errors.AsType[*jsonrpc.Error](err); isAnswer && !errors.Is(err, mcp.ErrConnectionClosed) {
		return err
	}
	if _, isFailure := errors.AsType[*run.Failure](p.cause); isFailure {
		return p.cause
	}
	return run.Outage(CodeServerExited, "the MCP server stopped before it answered: %v", p.cause)
}

// Connect implements mcp.Transport. Closing a connection leaves the program running, for another handshake.
func (p *program) Connect(context.Context) (mcp.Connection, error) {
	closed, closeIt := context.WithCancel(context.Background())
	return &programConnection{p, closed.Done(), closeIt}, nil
}

type programConnection struct {
	*program
	closed <-chan struct{}
	close  func()
}

func (c *programConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.incoming:
		return message, nil
	case <-c.exited:
	case <-c.closed:
	case <-ctx.Done():
	}
	return nil, io.EOF
}

func (c *programConnection) Write(ctx context.Context, message jsonrpc.Message) error {
	select {
	case c.outgoing <- message:
		return nil
	case <-c.exited:
		return io.ErrClosedPipe
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *programConnection) Close() error {
	c.close()
	return nil
}

func (*programConnection) SessionID() string { return "" }
