package server_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/app/dispatch"
	"patchbay/proto/patchbaytest"
	"patchbay/store/storetest"
)

// auditedActions gives each action as type/via, oldest first.
func (c caller) auditedActions() string {
	c.t.Helper()
	var actions []string
	for _, event := range gjson.Get(c.get("/admin/audit?after=0&actions=true").is(200).body, "items").Array() {
		actions = append(actions, event.Get("type").String()+"/"+event.Get("via").String())
	}
	return strings.Join(actions, " ")
}

func TestTheTrailSaysWhoDidWhatWithWhichToken(t *testing.T) {
	s := start(t, patchbaytest.WithConfig(""))
	_, link, _ := strings.Cut(s.SetUpLink, "token=")
	operator := s.as(s.post("/auth/setup", obj{"token": link, "email": "op@example.com", "password": password}).at("jwt"))
	issued := operator.post("/user-tokens", obj{"name": "deputy", "scopes": []string{"admin", "runs:read"}}).is(201)
	deputy, tokenPath := s.as(issued.at("plaintext_token")), "/user-tokens/"+issued.at("id")
	member := s.member()
	user, agent := member.get("/me").at("id"), member.addAgent(nil)

	member.post("/me/password", obj{"current_password": password, "new_password": password + "2"})
	deputy.post("/admin/users/"+user+"/password", obj{"password": password + "3"}).is(204)
	deputy.moderateAgent(agent, obj{"hold": true}).is(200)
	deputy.setUserDisabled(user, true).is(200)
	deputy.setUserDisabled(operator.get("/me").at("id"), true).is(422)
	deputy.do("DELETE", "/admin/users/"+user, nil).is(204)
	deputy.post("/admin/reload", nil).is(200)
	operator.do("PATCH", tokenPath, obj{"scopes": []string{"runs:read"}}).is(200)
	operator.do("DELETE", tokenPath, nil)

	equal(t, s.auditedActions(), "user.sign_in_set/setup_link token.issued/sign_in user.created/operator_token user.password_changed/sign_in "+
		"user.password_reset/user_token agent.moderated/user_token user.flags_changed/user_token user.deleted/user_token "+
		"config.reload_requested/user_token token.narrowed/sign_in token.revoked/sign_in")
	s.get("/admin/audit?type=user.flags_changed").is(200,
		"items.0.user_id", operator.get("/me").at("id"), "items.0.token_id", issued.at("id"), "items.0.subject_id", user, "items.0.changes", `{"disabled":true}`)
	whole := s.get("/admin/audit").body
	for _, secret := range []string{password, link, "ol_user_", "example.com"} {
		lacks(t, whole, secret)
	}
}

func TestTheTrailFollowsANode(t *testing.T) {
	s := start(t)
	hired := s.hire(s.workerAgent(nil), 1).attach(dispatch.WebSocket)
	hired.nextProcess().attach(dispatch.WebSocket)
	node := "/admin/runtime/nodes/" + hired.client.NodeID.String()
	s.post(node+"/drain", nil).is(200)
	s.post(node+"/activate", nil).is(200)
	s.post(node+"/revoke", obj{"reason": "lost"}).is(200)
	equal(t, s.auditedActions(), "token.issued/operator_token node.bound/agent_token node.drained/operator_token node.activated/operator_token node.revoked/operator_token")
}

func TestTheConfigFileIsAuditedOnlyWhenItChangesSomething(t *testing.T) {
	config := patchbaytest.WithConfig("[users.'ada@example.com']\npassword = '" + password + "'\n[tokens.ci]\nvalue = '0123456789abcdef0123456789abcdef'\nscopes = ['runs:read']\n")
	s := start(t, config).restart(config)
	equal(t, s.auditedActions(), "user.created/config token.issued/config")
	s = s.restart(patchbaytest.WithConfig(""))
	equal(t, s.auditedActions(), "user.created/config token.issued/config user.flags_changed/config token.revoked/config")
}

func TestAnActionThatCannotBeAuditedIsNotTaken(t *testing.T) {
	s := launch(t, "", nil)
	member := s.member()
	user := member.get("/me").at("id")
	storetest.WithoutTable(t, filepath.Join(s.DataDir, "patchbay.db"), "audit_events", func() {
		s.setUserDisabled(user, true).is(503)
		member.post("/user-tokens", obj{"name": "unseen", "scopes": []string{"runs:read"}}).is(503)
		s.post("/admin/reload", nil).is(503)
	})
	member.get("/user-tokens").is(200, "total", "0")
}
