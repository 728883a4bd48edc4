package mcp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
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
	// droppedLinesLogged keeps a program that prints to its output from filling the log.
	droppedLinesLogged = 100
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
	p, err := startProgram(life, settings, c.Environment, c.Log.With("server", name), func() { c.retire(s) })
	if err != nil {
		return func() {}, err
	}
	s.tap = newTap(p)
	if err = c.handshake(life, s, lastHandshakeRevision); errors.As(err, new(*jsonrpc.Error)) && !p.hasExited() {
		err = c.handshake(life, s, "")
	}
	if err != nil && p.hasExited() {
		err = p.exitFailure(run.HopProgram)
	}
	return func() {
		if p.hasExited() && !errors.Is(p.cause, context.Canceled) {
			p.log.Warn("an MCP server stopped; its next call starts it again", "error", p.cause)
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
	process *script.Process
	log     *slog.Logger
	// dropped counts the lines that were not messages.
	dropped            int
	stop               context.CancelFunc
	outgoing, incoming chan jsonrpc.Message
	// exited is closed once cause is set.
	exited chan struct{}
	cause  error
}

// startProgram calls onExit before any call can learn that the program has gone.
func startProgram(ctx context.Context, settings command.Program, inherited []string, log *slog.Logger, onExit func()) (*program, error) {
	ctx, stop := context.WithCancel(ctx)
	process := script.NewService(ctx, settings, inherited)
	p := &program{process: process, log: log, stop: stop, outgoing: make(chan jsonrpc.Message), incoming: make(chan jsonrpc.Message), exited: make(chan struct{})}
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
	go func() { stdoutEnd.CloseWithError(wait()) }()
	go func() {
		cause := p.read(ctx, stdout)
		p.cause = cmp.Or(ctx.Err(), cause)
		stop()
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

// read returns once the program has gone, with why.
func (p *program) read(ctx context.Context, stdout io.Reader) error {
	for lines := bufio.NewReaderSize(stdout, 64<<10); ; {
		line, tooLong, err := readLine(lines, upstream.MaxReplyBytes)
		if message := p.messageIn(payload.Trim(line), tooLong); message != nil {
			select {
			case p.incoming <- message:
			case <-ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
}

// messageIn returns nil for a line to ignore. A response that cannot be used becomes an error for its request alone.
func (p *program) messageIn(line []byte, tooLong bool) jsonrpc.Message {
	if len(line) == 0 {
		return nil
	}
	var problem error
	if tooLong {
		problem = upstream.TooLarge("a message of the server's")
	} else if message, err := decodeNoisy(line); err != nil {
		problem = unreadable(err)
	} else {
		return message
	}
	id, known := answeredBy(afterNoise(line))
	if p.dropped++; known || p.dropped <= droppedLinesLogged {
		p.log.Warn("an MCP server wrote a line that is not a usable message", "too_long", tooLong, "begins", payload.Clip(p.process.Redact(string(line)), 200))
	}
	if !known {
		return nil
	}
	return &jsonrpc.Response{ID: id, Error: problem}
}

func decodeNoisy(line []byte) (jsonrpc.Message, error) {
	message, err := jsonrpc.DecodeMessage(line)
	if err == nil {
		return message, nil
	}
	message, err = jsonrpc.DecodeMessage(afterNoise(line))
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
		return nil, errors.New("it only quotes a request") // most likely one of ours, in a line for debugging
	}
	return message, err
}

func (p *program) hasExited() bool { return isClosed(p.exited) }

// blame returns the program's exit in place of an error that came of it.
func (p *program) blame(err error) error {
	_, isAnswer := errors.AsType[*jsonrpc.Error](err)
	_, isFailure := errors.AsType[*run.Failure](err)
	if !p.hasExited() || isFailure || isAnswer && !errors.Is(err, mcp.ErrConnectionClosed) {
		return err
	}
	return p.exitFailure("")
}

// exitFailure has the program's last words beside the failure, and not in it: they may be about any caller's call.
func (p *program) exitFailure(hop string) error {
	status := p.cause
	if exit, ok := errors.AsType[*script.Exit](p.cause); ok {
		status = exit.Status
	}
	return errors.Join(run.Outage(CodeServerExited, "the MCP server stopped before it answered: %v", status).At(hop), p.cause)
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
