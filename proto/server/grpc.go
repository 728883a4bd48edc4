package server

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"time"

	"google.golang.org/grpc"
)

// serveGRPC serves A2A's gRPC binding, and has cards name it.
func (s *Server) serveGRPC(listener net.Listener) {
	c := s.options.Config
	port := strconv.Itoa(int(addressOf(listener).Port()))
	s.a2a.GRPCAddress = func(baseURL string) string {
		base, err := url.Parse(baseURL)
		if err != nil {
			base = &url.URL{}
		}
		return cmp.Or(c.A2A.GRPCPublicURL, net.JoinHostPort(base.Hostname(), port))
	}
	server := s.a2a.GRPC(cmp.Or(c.PublicURL, s.URL), s.rateLimit())
	go func() {
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			s.failed <- err
		}
	}()
	s.onClose(func() error {
		defer time.AfterFunc(answerPatience, server.Stop).Stop()
		server.GracefulStop()
		return nil
	})
}
