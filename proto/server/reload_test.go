package server_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/proto/patchbaytest"
)

func TestAReloadChangesDeploymentsAndModelsButNoRunInProgress(t *testing.T) {
	g := newGate(t)
	model := thinking(t, func(request gjson.Result) string {
		answer, _ := play(t.Context(), lastMessage(request).Get("content").String(), func(string) {})
		return says(request.Get("model").String(), " ", request.Get("messages.0.content").String(), " ", answer)
	})
	dir := t.TempDir()
	file := filepath.Join(dir, "patchbay.toml")
	write := func(top, modelID, instruction, more string) {
		writeSolo(t, dir, instruction, nil, nil)
		equal(t, os.WriteFile(file, []byte(top+"\n[models.default]\nurl = '"+model.url+"'\nmodel = '"+modelID+"'\n[agents.one]\ndeployment = '.'\n"+more), 0o600), nil)
	}
	write("", "small", "Old.", "")
	s := start(t, patchbaytest.WithEnv(env{"PATCHBAY_CONFIG": file}))
	digestOf := func(run string) string { return s.get("/runs/" + run + "/events").at("items.2.payload.digest") }
	during := s.startRun("one", obj{"text": g.url})
	await(t, g.reached, "the model is called")

	write("shutdown_seconds = 3", "large", "New.", "[agents.two]\ndeployment = 'deployment.json'\n")
	s.member().post("/admin/reload", nil).is(403)
	s.post("/admin/reload", nil).is(200, "agents", "2", "need_restart", `["shutdown_seconds"]`)
	g.open()
	s.ended(during).is(200, "output.text", "small Old. done")
	after := s.run("two", obj{"text": "hi"}).is(201, "output.text", "large New. done", "agent_name", "solo").at("run_id")
	equal(t, digestOf(during) != digestOf(after), true)

	write("", "broken", " ", "")
	s.post("/admin/reload", nil).refused(422, "instruction.path: solo.md: it is blank")
	write("", "broken", "Newer.", "[mcp_servers.more]\n"+commandFor("mcp-server"))
	s.post("/admin/reload", nil).refused(422, "only at a restart")
	s.run("two", obj{"text": "hi"}).is(201, "output.text", "large New. done")

	write("", "large", "New.", "")
	s.post("/admin/reload", nil).is(200)
	s.run("two", obj{"text": "hi"}).refused(403, "disabled")
}
