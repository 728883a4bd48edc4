package server_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"patchbay/app/config"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
	"patchbay/store/storetest"
)

func TestShutdownLetsCallsFinishAndKeepsTheQueue(t *testing.T) {
	s := start(t)
	e, release, _ := heldEndpoint(t)
	id := s.addAgent(obj{"endpoint_url": e.url, "max_concurrency": 1})
	answered := make(chan reply)
	go func() { answered <- s.run(id, obj{}) }()
	executing := s.stream("/runs/" + (<-e.calls).Get("run_id").String() + "/stream")
	queued := s.startRun(id, obj{})
	waiting := s.stream("/runs/" + queued + "/stream")

	closed := make(chan error)
	go func() { closed <- s.Close(t.Context()) }()
	for s.get("//readyz").status == 200 {
		runtime.Gosched()
	}
	s.get("//readyz").is(503, "reasons", `["shutting_down"]`)
	s.run("echo", obj{}).refused(503, "shutting down")
	release()
	(<-answered).is(201, "status", "success")
	executing.until("run.completed")
	contains(t, waiting.until("run.stream.error").Raw, "resume")
	equal(t, <-closed, nil)
	equal(t, len(e.calls), 0)

	s.restart().ended(queued).is(200, "status", "success", "attempt_count", "1")
}

func TestAnInterruptedCallIsRepeatedOnlyIfItsAgentAllows(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	e, release, _ := heldEndpoint(t)
	once, twice := s.startRun(s.addAgent(obj{"endpoint_url": e.url}), obj{}), s.startRun(s.addAgent(obj{"endpoint_url": e.url, "max_attempts": 2}), obj{})
	<-e.calls
	<-e.calls

	// The retry is due in a second, not in a day and a second.
	clock = clockwork.NewFakeClockAt(clock.Now().Add(-24 * time.Hour))
	s = s.restart(withClock(clock))
	release()
	advance(t, clock, 1, time.Second)
	s.get("/runs/"+once).is(200, "status", "failed", "error_code", "ENDPOINT_RESULT_UNKNOWN")
	s.ended(twice).is(200, "status", "success", "attempt_count", "2", "duration_ms", "0")
	equal(t, len(e.calls), 1)
}

func TestRunsOutlastALostDatabaseConnection(t *testing.T) {
	s := start(t)
	if s.databaseURL == "" {
		t.Skip("this needs PATCHBAY_TEST_POSTGRES")
	}
	e, release, _ := heldEndpoint(t)
	id := s.addAgent(obj{"endpoint_url": e.url})
	answered := make(chan reply)
	go func() { answered <- s.run(id, obj{"a": 1}) }()
	<-e.calls
	storetest.Disconnect(t, s.databaseURL)
	release()
	(<-answered).is(201, "output.a", "1")
}

func TestTheDataFolderIsPrivateAndHasOneServer(t *testing.T) {
	s := launch(t, "", nil)
	_, err := patchbaytest.TryStart(t, patchbaytest.WithDataDir(s.DataDir))
	contains(t, err.Error(), "another Patchbay is using")
	contact, err := server.ReadContact(s.DataDir)
	equal(t, err, nil)
	equal(t, contact, s.Contact)

	files, _ := filepath.Glob(filepath.Join(s.DataDir, "*"))
	for _, file := range append(files, s.DataDir) {
		info, err := os.Stat(file)
		equal(t, err, nil)
		if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", file, info.Mode())
		}
	}
	s.restart().as(contact.AdminToken).get("/me").is(401)
}

func TestADatabaseNeedsItsOwnKey(t *testing.T) {
	s := start(t)
	e := newEndpoint(t, echoing)
	id := s.addAgent(obj{"endpoint_url": e.url, "endpoint_auth_header": "secret"})
	keyFile := filepath.Join(s.DataDir, "patchbay.key")
	key, _ := os.ReadFile(keyFile)
	equal(t, os.Remove(keyFile), nil)
	contains(t, s.failToRestart(), "put its key back")
	contains(t, s.failToRestart(patchbaytest.WithEnv(env{"PATCHBAY_SECRET_KEY": strings.Repeat("x", 32)})), "another secret key")
	s = s.restart(patchbaytest.WithEnv(env{"PATCHBAY_SECRET_KEY": string(key)}))
	s.run(id, obj{}).is(201)
	equal(t, (<-e.calls).header.Get("X-OpenLinker-Token"), "secret")

	equal(t, s.Stop(), nil)
	settings := config.Default()
	settings.DataDir, settings.DatabaseURL = s.DataDir, s.databaseURL
	equal(t, server.Migrate(t.Context(), settings, true), nil)
	s.restart().run(id, obj{}).is(201, "status", "success")
	equal(t, (<-e.calls).header.Get("X-OpenLinker-Token"), "")
}

const (
	chosenToken = "a-chosen-token-of-thirty-two-characters"
	declared    = `
[users."Ada@example.com"]
password = { env = "ADA" }
creator = true

[tokens.ci]
value = "` + chosenToken + `"
scopes = ["agents:run", "runs:read"]
agents = ["greet"]

[agents.greet]
input_schema = { type = "object", required = ["text"] }
example = '{"text": "hi"}'
mock.output = { id = 9007199254740993 }

[agents.other]
endpoint_url = "http://127.0.0.1:1"
endpoint_auth_header = "secret"
`
)

func declaring(text, password string) []patchbaytest.Option {
	return []patchbaytest.Option{patchbaytest.WithConfig(text), patchbaytest.WithEnv(env{"ADA": password})}
}

func TestTheConfigFileOwnsWhatItDeclares(t *testing.T) {
	s := start(t, declaring(declared, password)...)
	run := s.as(chosenToken).run("greet", obj{"text": ""}).is(201, "output.id", "9007199254740993").at("run_id")
	s.as(chosenToken).run("greet", obj{}).is(422)
	s.as(chosenToken).run("other", obj{}).is(403)
	s.run("echo", obj{}).is(404)
	ada := s.as(s.signIn("ada@example.com", password).is(200).at("jwt"))

	agent, token := s.get("/creator/agents/by-slug/greet").is(200, "declared", "true"), s.get("/user-tokens").is(200, "items.0.prefix", "a-ch")
	s.post("/creator/agents/"+agent.at("id")+"/dry-run", nil).is(200, "result", "pass")
	for _, refused := range []reply{
		s.do("PATCH", "/creator/agents/"+agent.at("id"), obj{"name": "x"}), s.do("DELETE", "/creator/agents/"+agent.at("id"), nil),
		publish(s.caller, agent.at("id"), anyObject, anyObject), s.do("DELETE", "/user-tokens/"+token.at("items.0.id"), nil),
		ada.do("PATCH", "/me", obj{"display_name": "xx"}), s.do("PATCH", "/admin/users/"+ada.get("/me").at("id")+"/flags", obj{"is_admin": true}),
	} {
		refused.refused(403, "config file")
	}

	s = s.restart(patchbaytest.WithConfig(""))
	s.as(chosenToken).get("/runs").refused(401, "revoked")
	s.signIn("ada@example.com", password).is(401)
	s.run("greet", obj{}).refused(403, "disabled")
	s.get("/runs/" + run).is(200)

	s = s.restart(declaring(strings.Replace(declared, `["text"]`, `[]`, 1), "another-password")...)
	s.as(chosenToken).run("greet", obj{}).is(201, "agent_id", agent.at("id"))
	s.get("/creator/agents/by-slug/greet").is(200, "capability.version", "2")
	s.signIn("ada@example.com", "another-password").is(200)
	s.as(ada.token).get("/me").is(401)

	s = s.restart(declaring(strings.Replace(declared, chosenToken, chosenToken+"-2", 1), password)...)
	s.as(chosenToken).get("/runs").is(401)
	s.as(chosenToken + "-2").get("/runs").is(200)
}

func TestARestartAndAnIdleServerWriteNothing(t *testing.T) {
	s := launch(t, "", declaring(declared, password)).restart(declaring(declared, password)...)
	s.get("/creator/agents").is(200, "total", "2")
	s.get("//readyz").is(200)
	log, err := os.Stat(filepath.Join(s.DataDir, "patchbay.db-wal"))
	equal(t, err, nil)
	equal(t, log.Size(), 0)
}

func TestTheConfigFileTakesOverNothingOfAnothers(t *testing.T) {
	s := start(t, patchbaytest.WithConfig(""))
	member := s.member()
	member.addAgent(obj{"slug": "echo", "mode_settings": obj{"output": obj{"mine": true}}})
	own, email := s.addAgent(obj{"slug": "own"}), member.get("/me").at("email")
	contains(t, s.failToRestart(patchbaytest.WithConfig("[agents.echo.mock]")), "another user's agent")
	contains(t, s.failToRestart(patchbaytest.WithConfig("[users.'"+email+"']\npassword = 'long-enough'")), "made outside the config file")
	s = s.restart()
	s.as(member.token).run("echo", obj{}).is(201, "output.mine", "true")
	contains(t, s.failToRestart(patchbaytest.WithConfig("[agents.own.mock]")), "patchbay agent rm own")
	s = s.restart()
	s.do("DELETE", "/creator/agents/"+own, nil).is(200)
	s.restart(patchbaytest.WithConfig("[agents.own.mock]")).get("/creator/agents/"+own).is(200, "declared", "true")
}
