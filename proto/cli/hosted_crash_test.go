package cli_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestAnApprovalSurvivesAKill(t *testing.T) {
	in, kill := installHosted(t, "")
	in.chat("call write once\n").expect(1, "calling\n", "the run still waits")
	before := in.query("@this", "approvals", "list")
	approval, run := in.query("0.id", "approvals", "list"), in.query("0.id", "runs", "list", "--agent", "helper")
	kill()
	_, kill = in.serve(withConfig...)
	if after := in.query("@this", "approvals", "list"); after != before || in.file("written") != "" {
		t.Fatalf("the pending approvals were %s, and are %s; the tool wrote %q", before, after, in.file("written"))
	}

	for range 2 { // neither repeating the answer nor another restart repeats the call
		in.query("", "approvals", "approve", approval)
		in.run("runs", "watch", run).expect(0, "calling\n"+`got {"output":"once"}`+"\n")
		kill()
		_, kill = in.serve(withConfig...)
	}
	if runs := in.query("#.[id,status]", "runs", "list", "--agent", "helper"); runs != `[["`+run+`","success"]]` || in.file("written") != "once" {
		t.Errorf("the runs are %s, and the tool wrote %q", runs, in.file("written"))
	}
	if failures := in.query(`#(status=="failed")#.type`, "audit"); failures != "[]" {
		t.Errorf("the trail has %s", failures)
	}
}

func TestAKillDuringAToolCallFailsEachOpenLifecycleOnce(t *testing.T) {
	var calls atomic.Int64
	called := make(chan struct{}, 10)
	tool := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		calls.Add(1)
		called <- struct{}{}
		<-r.Context().Done()
	}))
	t.Cleanup(tool.Close)
	in, kill := installHosted(t, `
agents.stuck.endpoint_url = "`+tool.URL+`"
agents.waiter = { instruction = "Obey.", tools = ["stuck"] }`)
	run := in.query("run_id", "run", "waiter", "call stuck x", "--detach")
	<-called
	kill()
	_, kill = in.serve(withConfig...)

	const want = `[["run.started"],["llm.call.started"],["llm.call.completed"],["tool.call.started"],` +
		`["tool.call.failed","runtime_interrupted"],["run.failed","runtime_interrupted"]]`
	if got := in.query("#.[type,error_code]", "audit", "--run", run); got != want {
		t.Errorf("the trail is %s, want %s", got, want)
	}
	if watched := in.run("runs", "watch", run); watched.code != 1 {
		t.Errorf("the run did not fail: %+v", watched)
	}
	before := in.query("@this", "audit")
	kill()
	in.serve(withConfig...)
	if after := in.query("@this", "audit"); after != before || calls.Load() != 1 {
		t.Errorf("after %d calls, a second restart changed the trail from %s to %s", calls.Load(), before, after)
	}
}
