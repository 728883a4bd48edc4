package server_test

import (
	"testing"

	"patchbay/proto/patchbaytest"
)

func (c caller) setUserDisabled(user string, disabled bool) reply {
	return c.do("PATCH", "/admin/users/"+user+"/flags", obj{"disabled": disabled})
}

func TestADisabledUsersAgentsAreOutOfServiceUntilTheUserIsBack(t *testing.T) {
	s := start(t)
	owner := s.member()
	user := owner.get("/me").at("id")
	agent, removed := owner.addAgent(obj{"visibility": "public", "slug": "shown"}), owner.addAgent(obj{"visibility": "public"})
	owner.do("DELETE", "/creator/agents/"+removed, nil).is(200)
	s.run(agent, obj{}).is(201, "status", "success")

	s.setUserDisabled(user, true).is(200)
	s.run(agent, obj{}).refused(403, "disabled")
	s.get("/agents").is(200, "total", "0")
	s.get("/agents/shown").is(404)
	s.moderateAgent(agent, obj{"lifecycle_status": "active"}).refused(409, "owner")

	s.setUserDisabled(user, false).is(200)
	s.run(agent, obj{}).is(201, "status", "success")
	s.get("/agents").is(200, "items.#.slug", `["shown"]`)
}

func TestDeletingAUserErasesThemAndFreesTheirEmail(t *testing.T) {
	s := start(t)
	profile := obj{"email": "ada@example.com", "password": password, "display_name": "Lovelace", "is_creator": true}
	user := s.post("/admin/users", profile).is(201).at("id")
	ada := s.as(s.signIn("ada@example.com", password).at("jwt"))
	token, agent := ada.tokenWith("agents:read"), ada.addAgent(obj{"visibility": "public"})
	run := s.run(agent, obj{}).is(201).at("run_id")

	ada.do("DELETE", "/admin/users/"+user, nil).is(403)
	s.do("DELETE", "/admin/users/"+s.get("/me").at("id"), nil).refused(422, "operator")
	s.do("DELETE", "/admin/users/"+user, nil).is(204)
	s.do("DELETE", "/admin/users/"+user, nil).is(404)
	s.setUserDisabled(user, false).is(404)
	s.post("/admin/users/"+user+"/password", obj{"password": password}).is(404)

	ada.get("/me").is(401)
	token.get("/creator/agents").refused(401, "revoked")
	s.signIn("ada@example.com", password).is(401)
	s.run(agent, obj{}).refused(403, "disabled")
	s.get("/runs/" + run).is(200)
	s.get("/admin/summary").is(200, "total_users", "1", "disabled_agents", "1")
	for _, path := range []string{"/admin/users", "/admin/agents", "/admin/audit", "/agents"} {
		shown := s.get(path).is(200).body
		lacks(t, shown, "ada@")
		lacks(t, shown, "Lovelace")
	}
	s.post("/admin/users", profile).is(201)
}

func TestAUserThatTheConfigFileNeedsCannotBeDeleted(t *testing.T) {
	s := start(t, patchbaytest.WithConfig("[users.'ada@example.com']\npassword = '"+password+"'\n"))
	member := s.member().get("/me")
	declared := "/admin/users/" + s.get("/admin/users?q=ada@").at("items.0.id")
	s.do("DELETE", declared, nil).refused(403, "config file")

	s = s.restart(patchbaytest.WithConfig("[tokens.ci]\nvalue = '0123456789abcdef0123456789abcdef'\nscopes = ['runs:read']\nuser = '" + member.at("email") + "'\n"))
	s.do("DELETE", "/admin/users/"+member.at("id"), nil).refused(409, `"ci"`)
	s.do("DELETE", declared, nil).is(204)
}

func TestAUserWithADeclaredTargetCannotBeDeleted(t *testing.T) {
	s := start(t)
	member := s.member().get("/me")
	user := "/admin/users/" + member.at("id")
	s = s.restart(patchbaytest.WithConfig("[delivery_targets.phone]\ntype = 'ntfy'\nurl = '" + newEndpoint(t, echoing).url + "/topic'\nuser = '" + member.at("email") + "'\n"))
	s.do("DELETE", user, nil).refused(409, `"phone"`)
	s.restart().do("DELETE", user, nil).is(204)
}

func TestADeclaredTokenThatLosesARightDoesNotStopAStart(t *testing.T) {
	const runner, admin = "runner-0123456789abcdef0123456789abcdef", "admin-0123456789abcdef0123456789abcdef"
	s := start(t)
	owner := s.member()
	me, agent := owner.get("/me"), owner.addAgent(obj{"slug": "theirs", "visibility": "public"})
	flags := "/admin/users/" + me.at("id") + "/flags"
	s.do("PATCH", flags, obj{"is_admin": true}).is(200)
	config := patchbaytest.WithConfig("[tokens.runner]\nvalue = '" + runner + "'\nscopes = ['runs:read', 'agents:run']\nagents = ['theirs']\n" +
		"[tokens.admin]\nvalue = '" + admin + "'\nscopes = ['admin']\nuser = '" + me.at("email") + "'\n")
	s = s.restart(config)
	s.as(admin).do("PATCH", "/creator/agents/"+agent, obj{"visibility": "private"}).is(200)
	s.do("PATCH", flags, obj{"is_admin": false}).is(200)

	s = s.restart(config)
	s.as(runner).run(agent, obj{}).is(404)
	s.as(admin).get("/admin/users").is(403)
}

func TestDashboardsCountOnlySuccessfulCallsAsReceived(t *testing.T) {
	s := start(t)
	owner := s.member()
	agent, broken := owner.addAgent(nil), owner.addAgent(obj{"mode_settings": obj{"fail_first": 9}})
	owner.run(agent, obj{}).is(201, "status", "success")
	owner.run(broken, obj{}).is(201, "status", "failed")
	owner.get("/dashboard").is(200, "usage.this_month_calls", "2", "creator.this_month_calls_received", "1")
	owner.get("/creator/dashboard").is(200, "summary.this_month_calls_received", "1")
}

func TestAdminListsShowActivity(t *testing.T) {
	s := start(t, patchbaytest.WithConfig(""))
	owner := s.member()
	me := owner.get("/me")
	used, idle := owner.addAgent(obj{"slug": "used", "visibility": "public"}), owner.addAgent(nil)
	owner.do("DELETE", "/creator/agents/"+idle, nil).is(200)
	owner.run(used, obj{}).is(201)
	s.run(used, obj{}).is(201)

	ownRun := s.get("/admin/users?q="+me.at("email")).is(200,
		"items.0.agent_count", "2", "items.0.active_agent_count", "1", "items.0.run_count", "1", "items.0.task_count", "0").at("items.0.last_run_at")
	anyRun := s.get("/admin/agents?lifecycle_status=active&visibility=nonsense&q="+me.at("email")).is(200,
		"total", "1", "items.0.creator.id", me.at("id"), "items.0.total_calls", "2", "items.0.chosen_task_count", "0").at("items.0.last_run_at")
	equal(t, ownRun != "" && anyRun != "" && ownRun != anyRun, true)
	s.get("/admin/agents?lifecycle_status=disabled").is(200, "items.#.id", `["`+idle+`"]`, "items.0.last_run_at", "")
	s.get("/admin/summary").is(200, "total_users", "2", "admin_users", "1", "total_agents", "2", "active_agents", "1")
	owner.get("/creator/dashboard").is(200, "agents.#.lifetime_calls", "[0,2]", "summary.this_month_calls_received", "2", "summary.total_agents", "1")
	lacks(t, s.as("").get("/agents/used").is(200).body, me.at("email"))
}
