package server_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/jonboulle/clockwork"

	"patchbay/app/config"
	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
)

func (e *endpoint) notified(t *testing.T) received {
	t.Helper()
	return await(t, e.calls, "a notification arrives")
}

func (r received) state() string { return r.Get("statusUpdate.status.state").String() }

func pushing(text string, config obj) obj {
	return obj{"message": message(text, obj{"contextId": "mine"})["message"], "configuration": obj{"taskPushNotificationConfig": config}}
}

func TestPushConfigsOverEveryBinding(t *testing.T) {
	s := start(t, withGRPC)
	overEach(t, a2aBindings, func(t *testing.T, binding string) {
		slug, _ := s.in(t).addAsker()
		client, hook, task := s.in(t).a2aClient(binding, slug), newEndpoint(t, answeringJSON("{}")), a2a.TaskID(s.in(t).ask(slug))
		list := func() string {
			configs, err := client.ListTaskPushConfigs(t.Context(), &a2a.ListTaskPushConfigRequest{TaskID: task})
			equal(t, err, nil)
			return reply{body: asJSON(configs)}.at("#.id")
		}
		for _, url := range []string{hook.url + "/first", hook.url} {
			_, err := client.CreateTaskPushConfig(t.Context(), &a2a.PushConfig{
				TaskID: task, ID: "urn:a", URL: url, Token: "tok", Auth: &a2a.PushAuthInfo{Scheme: "Basic", Credentials: "sesame"},
			})
			equal(t, err, nil)
		}
		equal(t, list(), `["urn:a"]`)
		config, err := client.GetTaskPushConfig(t.Context(), &a2a.GetTaskPushConfigRequest{TaskID: task, ID: "urn:a"})
		equal(t, err, nil)
		equal(t, asJSON([]any{config.URL, config.Token, config.Auth}), `["`+hook.url+`","",{"scheme":"Basic"}]`)

		told := hook.notified(t)
		equal(t, fmt.Sprint(told.state(), " ", told.header.Get("Authorization"), " ", told.header.Get("A2A-Notification-Token")), asking+" Basic sesame tok")
		for range 2 {
			equal(t, client.DeleteTaskPushConfig(t.Context(), &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: "urn:a"}), nil)
		}
		equal(t, list(), "[]")
	})
}

func TestPushAnswersHaveTheStandardsShapes(t *testing.T) {
	s := start(t)
	slug, _ := s.addAsker()
	task, hook := s.ask(slug), newEndpoint(t, answeringJSON("{}"))
	path := "/a2a/agents/" + slug + "/tasks/" + task + "/pushNotificationConfig"
	s.a2a(slug, "tasks/pushNotificationConfig/list", obj{"id": task}).is(200, "result", "[]")
	id := s.post(path, obj{"url": hook.url}).is(200).at("id")
	s.a2a(slug, "tasks/pushNotificationConfig/list", obj{"id": task}).is(200, "result.0.pushNotificationConfig.id", id)
	s.a2a(slug, "tasks/pushNotificationConfig/get", obj{"id": task}).is(200, "result.pushNotificationConfig.id", id)
	s.a2a(slug, "GetTaskPushNotificationConfig", obj{"id": task, "pushNotificationConfigId": id}).is(200, "result.id", id)
	s.do("DELETE", path+"/"+id, nil).is(200, "@ugly", "{}")
	contains(t, s.a2a(slug, "DeleteTaskPushNotificationConfig", obj{"task_id": task, "id": id}).body, `"result":null`)

	for i := range 50 {
		s.post(path, obj{"id": fmt.Sprint(i), "url": hook.url}).is(200)
	}
	s.post(path, obj{"id": "more", "url": hook.url}).refused(400, "at most 50")
	s.post(path, obj{"id": "0", "url": hook.url, "token": "a\r\nX: y"}).refused(400, "one line")
	s.post(path, obj{"id": "0", "url": hook.url}).is(200)
}

func TestEveryTurnIsPushedUnderTheTasksOwnIds(t *testing.T) {
	s := start(t)
	slug, _ := s.addAsker()
	hook, deleted := newEndpoint(t, answeringJSON("{}")), newEndpoint(t, answeringJSON("{}"))
	task := s.a2a(slug, "SendMessage", pushing("input-required", obj{"url": hook.url, "token": "sesame-sesame"})).at("result.task.id")
	s.a2a(slug, "CreateTaskPushNotificationConfig", obj{"taskId": task, "id": "gone", "url": deleted.url})
	deleted.notified(t)
	s.a2a(slug, "DeleteTaskPushNotificationConfig", obj{"taskId": task, "id": "gone"})
	s.a2a(slug, "SendMessage", message("auth-required", obj{"taskId": task}))
	s.a2a(slug, "CancelTask", obj{"id": task})
	for _, state := range []string{asking, "TASK_STATE_AUTH_REQUIRED", canceled} {
		told := hook.notified(t)
		equal(t, told.Get("statusUpdate.[taskId,contextId,status.state]").Raw, asJSON([]string{task, "mine", state}))
		equal(t, told.header.Get("Authorization"), "Bearer sesame-sesame")
	}
	equal(t, s.Stop(), nil)
	equal(t, len(hook.calls)+len(deleted.calls), 0)
	stored, _ := os.ReadFile(filepath.Join(s.DataDir, "patchbay.db"))
	lacks(t, string(stored), "sesame-sesame")
}

func TestANotificationIsRetriedInOrderAcrossARestart(t *testing.T) {
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeClock)
	slug, _ := s.addAsker()
	var up atomic.Bool
	hook := newEndpoint(t, func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	task := s.a2a(slug, "SendMessage", pushing("input-required", obj{"url": hook.url})).at("result.task.id")
	first := hook.notified(t)
	s.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": task}))
	advance(t, clock, 1, time.Second)
	equal(t, hook.notified(t).state(), asking)
	advance(t, clock, 1, 0)
	equal(t, s.Stop(), nil)

	// The clock comes back a year behind, which must not put the retry off.
	up.Store(true)
	s.restart(withClock(clockwork.NewFakeClockAt(clock.Now().AddDate(-1, 0, 0))))
	again, last := hook.notified(t), hook.notified(t)
	equal(t, again.header.Get("X-OpenLinker-Delivery")+string(again.raw), first.header.Get("X-OpenLinker-Delivery")+string(first.raw))
	equal(t, last.state()+last.header.Get("X-OpenLinker-Event"), completed+"run.completed")
}

func TestAStalledReceiverHoldsUpNoOther(t *testing.T) {
	s := start(t)
	stalled, _, _ := heldEndpoint(t)
	for range 40 {
		s.a2a("echo", "SendMessage", pushing("x", obj{"url": stalled.url})).is(200, "error", "")
	}
	hook := newEndpoint(t, answeringJSON("{}"))
	s.a2a("echo", "SendMessage", pushing("x", obj{"url": hook.url}))
	equal(t, hook.notified(t).state(), completed)
	for range 8 {
		stalled.notified(t)
	}
	equal(t, len(stalled.calls), 0)
}

func TestAMembersReceiverIsHeldToTheEgressPolicy(t *testing.T) {
	network, withFakeNetwork := newFakeNetwork(t)
	clock, withFakeClock := fakeClock()
	s := start(t, withFakeNetwork, withFakeClock)
	member := s.member()
	slug := member.slugOf(obj{"mode_settings": obj{"output": obj{"a2a": obj{"state": "input_required"}}}})
	contains(t, member.a2a(slug, "SendMessage", pushing("x", obj{"url": "http://10.0.0.1"})).at("error.message"), "egress.allow")

	member.a2a(slug, "SendMessage", pushing("x", obj{"url": "https://later.test"})).is(200, "error", "")
	advance(t, clock, 1, 0)
	network.names.Store("later.test", "10.0.0.1 8.8.8.8")
	clock.Advance(time.Second)
	equal(t, await(t, network.dialled, "it is tried again"), "8.8.8.8:443")
}

func TestAReceiverOutlivesALostKeyWithoutItsSecrets(t *testing.T) {
	s := start(t)
	slug, _ := s.addAsker()
	hook := newEndpoint(t, answeringJSON("{}"))
	task := s.a2a(slug, "SendMessage", pushing("input-required", obj{"url": hook.url, "token": "sesame"})).at("result.task.id")
	equal(t, s.Stop(), nil)
	equal(t, os.Remove(filepath.Join(s.DataDir, "patchbay.key")), nil)
	equal(t, server.Migrate(t.Context(), &config.Config{DataDir: s.DataDir, DatabaseURL: s.databaseURL}, true), nil)
	s.restart().a2a(slug, "CancelTask", obj{"id": task})
	told := hook.notified(t)
	for told.state() != canceled {
		told = hook.notified(t)
	}
	equal(t, told.header.Get("Authorization"), "")
}

// givingUp is a log that signals each notification that is given up.
type givingUp chan struct{}

func (g givingUp) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("is given up")) {
		g <- struct{}{}
	}
	return len(line), nil
}

func TestAReaderThatLosesItsRightsIsToldNoMore(t *testing.T) {
	givenUp := make(givingUp, 10)
	s := start(t, allowLoopback, patchbaytest.WithOptions(func(o *server.Options) { o.Log = slog.New(slog.NewTextHandler(givenUp, nil)) }))
	slug := s.slugOf(obj{"visibility": "public", "endpoint_url": newEndpoint(t, asker).url})
	for method, change := range map[string]any{"DELETE": nil, "PATCH": obj{"scopes": []string{"agents:run"}}} {
		member := s.member()
		issued := member.post("/user-tokens", obj{"name": "reader", "scopes": []string{"agents:run", "runs:read"}}).is(201)
		reader, task, hook := s.as(issued.at("plaintext_token")), member.ask(slug), newEndpoint(t, answeringJSON("{}"))
		config := obj{"taskId": task, "url": hook.url, "token": "old"}
		reader.a2a(slug, "CreateTaskPushNotificationConfig", config).is(200, "error", "")
		hook.notified(t)
		following := reader.a2aStream(slug, "SubscribeToTask", obj{"id": task})
		contains(t, following.next()["data"], asking)

		equal(t, member.do(method, "/user-tokens/"+issued.at("id"), change).status/100, 2)
		member.a2a(slug, "SendMessage", message("Oslo", obj{"taskId": task})).is(200, "result.task.status.state", completed)
		contains(t, following.next()["data"], `"error"`)
		await(t, givenUp, "the notification is given up")
		equal(t, len(hook.calls), 0)

		config["token"] = "new"
		member.a2a(slug, "CreateTaskPushNotificationConfig", config).is(200, "error", "")
		told := hook.notified(t)
		equal(t, told.state()+" "+told.header.Get("Authorization"), completed+" Bearer new")
	}
}

func TestAMessageWithARefusedReceiverDoesNotRun(t *testing.T) {
	s := start(t)
	slug, e := s.addAsker()
	task, hook := s.ask(slug), newEndpoint(t, answeringJSON("{}"))
	for i := range 50 {
		s.a2a(slug, "CreateTaskPushNotificationConfig", obj{"taskId": task, "id": fmt.Sprint(i), "url": hook.url}).is(200, "error", "")
	}
	replyWith := func(c caller, id string) reply {
		params := message("Oslo", obj{"taskId": task})
		params["configuration"] = obj{"taskPushNotificationConfig": obj{"id": id, "url": hook.url}}
		return c.a2a(slug, "SendMessage", params)
	}
	contains(t, replyWith(s.caller, "more").at("error.message"), "at most 50")
	contains(t, replyWith(s.caller, "a/b").at("error.message"), "goes in a path")
	contains(t, replyWith(s.tokenWith("agents:run"), "0").at("error.message"), "runs:read")
	contains(t, s.tokenWith("agents:run").a2a(slug, "SendMessage", pushing("x", obj{"url": hook.url})).at("error.message"), "runs:read")
	replyWith(s.caller, "0").is(200, "result.task.status.state", completed)
	equal(t, len(e.calls), 2)
}

func TestAReceiverThatMovesIsToldAgain(t *testing.T) {
	s := start(t)
	task := s.a2a("echo", "SendMessage", message("x", nil)).at("result.task.id")
	stalled, _, _ := heldEndpoint(t)
	for _, hook := range []*endpoint{newEndpoint(t, answeringJSON("{}")), stalled, newEndpoint(t, answeringJSON("{}"))} {
		s.a2a("echo", "CreateTaskPushNotificationConfig", obj{"taskId": task, "id": "a", "url": hook.url})
		equal(t, hook.notified(t).state(), completed)
	}
}
