// Package outbound is the one HTTP client through which Patchbay calls anything.
package outbound

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"patchbay/app/egress"
	"patchbay/app/keys"
)

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is below the 5 s after which Node and uvicorn close a connection.
	// A request sent just as they do would fail, and could not safely be repeated.
	idleTimeout = 4 * time.Second
)

// UserAgent is the name that agents and receivers written for OpenLinker expect.
const UserAgent = "OpenLinker/1.0"

// Dial opens a connection. It is only ever given an IP address and port.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Client dials only the addresses that the egress policy allows. It follows no
// redirect and uses no proxy, as either would take the call past that check. It speaks
// only HTTP/1.1: Go's HTTP/2 repeats a request after some errors, even if it was received.
type Client struct {
	// Each reach has its own connections, so that one dialled for an admin's URL never serves another's.
	transports map[egress.Reach]*http.Transport
}

// New returns a client.
func New(policy *egress.Policy, dial Dial) *Client {
	c := &Client{transports: map[egress.Reach]*http.Transport{}}
	for _, reach := range []egress.Reach{{}, {TLS: true}, {Trusted: true}, {Trusted: true, TLS: true}} {
		c.transports[reach] = &http.Transport{
			DialContext:            guarded(policy, reach, dial),
			TLSClientConfig:        &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
			TLSHandshakeTimeout:    connectTimeout,
			DisableCompression:     true, // a compressor holds back a stream
			MaxIdleConnsPerHost:    1024,
			IdleConnTimeout:        idleTimeout,
			MaxResponseHeaderBytes: 256 << 10,
		}
	}
	return c
}

func guarded(policy *egress.Policy, reach egress.Reach, dial Dial) Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		allowed, err := policy.Resolve(ctx, host, reach)
		for _, ip := range allowed {
			// Sharing out the time keeps one dead address from using all of it.
			attempt, cancel := context.WithTimeout(ctx, max(connectTimeout/time.Duration(len(allowed)), 2*time.Second))
			var conn net.Conn
			conn, err = dial(attempt, network, net.JoinHostPort(ip.String(), port))
			if cancel(); err == nil {
				return conn, nil
			}
		}
		return nil, err
	}
}

// NotSent is the error of a request that cannot have reached the other side.
type NotSent struct {
	Cause error
	// InHandshake means that the connection was made, and TLS failed.
	InHandshake bool
}

func (e *NotSent) Error() string { return e.Cause.Error() }
func (e *NotSent) Unwrap() error { return e.Cause }

// Do sends a request. Trusted means that an admin or the config file saved its URL.
func (c *Client) Do(request *http.Request, trusted bool) (*http.Response, error) {
	var connected, shookHands atomic.Bool
	trace := &httptrace.ClientTrace{
		GotConn:           func(httptrace.GotConnInfo) { connected.Store(true) },
		TLSHandshakeStart: func() { shookHands.Store(true) },
	}
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), trace))
	response, err := c.transports[egress.Reach{Trusted: trusted, TLS: request.URL.Scheme == "https"}].RoundTrip(request)
	if err != nil && !connected.Load() {
		return nil, &NotSent{err, shookHands.Load()}
	}
	return response, err
}

// Close drops the idle connections.
func (c *Client) Close() {
	for _, transport := range c.transports {
		transport.CloseIdleConnections()
	}
}

// Explain gives the cause of a network error without the addresses, which only an agent's owner should see.
func Explain(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		if lookup.IsNotFound {
			return "its host name does not exist"
		}
		return "its host name could not be looked up"
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "its certificate is for another host name"
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		return operation.Err.Error()
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err.Error()
	}
	return err.Error()
}

// Sign adds signatures by which the receiver can tell that a body is ours. OpenLinker's
// covers the body alone. Ours covers the time too, so that a captured request goes stale.
func Sign(header http.Header, secret string, at time.Time, body []byte) {
	timestamp := strconv.FormatInt(at.Unix(), 10)
	header.Set("X-OpenLinker-Signature", "sha256="+hex.EncodeToString(keys.MAC([]byte(secret), body)))
	header.Set("X-Patchbay-Signature", "t="+timestamp+",sha256="+hex.EncodeToString(keys.MAC([]byte(secret), []byte(timestamp+"."), body)))
}
