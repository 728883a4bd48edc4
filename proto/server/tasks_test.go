package server_test

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

const noKeywords = "zzqx vvkj"

func (c caller) recommendTask(query string, skills ...string) reply {
	c.t.Helper()
	return c.post("/tasks/recommend", obj{"query": query, "skill_ids": skills}).is(200)
}

// provenAgent adds a public agent with these skills and one success behind it.
func (c caller) provenAgent(slug string, skills ...string) string {
	c.t.Helper()
	id := c.addAgent(obj{"slug": slug, "visibility": "public", "skill_ids": skills})
	c.run(id, obj{}).is(201, "status", "success")
	return id
}

func withAdvisor(model *endpoint) patchbaytest.Option {
	return patchbaytest.WithEnv(env{"LLM_OPENAI_URL": model.url + "/v1", "LLM_OPENAI_API_KEY": "advisor-key"})
}

// advisorFacts is what the server gave its model as data.
func advisorFacts(request gjson.Result) gjson.Result {
	return gjson.Parse(lastMessage(request).Get("content").String())
}

func TestTaskKeywords(t *testing.T) {
	t.Parallel()
	s := start(t)
	for query, want := range map[string]string{
		"write a SQL query": "data/sql-query", "translate this document into French": "content/translation", "review my code": "dev/code-review",
		"Summarise these notes": "content/summarization", "scraping competitors' websites": "ops/web-scraping", "generate unit tests": "dev/test-generation",
		"transcribe my podcast": "media/audio-transcribe", "dev/devops-ci": "dev/devops-ci", noKeywords: "", "what is it about": "",
	} {
		s.recommendTask(query).is(200, "parsed_skills.0", want)
	}
	s.recommendTask("review my code").is(200, "parsed_skills", `["dev/code-review"]`, "next_action.reason_code", "no_public_agent")
	s.recommendTask(noKeywords).is(200, "status", "needs_agent", "recommendations", "[]", "next_action.reason_code", "skill_not_identified")
}

func TestTaskRequestsAreChecked(t *testing.T) {
	t.Parallel()
	s := start(t)
	ask := func(fields obj) reply { return s.post("/tasks/recommend", fields) }
	ask(obj{"query": "  ab   "}).refused(422, "at least 4")
	ask(obj{"query": strings.Repeat("é", 2001)}).refused(422, "at most 2000")
	ask(obj{"query": noKeywords, "skill_ids": []string{"Not An Id"}}).refused(422, "skill_ids")
	ask(obj{"query": noKeywords, "agent_slugs": make([]string, 11)}).refused(422, "at most 10")
	ask(obj{"query": noKeywords, "mcp_tools": []string{"nope"}}).refused(422, "mcp_tools")
	ask(obj{"query": noKeywords, "template_id": "nope"}).refused(400, "no template")
	ask(obj{"query": "in SQL", "template_id": "code-review", "skill_ids": []string{"own/thing"}, "mcp_tools": []string{"get_run", "cancel_run"}}).is(200,
		"parsed_skill_refs.#.category", `["dev","","data"]`, "mcp_tools", `["create_task","run_agent","get_run","cancel_run"]`)
	s.get("/tasks/nope").is(404)
	s.tokenWith("tasks:read").post("/tasks/recommend", obj{"query": noKeywords}).refused(403, "tasks:create")
}

func TestTaskRecommendations(t *testing.T) {
	t.Parallel()
	s := start(t)
	maker, asker, both := s.member(), s.member(), []string{"ops/scheduling", "ai/rag"}
	full := maker.provenAgent("full", both...)
	maker.provenAgent("half", "ai/rag")
	maker.addAgent(obj{"slug": "untried", "visibility": "public", "skill_ids": both})
	maker.run(maker.addAgent(obj{"slug": "secret", "skill_ids": both}), obj{}).is(201)
	maker.run(maker.addAgent(obj{"slug": "reserved", "visibility": "public", "tags": []string{"Test"}, "skill_ids": both}), obj{}).is(201)

	const slugs = "recommendations.#.agent.slug"
	task := asker.recommendTask(noKeywords, both...).is(200, slugs, `["full","half"]`, "recommendations.#.match_score", "[1,0.5]",
		"recommendations.0.matched_skills.#.id", asJSON(both)).at("task_id")
	asker.post("/tasks/recommend", obj{"query": noKeywords, "skill_ids": both, "agent_slugs": []string{"secret", "nobody", "untried", "half"}}).
		is(200, slugs, `["untried","half","full"]`)

	asker.addAgent(obj{"slug": "own", "skill_ids": both})
	asker.recommendTask(noKeywords, both...).is(200, slugs, `["full","own","half"]`)
	asker.tokenWith("tasks:create").post("/mcp/create_task", obj{"query": noKeywords, "skill_ids": both}).is(200, slugs, `["full","half"]`)
	asker.tokenWith("tasks:create", "agents:read").tool("create_task", obj{"query": "keep my calendar"}).
		is(200, "result.structuredContent."+slugs, `["full","own"]`)

	maker.do("PATCH", "/creator/agents/"+full, obj{"visibility": "private"}).is(200)
	asker.get("/tasks/"+task).is(200, slugs, `["half"]`)
	asker.post("/tasks/"+task+"/choose", obj{"agent_id": full}).is(400)
}

func TestTaskIsCompletedByItsRuns(t *testing.T) {
	t.Parallel()
	s := start(t)
	user := s.member()
	broken, working := user.addAgent(obj{"mode_settings": obj{"fail_first": 9}}), user.addAgent(obj{"skill_ids": []string{"ai/rag"}})
	id := user.recommendTask("zzqx \n vvkj", "ai/rag").is(200, "status", "open").at("task_id")
	task := "/tasks/" + id
	plain := func(c caller, agent string) reply {
		return c.post("/run", obj{"agent_id": agent, "input": obj{"n": 1}, "metadata": obj{"task_id": id}})
	}
	user.post(task+"/run", obj{"agent_id": working}).refused(409, "choose it first")
	s.get(task).is(404)
	plain(s.caller, "echo").refused(404, "no such task")

	user.post(task+"/choose", obj{"agent_id": broken}).is(204)
	plain(user, working).is(409)
	plain(user, broken).is(201, "status", "failed")
	user.get(task).is(200, "status", "matched", "completion_run_id", "")

	user.post(task+"/choose", obj{"agent_id": working}).is(204)
	request := obj{"agent_id": working, "idempotency_key": "once"}
	user.tokenWith("tasks:run").post(task+"/run", request).refused(403, "agents:run")
	run := user.post(task+"/run", request).is(201).at("run.run_id")
	user.ended(run)
	user.post(task+"/run", request).is(200, "run.run_id", run, "status", "completed")
	user.get(task).is(200, "status", "completed", "completion_run_id", run, "completion_summary", noKeywords)
	later := plain(user, working).is(201).at("run_id")
	user.get("/tasks/me?status=completed&q=AI/RAG").is(200, "total", "1", "items.0.completion_run_id", later, "items.0.completion_summary", `{"n":1}`)

	s.recommendTask(noKeywords)
	user.get("/tasks/me?status=needs_agent").is(200, "total", "0")
	user.get("/admin/tasks").is(403)
	s.get("/admin/tasks").is(200, "items.#.status", `["needs_agent","completed"]`)
	s.get("/admin/tasks?q=member").is(200, "total", "1", "items.0.chosen_agent.id", working, "items.0.recommended_agent_count", "1")
}

func TestTaskMatchingByModel(t *testing.T) {
	t.Parallel()
	model := replying(t, says("```json\n"+`{"skills": ["made/up", "ai/rag", "ai/rag"]}`+"\n```"), says("I cannot tell."), says(`{"skills": []}`))
	s := start(t, withAdvisor(model))
	s.recommendTask("write a SQL query").is(200, "parsed_skills", `["ai/rag"]`)
	asked := <-model.calls
	equal(t, asked.header.Get("Authorization"), "Bearer advisor-key")
	equal(t, advisorFacts(asked.Result).Get("[request,catalogue.#]").Raw, `["write a SQL query",30]`)
	for range 2 {
		s.recommendTask("write a SQL query").is(200, "parsed_skills", `["data/sql-query"]`)
	}
}
