package server_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"patchbay/proto/patchbaytest"
	"patchbay/proto/server"
	"patchbay/store/storetest"
)

// These tests drive whole servers over HTTP: on Postgres if PATCHBAY_TEST_POSTGRES is set, else on SQLite.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		os.Exit(roles[os.Args[1]]())
	}
	goleak.VerifyTestMain(m)
}

const password = "a-long-password"

type (
	obj = map[string]any
	env = map[string]string
)

// site is a server, which also acts as its operator.
type site struct {
	caller
	*patchbaytest.Server
	databaseURL string
}

func start(t *testing.T, options ...patchbaytest.Option) *site {
	t.Helper()
	return launch(t, storetest.PostgresURL(t), options)
}

func launch(t *testing.T, databaseURL string, options []patchbaytest.Option) *site {
	t.Helper()
	started := patchbaytest.Start(t, append(options, patchbaytest.WithEnv(env{"DATABASE_URL": databaseURL}))...)
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return &site{caller{t: t, transport: transport, base: started.URL, token: started.AdminToken}, started, databaseURL}
}

// restart stops the server without waiting, and starts another on its data.
func (s *site) restart(options ...patchbaytest.Option) *site {
	s.t.Helper()
	equal(s.t, s.Stop(), nil)
	return launch(s.t, s.databaseURL, append(options, patchbaytest.WithDataDir(s.DataDir)))
}

// failToRestart returns why a server cannot start on this one's data.
func (s *site) failToRestart(options ...patchbaytest.Option) string {
	s.t.Helper()
	equal(s.t, s.Stop(), nil)
	_, err := patchbaytest.TryStart(s.t, append(options, patchbaytest.WithDataDir(s.DataDir), patchbaytest.WithEnv(env{"DATABASE_URL": s.databaseURL}))...)
	return fmt.Sprint(err)
}

var allowLoopback = patchbaytest.WithEnv(env{"ALLOW_LOCAL_HTTP_ENDPOINTS": "true"})

func fakeClock() (*clockwork.FakeClock, patchbaytest.Option) {
	clock := clockwork.NewFakeClockAt(time.Date(2040, 1, 15, 12, 0, 0, 0, time.UTC))
	return clock, withClock(clock)
}

func withClock(clock clockwork.Clock) patchbaytest.Option {
	return patchbaytest.WithOptions(func(o *server.Options) { o.Clock = clock })
}

// advance waits until so many timers are set, then moves the clock.
func advance(t *testing.T, clock *clockwork.FakeClock, timers int, by time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	equal(t, clock.BlockUntilContext(ctx, timers), nil)
	clock.Advance(by)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300v, want %.300v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%.500q lacks %q", text, part)
	}
}

func lacks(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Fatalf("%.500q holds %q", text, part)
	}
}

func unique() string { return "x" + strings.ToLower(rand.Text()[:10]) }

// caller makes requests with one credential.
type caller struct {
	t           *testing.T
	transport   *http.Transport
	base, token string
	headers     env
}

func (c caller) as(token string) caller {
	c.token = token
	return c
}

func (c caller) with(name, value string) caller {
	headers := env{name: value}
	maps.Copy(headers, c.headers)
	c.headers = headers
	return c
}

// open sends a request. A path is below /api/v1 unless it starts with "//". A string body is sent as it is.
func (c caller) open(ctx context.Context, method, path string, body any) (*http.Response, error) {
	encoded, isText := body.(string)
	if !isText && body != nil {
		bytes, _ := json.Marshal(body)
		encoded = string(bytes)
	}
	if rooted, isRoot := strings.CutPrefix(path, "//"); isRoot {
		path = "/" + rooted
	} else {
		path = "/api/v1" + path
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, strings.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	for name, value := range c.headers {
		request.Header.Set(name, value)
	}
	request.Host = c.headers["Host"]
	return c.transport.RoundTrip(request)
}

func (c caller) do(method, path string, body any) reply {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	response, err := c.open(ctx, method, path, body)
	if err != nil {
		c.t.Errorf("%s %s: %v", method, path, err)
		return reply{t: c.t}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return reply{c.t, response.StatusCode, response.Header, string(text)}
}

func (c caller) get(path string) reply            { return c.do("GET", path, nil) }
func (c caller) post(path string, body any) reply { return c.do("POST", path, body) }

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// at returns the value at a gjson path: a string's text, and anything else as JSON.
func (r reply) at(path string) string { return gjson.Get(r.body, path).String() }

// is checks the status, then pairs of a path and its value.
func (r reply) is(status int, pairs ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got %d, want %d: %.500s", r.status, status, r.body)
	}
	for i := 0; i < len(pairs); i += 2 {
		if got := r.at(pairs[i]); got != pairs[i+1] {
			r.t.Fatalf("%s is %.300q, want %.300q: %.800s", pairs[i], got, pairs[i+1], r.body)
		}
	}
	return r
}

// refused checks the status, and that the message names the cause.
func (r reply) refused(status int, cause string) reply {
	r.t.Helper()
	contains(r.t, r.is(status).at("error.message"), cause)
	return r
}

// member creates a creator, and signs in.
func (s *site) member() caller {
	s.t.Helper()
	email := unique() + "@example.com"
	s.post("/admin/users", obj{"email": email, "password": password, "display_name": "Member", "is_creator": true}).is(201)
	return s.as(s.signIn(email, password).is(200).at("jwt"))
}

func (c caller) signIn(email, password string) reply {
	return c.as("").post("/auth/login", obj{"email": email, "password": password})
}

// tokenWith makes a User Token, and acts with it.
func (c caller) tokenWith(scopes ...string) caller {
	c.t.Helper()
	return c.as(c.post("/user-tokens", obj{"name": "test", "scopes": scopes}).is(201).at("plaintext_token"))
}

// addAgent returns the id of a new agent, which is an echoing mock unless the fields give a URL or mode.
func (c caller) addAgent(fields obj) string {
	c.t.Helper()
	spec := obj{"slug": unique()}
	if fields["endpoint_url"] == nil {
		spec["connection_mode"] = "mock"
	}
	maps.Copy(spec, fields)
	return c.post("/creator/agents", spec).is(201).at("id")
}

func (c caller) run(agent string, input any) reply {
	return c.post("/run", obj{"agent_id": agent, "input": input})
}

func (c caller) startRun(agent string, input any) string {
	c.t.Helper()
	return c.post("/runs", obj{"agent_id": agent, "input": input}).is(201).at("run_id")
}

// ended waits for a run's end, by its stream, and returns the run.
func (c caller) ended(run string) reply {
	c.t.Helper()
	c.get("/runs/" + run + "/stream").is(200)
	return c.get("/runs/" + run)
}

func (c caller) eventTypes(run string) string {
	c.t.Helper()
	return strings.NewReplacer(`"`, "", "run.", "").Replace(c.get("/runs/" + run + "/events").is(200).at("items.#.event_type"))
}

// stream reads server-sent events one at a time.
type stream struct {
	t      *testing.T
	header http.Header
	lines  *bufio.Reader
	close  func() error
}

func (c caller) stream(path string) *stream { return c.streamOf("GET", path, nil) }

func (c caller) streamOf(method, path string, body any) *stream {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	response, err := c.open(ctx, method, path, body) //nolint:bodyclose // cancel closes it
	c.t.Cleanup(cancel)
	equal(c.t, err, nil)
	equal(c.t, response.StatusCode, 200)
	return &stream{c.t, response.Header, bufio.NewReader(response.Body), response.Body.Close}
}

// next returns a frame's fields, with a comment under "". It returns nil at the end.
func (s *stream) next() env {
	frame := env{}
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return nil
		}
		if line == "\n" {
			return frame
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		frame[name] = value
	}
}

// until skips to the next event of a type, and returns its data.
func (s *stream) until(event string) gjson.Result {
	s.t.Helper()
	for frame := s.next(); frame != nil; frame = s.next() {
		if frame["event"] == event {
			return gjson.Parse(frame["data"])
		}
	}
	s.t.Fatalf("the stream ended without %s", event)
	return gjson.Result{}
}

// endpoint plays an HTTP agent, and keeps what it receives.
type endpoint struct {
	url   string
	calls chan received
}

type received struct {
	header http.Header
	raw    []byte
	gjson.Result
}

func newEndpoint(t *testing.T, answer http.HandlerFunc) *endpoint {
	e := &endpoint{calls: make(chan received, 1000)}
	served := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		e.calls <- received{r.Header, body, gjson.ParseBytes(body)}
		answer(w, r)
	}))
	t.Cleanup(served.Close)
	t.Cleanup(served.CloseClientConnections)
	e.url = served.URL
	return e
}

func answering(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = strings.Fields(contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func answeringJSON(body string) http.HandlerFunc { return answering(200, "application/json", body) }

func echoing(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	answeringJSON(`{"output":`+gjson.GetBytes(body, "input").Raw+`}`)(w, r)
}

// heldEndpoint echoes only once it is released, and reports each call that is aborted.
func heldEndpoint(t *testing.T) (e *endpoint, release func(), aborted chan struct{}) {
	released := make(chan struct{})
	aborted = make(chan struct{}, 1000)
	return newEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-released:
			echoing(w, r)
		case <-r.Context().Done():
			aborted <- struct{}{}
		}
	}), sync.OnceFunc(func() { close(released) }), aborted
}

// sleepWatcher is a clock that reports each call of After, such as the monitor's between its rounds.
type sleepWatcher struct {
	clockwork.Clock
	sleeping chan struct{}
}

func watchSleeps(clock clockwork.Clock) sleepWatcher {
	return sleepWatcher{clock, make(chan struct{}, 100)}
}

func (w sleepWatcher) After(d time.Duration) <-chan time.Time {
	defer func() { w.sleeping <- struct{}{} }()
	return w.Clock.After(d)
}
