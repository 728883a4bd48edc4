package server_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"patchbay/proto/patchbaytest"
)

func TestANewAgentExistsOnlyForItsOwner(t *testing.T) {
	s := start(t)
	owner, stranger := s.member(), s.member()
	id := owner.addAgent(obj{"slug": "a"})
	owner.get("/creator/agents/by-slug/a").is(200, "visibility", "private", "name", "a", "tags", "[]")
	owner.run("a", obj{}).is(201)
	for _, other := range []caller{stranger, s.caller} {
		other.run("a", obj{}).is(404)
		other.run(id, obj{}).is(404)
		other.get("/agents/a").is(404)
		other.get("/agents/" + id + "/metrics").is(404)
		other.get("/creator/agents/" + id).is(404)
		other.do("DELETE", "/creator/agents/"+id, nil).is(404)
		other.get("/agents").is(200, "total", "0")
	}

	for visibility, listed := range map[string]string{"unlisted": "0", "public": "1"} {
		owner.do("PATCH", "/creator/agents/"+id+"/visibility", obj{"visibility": visibility}).is(200)
		s.as("").get("/agents").is(200, "total", listed)
		s.as("").get("/agents/a").is(200, "creator.display_name", "Member")
		stranger.run("a", obj{}).is(201)
	}
	owner.do("DELETE", "/creator/agents/"+id, nil).is(200)
	owner.do("DELETE", "/creator/agents/"+id, nil).is(200)
	stranger.run("a", obj{}).refused(403, "disabled")
	s.get("/agents/a").is(404)
	s.get("/agents/check-slug?slug=a").is(200, "available", "false")
	owner.get("/creator/agents?status=disabled").is(200, "items.0.total_calls", "3", "items.0.calls_this_month", "3", "counts.total", "0")
}

func TestOnlyTheOwnerSeesOrSearchesTheEndpoint(t *testing.T) {
	s := start(t)
	id := s.addAgent(obj{"slug": "a", "visibility": "public", "endpoint_url": "http://127.0.0.1:1/run?key=hunter2"})
	stranger := s.member()
	failed := stranger.run(id, obj{}).is(201, "error_code", "ENDPOINT_UNREACHABLE")
	for _, shown := range []reply{stranger.get("/agents/a"), stranger.get("/agents"), failed, stranger.get("/runs/" + failed.at("run_id") + "/events")} {
		lacks(t, shown.body, "hunter2")
		lacks(t, shown.body, "127.0.0.1")
	}
	stranger.get("/agents?q=hunter2").is(200, "total", "0")
	s.get("/creator/agents?q=HUNTER2").is(200, "total", "1")
}

func TestSearchIsLiteralAndInAnyCase(t *testing.T) {
	s := start(t)
	s.addAgent(obj{"slug": "plain", "visibility": "public", "tags": []string{"Internal", "test"}, "description": "100 percent"})
	s.addAgent(obj{"slug": "odd", "visibility": "public", "tags": []string{"testing"}, "name": "Ärger", "description": `100% a_b \`})
	s.addAgent(obj{"slug": "worker", "visibility": "public", "connection_mode": "runtime"})
	s.run("plain", obj{}).is(201)
	for query, slugs := range map[string]string{
		"": `["plain","odd","worker"]`, "q=PLAIN": `["plain"]`, "q=%25": `["odd"]`, "q=_": `["odd"]`, "q=%5C": `["odd"]`, "q=%C3%A4rger": `["odd"]`,
		"q='": `[]`, "tags=TEST": `["plain"]`, "tags=internal,testing": `["plain","odd"]`, "tags=test&q=odd": `[]`,
		"callable_only=yes": `["plain"]`, "callable_only=false&size=1&page=2": `["odd"]`, "skill=anything": `[]`,
	} {
		s.as("").get("/agents?"+query).is(200, "items.#.slug", slugs)
	}
	for query, slugs := range map[string]string{
		"status=online": `["plain"]`, "status=offline&visibility=public": `["worker","odd"]`, "sort_by=name": `["echo","plain","worker","odd"]`,
		"sort_by=lifetime_calls&limit=1": `["plain"]`, "sort_by=calls_this_month&limit=1": `["plain"]`, "status=review": `[]`,
	} {
		s.get("/creator/agents?"+query).is(200, "items.#.slug", slugs, "counts.total", "4", "counts.online", "1")
	}
}

func TestAnUpdateChangesOnlyWhatItNames(t *testing.T) {
	s := start(t)
	path := "/creator/agents/" + s.addAgent(obj{"slug": "a", "description": "Kept.", "tags": []string{"kept"}, "max_attempts": 3})
	s.do("PATCH", path, obj{"name": "New", "slug": "b"}).is(200, "slug", "a", "description", "Kept.", "tags", `["kept"]`, "max_attempts", "3")
	s.do("PATCH", path, obj{"name": "Lost", "visibility": "secret"}).refused(422, "visibility")
	s.do("PATCH", path, obj{"description": "", "tags": []string{}, "max_attempts": 0}).is(200, "name", "New", "description", "", "tags", "[]", "max_attempts", "0")
}

func TestBadAgentsAreRefusedByName(t *testing.T) {
	s := start(t)
	for cause, spec := range map[string]obj{
		"reserved":           {"slug": "check-slug"},
		"is reserved":        {"slug": nobody},
		"lower-case":         {"slug": "Bad"},
		"name is required":   {"name": " "},
		"no comma":           {"tags": []string{"a,b"}},
		"at most 32":         {"tags": make([]string, 33)},
		"timeout_seconds":    {"timeout_seconds": -1},
		"connection_mode":    {"connection_mode": "pigeon"},
		"endpoint_url is":    {"connection_mode": "direct_http"},
		"user name":          {"connection_mode": "direct_http", "endpoint_url": "http://a:b@127.0.0.1/"},
		"control characters": {"connection_mode": "direct_http", "endpoint_url": "http://127.0.0.1/", "endpoint_auth_header": "a\r\nX-Evil: 1"},
		"delay is not":       {"mode_settings": obj{"delay": 1}},
		"output must":        {"mode_settings": obj{"output": 1}},
	} {
		body := obj{"slug": "a", "connection_mode": "mock"}
		maps.Copy(body, spec)
		s.post("/creator/agents", body).refused(422, cause)
	}
	s.post("/creator/agents", obj{"slug": "a", "connection_mode": "mock", "skill_ids": []string{"x"}}).refused(400, "no skill")
}

func TestASecretStaysWithItsOrigin(t *testing.T) {
	s := start(t)
	first, second := newEndpoint(t, echoing), newEndpoint(t, echoing)
	id := s.addAgent(obj{"endpoint_url": first.url, "endpoint_auth_header": "secret"})
	sent := func(e *endpoint, change obj) string {
		lacks(t, s.do("PATCH", "/creator/agents/"+id, change).is(200).body, "secret")
		s.run(id, obj{}).is(201, "status", "success")
		return (<-e.calls).header.Get("X-OpenLinker-Token")
	}
	equal(t, sent(first, obj{"endpoint_url": first.url + "/v2"}), "secret")
	s = s.restart()
	equal(t, sent(first, obj{}), "secret")
	equal(t, sent(second, obj{"endpoint_url": second.url}), "")
	equal(t, sent(first, obj{"endpoint_url": first.url, "endpoint_auth_header": "new"}), "new")
	equal(t, sent(first, obj{"endpoint_auth_header": "newer", "clear_endpoint_auth_header": true}), "")
}

func publish(c caller, agent, input, output string) reply {
	return c.do("PUT", "/creator/agents/"+agent+"/capabilities", `{"input_schema":`+input+`,"output_schema":`+output+`}`)
}

const anyObject = `{"type":"object"}`

func TestInputIsHeldToTheWholeOfJSONSchema(t *testing.T) {
	s := start(t)
	id := s.addAgent(nil)
	publish(s.caller, id, anyObject, anyObject).is(200, "version", "1")
	publish(s.caller, id, `{"type":"object","$defs":{"row":{"type":["object","null"],"required":["id"],"properties":{"id":{"maximum":9007199254740992}}}},
		"properties":{"rows":{"items":{"$ref":"#/$defs/row"}},"name":{"maxLength":3},"mode":{"enum":["a"]},"closed":{"additionalProperties":false},
		"count":{"type":"integer"}}}`, anyObject).is(200, "version", "2")
	run := func(input string) reply { return s.post("/run", `{"agent_id":"`+id+`","input":`+input+`}`) }

	run(`{"rows":[null,{"id":9007199254740992}],"count":2.0}`).is(201)
	for input, want := range map[string][2]string{
		`{"rows":[null,{}]}`:                 {"input.rows[1].id", "missing_required"},
		`{"rows":[{"id":9007199254740993}]}`: {"input.rows[0].id", "constraint_violation"},
		`{"name":"hunter2"}`:                 {"input.name", "constraint_violation"},
		`{"mode":"hunter2","name":"long"}`:   {"input.mode", "enum_mismatch"},
		`{"closed":{"b":1,"a":"hunter2"}}`:   {"input.closed.a", "additional_property"},
		`{"count":"hunter2"}`:                {"input.count", "type_mismatch"},
		`{"count":1e999999999}`:              {"input", "too_complex"},
	} {
		lacks(t, run(input).is(422, "error.code", "RUN_INPUT_SCHEMA_MISMATCH", "error.details.capability_version", "2",
			"error.details.path", want[0], "error.details.reason", want[1]).body, "hunter2")
	}
}

func TestASchemaCannotReachOutOrRunAway(t *testing.T) {
	s := start(t)
	id, outside := s.addAgent(nil), newEndpoint(t, answeringJSON(anyObject))
	for _, ref := range []string{outside.url, "file://" + s.DataDir + "/server.json"} {
		publish(s.caller, id, `{"type":"object","$ref":"`+ref+`"}`, anyObject).refused(422, "must point inside the schema")
	}
	equal(t, len(outside.calls), 0)
	publish(s.caller, id, `{"type":"string"}`, anyObject).refused(422, "root")
	publish(s.caller, id, anyObject, `{"type":"object","properties":{"a":{"pattern":"("}}}`).refused(422, "output_schema")

	var doubling strings.Builder
	for level := range 60 {
		fmt.Fprintf(&doubling, `"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]},`, level, level+1)
	}
	for _, draft := range []string{"", `"$schema":"http://json-schema.org/draft-07/schema#",`} {
		publish(s.caller, id, `{`+draft+`"type":"object","allOf":[{"$ref":"#/$defs/d0"}],"$defs":{`+doubling.String()+`"d60":{}}}`, anyObject).is(200)
		s.run(id, obj{}).refused(422, "steps").is(422, "error.details.reason", "too_complex")
	}
}

func TestADryRunChecksTheFirstExampleAndRecordsNoRun(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	id := s.addAgent(obj{"endpoint_url": e.url})
	path := "/creator/agents/" + id
	s.post(path+"/dry-run", nil).refused(422, "example")
	s.post(path+"/dry-run", obj{"input": obj{"a": 1}}).is(200, "result", "pass", "output.a", "1")
	equal(t, (<-e.calls).Get("a2a.protocol").Exists(), false)

	publish(s.caller, id, `{"type":"object","required":["a"]}`, `{"type":"object","required":["b"]}`).is(200)
	s.post(path+"/examples", obj{"title": "t", "input_json": obj{}}).refused(422, "input_json.a is required")
	s.post(path+"/examples", obj{"title": "good", "input_json": obj{"a": 1, "b": 2}, "sort_order": 2}).is(201)
	bad := s.post(path+"/examples", obj{"title": "bad", "input_json": obj{"a": 1}, "sort_order": 1}).is(201).at("id")
	contains(t, s.post(path+"/health-check", nil).is(200, "result", "fail", "availability.status", "degraded").at("error"), "output.b is required")
	s.get(path+"/onboarding").is(200, "status.dry_run_last_result", "fail", "examples.#.title", `["bad","good"]`)

	s.do("DELETE", path+"/examples/"+bad, nil).is(200)
	s.do("DELETE", path+"/examples/"+bad, nil).is(404)
	s.post(path+"/dry-run", nil).is(200, "result", "pass", "availability.status", "healthy")
	s.get(path+"/onboarding").is(200, "status.dry_run_passed", "true")
	s.get(path+"/runs").is(200, "total", "0")
	for range 99 {
		s.post(path+"/examples", obj{"title": "t", "input_json": obj{"a": 1}}).is(201)
	}
	s.post(path+"/examples", obj{"title": "t", "input_json": obj{"a": 1}}).refused(400, "at most 100")
}

func TestOnlyOutagesCountAgainstAvailability(t *testing.T) {
	s := start(t)
	var status atomic.Int64
	id := s.addAgent(obj{"endpoint_url": newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		answering(int(status.Load()), "application/json", `{"error":{"code":"NO"}}`)(w, r)
	}).url})
	for _, step := range []struct {
		status       int64
		availability string
	}{{200, "unknown"}, {400, "unknown"}, {429, "unknown"}, {500, "degraded"}, {400, "degraded"}, {502, "degraded"}, {503, "unreachable"}} {
		status.Store(step.status)
		s.run(id, obj{}).is(201, "error_code", "NO")
		s.get("/creator/agents/"+id).is(200, "availability.status", step.availability)
	}
}

func TestTheMonitorAlertsAndOnlyWhenAskedTo(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	var status atomic.Int64
	status.Store(500)
	e := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		answering(int(status.Load()), "application/json", `{}`)(w, r)
	})
	id := s.addAgent(obj{"endpoint_url": e.url})
	publish(s.caller, id, anyObject, anyObject).is(200)
	s.post("/creator/agents/"+id+"/examples", obj{"title": "t", "input_json": obj{}}).is(201)
	clock.Advance(24 * time.Hour)

	timers := watchSleeps(clock)
	s = s.restart(withClock(timers), patchbaytest.WithEnv(env{"AVAILABILITY_MONITOR_ENABLED": "true"}))
	<-timers.sleeping
	equal(t, len(e.calls), 0)
	round := func(after time.Duration) reply {
		clock.Advance(after)
		<-timers.sleeping
		return s.get("/creator/availability-alerts")
	}
	round(5*time.Minute).is(200, "unread", "1", "items.0.type", "availability_failed", "items.0.severity", "warning")
	round(5 * time.Minute)
	equal(t, len(e.calls), 1) // it was checked too recently
	round(15 * time.Minute)
	alert := round(15*time.Minute).is(200, "total", "1", "items.0.severity", "critical", "items.0.consecutive_failures", "3").at("items.0.id")

	s.member().post("/creator/availability-alerts/"+alert+"/read", nil).is(404)
	equal(t, s.post("/creator/availability-alerts/"+alert+"/read", nil).is(200).at("read_at") != "", true)
	status.Store(200)
	round(15*time.Minute).is(200, "unread", "1", "items.#.type", `["availability_recovered","availability_failed"]`)
	round(15*time.Minute).is(200, "total", "2")
}

func TestNoAPICallerCanNameAProgram(t *testing.T) {
	s := start(t)
	spec := obj{"slug": "a", "connection_mode": "command", "mode_settings": obj{"command": []string{"sh"}}}
	s.post("/creator/agents", spec).refused(422, "only its config file")
	s.do("PATCH", "/creator/agents/"+s.addAgent(nil), spec).refused(422, "only its config file")
	s.as(s.post("/creator/agent-tokens", obj{"name": "t"}).at("plaintext_token")).post("/agent-registration/agents", spec).refused(422, "only its config file")
}
