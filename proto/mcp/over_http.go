package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/app/agent"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
)

func streamable(endpoint string, maxEventBytes int, send upstream.RoundTripper) mcp.Transport {
	return &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: &http.Client{Transport: send}, DisableStandaloneSSE: true, MaxEventSize: maxEventBytes}
}

func (c *Connector) openHTTP(life context.Context, s *session, target *agent.Target) error {
	s.tap = newTap(streamable(target.EndpointURL, upstream.MaxReplyBytes+1024, func(request *http.Request) (*http.Response, error) {
		if revision, agreed := s.tap.revision.Load().(string); agreed && request.Header.Get(versionHeader) == "" {
			request.Header.Set(versionHeader, revision)
		}
		response, err := upstream.Send(c.Client, target, request, "")
		if err != nil {
			return nil, err
		}
		if err := vet(request, response); err != nil {
			return nil, errors.Join(err, response.Body.Close())
		}
		return response, nil
	}))
	err := c.handshake(life, s, "")
	s.isBare = err != nil && life.Err() == nil && refusesHandshake(err)
	if s.isBare && !errors.As(asFailure(err), new(*run.Failure)) {
		return invalid("the endpoint does not answer the handshake as an MCP server would: %v", err)
	}
	return err
}

// refusesHandshake reports whether a handshake's error is that of an endpoint which may know only tools/call,
// as one written for OpenLinker may. One that is down, or wants another secret, is not such.
func refusesHandshake(err error) bool {
	if failure, ok := errors.AsType[*run.Failure](asFailure(err)); ok {
		return failure.Hop == "" && !failure.Retryable
	}
	return !errors.As(err, new(*url.Error))
}

// vet judges a reply before the library does, as that would end all of a session's calls for one bad answer, or wait for ever.
func vet(request *http.Request, response *http.Response) error {
	call, isCall := request.Context().Value(callKey{}).(*jsonrpc.Request)
	switch {
	case request.Method == http.MethodDelete:
		return nil
	case isCall && response.StatusCode < 300 && upstream.IsEventStream(response):
		response.Body = newVettedStream(request.Context(), response.Body)
		return nil
	case request.Method == http.MethodGet:
		return abortRequest(request.Context(), errors.New("the server would not resume its stream"))
	case response.StatusCode >= 300:
		return refusalOf(request, response, call)
	case !isCall:
		return nil
	}
	body, err := upstream.ReadAll(response.Body, response.ContentLength)
	if err != nil {
		return err
	}
	body = payload.Trim(body)
	message, _ := jsonrpc.DecodeMessage(body)
	switch answer, isResponse := message.(*jsonrpc.Response); {
	case !isResponse:
		return invalid("the reply is not a JSON-RPC response; is endpoint_url an MCP server's? It begins: %.1000q", body) // more than is kept, as half a secret is not redacted
	case answer.ID != call.ID && answer.Error != nil:
		return asFailure(answer.Error)
	case answer.ID != call.ID:
		return invalid("the reply is to another request: its id is %.60v", answer.ID.Raw())
	}
	response.Header.Set("Content-Type", "application/json")
	return replaceBody(response, body)
}

func replaceBody(response *http.Response, body []byte) error {
	defer func() { response.Body = io.NopCloser(bytes.NewReader(body)) }()
	return response.Body.Close()
}

// refusalOf takes nil for the call if the request was not one.
func refusalOf(request *http.Request, response *http.Response, call *jsonrpc.Request) error {
	failure, body := upstream.Refusal(response)
	_, reply, _ := upstream.Parse(body)
	reported, status := upstream.RPCError("MCP", reply.Get("error")), response.StatusCode
	var expiry error
	if request.Header.Get(sessionHeader) != "" {
		answersCall := call != nil && bytes.Equal(reply.Get("id"), payload.Encode(call.ID.Raw()))
		expiry = expiryOf(status, answersCall, bytes.Contains(bytes.ToLower(body), []byte("session")))
	}
	switch {
	case reported != nil && status == http.StatusBadRequest && expiry == nil:
		return replaceBody(response, body) // the library acts on some of these
	case reported != nil:
		failure.Code, failure.Message = reported.Code, reported.Message
	case expiry == nil && slices.Contains([]int{http.StatusNotFound, http.StatusMethodNotAllowed}, status):
		failure.Message = "nothing serves MCP over Streamable HTTP at endpoint_url; its path is often /mcp, and the older /sse will not do"
	}
	return errors.Join(expiry, failure)
}

// expiryOf judges a refusal within a session. The standard has 404 for one that is forgotten, but many servers
// say 400, and either can also be the answer of a tool that has run.
func expiryOf(status int, answersCall, mentionsSession bool) error {
	switch {
	case status != http.StatusNotFound && status != http.StatusBadRequest, answersCall && !mentionsSession:
		return nil
	case status == http.StatusNotFound, mentionsSession && !answersCall:
		return errExpired
	}
	return errMaybeExpired
}

// vettedStream is a request's stream without the data that is not a message, such as a keep-alive.
// A response that is too large or cannot be read ends that request alone.
type vettedStream struct {
	io.Closer
	ctx   context.Context
	lines *bufio.Scanner
	// unread is the rest of an event, and err comes after it.
	unread []byte
	err    error
}

func newVettedStream(ctx context.Context, body io.ReadCloser) *vettedStream {
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 512), upstream.MaxReplyBytes)
	return &vettedStream{Closer: body, ctx: ctx, lines: lines}
}

func (s *vettedStream) Read(piece []byte) (int, error) {
	if len(s.unread) == 0 && s.err == nil {
		s.unread, s.err = s.nextEvent()
	}
	if len(s.unread) == 0 {
		return 0, s.err
	}
	n := copy(piece, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// nextEvent keeps an event's other fields even if it drops the data, as a stream is resumed by them.
func (s *vettedStream) nextEvent() (event []byte, err error) {
	var data []byte
	for {
		if !s.lines.Scan() {
			err = cmp.Or(s.lines.Err(), io.EOF)
		}
		line := s.lines.Bytes()
		if errors.Is(err, bufio.ErrTooLong) || len(event)+len(data)+len(line) > upstream.MaxReplyBytes {
			return nil, abortRequest(s.ctx, upstream.TooLarge("an event of the server's stream"))
		}
		if err != nil || len(line) == 0 {
			break
		}
		if name, value, _ := bytes.Cut(line, []byte(":")); string(name) == "data" {
			data = append(data, value...)
		} else {
			event = append(append(event, line...), '\n')
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if data = payload.Trim(data); len(data) > 0 {
		if _, problem := jsonrpc.DecodeMessage(data); problem == nil {
			return slices.Concat(event, []byte("data: "), data, []byte("\n\n")), err
		} else if _, isResponse := answeredBy(data); isResponse {
			return nil, abortRequest(s.ctx, unreadable(problem))
		}
	}
	return append(event, '\n'), err
}
