package worker

import (
	"context"
	"log/slog"
	"sync"

	"patchbay/app/access"
	"patchbay/app/dispatch"
	"patchbay/app/pki"
	"patchbay/proto/route"
	"patchbay/store"
)

// Server is the server's end of the protocol.
type Server struct {
	Dispatcher *dispatch.Dispatcher
	Log        *slog.Logger
	// MutualTLSURL is set if workers must use that listener. Authority is then set if they may enrol themselves.
	MutualTLSURL string
	Authority    *pki.Authority

	sockets sync.WaitGroup
}

// Wait waits for the sockets to close, which they do once the dispatcher has.
func (s *Server) Wait() { s.sockets.Wait() }

// Routes returns the protocol's routes. They check their own credentials.
func (s *Server) Routes() []route.Route {
	var routes []route.Route
	add := func(method, path string, handle func(*route.Call) error) {
		routes = append(routes, route.Route{Method: method, Path: path, Handle: handle, Unlimited: true})
	}
	add("GET", Prefix+"/ws", s.upgrade)
	add("GET", identityPath, s.identify)
	add("POST", Prefix+Hello.Path, s.hello)
	add("POST", Prefix+"/sessions/{id}/heartbeat", s.attached(s.heartbeat))
	add("POST", Prefix+"/sessions/{id}/close", s.leave)
	add("POST", Prefix+"/runs/claim", s.attached(s.claim))
	add("GET", Prefix+"/commands", s.attached(s.commands))
	add("POST", callAgentPath, s.callAgent)
	add("POST", awaitAgentPath, s.awaitAgent)
	for _, op := range operations {
		add("POST", Prefix+op.Path, s.attached(s.overHTTP(op)))
	}
	return routes
}

// operation is an Operation that both transports serve in the same way.
type operation struct {
	Operation
	read func(body []byte) (*request, error)
}

// request is a message that has been read.
type request struct {
	// attempt is zero unless it is about one.
	attempt dispatch.Identity
	// serve calls answer once, unless it fails.
	serve func(ctx context.Context, d *dispatch.Dispatcher, link *dispatch.Link, answer func(any)) error
}

func answering[In any](op Operation, serve func(*dispatch.Dispatcher, context.Context, *dispatch.Link, *In, func(any)) error) operation {
	return operation{op, func(body []byte) (*request, error) {
		in := new(In)
		if err := decode(body, in); err != nil {
			return nil, err
		}
		read := &request{serve: func(ctx context.Context, d *dispatch.Dispatcher, link *dispatch.Link, answer func(any)) error {
			return serve(d, ctx, link, in, answer)
		}}
		if about, ok := any(in).(aboutAttempt); ok {
			read.attempt = about.Identity()
		}
		return read, nil
	}}
}

func returning[In, Out any](op Operation, serve func(*dispatch.Dispatcher, context.Context, *dispatch.Link, *In) (Out, error)) operation {
	return answering(op, func(d *dispatch.Dispatcher, ctx context.Context, link *dispatch.Link, in *In, answer func(any)) error {
		out, err := serve(d, ctx, link, in)
		if err == nil {
			answer(out)
		}
		return err
	})
}

var operations = []operation{
	returning(Drain, (*dispatch.Dispatcher).Drain),
	returning(Resume, (*dispatch.Dispatcher).Resume),
	returning(Ack, (*dispatch.Dispatcher).Ack),
	returning(Reject, (*dispatch.Dispatcher).Reject),
	returning(Renew, (*dispatch.Dispatcher).Renew),
	returning(Event, (*dispatch.Dispatcher).Event),
	answering(Result, (*dispatch.Dispatcher).Result),
	returning(CancelAck, (*dispatch.Dispatcher).CancelAck),
}

func (s *Server) authenticate(c *route.Call) (*dispatch.Worker, error) {
	shown := dispatch.Credentials{Secret: c.Bearer(), Source: c.Source()}
	if s.MutualTLSURL != "" {
		shown.KeyThumbprint = pki.Thumbprint(c.R.TLS.PeerCertificates[0].RawSubjectPublicKeyInfo)
	} else {
		shown.NodeID, _ = store.ParseID(c.R.Header.Get(nodeHeader))
	}
	return s.Dispatcher.Authenticate(c.Context(), shown)
}

// OnBehalf finds the agent whose worker makes a request, and returns its owner with the rights to use that agent.
func (s *Server) OnBehalf(c *route.Call) (owner *access.Principal, agent store.ID, err error) {
	w, err := s.authenticate(c)
	if err != nil {
		return nil, agent, err
	}
	return w.Owner(), w.Token.AgentID, nil
}

// Describe returns the URL that workers use, and the facts that discovery gives them.
func (s *Server) Describe(baseURL string) (url string, facts any) {
	described := map[string]any{
		"enabled": true, "mtls_required": s.MutualTLSURL != "",
		"transports": []string{dispatch.WebSocket, dispatch.LongPoll}, "default_transport": Auto,
		"current_contract_digest": dispatch.ContractDigest, "supported_contract_digests": []string{dispatch.ContractDigest},
		"transport_policy": map[string]int{
			"version": 1, "heartbeat_interval_seconds": int(dispatch.Heartbeat.Seconds()), "session_stale_after_seconds": int(dispatch.StaleAfter.Seconds()),
			"retry_minimum_ms": 250, "retry_maximum_ms": 15_000, "websocket_probe_interval_ms": 15_000, "websocket_probe_timeout_ms": 10_000,
		},
	}
	if s.Authority != nil {
		described["credential_endpoint"], described["trust_bundle_endpoint"] = baseURL+credentialsPath, baseURL+trustBundlePath
	}
	if s.MutualTLSURL != "" {
		return s.MutualTLSURL, described
	}
	return baseURL, described
}
