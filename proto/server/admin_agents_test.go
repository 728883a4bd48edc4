package server_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"patchbay/proto/patchbaytest"
)

func (c caller) moderateAgent(agent string, change obj) reply {
	return c.do("PATCH", "/admin/agents/"+agent+"/moderation", change)
}

// askOwner requests a creator approval, and returns its path.
func (c caller) askOwner(agent, action string) string {
	c.t.Helper()
	return "/creator/approvals/" + c.post("/creator/approvals", obj{"agent_id": agent, "action": action}).is(201, "status", "pending").at("id")
}

func TestAnOwnerCannotUndoAModerationHold(t *testing.T) {
	s := start(t)
	owner := s.member()
	agent := owner.addAgent(obj{"visibility": "public"})
	show := func(visibility string) reply {
		return owner.do("PATCH", "/creator/agents/"+agent, obj{"visibility": visibility})
	}
	owner.moderateAgent(agent, obj{"visibility": "private"}).is(403)
	s.moderateAgent(agent, obj{"visibility": "hidden"}).refused(422, "visibility")
	s.moderateAgent(agent, obj{"visibility": "unlisted"}).is(200, "moderation_hold", "unlisted")
	s.get("/agents").is(200, "total", "0")

	show("public").is(403, "error.code", "MODERATION_HOLD")
	show("private").is(200)
	show("unlisted").is(200, "moderation_hold", "unlisted")
	approval := owner.askOwner(agent, "set_visibility_public")
	owner.post(approval+"/confirm", nil).is(403, "error.code", "MODERATION_HOLD")
	owner.get(approval).is(200, "status", "pending")

	s.moderateAgent(agent, obj{"hold": false}).is(200, "visibility", "unlisted", "moderation_hold", "")
	owner.post(approval+"/confirm", nil).is(200)
	s.get("/agents").is(200, "total", "1")

	s.moderateAgent(agent, obj{"lifecycle_status": "disabled"}).is(200, "status", "disabled")
	owner.run(agent, obj{}).refused(403, "disabled")
	show("public").refused(403, "disabled")
	s.moderateAgent(agent, obj{"lifecycle_status": "active"}).is(200)
	owner.run(agent, obj{}).is(201, "status", "success")
}

func TestCertificationIsAskedForAndDecided(t *testing.T) {
	s := start(t)
	owner := s.member()
	first, second := owner.addAgent(obj{"visibility": "public", "slug": "first"}), owner.addAgent(nil)
	ask := func(by caller, agent string) reply {
		return by.post("/creator/agents/"+agent+"/request-certification", nil)
	}
	s.post("/admin/agents/"+first+"/certify", nil).refused(409, "not pending")
	ask(s.caller, first).is(404)
	ask(owner.tokenWith("agents:create"), first).is(401)
	ask(owner, first).is(200)
	ask(owner, second).is(200)
	ask(owner, first).is(409)
	s.get("/admin/agents/pending").is(200, "items.#.id", `["`+first+`","`+second+`"]`)
	owner.get("/creator/agents?status=review").is(200, "total", "2", "counts.pending", "2")

	s.post("/admin/agents/"+second+"/reject-certification", obj{"reason": "no"}).is(422)
	s.post("/admin/agents/"+second+"/reject-certification", obj{"reason": "Needs examples"}).is(200)
	s.post("/admin/agents/"+first+"/certify", nil).is(200)
	owner.get("/creator/agents?certification_status=rejected").is(200, "items.#.rejection_reason", `["Needs examples"]`)
	equal(t, s.as("").get("/agents/first").is(200, "readiness.certified", "true").at("certified_at") != "", true)
	owner.get("/creator/dashboard").is(200, "agents.#.status", `["rejected","approved"]`)

	s.moderateAgent(first, obj{"certification_status": "rejected"}).refused(422, "rejection_reason")
	s.moderateAgent(second, obj{"certification_status": "unreviewed"}).is(200, "rejection_reason", "", "moderation_hold", "")
}

func TestADeclaredAgentKeepsItsCertificateAndIsModeratedInItsFile(t *testing.T) {
	config := patchbaytest.WithConfig("[agents.fixed]\nconnection_mode = 'mock'\nvisibility = 'public'\n")
	s := start(t, config)
	agent := s.get("/agents/fixed").is(200).at("id")
	s.moderateAgent(agent, obj{"visibility": "private"}).refused(403, "config file")
	s.moderateAgent(agent, obj{"lifecycle_status": "disabled"}).refused(403, "config file")
	s.moderateAgent(agent, obj{"lifecycle_status": "active", "visibility": "public", "certification_status": "certified"}).is(200)
	s = s.restart(config)
	s.get("/agents/fixed").is(200, "certification_status", "certified")
}

func TestTokensAndAgentsAskButOnlyTheOwnerDecides(t *testing.T) {
	s := start(t)
	owner := s.member()
	agent, other := owner.addAgent(nil), owner.addAgent(nil)
	itself := s.as(owner.post("/creator/agent-tokens", obj{"name": "own", "agent_id": agent}).is(201).at("plaintext_token"))
	invited := s.as(owner.post("/creator/agent-tokens", obj{"name": "invitation"}).is(201).at("plaintext_token"))
	token := owner.tokenWith("agents:read", "agents:create")

	approval := itself.askOwner("", "request_certification")
	itself.get(token.askOwner(other, "anything")).is(404)
	itself.get("/creator/approvals").is(401)
	for status, asker := range map[int]caller{401: s.as(""), 403: owner.tokenWith("runs:read"), 404: itself} {
		asker.post("/creator/approvals", obj{"agent_id": other, "action": "x"}).is(status)
	}
	invited.post("/creator/approvals", obj{"agent_id": agent, "action": "x"}).is(404)
	itself.post(approval+"/confirm", nil).is(401)
	token.post(approval+"/confirm", nil).is(401)
	s.post(approval+"/confirm", nil).is(404)

	statuses := make([]int, 6)
	var deciding sync.WaitGroup
	for i := range statuses {
		deciding.Go(func() { statuses[i] = owner.post(approval+"/confirm", obj{"note": "go"}).status })
	}
	deciding.Wait()
	tally := map[int]int{}
	for _, status := range statuses {
		tally[status]++
	}
	equal(t, [2]int{tally[200], tally[409]}, [2]int{1, 5})
	itself.get(approval).is(200, "status", "confirmed", "decision_note", "go")
	owner.get("/creator/agents/"+agent).is(200, "certification_status", "pending")
	s.get("/admin/audit?type=creator_approval.confirmed").is(200, "items.#", "1")
}

func TestCreatorApprovalsHaveLimitsAndExpire(t *testing.T) {
	clock, onClock := fakeClock()
	s := start(t, onClock)
	agent := s.addAgent(nil)
	ask := func(field string, value any) reply {
		return s.post("/creator/approvals", obj{"agent_id": agent, "action": "x", field: value})
	}
	ask("payload", []int{1}).refused(400, "object")
	ask("payload", obj{"text": strings.Repeat("x", 16<<10)}).refused(422, "16384")
	ask("expires_in_minutes", 4).refused(422, "5 to 1440")
	var last string
	for range 100 {
		last = s.askOwner(agent, "set_visibility_public")
	}
	ask("payload", nil).refused(409, "100 pending")

	clock.Advance(time.Hour)
	s.post(last+"/confirm", nil).refused(409, "expired")
	ask("payload", nil).is(201)
	s.get("/creator/approvals?limit=2").is(200, "total", "101", "items.#.status", `["pending","expired"]`)
}
