package runner

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"patchbay/app/dispatch"
	"patchbay/app/pki"
	"patchbay/proto/worker"
	"patchbay/store"
)

// Certificates are the files of a node whose certificate an operator issued.
type Certificates struct {
	CertFile, KeyFile string
	// CAFile verifies the server. Without it, the system's roots do.
	CAFile string
}

// setupError is a problem that trying again cannot solve.
type setupError struct{ error }

// link is one connection to the server.
type link struct {
	worker.Conn
	client          *worker.Client
	pool            *http.Transport
	slug, transport string
}

func (l *link) close() {
	if l.Conn != nil {
		l.Close()
	}
	l.pool.CloseIdleConnections()
}

// connect starts from nothing each time, as the server may have come back with other settings.
func (r *runner) connect() (_ *link, err error) {
	l := &link{pool: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: 10 * time.Second, MaxIdleConnsPerHost: r.Capacity + 4}}
	l.pool.DialContext = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
	l.client = &worker.Client{URL: r.URL, Token: r.Token, NodeID: worker.NodeOfToken(r.Token), Transport: l.pool}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	// The URL that we were given works, so that of discovery is used only for the other listener.
	found, err := l.client.Discover(r.life)
	if err != nil {
		return nil, err
	}
	if found.Runtime.MutualTLS {
		if err := r.useMutualTLS(l, found); err != nil {
			return nil, err
		}
	}
	identity, err := l.client.Identify(r.life)
	if err != nil {
		return nil, err
	}

	hello := r.hello
	hello.NodeID, hello.AgentID, l.slug = l.client.NodeID, identity.AgentID, identity.Slug
	if r.Transport != dispatch.LongPoll {
		l.transport = dispatch.WebSocket
		l.Conn, err = l.client.DialSocket(r.life, &hello)
	}
	if r.Transport == dispatch.LongPoll || r.Transport == worker.Auto && blocksSockets(err) {
		l.transport = dispatch.LongPoll
		l.Conn, err = l.client.DialPoll(r.life, &hello)
	}
	return l, err
}

// blocksSockets is false for the server's own passing faults, after which a socket is worth another try.
func blocksSockets(err error) bool {
	refusal, refused := errors.AsType[*worker.Refusal](err)
	return err != nil && !worker.IsFatal(err) && (!refused || !refusal.Retryable)
}

func (r *runner) useMutualTLS(l *link, found worker.Discovery) error {
	config := &tls.Config{MinVersion: tls.VersionTLS13}
	var err error
	switch {
	case r.TLS != nil:
		if l.client.NodeID, err = r.TLS.load(config); err != nil {
			return setupError{err}
		}
	case found.Runtime.CredentialEndpoint == "":
		return setupError{errors.New("this server needs a certificate from its operator; see `patchbay runtime-node issue`, and give --cert and --key")}
	default:
		if err := r.enrol(*l.client, config); err != nil {
			return err
		}
	}
	l.pool.CloseIdleConnections()
	l.pool = l.pool.Clone()
	l.pool.TLSClientConfig = config
	l.client.URL, l.client.Transport = found.URLs.Runtime, l.pool
	return nil
}

// enrol gets a certificate for this connection. Once that has expired, a new TLS handshake fails,
// and connecting again gets another.
func (r *runner) enrol(plain worker.Client, config *tls.Config) error {
	key, keyPEM, err := r.spool.nodeKey()
	if err != nil {
		return setupError{err}
	}
	host, _ := os.Hostname()
	issued, err := plain.Enrol(r.life, dispatch.NewEnrolment(plain.NodeID, cmp.Or(host, "worker"), r.hello.NodeVersion, r.Capacity), key)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair([]byte(issued.Chain), keyPEM)
	if err != nil {
		return err
	}
	config.Certificates = []tls.Certificate{pair}
	config.RootCAs, err = pki.Pool([]byte(issued.TrustBundle))
	return err
}

func (c *Certificates) load(config *tls.Config) (node store.ID, err error) {
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return node, fmt.Errorf("%s and %s: %w", c.CertFile, c.KeyFile, err)
	}
	config.Certificates = []tls.Certificate{pair}
	if c.CAFile != "" {
		config.RootCAs, err = pki.LoadPool(c.CAFile)
	}
	return pki.NodeOf(pair.Leaf), err
}
