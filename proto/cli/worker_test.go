//go:build unix

package cli_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"patchbay/app/payload"
	"patchbay/proto/client"
	"patchbay/proto/rest"
)

// outpost is a worker behind a proxy on a sub-path. The proxy keeps one address while servers come and go.
type outpost struct {
	installation
	api        client.Client
	killServer func()
	behind     atomic.Pointer[url.URL]
	url, token string
}

// gatedScript notes that it ran, writes a line, and then waits at the gate.
const gatedScript = `echo ran >> ran; echo before; cat gate; touch finished`

func newOutpost(t *testing.T, passesSockets bool) *outpost {
	o := &outpost{installation: install(t)}
	o.check(syscall.Mkfifo(filepath.Join(o.dir, "gate"), 0o600))
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(o.behind.Load()); !passesSockets {
				r.Out.Header.Del("Upgrade")
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	proxy := httptest.NewServer(http.StripPrefix("/x/y", forward))
	t.Cleanup(proxy.Close)
	o.url = proxy.URL + "/x/y"
	o.startServer()

	var added rest.Agent
	var token rest.AgentToken
	o.check(o.api.Call(t.Context(), "POST", "/creator/agents", map[string]any{"slug": "a", "connection_mode": "runtime"}, &added))
	o.check(o.api.Call(t.Context(), "POST", "/creator/agent-tokens", map[string]any{"name": "w", "agent_id": added.ID}, &token))
	o.token = token.Secret
	return o
}

func (o *outpost) startServer() {
	o.api, o.killServer = o.serve()
	address, _ := url.Parse(o.api.URL)
	o.behind.Store(address)
}

func (o *outpost) startWorker() (kill func()) {
	command := o.command("worker", "--url", o.url, "--token", o.token, "--spool", "spool", "--", "sh", "-c", gatedScript)
	command.Env, command.Stderr = append(command.Env, "PATH="+os.Getenv("PATH")), nil
	o.check(command.Start())
	kill = sync.OnceFunc(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	o.t.Cleanup(kill)
	return kill
}

// startRun returns once the script is at the gate, and the gate's open end.
func (o *outpost) startRun() (run *rest.Run, gate *os.File) {
	run = new(rest.Run)
	o.check(o.api.Call(o.t.Context(), "POST", "/runs", rest.RunRequest{Agent: "a", Input: payload.Text("")}, run))
	gate, err := os.OpenFile(filepath.Join(o.dir, "gate"), os.O_WRONLY, 0)
	o.check(err)
	return run, gate
}

func (o *outpost) release(gate *os.File) {
	_, err := gate.WriteString("after\n")
	o.check(err)
	o.check(gate.Close())
}

// expect checks how a run ended, what it streamed, and how often the script has run.
func (o *outpost) expect(run *rest.Run, errorCode, text string, ran int) {
	o.t.Helper()
	var streamed strings.Builder
	o.check(o.api.Stream(o.t.Context(), run.RunID, 0, func(event *rest.Event) error {
		streamed.WriteString(payload.Open(event.Payload).FirstText("text"))
		return nil
	}))
	o.check(o.api.Call(o.t.Context(), "GET", "/runs/"+run.RunID.String(), nil, run))
	log, err := os.ReadFile(filepath.Join(o.dir, "ran"))
	o.check(err)
	if run.ErrorCode != errorCode || errorCode == "" && (streamed.String() != text || payload.Open(run.Output).FirstText("text") != text) ||
		strings.Count(string(log), "ran") != ran {
		o.t.Fatalf("the run is %s %s %s; it streamed %q; the script's log is %q", run.Status, run.ErrorCode, run.Output, &streamed, log)
	}
}

func TestOurWorkerOutlastsAKilledServer(t *testing.T) {
	for transport, passesSockets := range map[string]bool{"websocket": true, "long_poll": false} {
		t.Run(transport, func(t *testing.T) {
			o := newOutpost(t, passesSockets)
			o.startWorker()
			run, gate := o.startRun()
			o.killServer()
			o.release(gate)
			_, err := awaitFile(filepath.Join(o.dir, "finished"), "")
			o.check(err)
			o.startServer()
			o.expect(run, "", "before\nafter\n", 1)

			run, gate = o.startRun()
			o.release(gate)
			if o.expect(run, "", "before\nafter\n", 2); run.Transport != transport {
				t.Errorf("it used %s", run.Transport)
			}
		})
	}
}

func TestAKilledWorkerDeliversItsSpoolAndRunsNothingTwice(t *testing.T) {
	o := newOutpost(t, true)
	killWorker := o.startWorker()
	run, gate := o.startRun()
	o.killServer()
	o.release(gate)
	spooled, _ := filepath.Glob(filepath.Join(o.dir, "spool/*/*/*.attempt"))
	_, err := awaitFile(spooled[0], `"result".*\n`)
	o.check(err)
	killWorker()
	o.startServer()
	killWorker = o.startWorker()
	o.expect(run, "", "before\nafter\n", 1)

	run, gate = o.startRun()
	killWorker()
	o.check(gate.Close())
	o.startWorker()
	o.expect(run, "ENDPOINT_RESULT_UNKNOWN", "", 2)
}

func TestOneWorkerDeliversWhatSeveralLeft(t *testing.T) {
	o := newOutpost(t, true)
	killFirst := o.startWorker()
	first, gate := o.startRun()
	killSecond := o.startWorker()
	second, sameGate := o.startRun()
	_, err := awaitFile(filepath.Join(o.dir, "ran"), "ran\nran")
	killFirst()
	killSecond()
	o.check(errors.Join(err, gate.Close(), sameGate.Close()))
	o.startWorker()
	for _, run := range []*rest.Run{first, second} {
		if o.expect(run, "ENDPOINT_RESULT_UNKNOWN", "", 2); !strings.Contains(run.ErrorMessage, "the worker stopped") {
			t.Errorf("it was left to its lease: %s", run.ErrorMessage)
		}
	}
}
