package server_test

import (
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/store"
	"patchbay/store/postgres"
	"patchbay/store/sqlite"
)

func TestSkillCatalogue(t *testing.T) {
	t.Parallel()
	s := start(t)
	anyone := s.as("")
	anyone.get("/skills?category=nope&sort=nope").is(200, "total", "30", "sort", "order", "items.0.id", "ai/rag", "items.6.sort_order", "2")
	anyone.get("/skills?category=dev&sort=name_desc&size=2").is(200, "total", "5", "items.#.id", `["dev/test-generation","dev/devops-ci"]`)
	anyone.get("/skills?q=KUBERNETES&page=9").is(200, "total", "1", "items", "[]")

	added := obj{"id": "Dev/Porting", "category": "dev", "name": "Porting", "description": "Moves COBOL to new platforms."}
	s.member().post("/admin/skills", added).is(403)
	s.post("/admin/skills", added).is(201, "id", "dev/porting", "sort_order", "6")
	s.post("/admin/skills", added).refused(409, "already")
	s.restart().recommendTask("our cobol is old").is(200, "parsed_skills", `["dev/porting"]`)
}

func TestSkillsOnAgents(t *testing.T) {
	t.Parallel()
	s := start(t)
	anyone := s.as("")
	id := s.addAgent(obj{"slug": "able", "visibility": "public", "skill_ids": []string{"ops/scheduling", " ", "data/sql-query", "ops/scheduling"}})
	own, ids := "/creator/agents/"+id, `["data/sql-query","ops/scheduling"]`
	s.addAgent(obj{"slug": "hidden", "skill_ids": []string{"ops/scheduling"}})
	s.do("PATCH", own, obj{"name": "Able"}).is(200, "skill_ids", ids)
	anyone.get("/agents?skill=ai/rag,ops/scheduling").is(200, "items.#.slug", `["able"]`, "items.0.skills.0.name", "SQL queries")
	anyone.get("/agents?q=calendar").is(200, "items.#.slug", `["able"]`)
	s.get("/creator/agents?skill_ids=ops/scheduling").is(200, "total", "2")
	s.get("/admin/agents?q=able").is(200, "items.0.skills.#.id", ids)
	s.post("/mcp/search_agents", obj{"skill_ids": []string{"data/sql-query"}}).is(200, "items.#.slug", `["able"]`)
	anyone.get("/agents/able/agent-card.json").is(200, "skills.#.id", ids, "skills.0.tags", `["data"]`, "openlinker.skill_ids", ids)

	s.do("PATCH", own, obj{"skill_ids": []string{"ai/rag"}}).is(200, "skill_ids", `["ai/rag"]`)
	s.do("PATCH", own+"/skills", obj{}).refused(422, "skill_ids is required")
	s.do("PATCH", own+"/skills", obj{"skill_ids": []string{"no/such"}}).refused(400, "no skill")
	s.do("PATCH", own+"/skills", obj{"skill_ids": make([]string, 21)}).refused(400, "at most 20")
	s.member().do("PATCH", own+"/skills", obj{"skill_ids": []string{}}).is(404)
	s.do("PATCH", own+"/skills", obj{"skill_ids": []string{}}).is(200, "items", "[]")
	anyone.get("/agents/able/agent-card.json").is(200, "skills.#.id", `["openlinker/able"]`)

	declared := "/creator/agents/" + s.get("/creator/agents/by-slug/echo").at("id")
	s.do("PATCH", declared+"/skills", obj{"skill_ids": []string{"ai/rag"}}).is(200)
	s.restart().get(declared).is(200, "skill_ids", `["ai/rag"]`)
}

func TestSkillProposals(t *testing.T) {
	t.Parallel()
	s := start(t)
	ann, bob := s.member(), s.member()
	propose := func(c caller, id string) reply {
		return c.post("/skills/proposals", obj{"proposed_skill_id": id, "category": "Law", "name": "Wills", "description": "Drafts a will."})
	}
	decide := func(id, verb string, body obj) reply { return s.post("/admin/skill-proposals/"+id+"/"+verb, body) }
	propose(ann, "law wills").refused(400, "proposed_skill_id")
	propose(ann, "ai/rag").is(201, "status", "merged", "matched_skill_id", "ai/rag")

	wills := propose(ann, "law/wills").is(201, "status", "pending", "category", "law").at("id")
	ann.post("/admin/skill-proposals/"+wills+"/accept", nil).is(403)
	decide(wills, "reject", obj{"reason": "Too vague."}).is(200, "status", "rejected", "rejection_reason", "Too vague.")
	decide(wills, "accept", nil).refused(409, "already rejected")
	propose(ann, "law/wills").is(201, "id", wills, "status", "pending", "rejection_reason", "")

	propose(bob, "law/wills").is(201)
	similar := propose(bob, "law/testaments").is(201).at("id")
	s.get("/admin/skill-proposals?status=pending").is(200, "total", "3")
	decide(wills, "accept", nil).is(200, "status", "merged", "matched_skill_id", "law/wills")
	decide(similar, "accept", obj{"skill_id": "law/wills"}).is(200)
	bob.get("/creator/skill-proposals?q=LAW/").is(200, "items.#.matched_skill_id", `["law/wills","law/wills"]`)
	s.get("/skills?category=law").is(200, "items.#.id", `["law/wills"]`)
	trail := s.get("/admin/audit").is(200).body
	for _, action := range []string{"skill.added", "skill_proposal.rejected", "skill_proposal.merged"} {
		contains(t, trail, action)
	}
}

// benchmarked starts a benchmark, and returns it once it has ended.
func (c caller) benchmarked(agent string, request obj) reply {
	c.t.Helper()
	batches := "/creator/agents/" + agent + "/benchmarks"
	return c.with("Prefer", "wait=30").get(batches + "/" + c.post(batches, request).is(202).at("batch_id"))
}

func TestSkillBenchmarks(t *testing.T) {
	t.Parallel()
	judge := thinking(t, func(request gjson.Result) string {
		if score := advisorFacts(request).Get("input.score"); score.Exists() {
			return says(`{"score": ` + score.Raw + `}`)
		}
		return says(`{"score": 75, "reason": "Good enough."}`)
	})
	s := start(t, withAdvisor(judge))
	skills := []string{"data/sql-query", "ai/rag"}
	id := s.addAgent(obj{"slug": "tested", "visibility": "public", "skill_ids": skills})
	batches := "/creator/agents/" + id + "/benchmarks"
	s.post(batches, obj{"skill_id": "dev/code-review"}).refused(400, "does not have")
	s.post(batches, obj{"skill_id": "ai/rag"}).refused(422, "no built-in cases")
	s.post(batches, obj{"skill_id": "ai/rag", "cases": []obj{{"title": "t", "input": obj{}}}}).refused(422, "cases[0].rubric")
	s.member().post(batches, obj{"skill_id": "data/sql-query"}).is(404)

	s.benchmarked(id, obj{"skill_id": "data/sql-query"}).is(200, "status", "verified", "items.#.score", "[75,75,75]", "items.0.judge_reasoning", "Good enough.")
	asked := <-judge.calls
	contains(t, advisorFacts(asked.Result).Get("output").String(), "orders(")
	lacks(t, asked.Get("messages.0.content").String(), "orders(")
	s.get("/runs").is(200, "total", "0")

	scored := func(scores ...int) reply {
		var cases []obj
		for _, score := range scores {
			cases = append(cases, obj{"title": "Mine", "input": obj{"score": score}, "rubric": "Anything."})
		}
		return s.benchmarked(id, obj{"skill_id": "ai/rag", "cases": cases})
	}
	scored(100, 101, 100).is(200, "status", "failed", "average_score", "66", "items.#.status", `["success","failed","success"]`)
	scored(100, 51).is(200, "status", "verified", "pass_count", "1")
	s.as("").get("/agents/tested/skill-scores").is(200, "items.#.[status,custom_cases]", `[["verified",true],["verified",false]]`)
	s.as("").get("/agents/tested").is(200, "verified_skill_count", "1")

	broken := s.addAgent(obj{"slug": "broken", "mode_settings": obj{"fail_first": 9}, "skill_ids": skills})
	s.benchmarked(broken, obj{"skill_id": "data/sql-query"}).is(200, "status", "failed", "average_score", "0")
	s.as("").get("/agents/broken/skill-scores").is(200, "items", "[]")
}

func TestSkillBenchmarkStopsCallingADisabledAgent(t *testing.T) {
	t.Parallel()
	held, release, _ := heldEndpoint(t)
	s := start(t, withAdvisor(thinking(t, func(gjson.Result) string { return says(`{"score": 100}`) })))
	id := s.addAgent(obj{"endpoint_url": held.url, "skill_ids": []string{"dev/code-review"}})
	batches := "/creator/agents/" + id + "/benchmarks"
	batch := s.post(batches, obj{"skill_id": "dev/code-review"}).is(202).at("batch_id")
	<-held.calls
	s.moderateAgent(id, obj{"lifecycle_status": "disabled"}).is(200)
	release()

	ended := s.with("Prefer", "wait=30").get(batches+"/"+batch).is(200, "items.#.status", `["success","failed","failed"]`)
	contains(t, ended.at("items.1.error_message"), "disabled")
	equal(t, len(held.calls), 0)
}

func TestSkillBenchmarkEndsWithItsServer(t *testing.T) {
	t.Parallel()
	held, _, _ := heldEndpoint(t)
	s := start(t, withAdvisor(held))
	own, request := "/creator/agents/"+s.addAgent(obj{"skill_ids": []string{"dev/code-review"}}), obj{"skill_id": "dev/code-review"}
	batch := s.post(own+"/benchmarks", request).is(202).at("batch_id")
	<-held.calls
	s.post(own+"/benchmarks", request).refused(409, "already running")
	s.get(own+"/skill-scores").is(200, "items.0.status", "pending")

	s = s.restart()
	contains(t, s.get(own+"/benchmarks/"+batch).is(200, "status", "failed").at("items.2.error_message"), "server stopped")
	s.get("/benchmark/status").is(200, "reasons", `["llm_not_configured"]`)
	s.post(own+"/benchmarks", request).refused(503, "[llm]")
}

func TestSkillBenchmarkEndsAfterACrash(t *testing.T) {
	t.Parallel()
	s := start(t)
	agent, _ := store.ParseID(s.addAgent(obj{"skill_ids": []string{"ai/rag"}}))
	equal(t, s.Stop(), nil)

	var driver store.Driver
	var err error
	if s.databaseURL == "" {
		driver, err = sqlite.Open(t.Context(), filepath.Join(s.DataDir, "patchbay.db"))
	} else {
		driver, err = postgres.Open(t.Context(), s.databaseURL)
	}
	equal(t, err, nil)
	db := store.New(driver)
	equal(t, db.CreateBenchmark(&store.Benchmark{ID: store.NewID(), AgentID: agent, SkillID: "ai/rag", Status: store.Running, Results: []store.CaseResult{
		{Status: store.Success, Score: new(100)}, {Status: store.CasePending},
	}}), nil)
	equal(t, db.Close(), nil)

	s.restart().get("/creator/agents/"+agent.String()+"/skill-scores").is(200, "items.0.status", "failed", "items.0.average_score", "50")
}
