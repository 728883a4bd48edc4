package worker

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/dispatch"
	"patchbay/app/payload"
	"patchbay/store"
)

// pongPatience is short, so that a worker soon notices a connection that has silently died.
const pongPatience = 10 * time.Second

type socketConn struct {
	inbox
	conn *websocket.Conn

	mu sync.Mutex
	// waiting holds the callers by their request's id, and pushedAs the message that an attempt's next answer must cite.
	waiting  map[store.ID]chan *envelope[jsontext.Value]
	pushedAs map[store.ID]store.ID
}

// DialSocket attaches a session over a WebSocket.
func (c *Client) DialSocket(ctx context.Context, hello *dispatch.Hello) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, pongPatience)
	defer cancel()
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	options := &websocket.DialOptions{HTTPHeader: c.header(), HTTPClient: &http.Client{Transport: c.Transport, CheckRedirect: noRedirects}}
	conn, response, err := websocket.Dial(ctx, c.URL+Prefix+"/ws", options) //nolint:bodyclose // Dial closes it
	if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusalIn(response)
	}
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1)
	s := &socketConn{conn: conn, waiting: map[store.ID]chan *envelope[jsontext.Value]{}, pushedAs: map[store.ID]store.ID{}}
	s.open()
	s.reading.Go(func() {
		defer keepAlive(conn, pongPatience)()
		s.end(s.read())
		_ = conn.CloseNow()
	})
	if err := s.Call(ctx, Hello, hello, nil); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *socketConn) read() error {
	for {
		frame, err := readFrame(s.conn)
		if closed, ok := errors.AsType[websocket.CloseError](err); ok && fatalCodes[closed.Reason] == int(closed.Code) {
			return &Refusal{Code: closed.Reason, Message: "the server closed the connection: " + closed.Reason}
		}
		message := new(envelope[jsontext.Value])
		if err == nil {
			err = json.Unmarshal(frame, message, payload.Lenient)
		}
		if err == nil {
			err = s.route(message)
		}
		if err != nil {
			return err
		}
	}
}

func (s *socketConn) route(message *envelope[jsontext.Value]) error {
	var pushed aboutAttempt
	switch message.Type {
	case offerMessage:
		pushed = new(dispatch.Offer)
	case cancelMessage:
		pushed = new(dispatch.Cancel)
	default:
		s.mu.Lock()
		defer s.mu.Unlock()
		if caller := s.waiting[message.ReplyTo]; caller != nil && len(caller) == 0 {
			caller <- message
		}
		return nil
	}
	if err := json.Unmarshal(message.Payload, pushed, payload.Lenient); err != nil {
		return err
	}
	s.mu.Lock()
	s.pushedAs[pushed.Identity().AttemptID] = message.ID
	s.mu.Unlock()
	s.deliver(pushed)
	return nil
}

func (s *socketConn) Call(ctx context.Context, op Operation, request, answer any) error {
	id, replied := store.NewID(), make(chan *envelope[jsontext.Value], 1)
	var cited store.ID
	s.mu.Lock()
	s.waiting[id] = replied
	if about, ok := request.(aboutAttempt); ok && (op == Ack || op == Reject || op == CancelAck) {
		cited = s.pushedAs[about.Identity().AttemptID]
		delete(s.pushedAs, about.Identity().AttemptID)
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting, id)
	}()
	if err := writeFrame(s.conn, seal(id, cited, op.Request, store.At(time.Now()), request)); err != nil || op.Reply == "" {
		return err
	}

	select {
	case reply := <-replied:
		return readReply(reply, answer)
	case <-s.alive.Done():
		if len(replied) > 0 { // the error after which the server closed
			return readReply(<-replied, answer)
		}
		return context.Cause(s.alive)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func readReply(reply *envelope[jsontext.Value], answer any) error {
	if reply.Type == errorMessage {
		refusal := new(Refusal)
		if err := json.Unmarshal(reply.Payload, refusal); err != nil {
			return err
		}
		return refusal
	}
	if answer == nil {
		return nil
	}
	return json.Unmarshal(reply.Payload, answer)
}

func (s *socketConn) Close() {
	s.end(net.ErrClosed)
	_ = s.conn.CloseNow()
	s.reading.Wait()
}
