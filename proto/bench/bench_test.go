package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"patchbay/proto/patchbaytest"
)

func TestEveryScenarioRuns(t *testing.T) {
	server := patchbaytest.Start(t)
	var report strings.Builder
	if err := bench(t.Context(), settings{url: server.URL, token: server.AdminToken, duration: time.Millisecond}, &report); err != nil {
		t.Fatal(err)
	}
	for _, s := range scenarios {
		if !strings.Contains(report.String(), "\n"+s.name+" ") {
			t.Errorf("the report lacks %q:\n%s", s.name, &report)
		}
	}
}

func TestEveryHostedRowRuns(t *testing.T) {
	agentsURL, stop, err := startAgents(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = stop() })
	subject, err := prepare(t.Context(), patchbaytest.Start(t, patchbaytest.WithConfig(hostedConfig(agentsURL))).Client(), agentsURL)
	if err != nil {
		t.Fatal(err)
	}
	defer subject.transport.CloseIdleConnections()
	var report strings.Builder
	b := &benchmark{settings: settings{duration: time.Millisecond}, out: &report, selected: regexp.MustCompile("")}
	if err := b.hostedRows(t.Context(), func(use func(*target, func() string) error) error { return use(subject, func() string { return "-" }) }); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{hostedScenarios[0].name, hostedScenarios[1].name, firstTokenRow, streamsRow} {
		if !strings.Contains(report.String(), name+"  ") {
			t.Errorf("the report lacks %q:\n%s", name, &report)
		}
	}
}

func TestAWrongAnswerFailsTheLoad(t *testing.T) {
	server := patchbaytest.Start(t, patchbaytest.WithConfig("agents.wrong.mock.output = { text = 'wrong' }"))
	subject := &target{api: server.Client(), transport: newTransport(), agents: map[string]string{"/echo": "wrong"}}
	defer subject.transport.CloseIdleConnections()
	if _, err := storeRuns(t.Context(), subject, 1); err == nil || !strings.Contains(err.Error(), `the output "wrong"`) {
		t.Errorf("got %v", err)
	}
}

func TestTheLoadStaysOnLoopback(t *testing.T) {
	for address, allowed := range map[string]bool{"http://127.0.0.1:1": true, "http://localhost": true, "http://example.test": false, "http://192.0.2.1": false} {
		if err := requireLoopback(address); (err == nil) != allowed {
			t.Errorf("%s gave %v", address, err)
		}
	}
}
