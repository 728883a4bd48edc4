package server_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
)

// fakeNetwork resolves names from a table, and connects every dial to one endpoint of the test's.
type fakeNetwork struct {
	names   sync.Map
	dialled chan string
	to      *endpoint
}

func newFakeNetwork(t *testing.T) (*fakeNetwork, patchbaytest.Option) {
	n := &fakeNetwork{dialled: make(chan string, 100), to: newEndpoint(t, echoing)}
	return n, patchbaytest.WithOptions(func(o *server.Options) { o.Resolver, o.Dial = n, n.dial })
}

func (n *fakeNetwork) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	listed, found := n.names.Load(host)
	if !found {
		return nil, &net.DNSError{Name: host, IsNotFound: true}
	}
	var addresses []netip.Addr
	for address := range strings.FieldsSeq(listed.(string)) {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	return addresses, nil
}

func (n *fakeNetwork) dial(ctx context.Context, network, address string) (net.Conn, error) {
	n.dialled <- address
	if strings.HasSuffix(address, ":443") {
		return nil, errors.New("no TLS here")
	}
	return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(n.to.url, "http://"))
}

func TestWhoMaySaveWhichAddress(t *testing.T) {
	network, withFakeNetwork := newFakeNetwork(t)
	network.names.Store("public.test", "8.8.8.8")
	network.names.Store("lan.test", "192.168.1.5")
	s := start(t, withFakeNetwork, patchbaytest.WithConfig("egress.allow = ['10.1.0.0/16', '169.254.0.0/16']"))
	member, adminsNarrowToken := s.member(), s.tokenWith("agents:create")
	const anyone, admin, none = "anyone", "admin", "none"
	for url, who := range map[string]string{
		"https://public.test": anyone, "https://not-yet.test": anyone, "http://10.1.2.3": anyone, "https://[2606:4700::1]": anyone,
		"http://lan.test": admin, "https://10.2.0.1": admin, "http://127.0.0.1:1": admin, "https://[::1]": admin,
		"https://[::ffff:127.0.0.1]": admin, "https://100.64.0.1": admin, "https://[fd00::1]": admin,
		"http://public.test": none, "http://169.254.1.1": none, "https://[fe80::1%25eth0]": none, "https://[::ffff:169.254.1.1]": none,
		"https://0.0.0.0": none, "https://[::]": none, "https://224.0.0.1": none, "https://[64:ff9b::7f00:1]": none, "https://[2002:7f00:1::]": none,
	} {
		for c, allowed := range map[*caller]bool{&s.caller: who != none, &member: who == anyone, &adminsNarrowToken: who == anyone} {
			if saved := c.post("/creator/agents", obj{"slug": unique(), "endpoint_url": url}); (saved.status == 201) != allowed || !allowed && saved.status != 422 {
				t.Errorf("%s is for %s, but gave %d: %s", url, who, saved.status, saved.body)
			}
		}
	}
	equal(t, len(network.dialled), 0)
}

func TestTheCheckIsOnTheAddressDialled(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.test:3128")
	network, withFakeNetwork := newFakeNetwork(t)
	s := start(t, withFakeNetwork)
	member := s.member()
	secure, plain := member.addAgent(obj{"endpoint_url": "https://agent.test"}), member.addAgent(obj{"endpoint_url": "http://agent.test"})
	contains(t, member.run(secure, obj{}).is(201, "error_code", "ENDPOINT_UNREACHABLE").at("error_message"), "host name does not exist")

	// The admin's connection to the same host stays open, and must not serve the member.
	network.names.Store("agent.test", "192.168.1.5")
	s.run(s.addAgent(obj{"endpoint_url": "http://agent.test"}), obj{}).is(201, "status", "success")
	equal(t, <-network.dialled, "192.168.1.5:80")
	for _, agent := range []string{secure, plain} {
		contains(t, member.run(agent, obj{}).is(201, "error_code", "ENDPOINT_NOT_ALLOWED").at("error_message"), "egress.allow")
	}

	network.names.Store("agent.test", "127.0.0.1 8.8.8.8")
	member.run(secure, obj{}).is(201, "error_code", "ENDPOINT_UNREACHABLE")
	equal(t, <-network.dialled, "8.8.8.8:443")
	equal(t, len(network.dialled), 0)
}

func TestTheOperatorCanAdmitARangeAndWithdrawIt(t *testing.T) {
	s := start(t)
	member, e := s.member(), newEndpoint(t, echoing)
	member.post("/creator/agents", obj{"slug": "a", "endpoint_url": e.url}).refused(422, "egress.allow")
	s = s.restart(allowLoopback)
	id := s.as(member.token).addAgent(obj{"endpoint_url": e.url})
	s.as(member.token).run(id, obj{}).is(201, "status", "success")
	s.restart().as(member.token).run(id, obj{}).refused(403, "egress.allow")
}

func TestANarrowTokenCannotBorrowAnAdminsTrust(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	id, narrow := s.addAgent(obj{"endpoint_url": e.url}), s.tokenWith("agents:create")
	narrow.do("PATCH", "/creator/agents/"+id, obj{"endpoint_url": e.url + "/elsewhere"}).refused(422, "egress.allow")
	narrow.do("PATCH", "/creator/agents/"+id, obj{"endpoint_url": e.url, "name": "Renamed"}).is(200)
	s.run(id, obj{}).is(201, "status", "success")
}
