package route

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/rs/cors"

	"patchbay/app/egress"
	"patchbay/app/fault"
)

// SiteOptions say where a server stands in the network. The URLs have been checked, and end in no slash.
type SiteOptions struct {
	// PublicURL may be empty, and may have a path.
	PublicURL string
	// Origins are the URLs of other sites whose pages may call the API.
	Origins        []string
	TrustedProxies []netip.Prefix
	// Loopback means that the listener can be reached only from this machine.
	Loopback bool
}

// Site knows a server's names, and whom it believes.
type Site struct {
	SiteOptions
	public  url.URL
	origins []string
	cors    *cors.Cors
}

// NewSite returns the site.
func NewSite(options SiteOptions) *Site {
	s := &Site{SiteOptions: options}
	if public, err := url.Parse(options.PublicURL); err == nil {
		s.public = *public
	}
	for _, address := range append([]string{options.PublicURL}, options.Origins...) {
		if address != "" {
			s.origins = append(s.origins, egress.Origin(address))
		}
	}
	s.cors = cors.New(cors.Options{
		AllowOriginFunc:  func(origin string) bool { return slices.Contains(s.origins, origin) },
		AllowCredentials: true,
		AllowedMethods:   []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"},
		AllowedHeaders: strings.Fields(`Content-Type Authorization Idempotency-Key Prefer Last-Event-ID X-OpenLinker-SDK X-Request-Id
			A2A-Version A2A-Extensions Mcp-Protocol-Version Mcp-Session-Id Mcp-Method Mcp-Name X-Liki-User-ID`),
		ExposedHeaders: strings.Fields("Location Idempotency-Replayed Preference-Applied Retry-After X-Request-Id A2A-Version Mcp-Session-Id"),
		MaxAge:         600,
	})
	return s
}

// admit keeps other sites' pages from a loopback server, which they could otherwise reach
// through the user's browser, directly or by rebinding a name. It also answers preflights.
func (s *Site) admit(call *Call) (answered bool, err error) {
	r := call.R
	if s.Loopback && !s.knowsHost(r.Host) {
		return false, fault.Forbidden.New("this server does not answer to the name %.100q; set public_url to the address that you use", r.Host)
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false, nil
	}
	if s.Loopback && origin != "http://"+r.Host && !slices.Contains(s.origins, origin) {
		return false, fault.Forbidden.New("pages from %.100q may not call this server; add the origin to http.cors_origins", origin)
	}
	s.cors.HandlerFunc(call.W, r)
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "", nil
}

func (s *Site) knowsHost(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() {
		return true
	}
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || host != "" && strings.EqualFold(host, s.public.Hostname())
}

// paths lists what a request's path may mean, as a proxy may or may not strip the public prefix.
func (s *Site) paths(requested string) []string {
	if rest, found := strings.CutPrefix(requested, s.public.Path); found && s.public.Path != "" && (rest == "" || rest[0] == '/') {
		return []string{"/" + strings.TrimPrefix(rest, "/"), requested}
	}
	return []string{requested}
}

// client finds the nearest address that is not a trusted proxy. Any before it could be made up.
func (s *Site) client(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	client := peer.Addr().Unmap()
	if !s.trusts(client) {
		return client
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		hop = strings.TrimSpace(hop)
		if host, _, err := net.SplitHostPort(hop); err == nil {
			hop = host
		}
		address, err := netip.ParseAddr(hop)
		if err != nil {
			break
		}
		if client = address.Unmap(); !s.trusts(client) {
			break
		}
	}
	return client
}

func (s *Site) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(s.TrustedProxies, func(proxies netip.Prefix) bool { return proxies.Contains(address) })
}
