package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"

	"patchbay/app/config"
	"patchbay/app/pki"
	"patchbay/proto/worker"
)

// listenForWorkers opens the mutual TLS listener, and tells the workers' end where it is.
func (s *Server) listenForWorkers(ctx context.Context, state *state, workers *worker.Server) (net.Listener, error) {
	c := s.options.Config
	listener, err := s.listenBeside(ctx, c.MTLS.Port, "mtls.port")
	if err != nil {
		return nil, err
	}
	known, err := url.Parse(cmp.Or(c.MTLS.URL, c.PublicURL, localURL(listener)))
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	workers.MutualTLSURL = cmp.Or(c.MTLS.URL, "https://"+net.JoinHostPort(known.Hostname(), port))

	settings := &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"http/1.1"}, ClientAuth: tls.RequireAndVerifyClientCert,
		Certificates: make([]tls.Certificate, 1), Time: s.options.Clock.Now,
	}
	if c.MTLS.PKIMode == "files" {
		return tls.NewListener(listener, settings), loadCertificates(c, settings)
	}
	if workers.Authority, err = pki.OpenAuthority(ctx, state.db, state.keys, state.instanceID); err != nil {
		return nil, err
	}
	if settings.Certificates[0], err = workers.Authority.IssueListener(known.Hostname()); err != nil {
		return nil, err
	}
	settings.ClientCAs, err = pki.Pool(append(pki.PEM(workers.Authority.Leaf.Raw), workers.Authority.Root...))
	return tls.NewListener(listener, settings), err
}

func loadCertificates(c *config.Config, into *tls.Config) error {
	pair, err := tls.LoadX509KeyPair(c.MTLS.CertFile, c.MTLS.KeyFile)
	if err != nil {
		return fmt.Errorf("mtls.cert_file and mtls.key_file: %w", err)
	}
	into.Certificates = []tls.Certificate{pair}
	if into.ClientCAs, err = pki.LoadPool(c.MTLS.ClientCAFile); err != nil {
		return fmt.Errorf("mtls.client_ca_file: %w", err)
	}
	return nil
}
