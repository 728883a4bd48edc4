package cli_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"patchbay/proto/client"
	"patchbay/proto/rest"
	"patchbay/store"
	"patchbay/store/storetest"
)

// installation is a data folder, and a Postgres database if the tests have one, for servers that come and go.
type installation struct {
	t                *testing.T
	dir, databaseURL string
	// launcher, if set, is a command that runs its arguments.
	launcher []string
}

func install(t *testing.T) installation {
	return installation{t: t, dir: t.TempDir(), databaseURL: storetest.PostgresURL(t)}
}

func (in installation) command(args ...string) *exec.Cmd {
	program, err := exec.LookPath("patchbay")
	in.check(err)
	args = slices.Concat(in.launcher, []string{program}, args)
	command := exec.CommandContext(in.t.Context(), args[0], args[1:]...)
	command.Dir, command.Env, command.Stderr = in.dir, []string{"DATABASE_URL=" + in.databaseURL, "TMPDIR=" + in.dir, "LOG_LEVEL=warn", "PATH=" + os.Getenv("PATH")}, in.t.Output()
	return command
}

// serve starts a server, and returns a function that kills it as `kill -9` does.
func (in installation) serve(args ...string) (api client.Client, kill func()) {
	ready := filepath.Join(in.t.TempDir(), "ready.json")
	command := in.command(append([]string{"serve", "--listen", "127.0.0.1:0", "--ready-file", ready}, args...)...)
	in.check(command.Start())
	kill = sync.OnceFunc(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	in.t.Cleanup(kill)
	contact, err := awaitFile(ready, "")
	in.check(err)
	return client.Client{URL: gjson.Get(contact, "url").String(), Token: gjson.Get(contact, "admin_token").String()}, kill
}

func (in installation) check(err error) {
	if in.t.Helper(); err != nil {
		in.t.Fatal(err)
	}
}

func TestKillUnderLoadLosesNoRunAndCallsNoAgentTwice(t *testing.T) {
	const kills, callsPerLife, callers = 4, 250, 32
	var calledFor sync.Map
	var calls atomic.Int64
	timeToKill := make(chan struct{}, 100)
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		if _, twice := calledFor.LoadOrStore(gjson.GetBytes(body, "run_id").String(), true); twice {
			t.Errorf("the agent was called twice with %s", body)
		}
		if calls.Add(1)%callsPerLife == 0 {
			timeToKill <- struct{}{}
		}
		fmt.Fprintf(w, `{"output":%s,"events":[{"event_type":"run.message.delta","payload":{}}]}`, gjson.GetBytes(body, "input").Raw)
	}))
	defer agent.Close()

	in := install(t)
	api, kill := in.serve()
	in.check(api.Call(t.Context(), "POST", "/creator/agents", map[string]any{"slug": "a", "endpoint_url": agent.URL, "max_concurrency": 12}, nil))
	var mu sync.Mutex
	acknowledged := map[store.ID]rest.Run{}
	for range kills {
		var load sync.WaitGroup
		for caller := range callers {
			load.Go(func() {
				path := []string{"/run", "/run", "/run", "/runs"}[caller%4]
				for {
					var run rest.Run
					request := rest.RunRequest{Agent: "a", Input: jsontext.Value(`{"id":"` + store.NewID().String() + `"}`)}
					if api.Call(t.Context(), "POST", path, request, &run) != nil {
						return
					}
					mu.Lock()
					acknowledged[run.RunID] = run
					mu.Unlock()
				}
			})
		}
		<-timeToKill
		kill()
		load.Wait()
		for len(timeToKill) > 0 {
			<-timeToKill
		}
		api, kill = in.serve()
	}

	outcomes := map[string]int{}
	for id, told := range acknowledged {
		var run rest.Run
		in.check(api.With("Prefer", "wait=30").Call(t.Context(), "GET", "/runs/"+id.String(), nil, &run))
		_, called := calledFor.Load(id.String())
		succeeded := run.Status == store.Success && called && bytes.Equal(run.Output, told.Input)
		if !succeeded && (run.ErrorCode != "ENDPOINT_RESULT_UNKNOWN" || told.Status != store.Running) {
			t.Errorf("a run that was acknowledged as %s is now %+v", told.Status, run)
		}
		outcomes[run.Status]++
	}
	// Runs whose answer was lost with the server must end too.
	for id := range calledFor.Range {
		var run rest.Run
		if in.check(api.With("Prefer", "wait=30").Call(t.Context(), "GET", "/runs/"+id.(string), nil, &run)); run.Status == store.Running {
			t.Errorf("run %s never ended", id)
		}
		if run.ErrorCode != "" {
			outcomes["interrupted"]++
		}
	}
	if t.Logf("%d runs were acknowledged: %v", len(acknowledged), outcomes); outcomes[store.Success] == 0 || outcomes["interrupted"] == 0 {
		t.Error("the kills did not fall among running calls")
	}
}

func TestRunFollowsItsRunThroughARestart(t *testing.T) {
	var calls atomic.Int64
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := calls.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "attempt %d", call)
		if _ = http.NewResponseController(w).Flush(); call == 1 {
			<-r.Context().Done()
		}
	}))
	defer agent.Close()
	in := install(t)
	_, kill := in.serve()
	in.check(in.command("agent", "add", "a", agent.URL, "--attempts", "2", "--retry-delay", "1ms").Run())

	run := in.command("run", "a", "hello")
	output, err := run.StdoutPipe()
	in.check(err)
	in.check(run.Start())
	var printed strings.Builder
	_, err = io.CopyN(&printed, output, int64(len("attempt 1")))
	in.check(err)
	kill()
	_, kill = in.serve()
	defer kill()
	_, _ = io.Copy(&printed, output)
	if err := run.Wait(); err != nil || printed.String() != "attempt 1\nattempt 2\n" {
		t.Errorf("it printed %q, and ended with %v", &printed, err)
	}
}

func TestAKilledEphemeralServerLeavesNothing(t *testing.T) {
	in := install(t)
	api, kill := in.serve("--ephemeral")
	large := rest.RunRequest{Agent: "echo", Input: jsontext.Value(`{"text":"` + strings.Repeat("x", 7_000_000) + `"}`)}
	in.check(api.Call(t.Context(), "POST", "/run", large, nil)) // more than its cache holds
	kill()
	if left, err := os.ReadDir(in.dir); err != nil || len(left) > 0 {
		t.Errorf("it left %v: %v", left, err)
	}
}

func TestAnAnswerThatTheDiskCannotHoldFailsItsRun(t *testing.T) {
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/"+r.URL.Path[1:])
		fmt.Fprintf(w, `{"text":"%s"}`, strings.Repeat("x", 4_000_000))
	}))
	defer agent.Close()
	in := installation{t: t, dir: t.TempDir(), launcher: []string{"sh", "-c", `ulimit -f 3000 && exec "$@"`, "sh"}}
	api, _ := in.serve()
	for _, kind := range []string{"json", "x-ndjson"} { // as the output, and as an event
		in.check(api.Call(t.Context(), "POST", "/creator/agents", map[string]any{"slug": kind, "endpoint_url": agent.URL + "/" + kind}, nil))
		var run rest.Run
		in.check(api.With("Prefer", "wait=30").Call(t.Context(), "POST", "/run", rest.RunRequest{Agent: kind, Input: jsontext.Value("{}")}, &run))
		if run.ErrorCode != "RESULT_NOT_STORED" {
			t.Errorf("%s: the run is %s, with %q", kind, run.Status, run.ErrorCode)
		}
	}
	in.check(in.command("run", "echo", "hello").Run())
}
