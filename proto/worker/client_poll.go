package worker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"patchbay/app/dispatch"
	"patchbay/app/payload"
	"patchbay/store"
)

// pollWait is below the 30 s after which proxies cut an idle request.
const pollWait = "25"

type pollConn struct {
	inbox
	ready  dispatch.Ready
	client *Client
	hello  *dispatch.Hello
	// unanswered is the latest offer, until it has been accepted or declined.
	unanswered atomic.Pointer[openOffer]
}

type openOffer struct {
	attempt  store.ID
	answered chan struct{}
}

// DialPoll attaches a session over long poll. Its polls serve as its heartbeat.
func (c *Client) DialPoll(ctx context.Context, hello *dispatch.Hello) (Conn, error) {
	p := &pollConn{client: c, hello: hello}
	if err := c.do(ctx, http.MethodPost, Prefix+Hello.Path, c.header(), payload.Encode(hello), &p.ready); err != nil {
		return nil, err
	}
	p.open()
	for _, poll := range []func() error{p.claim, p.fetchCommands} {
		p.reading.Go(func() {
			for p.alive.Err() == nil {
				if err := poll(); err != nil {
					p.end(err)
				}
			}
		})
	}
	return p, nil
}

func (p *pollConn) do(ctx context.Context, method, path string, request, answer any) error {
	header := p.client.header()
	header.Set(attachmentHeader, p.ready.AttachmentID.String())
	var body []byte
	if request != nil {
		body = payload.Encode(request)
	}
	return p.client.do(ctx, method, Prefix+path, header, body, answer)
}

func (p *pollConn) claim() error {
	var offer dispatch.Offer
	claim := dispatch.Claim{SessionID: p.hello.SessionID, Load: dispatch.Load{Capacity: p.hello.Capacity, Inflight: new(0)}}
	if err := p.do(p.alive, http.MethodPost, "/runs/claim?wait="+pollWait, claim, &offer); err != nil || offer.Input == nil {
		return err
	}
	// Until it is answered, a claim would return the same offer.
	open := &openOffer{offer.Attempt.AttemptID, make(chan struct{})}
	p.unanswered.Store(open)
	p.deliver(&offer)
	select {
	case <-open.answered:
	case <-time.After(dispatch.OfferTTL):
	case <-p.alive.Done():
	}
	return nil
}

func (p *pollConn) fetchCommands() error {
	var answer commands
	err := p.do(p.alive, http.MethodGet, "/commands?wait="+pollWait+"&runtime_session_id="+p.hello.SessionID.String(), nil, &answer)
	for _, command := range answer.Commands {
		if command.Type == cancelMessage {
			p.deliver(command.Payload)
		}
	}
	return err
}

func (p *pollConn) Call(ctx context.Context, op Operation, request, answer any) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()
	var named dispatch.Identity
	if about, ok := request.(aboutAttempt); ok {
		named = about.Identity()
	}
	id := cmp.Or(named.RunID, p.hello.SessionID)
	if decision, ok := answer.(*dispatch.Decision); ok {
		var all Decisions
		defer func() {
			if len(all.Decisions) > 0 {
				*decision = *all.Decisions[0]
			}
		}()
		answer = &all
	}
	err := p.do(ctx, http.MethodPost, strings.Replace(op.Path, "{id}", id.String(), 1), request, answer)
	if open := p.unanswered.Load(); open != nil && open.attempt == named.AttemptID && p.unanswered.CompareAndSwap(open, nil) {
		close(open.answered)
	}
	return err
}

// Close tells the server, which would otherwise count the worker as attached until it had long been silent.
func (p *pollConn) Close() {
	p.end(net.ErrClosed)
	p.reading.Wait()
	if errors.Is(context.Cause(p.alive), net.ErrClosed) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		leave := dispatch.Close{SessionName: p.hello.SessionName, Epoch: p.hello.Epoch, Status: "offline", Reason: "leaving"}
		_ = p.do(ctx, http.MethodPost, "/sessions/"+p.hello.SessionID.String()+"/close", leave, nil)
	}
}
