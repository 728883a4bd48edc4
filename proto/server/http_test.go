package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"patchbay/proto/patchbaytest"
	"patchbay/proto/rest"
	"patchbay/proto/route"
)

func TestHealthAndDiscovery(t *testing.T) {
	s := start(t, patchbaytest.WithEnv(env{"FRONTEND_URL": "https://web.test/"}))
	anyone := s.as("")
	anyone.get("//healthz").is(200, "status", "ok")
	anyone.get("//healthz/db").is(200, "db", "ok")
	anyone.get("//readyz").is(200, "ready", "true")
	equal(t, anyone.do("HEAD", "//readyz", nil).is(200).body, "")
	anyone.get("//.well-known/openlinker.json").is(200, "base_urls.api", s.URL, "base_urls.web", "https://web.test")
	contains(t, anyone.get("//skill/consume-agent").is(200).body, s.URL+"/api/v1/run")
	equal(t, anyone.with("X-Request-Id", "mine").get("/nowhere").is(404).header.Get("X-Request-Id"), "mine")
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	s := start(t)
	run := func(input string) string { return `{"agent_id":"echo","input":` + input + `}` }
	for body, cause := range map[string]string{
		`{"agent_id":`: "ends too soon", `[]`: "must be an object", `{"agent_id":7}`: "agent_id must be a string", `{} {}`: "invalid JSON at byte 3",
		run(`{"a":1,"a":2}`): "duplicate", run("{\"a\":\"\xff\"}"): "UTF-8", run(`"text"`): "input must be an object",
		run(`{"a":` + strings.Repeat("[", 127) + strings.Repeat("]", 127) + `}`): "limit of 128 levels", strings.Repeat("[", 1_000_000): "limit of 128 levels",
		`{"agent_id":"a\u0000","input":{}}`: "NUL", run(`{},"metadata":{"task_id":"mine"}`): "reserved", run(`{},"a2a_context":[]`): "a2a_context must be an object",
	} {
		s.post("/run", body).refused(400, cause).is(400, "error.code", "BAD_REQUEST")
	}
	s.post("/run", "\ufeff"+run(`{"a":`+strings.Repeat("[", 126)+strings.Repeat("]", 126)+`}`)).is(201)
	s.post("/run", nil).refused(422, "agent_id is required")
	s.post("/run", run(`{},"task_callback":{}`)).refused(400, "task_callback: url is required")
	s.with("Content-Type", "text/plain").post("/run", run(`{}`)).refused(400, "application/json")
	equal(t, s.do("PUT", "/runs", nil).is(405, "error.code", "METHOD_NOT_ALLOWED").header.Get("Allow"), "GET, POST")
	s.get("/agents?q=a%00").refused(400, "NUL")
	s.get("/agents?page=99999999999999999999&size=-1").is(200, "items", "[]", "size", "12")
	s.get("/runs?page=2147483647&size=100").is(200, "items", "[]")
	s.get("/auth/google").is(404)
	s.get("/runs").is(200, "total", "1")
}

func TestTheBodyLimit(t *testing.T) {
	s := start(t)
	sized := func(size int) string {
		const start, end = `{"agent_id":"echo","input":{"text":"`, `"}}`
		return start + strings.Repeat("x", size-len(start)-len(end)) + end
	}
	s.post("/run", sized(route.MaxBodyBytes)).is(201, "status", "success")
	s.post("/run", sized(route.MaxBodyBytes+1)).refused(413, "8000000").is(413, "error.code", "PAYLOAD_TOO_LARGE")

	chunked, err := http.NewRequestWithContext(t.Context(), "POST", s.URL+"/api/v1/auth/login", io.MultiReader(strings.NewReader(sized(route.MaxBodyBytes+1))))
	equal(t, err, nil)
	response, err := s.transport.RoundTrip(chunked)
	equal(t, err, nil)
	defer response.Body.Close()
	equal(t, response.StatusCode, 413)
}

var parameter = regexp.MustCompile(`{\w+}`)

func TestEveryRouteChecksItsCredential(t *testing.T) {
	s := start(t)
	powerless := s.tokenWith()
	for _, r := range new(rest.API).Routes() {
		if r.Needs != route.Anyone {
			path := "/" + parameter.ReplaceAllString(r.Path, nobody)
			s.as("").do(r.Method, path, nil).is(401)
			if status := powerless.do(r.Method, path, nil).status; status != 401 && status != 403 {
				t.Errorf("%s %s gave %d to a token without grants", r.Method, r.Path, status)
			}
		}
	}
}

func TestNoRouteFailsOnHostileInput(t *testing.T) {
	s := start(t)
	ids := []string{s.addAgent(nil), s.run("echo", obj{}).at("run_id"), s.post("/user-tokens", obj{"name": "t"}).at("id"), "%00%ff"}
	fields := strings.Fields(`slug name description email password display_name token agent_token agent_id input metadata a2a_context tags
		scopes grants expires_at expires_in_minutes title input_json input_schema output_schema endpoint_url mode_settings timeout_seconds sort_order`)
	queries := strings.Fields(`q slug tags page size limit offset status agent agent_id after_sequence visibility role token`)
	for _, r := range new(rest.API).Routes() {
		if r.Method == "DELETE" {
			continue // it reads nothing but its path, and would empty the other routes
		}
		for _, id := range ids[:1+(len(ids)-1)*min(1, strings.Count(r.Path, "{"))] {
			path := "/" + parameter.ReplaceAllString(r.Path, id)
			try := func(query, body string) {
				if got := s.do(r.Method, path+query, body); got.status >= 500 {
					t.Errorf("%s %s%.60s with %.60s gave %d: %s", r.Method, path, query, body, got.status, got.body)
				}
			}
			for _, value := range []string{`"\u0000"`, `-99999999999999999999`, `null`, `["\u0000",null]`, `{"type":"object","\u0000":1e9999}`, `"9999-12-31T23:59:59-23:59"`} {
				if r.Method == "GET" {
					for _, name := range queries {
						try("?"+name+"="+url.QueryEscape(strings.NewReplacer(`\u0000`, "\x00\xff", `"`, "").Replace(value)), "")
					}
					continue
				}
				for _, name := range fields {
					base := strings.Replace(`"slug":"`+unique()+`","name":"n","connection_mode":"mock","agent_id":"echo","input":{},"title":"t","input_json":{},`, `"`+name+`"`, `"unused"`, 1)
					try("", `{`+base+`"`+name+`":`+value+`}`)
				}
			}
		}
	}
}

func TestALoopbackServerRefusesOtherSites(t *testing.T) {
	s := start(t, patchbaytest.WithConfig("public_url = 'https://Bay.test:443'\nhttp.cors_origins = ['https://app.test']"))
	for _, host := range []string{"localhost:1", "127.0.0.1", "[::1]:1", "bay.test"} {
		s.with("Host", host).get("//healthz").is(200)
	}
	for _, path := range []string{"//healthz", "/me", "//setup", "//nowhere"} {
		s.with("Host", "rebound.test").get(path).refused(403, "public_url")
		s.with("Origin", "http://localhost:1").get(path).refused(403, "http.cors_origins")
		s.with("Origin", "null").get(path).is(403)
	}
	s.with("Origin", "https://bay.test").get("/me").is(200)

	page := s.with("Origin", "https://app.test")
	const asked = "authorization,idempotency-key,last-event-id,prefer,x-openlinker-sdk"
	preflight := page.as("").with("Access-Control-Request-Method", "PATCH").with("Access-Control-Request-Headers", asked).do("OPTIONS", "/me", nil).is(204)
	equal(t, preflight.header.Get("Access-Control-Allow-Origin"), "https://app.test")
	equal(t, preflight.header.Get("Access-Control-Allow-Headers"), asked)
	contains(t, page.get("/me").is(200).header.Get("Access-Control-Expose-Headers"), "X-Request-Id")
}

func TestEveryURLComesFromPublicURL(t *testing.T) {
	// A prefix that is also the start of our own paths is the hard case.
	for _, prefix := range []string{"/x/y", "/api"} {
		for _, strips := range []bool{true, false} {
			proxy := httptest.NewUnstartedServer(nil)
			public := "https://" + proxy.Listener.Addr().String() + prefix
			s := start(t, patchbaytest.WithEnv(env{"API_URL": public + "/"}))
			behind, _ := url.Parse(s.URL)
			forward := httputil.NewSingleHostReverseProxy(behind)
			forward.Transport = s.transport
			if proxy.Config.Handler = forward; strips {
				proxy.Config.Handler = http.StripPrefix(prefix, forward)
			}
			proxy.StartTLS()
			t.Cleanup(proxy.Close)

			outside := s.caller
			outside.base, outside.transport = public, proxy.Client().Transport.(*http.Transport)
			outside.get("//.well-known/openlinker.json").is(200, "base_urls.api", public)
			contains(t, outside.get("//skill/publish-agent").is(200).body, public+"/api/v1/agent-registration")
			contains(t, outside.get("//").is(200).body, `href="`+public+`/skill/`)
			outside.get("/" + strings.TrimPrefix(s.SetUpLink, public)).is(200)
			run := outside.run("echo", obj{}).is(201)
			equal(t, run.header.Get("Location"), public+"/api/v1/runs/"+run.at("run_id"))
			outside.ended(run.at("run_id")).is(200, "status", "success")
		}
	}
}
