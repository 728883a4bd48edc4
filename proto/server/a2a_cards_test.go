package server_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/payload"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
)

func cardOf(slug string) string { return "/a2a/agents/" + slug + "/.well-known/agent-card.json" }

// verifies checks a card's JWS without the library that made it.
func (c caller) verifies(card string) bool {
	key, _ := base64.RawURLEncoding.DecodeString(c.get("//.well-known/jwks.json").is(200).at("keys.0.x"))
	signed := reply{body: card}
	signature, _ := base64.RawURLEncoding.DecodeString(signed.at("signatures.0.signature"))
	canonical := payload.Encode(payload.Open(jsontext.Value(card)).Without("signatures"))
	equal(c.t, canonical.Canonicalize(), nil)
	return ed25519.Verify(key, []byte(signed.at("signatures.0.protected")+"."+base64.RawURLEncoding.EncodeToString(canonical)), signature)
}

func TestTheCardIsStrictSignedAndCacheable(t *testing.T) {
	s := start(t)
	slug, anyone := s.slugOf(obj{"visibility": "public", "endpoint_url": "http://127.0.0.1:1/hidden"}), s.as("")
	own := s.URL + "/api/v1/a2a/agents/" + slug
	card := anyone.get(cardOf(slug)).is(200, "supportedInterfaces.#.url", asJSON([]string{own, own, own}),
		"securitySchemes.openlinker_bearer.@keys", `["httpAuthSecurityScheme"]`)
	lacks(t, card.body, "hidden")
	strict := json.NewDecoder(strings.NewReader(card.body))
	strict.DisallowUnknownFields()
	equal(t, strict.Decode(new(a2a.AgentCard)), nil)

	equal(t, anyone.verifies(card.body), true)
	equal(t, anyone.verifies(strings.Replace(card.body, own, "http://elsewhere.test", 1)), false)
	equal(t, anyone.verifies(s.a2a(slug, "GetExtendedAgentCard", nil).at("result")), true)

	contains(t, card.header.Get("Cache-Control"), "public")
	contains(t, card.header.Get("Last-Modified"), "GMT")
	cached := anyone.with("If-None-Match", card.header.Get("ETag"))
	cached.get(cardOf(slug)).is(304)
	s.do("PATCH", "/creator/agents/"+s.get("/agents/"+slug).at("id"), obj{"name": "Renamed"}).is(200)
	cached.get(cardOf(slug)).is(200, "name", "Renamed")
	equal(t, s.restart().verifies(card.body), true)
}

func TestOlderClientsGetTheHybridCard(t *testing.T) {
	s := start(t, withGRPC)
	slug := s.slugOf(obj{"visibility": "unlisted"})
	for _, card := range []reply{s.as("").with("A2A-Version", "0.3").get(cardOf(slug)), s.as("").get("/agents/" + slug + "/agent-card.json")} {
		card.is(200, "url", s.URL+"/api/v1/a2a/agents/"+slug, "preferredTransport", "JSONRPC", "securitySchemes.openlinker_bearer.type", "http",
			"securityRequirements", "", "openlinker.card_variant", "public", `supportedInterfaces.#(protocolBinding=="GRPC").tenant`, slug)
		equal(t, s.verifies(card.body), true)
	}
	s.post("/creator/agents/"+s.get("/agents/"+slug).at("id")+"/examples", obj{"title": "One", "input_json": obj{"text": "try me"}}).is(201)
	s.as("").get("/agents/"+slug+"/agent-card.extended.json").is(200, "examples.0.title", "One", "skills.0.examples.0", "try me")
	s.a2a(slug, "agent/getAuthenticatedExtendedCard", nil).is(200, "result.protocolVersion", "0.3", "result.skills.0.examples.0", "try me")
	s.with("X-OpenLinker-SDK", "go").a2a(slug, "GetExtendedAgentCard", nil).is(200, "result.name", slug, "result.securityRequirements", "")
}

func TestAPrivateAgentIsAnA2AAgentOnlyToItsOwner(t *testing.T) {
	s := start(t)
	stranger := s.member()
	equal(t, s.get(cardOf("echo")).is(200, "name", "Echo").header.Get("Cache-Control"), "no-store")
	s.a2a("echo", "SendMessage", message("hi", nil)).is(200, "result.task.status.state", "TASK_STATE_COMPLETED")
	for _, slug := range []string{"echo", "nobody"} {
		for _, c := range []caller{s.as(""), stranger, s.tokenWith("runs:read")} {
			c.get(cardOf(slug)).refused(404, "there is no agent")
		}
		stranger.a2a(slug, "SendMessage", message("hi", nil)).is(200, "error.code", "-32001")
	}
}

func TestACardIsNotSignedForAnAddressThatTheClientMadeUp(t *testing.T) {
	s := start(t, patchbaytest.WithOptions(func(o *server.Options) { o.Config.Listen = ":0" }))
	equal(t, s.verifies(s.get(cardOf("echo")).body), true)
	s.with("Host", "elsewhere.test").get(cardOf("echo")).is(200, "signatures", "")
}

func TestACardBehindATLSProxyLeadsThroughIt(t *testing.T) {
	proxy := &httputil.ReverseProxy{}
	public := newTLSEndpoint(t, http.StripPrefix("/x/y", proxy))
	s := start(t, patchbaytest.WithEnv(env{"API_URL": public.URL + "/x/y"}))
	inner, _ := url.Parse(s.URL)
	proxy.Transport, proxy.Rewrite = s.transport, func(r *httputil.ProxyRequest) { r.SetURL(inner) }

	outside := caller{t: t, transport: public.Client().Transport.(*http.Transport), base: public.URL + "/x/y", token: s.token}
	for _, path := range []string{cardOf("echo"), "/agents/echo/agent-card.json"} {
		card := outside.get(path).is(200).body
		equal(t, strings.Count(card, "://"), strings.Count(card, `"`+outside.base))
	}
	task, err := outside.a2aClient("JSON-RPC", "echo").SendMessage(t.Context(), saying("through"))
	equal(t, err, nil)
	equal(t, task.(*a2a.Task).Artifacts[0].Parts[0].Text(), "through")
}
