package worker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"

	"patchbay/app/dispatch"
	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/store"
)

const (
	helloPatience = 5 * time.Second
	// A socket is not read while this much of its requests is being served. A small one counts as requestCost.
	maxPendingBytes = 16 << 20
	requestCost     = 16 << 10
)

func (s *Server) upgrade(c *route.Call) error {
	w, err := s.authenticate(c)
	reason := c.R.Header.Get(reasonHeader)
	switch {
	case err != nil:
		return err
	case c.R.Header.Get("Origin") != "":
		return fault.Forbidden.New("a web page cannot be a worker")
	case !strings.EqualFold(c.R.Header.Get("Upgrade"), "websocket"):
		return fault.BadRequest.New("this is not a WebSocket upgrade; a proxy on the way may need to be told to pass those on")
	}
	if err := dispatch.CheckReason(reason); err != nil {
		return err
	}
	c.TakeOver(http.StatusSwitchingProtocols)
	s.sockets.Add(1)
	conn, err := websocket.Accept(c.W, c.R, nil)
	if err != nil {
		s.sockets.Done()
		return fault.BadRequest.New("%v", err) // Accept has answered
	}
	conn.SetReadLimit(-1)
	// Leaving the request's goroutine frees the request, and the stack that it grew.
	go func() {
		defer s.sockets.Done()
		(&session{Server: s, conn: conn}).serve(w, reason)
	}()
	return nil
}

// session is the server's end of one socket.
type session struct {
	*Server
	conn *websocket.Conn
	link *dispatch.Link

	pending *semaphore.Weighted
	serving sync.WaitGroup

	mu sync.Mutex
	// last is closed once the latest request about an attempt has been answered.
	last map[store.ID]chan struct{}
}

func (s *session) serve(w *dispatch.Worker, reason string) {
	defer func() { _ = s.conn.CloseNow() }()
	if !s.greet(w, reason) {
		return
	}
	s.pending, s.last = semaphore.NewWeighted(maxPendingBytes), map[store.ID]chan struct{}{}
	var pushing sync.WaitGroup
	pushing.Go(s.push)
	stopPinging := keepAlive(s.conn, socketPatience)
	for message := s.read(); message != nil; message = s.read() {
		s.take(message)
	}
	stopPinging()
	s.serving.Wait()
	s.Dispatcher.Detach(s.link)
	pushing.Wait()
}

// read returns nil once the socket has ended.
func (s *session) read() *envelope[jsontext.Value] {
	frame, err := readFrame(s.conn)
	if _, broken := errors.AsType[*fault.Error](err); err != nil && !broken {
		return nil
	}
	var message envelope[jsontext.Value]
	if err == nil {
		err = decode(frame, &message)
	}
	switch {
	case err != nil:
	case message.ID.IsZero() || message.SentAt == 0 || message.Type == "" || message.Payload == nil:
		err = fault.Invalid.New("the envelope lacks a field")
	case message.Version != dispatch.ProtocolVersion || message.Contract != dispatch.ContractID:
		s.refuse(message.ID, dispatch.Outdated())
		return nil
	default:
		return &message
	}
	s.close(err)
	return nil
}

func (s *session) greet(w *dispatch.Worker, reason string) bool {
	tooLate := time.AfterFunc(helloPatience, func() { s.close(fault.Unavailable.New("no hello came")) })
	first := s.read()
	if !tooLate.Stop() || first == nil {
		return false
	}
	var hello dispatch.Hello
	err := decode(first.Payload, &hello)
	if first.Type != Hello.Request {
		err = fault.Invalid.New("the first message must be %s", Hello.Request)
	}
	if err == nil {
		s.link, err = s.Dispatcher.Hello(context.Background(), w, &hello, dispatch.Arrival{Transport: dispatch.WebSocket, Reason: reason})
	}
	if err != nil {
		s.refuse(first.ID, err)
		s.close(err)
		return false
	}
	s.send(first.ID, Hello.Reply, s.Dispatcher.Ready(s.link))
	return true
}

func (s *session) push() {
	defer s.survive(store.ID{})
	for {
		next, err := s.Dispatcher.Next(context.Background(), s.link)
		switch next.(type) {
		case *dispatch.Offer:
			s.send(store.ID{}, offerMessage, next)
		case *dispatch.Cancel:
			s.send(store.ID{}, cancelMessage, next)
		default:
			s.close(err)
			return
		}
	}
}

// take serves requests side by side, but those about one attempt in order. Any other waits for all before it.
func (s *session) take(message *envelope[jsontext.Value]) {
	i := slices.IndexFunc(operations, func(op operation) bool { return op.Request == message.Type })
	if message.Type == Hello.Request {
		s.refuse(message.ID, fault.Conflict.New("this socket has had its hello").WithCode(dispatch.CodeSessionConflict, nil))
		return
	}
	if i < 0 {
		s.refuse(message.ID, fault.Invalid.New("a worker does not send messages of type %.60q", message.Type))
		return
	}
	op, id := operations[i], message.ID
	read, err := op.read(message.Payload)
	if err != nil {
		s.answer(op, id, nil, err)
		return
	}
	serve := func() {
		defer s.survive(id)
		if err := read.serve(context.Background(), s.Dispatcher, s.link, func(answer any) { s.answer(op, id, answer, nil) }); err != nil {
			s.answer(op, id, nil, err)
		}
	}
	attempt := read.attempt.AttemptID
	if attempt.IsZero() {
		s.serving.Wait()
		serve()
		return
	}

	cost, done := int64(max(len(message.Payload), requestCost)), make(chan struct{})
	_ = s.pending.Acquire(context.Background(), cost) // it fails only with its context
	s.mu.Lock()
	previous := s.last[attempt]
	s.last[attempt] = done
	s.mu.Unlock()
	s.serving.Go(func() {
		if previous != nil {
			<-previous
		}
		serve()
		close(done)
		s.pending.Release(cost)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.last[attempt] == done {
			delete(s.last, attempt)
		}
	})
}

// survive makes a bug cost one socket, as it would cost one request.
func (s *session) survive(request store.ID) {
	if bug := recover(); bug != nil {
		s.refuse(request, fmt.Errorf("panic: %v\n%s", bug, debug.Stack()))
	}
}

func (s *session) answer(op operation, request store.ID, answer any, err error) {
	decisions, isResume := answer.([]*dispatch.Decision)
	switch {
	case op.Reply == "": // a reply to nothing that it waits for would make the worker drop the socket
	case err != nil:
		s.refuse(request, err)
	case !isResume:
		s.send(request, op.Reply, answer)
	}
	for _, decision := range decisions {
		s.send(request, op.Reply, decision)
	}
}

// send leaves a failure to the reader, which finds the socket closed.
func (s *session) send(replyTo store.ID, messageType string, content any) {
	_ = writeFrame(s.conn, seal(store.NewID(), replyTo, messageType, store.At(s.Dispatcher.Clock.Now()), content))
}

// refuse answers a request with an error, and closes the socket after those that leave it of no use.
func (s *session) refuse(request store.ID, err error) {
	cause := fault.From(err)
	if cause.Kind == fault.Internal || errors.Is(err, store.ErrUnavailable) {
		s.Log.Error("a worker's request failed", "error", err)
	}
	_, refusal := refusalOf(cause)
	s.send(request, errorMessage, refusal)
	if fatalCodes[refusal.Code] != 0 || cause.Kind != fault.Conflict && cause.Kind != fault.NotFound && cause.Kind != fault.Forbidden {
		s.close(err)
	}
}

func (s *session) close(why error) {
	status, refusal := refusalOf(fault.From(why))
	code := websocket.StatusProtocolError
	if fatal := fatalCodes[refusal.Code]; fatal != 0 {
		code = websocket.StatusCode(fatal)
	} else if status >= http.StatusInternalServerError {
		code = websocket.StatusInternalError
	}
	_ = s.conn.Close(code, refusal.Code)
}
