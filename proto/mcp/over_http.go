package mcp

import (
	"bytes"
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
	// An endpoint that was written for OpenLinker may know only tools/call. One that is down, or wants another secret, is not such.
	failure, isFailure := errors.AsType[*run.Failure](explain(err))
	isNetwork := errors.As(err, new(*url.Error)) && !isFailure
	s.isBare = err != nil && life.Err() == nil && !isNetwork && (!isFailure || failure.Hop == "" && !failure.Retryable)
	if s.isBare && !isFailure {
		return invalid("the endpoint does not answer the handshake as an MCP server would: %v", err)
	}
	return err
}

// vet judges a reply before the library does, as that would end all of a session's calls for one bad answer, or wait for ever.
func vet(request *http.Request, response *http.Response) error {
	call, isCall := request.Context().Value(callKey{}).(*jsonrpc.Request)
	if request.Method != http.MethodPost {
		return nil
	}
	if response.StatusCode >= 300 {
		return refusalOf(request, response)
	}
	if !isCall {
		return nil
	}
	if upstream.IsEventStream(response) {
		response.Body = &limitedStream{ReadCloser: response.Body, ctx: request.Context()}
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
		return invalid("the reply is not a JSON-RPC response; is endpoint_url an MCP server's? It begins: %.100q", body)
	case answer.ID != call.ID && answer.Error != nil:
		return explain(answer.Error)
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

func refusalOf(request *http.Request, response *http.Response) error {
	failure, body := upstream.Refusal(response)
	_, reply, _ := upstream.Parse(body)
	reported, status := upstream.RPCError("MCP", reply.Get("error")), response.StatusCode
	switch {
	case request.Header.Get(sessionHeader) != "" && (status == http.StatusNotFound || status == http.StatusBadRequest): // many servers say 400
		return errors.Join(errExpired, failure)
	case reported != nil && status == http.StatusBadRequest:
		return replaceBody(response, body) // the library acts on some of these
	case reported != nil:
		failure.Code, failure.Message = reported.Code, reported.Message
	case slices.Contains([]int{http.StatusNotFound, http.StatusMethodNotAllowed}, status):
		failure.Message = "nothing serves MCP over Streamable HTTP at endpoint_url; its path is often /mcp, and the older /sse will not do"
	}
	return failure
}

// limitedStream ends the one request whose stream has a line past the limit.
type limitedStream struct {
	io.ReadCloser
	ctx  context.Context
	line int
}

func (s *limitedStream) Read(piece []byte) (int, error) {
	n, err := s.ReadCloser.Read(piece)
	lineEnd := bytes.IndexByte(piece[:n], '\n')
	if lineEnd < 0 {
		lineEnd = n
	}
	if s.line += lineEnd; s.line > upstream.MaxReplyBytes {
		err = upstream.TooLarge("an event of the server's stream")
		if r, ok := s.ctx.Value(requestKey{}).(*request); ok {
			r.abort(err)
		}
		return 0, err
	}
	if lineEnd < n {
		s.line = n - 1 - bytes.LastIndexByte(piece[:n], '\n')
	}
	return n, err
}
