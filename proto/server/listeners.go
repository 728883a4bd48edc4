package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"patchbay/app/config"
	"patchbay/app/throttle"
	"patchbay/proto/route"
	"patchbay/proto/worker"
)

// answerPatience is how long, at shutdown, the last answers have to reach their clients.
const answerPatience = 3 * time.Second

func (s *Server) listen(ctx context.Context, address, setting string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another with %s", err, setting)
	}
	s.onClose(func() error {
		_ = listener.Close() // serving it may already have
		return nil
	})
	return listener, nil
}

// listenBeside opens another port on the main listener's address.
func (s *Server) listenBeside(ctx context.Context, port int, setting string) (net.Listener, error) {
	host, _, _ := net.SplitHostPort(s.options.Config.Listen)
	return s.listen(ctx, net.JoinHostPort(host, strconv.Itoa(port)), setting)
}

func addressOf(listener net.Listener) netip.AddrPort {
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

// localURL is where a listener is reached from this machine.
func localURL(listener net.Listener) string {
	host := addressOf(listener).Addr().Unmap()
	if host.IsUnspecified() {
		host = netip.MustParseAddr("127.0.0.1")
	}
	return "http://" + netip.AddrPortFrom(host, addressOf(listener).Port()).String()
}

func (s *Server) router(routes []route.Route, loopback bool) *route.Router {
	c := s.options.Config
	return route.NewRouter(route.Options{
		Site: route.NewSite(route.SiteOptions{
			PublicURL: c.PublicURL, Origins: append([]string{c.FrontendURL}, c.HTTP.CORSOrigins...),
			TrustedProxies: config.Prefixes(c.HTTP.TrustedProxies), Loopback: loopback,
		}),
		Authenticate: s.api.Accounts.Authenticate,
		Admit:        s.rateLimit(),
		ErrorFormats: map[string]route.ErrorFormat{worker.Prefix + "/": worker.ErrorFormat},
		Log:          s.options.Log,
	}, routes)
}

// rateLimit returns a listener's own count of each source's requests.
func (s *Server) rateLimit() (admit func(source string) error) {
	c := s.options.Config.HTTP
	if c.RateLimit == 0 {
		return func(string) error { return nil }
	}
	limit := throttle.New(s.options.Clock, c.RateBurst, time.Second/time.Duration(c.RateLimit))
	return func(source string) error { return limit.Use(source, "requests, by http.rate_limit") }
}

func (s *Server) serve(listener net.Listener, handler http.Handler) {
	// There is no limit on writing: a wait or a stream lasts as long as its run.
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       2 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.options.Log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.failed <- err
		}
	}()
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), answerPatience)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
}
