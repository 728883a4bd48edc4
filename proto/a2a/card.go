package a2a

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	stdjson "encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/access"
	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/store"
)

const (
	cardPath     = "/.well-known/agent-card.json"
	keysPath     = "/.well-known/jwks.json"
	bearerScheme = "openlinker_bearer"
)

var (
	cardModes  = []string{"application/json", "text/plain"}
	cardScopes = []string{access.AgentsRun, access.RunsRead}
)

// site is where a client found the server.
type site struct {
	baseURL string
	// known is false if the client could have made the address up. A card with such an address is not signed.
	known bool
}

func siteOf(c *route.Call) site { return site{c.BaseURL(), c.KnowsBaseURL()} }

// cardSkills lists an agent's skills or, as a card needs one, the agent itself. The first has the examples.
func cardSkills(d *agent.Detail, extended bool) (skills []a2a.AgentSkill) {
	for _, skill := range d.Skills {
		skills = append(skills, a2a.AgentSkill{ID: skill.ID, Name: skill.Name, Description: skill.Description, Tags: []string{skill.Category}})
	}
	if skills == nil {
		skills = []a2a.AgentSkill{{ID: "openlinker/" + d.Slug, Name: d.Name, Description: cmp.Or(d.Description, d.Name), Tags: d.Tags}}
	}
	first := &skills[0]
	if len(first.Tags) == 0 {
		first.Tags = []string{"general"}
	}
	for i := 0; extended && i < len(d.Examples); i++ {
		text, isPlain := run.PlainText(d.Examples[i].Input)
		if !isPlain || text == "" {
			text = string(payload.Encode(d.Examples[i].Input))
		}
		first.Examples = append(first.Examples, text)
	}
	return skills
}

// standardCard is unsigned. It has no empty member, as verifiers disagree on whether those are signed.
func (s *Server) standardCard(at site, d *agent.Detail, extended bool) *a2a.AgentCard {
	address, description := at.baseURL+agentsPath+"/"+d.Slug, cmp.Or(d.Description, d.Name)
	card := &a2a.AgentCard{
		Name: d.Name, Description: description, Version: "v1", Provider: &a2a.AgentProvider{Org: d.OwnerName, URL: at.baseURL},
		Capabilities:      a2a.AgentCapabilities{Streaming: true, PushNotifications: true, ExtendedAgentCard: true},
		DefaultInputModes: cardModes, DefaultOutputModes: cardModes, Skills: cardSkills(d, extended),
		SecuritySchemes:      a2a.NamedSecuritySchemes{bearerScheme: a2a.HTTPAuthSecurityScheme{Scheme: "Bearer", Description: "A User Token, or a sign-in's JWT."}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{bearerScheme: cardScopes}},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface(address, a2a.TransportProtocolJSONRPC), a2a.NewAgentInterface(address, a2a.TransportProtocolHTTPJSON),
			{URL: address, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2av0.Version},
		},
	}
	if s.GRPCAddress != nil {
		card.SupportedInterfaces = append(card.SupportedInterfaces, &a2a.AgentInterface{
			URL: s.GRPCAddress(at.baseURL), ProtocolBinding: a2a.TransportProtocolGRPC, ProtocolVersion: a2a.Version, Tenant: d.Slug,
		})
	}
	return card
}

// encodeCard uses the library's own encoder, whose omitempty leaves out more than ours.
func encodeCard(card *a2a.AgentCard) (payload.Object, error) {
	encoded, err := stdjson.Marshal(card)
	return payload.Open(encoded), err
}

// hybridCard is read by clients of version 0.3, and by OpenLinker's SDKs.
func (s *Server) hybridCard(ctx context.Context, at site, d *agent.Detail, extended bool) (payload.Object, error) {
	standard := s.standardCard(at, d, extended)
	encoded, err := a2av0.NewStaticAgentCardProducer(standard).(a2asrv.AgentCardJSONProducer).CardJSON(ctx)
	if err != nil {
		return nil, err
	}
	type object = map[string]any
	card := payload.Open(encoded).Without("securityRequirements") // OpenLinker's Go SDK cannot decode its standard form
	card = card.With("capabilities", payload.Open(card.Get("capabilities")).With("push_notifications", true).With("delegation", d.CallableBy != agent.CallableByNone)).
		With("additionalInterfaces", []object{{"url": card.Get("url"), "transport": a2a.TransportProtocolJSONRPC}}).
		With("protocolVersions", []string{version03.version(), version1.version()}).
		With("default_input_modes", cardModes).With("default_output_modes", cardModes).
		With("authentication", object{"schemes": []string{"Bearer"}, "scopes": cardScopes})

	shown, own, variant := rest.PublicDetailView(d), at.baseURL+agentsPath+"/"+d.Slug, "public"
	if extended {
		card, variant = card.With("capability", shown.Capability).With("examples", shown.Examples), "extended"
	}
	facts := object{
		"agent_id": d.ID, "slug": d.Slug, "card_variant": variant, "connection_mode": d.Mode,
		"availability_status": d.Availability, "availability": shown.Availability, "readiness": shown.Readiness,
		"certification_status": shown.CertificationStatus, "verified_skill_count": d.VerifiedSkills, "skill_ids": shown.SkillIDs,
		"capability_declared": d.Capability != nil, "example_count": len(d.Examples),
		"runtime":             object{"adapter": "patchbay", "connection_mode": d.Mode, "online_signal": d.Availability, "task_lifecycle": "runs"},
		"invocation_endpoint": own, "stream_endpoint": own + "/message:stream",
		"task_lookup_endpoint": own + "/tasks/{task_id}", "task_subscribe_endpoint": own + "/tasks/{task_id}:subscribe",
		"run_lookup_endpoint":    at.baseURL + rest.Prefix + "/runs/{run_id}",
		"extended_card_endpoint": at.baseURL + rest.Prefix + "/agents/" + d.Slug + "/agent-card.extended.json",
	}
	if d.ToolName != "" {
		facts["mcp_tool_name"] = d.ToolName
	}
	return card.With("openlinker", facts), nil
}

func digest(content []byte) string {
	hash := sha256.Sum256(content)
	return base64.RawURLEncoding.EncodeToString(hash[:])
}

// publicKey returns the key of cards as a JWK, whose id is its RFC 7638 thumbprint.
func (s *Server) publicKey() map[string]string {
	key := map[string]string{"crv": "Ed25519", "kty": "OKP", "x": base64.RawURLEncoding.EncodeToString(s.CardKey.Public().(ed25519.PublicKey))}
	key["kid"], key["alg"], key["use"] = digest(payload.Encode(key)), "EdDSA", "sig"
	return key
}

func (s *Server) serveKeys(c *route.Call) error {
	c.AllowCaching()
	return c.JSON(http.StatusOK, map[string]any{"keys": []any{s.publicKey()}})
}

func (s *Server) signatures(ctx context.Context, at site, card payload.Object) ([]a2a.AgentCardSignature, error) {
	signer, err := a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: s.CardKey, KeyID: s.publicKey()["kid"], JWKSURL: at.baseURL + keysPath})
	if err != nil || !at.known {
		return nil, err
	}
	signature, err := signer.Sign(ctx, stdjson.RawMessage(payload.Encode(card)))
	if err != nil {
		return nil, err
	}
	return []a2a.AgentCardSignature{*signature}, nil
}

// GetExtendedAgentCard implements a2asrv.RequestHandler.
func (s *Server) GetExtendedAgentCard(ctx context.Context, request *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return serve(ctx, request.Tenant, access.AgentsRead, func(x *exchange) (*a2a.AgentCard, error) {
		detail, err := s.Agents.Detail(ctx, x.caller, x.slug)
		if err != nil {
			return nil, err
		}
		card := s.standardCard(x.site, detail, true)
		if x.fromSDK {
			card.SecurityRequirements = nil // as in the hybrid
		}
		if x.dialect == version03 { // the library makes another document of it, which a signature would not fit
			card.SupportedInterfaces = slices.DeleteFunc(card.SupportedInterfaces, func(i *a2a.AgentInterface) bool { return i.ProtocolVersion != a2av0.Version })
			return card, nil
		}
		encoded, err := encodeCard(card)
		if err == nil {
			card.Signatures, err = s.signatures(ctx, x.site, encoded)
		}
		return card, err
	})
}

// cardDetail finds the agent whose card is asked for. A private one is shown only with its owner's credential.
func (s *Server) cardDetail(c *route.Call) (*agent.Detail, error) {
	detail, err := s.Agents.Detail(c.Context(), nil, c.Param(0))
	if !fault.NotFound.Is(err) || c.Bearer() == "" {
		return detail, err
	}
	caller, err := s.Authenticate(c.Context(), c.Bearer(), c.Source())
	if err != nil {
		return nil, err
	}
	detail, err = s.Agents.Detail(c.Context(), caller, c.Param(0))
	if err == nil && !agent.Chosen(caller, &detail.Agent) && caller.RequireAll(access.AgentsRead) != nil {
		return nil, agent.NotFound(c.Param(0))
	}
	return detail, err
}

type cardForm int

const (
	// byVersion is the standard card, or the hybrid for a client that names version 0.3.
	byVersion cardForm = iota
	hybrid
	extendedHybrid
)

func (s *Server) serveCard(form cardForm) func(*route.Call) error {
	return func(c *route.Call) error {
		detail, err := s.cardDetail(c)
		if err != nil {
			return err
		}
		var card payload.Object
		if form == byVersion && askedVersion(c) != version03.version() {
			card, err = encodeCard(s.standardCard(siteOf(c), detail, false))
		} else {
			card, err = s.hybridCard(c.Context(), siteOf(c), detail, form == extendedHybrid)
		}
		if err != nil {
			return err
		}
		signatures, err := s.signatures(c.Context(), siteOf(c), card)
		if err != nil {
			return err
		}
		if signatures != nil {
			card = card.With("signatures", signatures)
		}
		return s.sendCard(c, &detail.Agent, payload.Encode(card))
	}
}

func (s *Server) sendCard(c *route.Call, of *store.Agent, card jsontext.Value) error {
	if of.Visibility != store.Private {
		c.AllowCaching()
	}
	tag, header := `"`+digest(card)+`"`, c.W.Header()
	header.Set("ETag", tag)
	header.Set("Last-Modified", max(of.UpdatedAt, store.At(s.Started)).Std().Format(http.TimeFormat))
	header.Add("Vary", a2a.SvcParamVersion)
	if strings.Contains(c.R.Header.Get("If-None-Match"), tag) {
		return c.Empty(http.StatusNotModified)
	}
	return c.JSON(http.StatusOK, card)
}
