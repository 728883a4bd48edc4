package server_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"patchbay/proto/patchbaytest"
)

const nobody = "00000000-0000-4000-8000-000000000001"

func TestAGrantCanNameOneAgent(t *testing.T) {
	s := start(t)
	owner, member := s.member(), s.member()
	allowed, other := owner.addAgent(obj{"slug": "allowed", "visibility": "public"}), owner.addAgent(obj{"slug": "other", "visibility": "public"})
	hidden := owner.addAgent(obj{"slug": "hidden"})
	issue := func(permission, id string) reply {
		return member.post("/user-tokens", obj{"name": "t", "grants": []obj{{"permission": permission, "resource_id": id}}})
	}
	for _, bad := range [][2]string{
		{"agents:run", hidden}, {"agents:run", nobody}, {"agents:run", "00000000-0000-0000-0000-000000000000"}, {"agents:run", "allowed"},
		{"agent-tokens:issue", allowed}, {"runs:read", allowed}, {"workflows:run", allowed}, {"admin", ""}, {"session", ""},
	} {
		issue(bad[0], bad[1]).is(422)
	}

	token := s.as(issue("agents:run", allowed).is(201, "grants.0.resource_type", "agent").at("plaintext_token"))
	run := token.run("allowed", obj{}).is(201, "status", "success", "source", "api")
	token.run("other", obj{}).is(403, "error.code", "PERMISSION_DENIED", "error.details.required_resource_id", other)
	equal(t, token.run("hidden", obj{}).is(404).body, strings.Replace(token.run("absent", obj{}).body, "absent", "hidden", 1))
	token.get("/runs/"+run.at("run_id")).is(403, "error.details.required_permission", "runs:read")
	token.post("/user-tokens", obj{"name": "child"}).refused(401, "sign-in")
}

func TestTokensManageAgentsGivenTheGrant(t *testing.T) {
	member := start(t).member()
	reader, writer := member.tokenWith("agents:read"), member.tokenWith("agents:create")
	path := "/creator/agents/" + writer.addAgent(nil)
	writer.do("PATCH", path, obj{"name": "Renamed"}).is(200)
	reader.get(path).is(200, "name", "Renamed")
	reader.get("/creator/agents").is(200, "total", "1")
	writer.get("/creator/agents").is(403, "error.details.required_permission", "agents:read")
	writer.post(path+"/dry-run", obj{"input": obj{}}).is(403, "error.details.required_permission", "agents:run")
	reader.do("DELETE", path, nil).is(403, "error.details.required_permission", "agents:create")
}

func TestATokenOnlyNarrowsAndEnds(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	in := func(d time.Duration) string { return clock.Now().Add(d).Format(time.RFC3339) }
	for _, past := range []string{in(-time.Second), "1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z"} {
		s.post("/user-tokens", obj{"name": "t", "expires_at": past}).refused(422, "future")
	}
	issued := s.post("/user-tokens", obj{"name": "t", "scopes": []string{"runs:read", "agents:run"}, "expires_at": in(2 * time.Hour)}).is(201)
	token, path := s.as(issued.at("plaintext_token")), "/user-tokens/"+issued.at("id")

	s.do("PATCH", path, obj{"name": "no", "scopes": []string{"admin"}}).is(409, "error.details.reason", "TOKEN_PERMISSION_EXPANSION")
	s.do("PATCH", path, obj{"expires_at": in(3 * time.Hour)}).is(409, "error.details.reason", "TOKEN_EXPIRY_EXTENSION")
	token.run("echo", obj{}).is(201)
	used := s.get(path).is(200, "name", "t", "last_used_at", in(0)).at("last_used_at")
	s.do("PATCH", path, obj{"scopes": []string{"runs:read"}, "expires_at": in(time.Hour)}).is(200, "scopes", `["runs:read"]`)
	clock.Advance(4 * time.Minute)
	token.run("echo", obj{}).is(403)
	s.get(path).is(200, "last_used_at", used)

	s.member().do("DELETE", path, nil).is(404)
	clock.Advance(time.Hour)
	token.get("/runs").refused(401, "expired")
	s.get("/user-tokens?status=expired").is(200, "total", "1")
	s.do("DELETE", path, nil).is(204)
	s.do("DELETE", path, nil).is(404)
	s.do("PATCH", path, obj{"name": "again"}).is(409, "error.code", "CONFLICT")
}

func TestTokenListsFilterSortAndPage(t *testing.T) {
	s := start(t)
	for _, spec := range []obj{{"name": "Bé"}, {"name": "c", "expires_at": "2999-01-01T00:00:00Z"}, {"name": "a", "expires_at": "2998-01-01T00:00:00Z"}} {
		s.post("/user-tokens", spec).is(201)
	}
	for query, names := range map[string]string{
		"": `["a","c","Bé"]`, "sort_by=name&sort_dir=asc": `["a","Bé","c"]`, "q=b%C3%89": `["Bé"]`, "status=revoked": `[]`,
		"sort_by=expires_at": `["c","a","Bé"]`, "sort_by=expires_at&sort_dir=asc": `["a","c","Bé"]`, "limit=1&offset=1": `["c"]`,
	} {
		s.get("/user-tokens?"+query).is(200, "items.#.name", names)
	}
	s.get("/user-tokens?limit=2").is(200, "has_more", "true", "total", "3")
	s.get("/user-tokens?limit=x").refused(400, "limit")
	s.get("/user-tokens?status=x").refused(400, "status")
}

func TestIntrospectionNeedsTheInternalToken(t *testing.T) {
	const path, internal = "//internal/user-tokens/introspect", "0123456789abcdef0123456789abcdef"
	s := start(t)
	issued := s.post("/user-tokens", obj{"name": "t", "scopes": []string{"runs:read"}})
	body := obj{"token": issued.at("plaintext_token")}
	s.post(path, body).is(401)

	s = s.restart(patchbaytest.WithEnv(env{"OPENLINKER_INTERNAL_TOKEN": internal}))
	s.with("X-OpenLinker-Internal-Token", "wrong").post(path, body).is(401)
	service := s.with("X-OpenLinker-Internal-Token", internal)
	service.post(path, body).is(200, "active", "true", "token_id", issued.at("id"), "permissions", `["runs:read"]`)
	s.do("DELETE", "/user-tokens/"+issued.at("id"), nil).is(204)
	service.post(path, body).is(200, "active", "false", "token_id", "")
}

func TestAnInvitationRegistersExactlyOneAgent(t *testing.T) {
	s := start(t)
	invitation := s.post("/creator/agent-tokens", obj{"name": "invite", "expires_in_minutes": 0}).is(201, "status", "pending_registration")
	invited := s.as(invitation.at("plaintext_token"))
	invited.get("/runs").is(401)
	invited.post("/agent-registration/agents", obj{"slug": "echo", "connection_mode": "mock"}).is(409)
	// An admin issued it, but its holder is no admin.
	invited.post("/agent-registration/agents", obj{"name": "Local", "endpoint_url": "http://127.0.0.1:1"}).refused(422, "egress.allow")

	replies := make([]reply, 8)
	var racing sync.WaitGroup
	for i := range replies {
		racing.Go(func() {
			replies[i] = invited.post("/agent-registration/agents", obj{"name": "Self Made!", "ability_tags": []string{"x"}, "connection_mode": "mock"})
		})
	}
	racing.Wait()
	won := 0
	for _, r := range replies {
		if r.status != 401 {
			won++
			contains(t, r.is(201, "agent_token.status", "active_runtime", "agent_token.expires_at", "", "agent.tags", `["x"]`).at("agent.slug"), "self-made-")
		}
	}
	equal(t, won, 1)
	s.get("/creator/agents?q=self-made").is(200, "total", "1")
}

func TestRegistrationNeverWidensScopes(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	invite := func() string {
		return s.post("/creator/agent-tokens", obj{"name": "t", "scopes": []string{"agent:pull"}}).is(201).at("plaintext_token")
	}
	made := s.post("/agent-registration/agents", obj{"agent_token": invite(), "connection_mode": "runtime"}).is(201, "agent_token.scopes", `["agent:pull"]`)

	late := invite()
	clock.Advance(31 * time.Minute)
	s.as(late).post("/agent-registration/agents", obj{"connection_mode": "runtime"}).refused(401, "expired")

	s.do("DELETE", "/creator/agents/"+made.at("agent.id"), nil).is(200)
	s.post("/creator/agent-tokens", obj{"name": "t", "agent_id": made.at("agent.id")}).refused(403, "disabled")
}

func TestAgentTokenGrantsCanNameOneAgent(t *testing.T) {
	s := start(t)
	mine, other := s.addAgent(nil), s.addAgent(nil)
	var grants []obj
	for _, verb := range []string{"read", "issue", "revoke"} {
		grants = append(grants, obj{"permission": "agent-tokens:" + verb, "resource_id": mine})
	}
	limited := s.as(s.post("/user-tokens", obj{"name": "t", "grants": grants}).is(201).at("plaintext_token"))
	foreign := s.post("/creator/agent-tokens", obj{"name": "t", "agent_id": other}).is(201).at("id")

	own := limited.post("/creator/agent-tokens", obj{"name": "t", "agent_id": mine}).is(201, "scopes", `["agent:call"]`).at("id")
	limited.post("/creator/agent-tokens", obj{"name": "t", "agent_id": other}).is(403)
	limited.post("/creator/agent-tokens", obj{"name": "t"}).is(403)
	limited.get("/creator/agent-tokens").is(403)
	limited.do("DELETE", "/creator/agent-tokens/"+foreign, nil).is(403)
	limited.do("DELETE", "/creator/agent-tokens/"+own, nil).is(204)
	limited.get("/creator/agent-tokens?sort_by=status&agent_id="+mine).is(200, "items.#.status", `["revoked"]`)
	s.member().get("/creator/agent-tokens?agent_id=" + mine).is(404)
}

func TestNoSecretIsStoredInTheClear(t *testing.T) {
	s := launch(t, "", nil)
	member := s.member()
	s.addAgent(obj{"endpoint_url": "http://127.0.0.1:1", "endpoint_auth_header": "upstream-secret", "endpoint_signing_secret": "signing-secret"})
	secrets := []string{
		password, "upstream-secret", "signing-secret", s.AdminToken, member.tokenWith().token,
		member.post("/creator/agent-tokens", obj{"name": "t"}).is(201).at("plaintext_token"),
	}
	equal(t, s.Stop(), nil)
	files, _ := filepath.Glob(filepath.Join(s.DataDir, "*"))
	equal(t, len(files), 3)
	for _, file := range files {
		content, err := os.ReadFile(file)
		equal(t, err, nil)
		for _, secret := range secrets {
			lacks(t, string(content), secret)
		}
	}
}
