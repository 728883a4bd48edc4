package server_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"patchbay/app/config"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
)

func (c caller) tryDeliveryTarget(url string, fields obj) reply {
	spec := obj{"name": "Hook", "type": "webhook", "url": url, "is_default": true}
	maps.Copy(spec, fields)
	return c.post("/delivery-targets", spec)
}

func (c caller) addDeliveryTarget(url string, fields obj) reply {
	c.t.Helper()
	return c.tryDeliveryTarget(url, fields).is(201)
}

// deliveryOnce returns the list of a run's deliveries once the newest has this value in a field.
func (c caller) deliveryOnce(run, field, want string) reply {
	c.t.Helper()
	path := "/deliveries?kind=all&run_id=" + run
	c.until(path, "items.0."+field, want, func() {})
	return c.get(path)
}

func (r received) deliverySignedWith(t *testing.T, secret string) received {
	t.Helper()
	mac := func(text string) string {
		hash := hmac.New(sha256.New, []byte(secret))
		hash.Write([]byte(text))
		return fmt.Sprintf("sha256=%x", hash.Sum(nil))
	}
	equal(t, r.header.Get("X-OpenLinker-Signature"), mac(string(r.raw)))
	at, signature, _ := strings.Cut(strings.TrimPrefix(r.header.Get("X-Patchbay-Signature"), "t="), ",")
	equal(t, signature, mac(at+"."+string(r.raw)))
	return r
}

// flakyReceiver answers 503 until it is mended.
func flakyReceiver(t *testing.T) (e *endpoint, mend func()) {
	var up atomic.Bool
	return newEndpoint(t, func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}), func() { up.Store(true) }
}

func (c caller) agentThatRefusesForDelivery(message string) string {
	refusal := asJSON(obj{"error": obj{"code": "REFUSED", "message": message}})
	return c.addAgent(obj{"endpoint_url": newEndpoint(c.t, answering(400, "application/json", refusal)).url})
}

func TestADefaultWebhookGetsSignedResultsAndReasons(t *testing.T) {
	s, hook := start(t), newEndpoint(t, answeringJSON("{}"))
	target := s.addDeliveryTarget(hook.url, nil)
	run := s.post("/run", `{"agent_id":"echo","input":{"n":9007199254740993}}`).at("run_id")
	told := hook.notified(t).deliverySignedWith(t, target.at("secret"))
	equal(t, told.Get("[event,agent_slug,input.n,output.n]").Raw, `["run.completed","echo",9007199254740993,9007199254740993]`)
	s.deliveryOnce(run, "status", "success").is(200, "items.0.id", told.header.Get("X-OpenLinker-Delivery"), "items.0.target_id", target.at("id"))

	s.do("PATCH", "/delivery-targets/"+target.at("id"), obj{"event_types": []string{"run.failed"}}).is(200, "secret", "")
	s.get("/runs/"+s.run("echo", obj{}).at("run_id")+"/deliveries").is(200, "items", "[]")
	refuser := s.agentThatRefusesForDelivery("not today")
	s.run(refuser, obj{})
	equal(t, hook.notified(t).Get("[event,error_code,error_message]").Raw, `["run.failed","REFUSED","not today"]`)
	s.get("/deliveries?agent_id="+refuser).is(200, "items.#", "1")
	s.get("/deliveries?offset=1").is(200, "items.#.run_id", asJSON([]string{run}))
	s.get("/deliveries?status=lost").refused(400, "pending")
}

func TestADeliveryBacksOffForHoursAcrossARestartAndIsRetriedByHand(t *testing.T) {
	clock, onClock := fakeClock()
	s := start(t, onClock)
	hook, mend := flakyReceiver(t)
	s.addDeliveryTarget(hook.url, nil)
	run, began := s.run("echo", obj{}).at("run_id"), clock.Now()
	for attempt := 1; attempt <= 10; attempt++ {
		due, err := time.Parse(time.RFC3339, s.deliveryOnce(run, "attempt_count", fmt.Sprint(attempt)).at("items.0.next_retry_at"))
		if equal(t, err, nil); attempt == 5 {
			s = s.restart(onClock)
		}
		advance(t, clock, 1, clock.Until(due))
	}
	id := s.deliveryOnce(run, "status", "failed").is(200, "items.0.attempt_count", "11", "items.0.response_status", "503").at("items.0.id")
	equal(t, clock.Since(began).Round(time.Hour), 23*time.Hour)

	s.member().post("/deliveries/"+id+"/retry", nil).is(404)
	s.post("/deliveries/"+id+"/retry", nil).is(202)
	s.deliveryOnce(run, "attempt_count", "12").is(200, "items.0.status", "failed")
	mend()
	s.post("/deliveries/"+id+"/retry", nil).is(202)
	s.deliveryOnce(run, "status", "success").is(200, "items.0.error_message", "")
	s.post("/deliveries/"+id+"/retry", nil).refused(404, "succeeded")
	for range 13 {
		equal(t, hook.notified(t).header.Get("X-OpenLinker-Delivery"), id)
	}
}

func TestAnUndeliverableRunOrAStalledTargetHoldsBackNoOther(t *testing.T) {
	_, onClock := fakeClock()
	s := start(t, onClock)
	hook := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stalled" {
			<-r.Context().Done()
		} else if r.ContentLength > 1000 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	})
	s.addDeliveryTarget(hook.url+"/stalled", nil)
	for range 12 {
		s.run("echo", obj{})
	}
	s.addDeliveryTarget(hook.url, nil)
	s.deliveryOnce(s.run("echo", obj{"text": strings.Repeat("x", 1000)}).at("run_id"), "response_status", "413")
	s.deliveryOnce(s.run("echo", obj{}).at("run_id"), "status", "success")
}

func TestOneUsersStalledTargetsLeaveConnectionsForOthers(t *testing.T) {
	s, hook := start(t, allowLoopback), newEndpoint(t, answeringJSON("{}"))
	stalled := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	t.Cleanup(stalled.Close)
	member := s.member()
	run := member.run(member.addAgent(nil), obj{}).at("run_id")
	for range 32 {
		member.addDeliveryTarget(stalled.URL, nil)
		for range 8 {
			member.post("/runs/"+run+"/deliver", nil).is(202)
		}
	}
	s.addDeliveryTarget(hook.url, nil)
	s.deliveryOnce(s.run("echo", obj{}).at("run_id"), "status", "success")
	member.get("/deliveries?offset=255").is(200, "items.0.attempt_count", "0") // even the first has not timed out
}

func TestLargeDeliveriesShareRoomAndHoldUpNoSmallOne(t *testing.T) {
	s, hook := start(t), newEndpoint(t, answeringJSON("{}"))
	stalled, release, _ := heldEndpoint(t)
	large := s.run("echo", obj{"text": strings.Repeat("x", 3<<20)}).at("run_id")
	s.addDeliveryTarget(stalled.url, nil)
	for range 4 {
		s.post("/runs/"+large+"/deliver", nil).is(202)
	}
	stalled.notified(t)
	stalled.notified(t)
	s.addDeliveryTarget(hook.url, nil)
	s.deliveryOnce(s.run("echo", obj{}).at("run_id"), "status", "success")
	equal(t, len(stalled.calls), 0)
	release()
	stalled.notified(t)
	stalled.notified(t)
}

func TestATargetIsEditedRotatedAndDeletedWithItsHistoryKept(t *testing.T) {
	_, onClock := fakeClock()
	s := start(t, onClock)
	dead, _ := flakyReceiver(t)
	hook, target := newEndpoint(t, answeringJSON("{}")), s.addDeliveryTarget(dead.url, nil)
	path, run := "/delivery-targets/"+target.at("id"), s.run("echo", obj{}).at("run_id")
	waiting := s.deliveryOnce(run, "attempt_count", "1").at("items.0.id")

	moved := s.do("PATCH", path, obj{"url": hook.url, "name": " New "}).is(200, "name", "New", "is_default", "true").at("secret")
	s.post("/deliveries/"+waiting+"/retry", nil).is(202)
	hook.notified(t).deliverySignedWith(t, moved)
	rotated := s.do("PATCH", path, obj{"rotate_secret": true}).is(200).at("secret")
	equal(t, rotated != moved && moved != target.at("secret"), true)
	s.post("/runs/"+run+"/deliver", nil).is(202)
	hook.notified(t).deliverySignedWith(t, rotated)

	s.post("/delivery-targets/"+run+"/default", nil).is(404)
	s.do("PATCH", path, obj{"type": "slack", "name": "x"}).refused(422, "cannot be changed")
	s.do("PATCH", path, obj{"event_types": []string{}}).refused(422, "at least one")
	s.do("PATCH", path, obj{"url": dead.url}).is(200, "is_default", "true")
	last := s.run("echo", obj{}).at("run_id")
	s.do("DELETE", path, nil).is(200)
	s.get("/runs/"+last+"/deliveries").is(200, "items.0.status", "failed", "items.0.error_message", "its receiver was deleted")
	s.get("/deliveries").is(200, "items.#", "3", "items.2.target_url", hook.url)
	s.get("/delivery-targets").is(200, "items", "[]")
}

func TestSlackAndNtfyGetTextAndKeepTheirURLsSecret(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	equal(t, err, nil)
	defer log.Close()
	clock, onClock := fakeClock()
	s := start(t, onClock, patchbaytest.WithOptions(func(o *server.Options) { o.Log = slog.New(slog.NewTextHandler(log, nil)) }))
	hook := newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/sesame" { // this answer is not HTTP, and repeats the path
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n\r\n", r.URL.Path)
			_ = conn.Close()
		}
	})
	s.addDeliveryTarget(hook.url+"/sesame", obj{"type": "slack"}).is(201, "secret", "", "url", hook.url+"/...")
	s.run("echo", obj{"text": "<!channel> <https://x.test|bank> @here " + strings.Repeat("é", 2000)})
	told := hook.notified(t)
	contains(t, told.Get("text").String(), "&lt;!channel&gt; &lt;https://x.test|bank&gt; @\u200bhere")
	equal(t, len(told.raw) < 2000 && told.Get("mrkdwn").Raw == "false", true)

	s.tryDeliveryTarget(hook.url+"/?auth=x", obj{"type": "ntfy"}).refused(422, "topic")
	ntfy := s.addDeliveryTarget(hook.url+"/sesame", obj{"type": "ntfy", "token": "tk_sesame"}).at("id")
	s.run(s.agentThatRefusesForDelivery("no\r\nClick: https://x.test"), obj{})
	told = hook.notified(t)
	contains(t, string(told.raw), "REFUSED: no")
	equal(t, told.header.Get("Click")+told.header.Get("Priority")+" "+told.header.Get("Authorization"), "high Bearer tk_sesame")

	s.do("PATCH", "/delivery-targets/"+ntfy, obj{"url": hook.url + "/sesame-too"}).is(200)
	run := s.run("echo", obj{}).at("run_id")
	s.until("/runs/"+run+"/deliveries", "items.0.status", "failed", func() { clock.Advance(time.Hour) })
	lacks(t, s.get("/deliveries").body+s.get("/delivery-targets").body+s.tryDeliveryTarget("ftp://x.test/sesame", nil).is(400).body, "sesame")
	equal(t, s.Stop(), nil)
	for _, file := range []string{log.Name(), filepath.Join(s.DataDir, "patchbay.db")} {
		content, _ := os.ReadFile(file)
		equal(t, strings.Contains(string(content), "sesame"), false)
	}
}

func TestWhoMayUseDeliveryTargets(t *testing.T) {
	network, withFakeNetwork := newFakeNetwork(t)
	clock, onClock := fakeClock()
	s := start(t, withFakeNetwork, onClock)
	member := s.member()
	member.tryDeliveryTarget("http://10.0.0.1", nil).refused(400, "egress.allow")
	member.tokenWith("runs:read").get("/delivery-targets").refused(403, "deliveries:manage")
	member.tokenWith("deliveries:manage").tryDeliveryTarget("https://later.test", nil).refused(403, "runs:read")

	issued := member.post("/user-tokens", obj{"name": "hooks", "scopes": []string{"deliveries:manage", "runs:read"}}).is(201)
	target := s.as(issued.at("plaintext_token")).addDeliveryTarget("https://later.test", nil).at("id")
	s.do("PATCH", "/delivery-targets/"+target, obj{"name": "mine"}).is(404)
	s.post("/runs/"+s.run("echo", obj{}).at("run_id")+"/deliver", obj{"target_id": target}).is(404)

	network.names.Store("later.test", "10.0.0.1")
	run := member.run(member.addAgent(nil), obj{}).at("run_id")
	contains(t, member.deliveryOnce(run, "attempt_count", "1").at("items.0.error_message"), "egress.allow")
	s.get("/runs/" + run + "/deliveries").is(404)
	member.do("DELETE", "/user-tokens/"+issued.at("id"), nil)
	advance(t, clock, 1, time.Second)
	contains(t, member.deliveryOnce(run, "status", "failed").at("items.0.error_message"), "set the url again")
	equal(t, len(network.dialled), 0)

	for range 99 {
		member.addDeliveryTarget("https://other.test", nil)
	}
	member.tryDeliveryTarget("https://other.test", nil).refused(400, "at most 100")
}

func TestAWebhookWhoseSecretWasLostIsNotSentUnsigned(t *testing.T) {
	s, hook := start(t), newEndpoint(t, answeringJSON("{}"))
	target := s.addDeliveryTarget(hook.url, nil).at("id")
	equal(t, s.Stop(), nil)
	equal(t, os.Remove(filepath.Join(s.DataDir, "patchbay.key")), nil)
	equal(t, server.Migrate(t.Context(), &config.Config{DataDir: s.DataDir, DatabaseURL: s.databaseURL}, true), nil)
	s = s.restart()
	failed := s.deliveryOnce(s.run("echo", obj{}).at("run_id"), "status", "failed")
	contains(t, failed.at("items.0.error_message"), "rotate")
	secret := s.do("PATCH", "/delivery-targets/"+target, obj{"rotate_secret": true}).is(200).at("secret")
	s.post("/deliveries/"+failed.at("items.0.id")+"/retry", nil).is(202)
	hook.notified(t).deliverySignedWith(t, secret)
}

func TestDeclaredTargetsFollowTheFile(t *testing.T) {
	hook, file := newEndpoint(t, answeringJSON("{}")), filepath.Join(t.TempDir(), "patchbay.toml")
	write := func(targets string) {
		equal(t, os.WriteFile(file, []byte("[agents.echo]\nconnection_mode = 'mock'\n"+targets), 0o600), nil)
	}
	entry := func(name, secret string) string {
		return fmt.Sprintf("[delivery_targets.%s]\ntype = 'webhook'\nurl = '%s'\nsecret = '%s'\nis_default = true\n", name, hook.url, secret)
	}
	first, second := strings.Repeat("1", 32), strings.Repeat("2", 32)
	write(entry("a", first))
	s := start(t, patchbaytest.WithEnv(env{"PATCHBAY_CONFIG": file}))
	id := s.get("/delivery-targets").is(200, "items.0.declared", "true").at("items.0.id")
	s.do("PATCH", "/delivery-targets/"+id, obj{"name": "b"}).refused(403, "config file")
	s.do("DELETE", "/delivery-targets/"+id, nil).refused(403, "config file")
	s.tryDeliveryTarget(hook.url, nil).refused(403, "config file")

	for targets, cause := range map[string]string{entry("a", "short"): "delivery_targets.a: secret", entry("a", first) + entry("b", first): "another default"} {
		write(targets)
		s.post("/admin/reload", nil).refused(422, cause)
	}
	for _, step := range [][2]string{{"a", first}, {"a", second}, {"b", first}, {"a", second}} {
		write(entry(step[0], step[1]))
		s.post("/admin/reload", nil).is(200)
		s.deliveryOnce(s.run("echo", obj{}).at("run_id"), "status", "success")
		hook.notified(t).deliverySignedWith(t, step[1])
	}
	s.get("/delivery-targets").is(200, "items.#.id", asJSON([]string{id}))
}

func TestATransientRunIsDeliveredNowhere(t *testing.T) {
	s := start(t, patchbaytest.WithEnv(likiEnv(writeSolo(t, t.TempDir(), "Talk.", nil, nil), replying(t, says("answer")), nil)))
	hook := newEndpoint(t, answeringJSON("{}"))
	s.addDeliveryTarget(hook.url, nil)
	run := s.run("deployment", obj{"text": "hi"}).is(201).at("run_id")
	s.post("/runs/"+run+"/deliver", nil).refused(400, "kept or sent on")
	s.post("/runs/"+run+"/task-callbacks", obj{"target_url": hook.url}).refused(400, "kept or sent on")
	s.runWithCallback("deployment", obj{"url": hook.url}).refused(400, "kept or sent on")
	s.get("/deliveries?kind=all").is(200, "items", "[]")
}
