package a2a

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/egress"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/upstream"
)

// CodeInvalidCard is the error code of a run whose agent has no usable card.
const CodeInvalidCard = "INVALID_AGENT_CARD"

// cardLifetime is how long a card is relied on, unless a call fails.
const cardLifetime = 5 * time.Minute

// peerAgent is an A2A agent as its card describes it.
type peerAgent struct {
	card     *a2a.AgentCard
	endpoint *a2a.AgentInterface
	dialect  dialect
	// keyHeader is where the card wants an API key, if it does.
	keyHeader string
	client    *a2aclient.Client

	// source is the endpoint_url that led to it.
	source string
	readAt time.Time
}

func badCard(format string, args ...any) error {
	return run.Outage(CodeInvalidCard, format, args...).At(run.HopCard)
}

// cardURLs lists where an agent's card may be, the likeliest first.
func cardURLs(endpoint *url.URL) []*url.URL {
	if strings.HasSuffix(endpoint.Path, ".json") {
		return []*url.URL{endpoint}
	}
	urls := []*url.URL{endpoint.JoinPath(cardPath), endpoint.JoinPath("/.well-known/agent.json")} // the second is from before 0.3
	if strings.Trim(endpoint.Path, "/") != "" {
		root := *endpoint
		root.Path, root.RawPath = cardPath, ""
		urls = append(urls, &root)
	}
	return urls
}

func (c *Connector) readCard(ctx context.Context, target *agent.Target) (*peerAgent, error) {
	endpoint, err := url.Parse(target.EndpointURL)
	if err != nil {
		return nil, err
	}
	for i, address := range cardURLs(endpoint) {
		card, err := c.fetch(ctx, target, address)
		if err != nil {
			return nil, err
		}
		if card == nil {
			continue
		}
		found, err := c.peerOf(ctx, card, address)
		// A host's own card may be that of another of its agents.
		if isHosts := i == 2; !isHosts || err == nil && strings.HasSuffix(strings.TrimRight(found.endpoint.URL, "/"), strings.TrimRight(endpoint.Path, "/")) {
			return found, err
		}
	}
	return nil, badCard("there is no agent card at its endpoint_url, or at %s below it; give the agent's base URL, or its card's", cardPath)
}

// fetch returns nil if there is no card at the address.
func (c *Connector) fetch(ctx context.Context, target *agent.Target, address *url.URL) (payload.Object, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set(a2a.SvcParamVersion, version1.version())
	response, err := upstream.Send(c.Client, target, request, "")
	if err != nil {
		return nil, upstream.BeforeCall(err, target, run.HopCard)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusMethodNotAllowed {
		return nil, nil
	}
	if response.StatusCode >= 300 {
		failure, _ := upstream.Refusal(response)
		return nil, failure.At(run.HopCard)
	}
	body, err := upstream.ReadAll(response.Body, response.ContentLength)
	if err != nil {
		return nil, upstream.BeforeCall(err, target, run.HopCard)
	}
	_, card, err := upstream.Parse(body)
	if err != nil || card == nil {
		return nil, badCard("the agent's card is not a JSON object; is its endpoint_url an A2A agent's?")
	}
	return card, nil
}

func (c *Connector) peerOf(ctx context.Context, fields payload.Object, cardURL *url.URL) (*peerAgent, error) {
	p := &peerAgent{keyHeader: keyHeaderOf(fields.Get("securitySchemes"))}
	// The library refuses a whole card for a fault in one of these, which are of no use here.
	fields = fields.Without("securitySchemes", "securityRequirements", "security", "skills", "signatures", "provider")
	fields = fields.With("preferredTransport", cmp.Or(fields.FirstText("preferredTransport"), string(a2a.TransportProtocolJSONRPC)))
	var err error
	if p.card, err = a2av0.NewAgentCardParser()(payload.Encode(fields)); err != nil {
		return nil, badCard("the agent's card cannot be read: %v", err)
	}
	if p.endpoint, p.dialect = chooseInterface(p.card.SupportedInterfaces); p.endpoint == nil {
		return nil, badCard("the agent's card offers neither JSON-RPC (1.0 or 0.3) nor HTTP+JSON (1.0)")
	}
	if p.endpoint.URL, err = resolve(cardURL, p.endpoint.URL); err != nil {
		return nil, badCard("%v", err)
	}
	p.endpoint.ProtocolVersion = a2a.ProtocolVersion(p.dialect.version())
	client := &http.Client{Transport: upstream.RoundTripper(c.roundTrip)}
	p.client, err = a2aclient.NewFromEndpoints(ctx, []*a2a.AgentInterface{p.endpoint}, a2aclient.WithDefaultsDisabled(),
		a2aclient.WithJSONRPCTransport(client), a2aclient.WithRESTTransport(client), a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{Client: client}))
	return p, err
}

// chooseInterface takes the card's first of the newest version that can be called.
func chooseInterface(offered []*a2a.AgentInterface) (older *a2a.AgentInterface, _ dialect) {
	for _, offer := range offered {
		if offer == nil {
			continue
		}
		offer.ProtocolBinding = a2a.TransportProtocol(strings.ToUpper(string(offer.ProtocolBinding)))
		isRPC, version := offer.ProtocolBinding == a2a.TransportProtocolJSONRPC, cmp.Or(shortVersion(string(offer.ProtocolVersion)), "1.0")
		if strings.HasPrefix(version, "1.") && (isRPC || offer.ProtocolBinding == a2a.TransportProtocolHTTPJSON) {
			return offer, version1
		}
		if strings.HasPrefix(version, "0.") && isRPC {
			older = cmp.Or(older, offer)
		}
	}
	return older, version03
}

// resolve makes a card's URL absolute. Many cards give the address that the agent listens on, as it looks from its own machine.
func resolve(cardURL *url.URL, address string) (string, error) {
	resolved, err := cardURL.Parse(address)
	if err != nil {
		return "", errors.New("the URL in the agent's card cannot be read")
	}
	ip, _ := netip.ParseAddr(resolved.Hostname())
	if meansItself := ip.IsUnspecified() || egress.IsLoopback(resolved.String()); meansItself && (resolved.Port() == cardURL.Port() || !egress.IsLoopback(cardURL.String())) {
		resolved.Scheme, resolved.Host = cardURL.Scheme, cardURL.Host
	}
	_, err = egress.ParseURL("the URL in the agent's card", resolved.String())
	return resolved.String(), err
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func keyHeaderOf(schemes jsontext.Value) string {
	for _, member := range payload.Open(schemes) {
		scheme := payload.Open(member.Value)
		scheme = append(scheme, payload.Open(scheme.Get("apiKeySecurityScheme"))...)
		if name := scheme.FirstText("name"); strings.EqualFold(scheme.FirstText("in", "location"), "header") && headerName.MatchString(name) {
			return name
		}
	}
	return ""
}

// peer returns what the agent's card said, if that was not long ago.
func (c *Connector) peer(ctx context.Context, target *agent.Target) (*peerAgent, error) {
	if kept, ok := c.peers.Load(target.ID); ok {
		if p := kept.(*peerAgent); p.source == target.EndpointURL && c.Clock.Since(p.readAt) < cardLifetime {
			return p, nil
		}
	}
	p, err := c.readCard(ctx, target)
	if err == nil {
		p.source, p.readAt = target.EndpointURL, c.Clock.Now()
		c.peers.Store(target.ID, p)
	}
	return p, err
}

// Describe implements agent.Describer.
func (c *Connector) Describe(ctx context.Context, target *agent.Target) (*agent.Description, error) {
	c.peers.Delete(target.ID)
	p, err := c.readCard(ctx, target)
	if err != nil {
		return nil, upstream.BeforeCall(err, target, run.HopCard)
	}
	summary := fmt.Sprintf("the A2A agent %.80q, by %s %s at %s", p.card.Name, p.endpoint.ProtocolBinding, p.dialect.version(), p.endpoint.URL)
	if egress.Origin(p.endpoint.URL) != egress.Origin(target.EndpointURL) {
		summary += "; that is another origin than its endpoint_url's, so it gets no secret, and must be public or in egress.allow"
	}
	return &agent.Description{Summary: summary, Offers: []agent.Offer{{Name: p.card.Name, Description: p.card.Description}}}, nil
}
