// Package egress decides which addresses Patchbay may call on a user's behalf.
package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"patchbay/app/fault"
)

// Resolver finds a host's addresses. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Policy is the operator's rule for outbound calls.
type Policy struct {
	// Allow admits these ranges for everyone, over plain HTTP too.
	Allow    []netip.Prefix
	Resolver Resolver
}

// Reach is what the policy needs to know about a URL, besides its host.
type Reach struct {
	// Trusted means that an admin or the config file saved the URL.
	Trusted bool
	TLS     bool
}

// Refusal says why an address may not be called.
type Refusal struct{ reason string }

func (r *Refusal) Error() string { return r.reason }

func prefixes(list string) []netip.Prefix {
	var parsed []netip.Prefix
	for text := range strings.FieldsSeq(list) {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

var (
	// Loopback is what ALLOW_LOCAL_HTTP_ENDPOINTS admits.
	Loopback = prefixes("127.0.0.0/8 ::1/128")
	// never holds link-local ranges, the cloud metadata services outside them, and what is not one host.
	never = prefixes(`169.254.0.0/16 fe80::/10 64:ff9b::a9fe:0/112 fd00:ec2::254/128 100.100.100.200/32
		0.0.0.0/8 ::/128 224.0.0.0/4 255.255.255.255/32 ff00::/8`)
	local = append(prefixes("10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7"), Loopback...)
	// reserved ranges are not on the internet, or can carry an IPv4 address that is not.
	reserved = prefixes(`192.0.0.0/24 192.0.2.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4
		::/96 64:ff9b::/96 64:ff9b:1::/48 100::/64 2001::/32 2001:db8::/32 2002::/16 fec0::/10`)
)

func within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

func (p *Policy) check(address netip.Addr, reach Reach) error {
	address = address.Unmap().WithZone("")
	var reason string
	switch {
	case within(never, address):
		reason = "is a link-local, metadata or broadcast address, which is never called"
	case within(p.Allow, address), within(local, address) && reach.Trusted:
		return nil
	case within(local, address):
		reason = "is a loopback or LAN address; have an admin save the URL, or add the range to egress.allow"
	case within(reserved, address):
		reason = "is a reserved address; add the range to egress.allow to call it"
	case !reach.TLS:
		reason = "is a public address, which needs https; or add the range to egress.allow"
	default:
		return nil
	}
	return &Refusal{fmt.Sprintf("%s %s", address, reason)}
}

// Resolve returns the host's addresses that may be dialled, or a *Refusal if there are none.
func (p *Policy) Resolve(ctx context.Context, host string, reach Reach) ([]netip.Addr, error) {
	literal, err := netip.ParseAddr(host)
	found := []netip.Addr{literal}
	if err != nil {
		if found, err = p.Resolver.LookupNetIP(ctx, "ip", host); err != nil {
			return nil, err
		}
	}
	var allowed []netip.Addr
	refusal := fmt.Errorf("%s has no address", host)
	for _, address := range found {
		if err := p.check(address, reach); err != nil {
			refusal = err
		} else {
			allowed = append(allowed, address.Unmap())
		}
	}
	if len(allowed) == 0 {
		return nil, refusal
	}
	return allowed, nil
}

// ParseURL checks the form of a URL that is to be called.
func ParseURL(field, text string) (*url.URL, error) {
	if err := fault.Length(field, text, 1, 2000); err != nil {
		return nil, err
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" || strings.Contains(text, " ") {
		return nil, fault.Invalid.New("%s must be an absolute http or https URL without spaces, like https://example.com/run", field)
	}
	if parsed.User != nil {
		return nil, fault.Invalid.New("%s must not hold a user name or password", field)
	}
	return parsed, nil
}

// Origin returns a URL's scheme, host and port, or "" if it is not a URL.
func Origin(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Scheme + "://" + strings.TrimSuffix(strings.ToLower(parsed.Host), map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme])
}

// CheckURL gives early warning, as a URL is saved, that calls to it would be refused.
// A name that does not resolve yet passes: the check that counts is made on dialling.
func (p *Policy) CheckURL(ctx context.Context, field, text string, trusted bool) error {
	parsed, err := ParseURL(field, text)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err = p.Resolve(ctx, parsed.Hostname(), Reach{Trusted: trusted, TLS: parsed.Scheme == "https"})
	if refusal, refused := errors.AsType[*Refusal](err); refused {
		return fault.Invalid.New("%s is not allowed: %v", field, refusal)
	}
	return nil
}

// Offline returns the policy without name look-ups, for checks that must not wait on the network.
func (p *Policy) Offline() *Policy { return &Policy{Allow: p.Allow, Resolver: noResolver{}} }

type noResolver struct{}

func (noResolver) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return nil, errors.ErrUnsupported
}

// IsLoopback reports whether a URL names this machine.
func IsLoopback(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(parsed.Hostname())
	return ip.IsLoopback() || parsed.Hostname() == "localhost"
}
