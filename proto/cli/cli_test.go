package cli_test

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/tidwall/gjson"

	"patchbay/app/pki"
	"patchbay/proto/cli"
)

// The tests run the real command: the test binary becomes it when it is started as "patchbay".
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"patchbay": func() { os.Exit(cli.Main()) }})
}

// awaitFile returns a file's content once it matches. Another process's file is the only signal there is.
func awaitFile(path, pattern string) (string, error) {
	for giveUp := time.Now().Add(30 * time.Second); time.Now().Before(giveUp); <-time.After(2 * time.Millisecond) {
		if content, err := os.ReadFile(path); err == nil && regexp.MustCompile(pattern).Match(content) {
			return string(content), nil
		}
	}
	return "", fmt.Errorf("%s never matched %s", path, pattern)
}

// shout is an HTTP agent that wants a secret.
func shout(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-OpenLinker-Token") != "sesame" {
		http.Error(w, "wrong secret", http.StatusUnauthorized)
		return
	}
	body, _ := io.ReadAll(r.Body)
	_, _ = io.WriteString(w, strings.ToUpper(gjson.GetBytes(body, "input.text").String()))
}

func TestScripts(t *testing.T) {
	agent := httptest.NewServer(http.HandlerFunc(shout))
	t.Cleanup(agent.Close)
	model := startModel(t, obey)
	example, err := os.ReadFile("../../config.example.toml")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(e *testscript.Env) error {
			e.Setenv("HOME", e.WorkDir)
			e.Setenv("AGENT", agent.URL)
			e.Setenv("MODEL", model)
			e.Setenv("PATCHBAY_LISTEN", "127.0.0.1:0")
			return os.WriteFile(filepath.Join(e.WorkDir, "example.toml"), []byte(strings.ReplaceAll(string(example), "\n#> ", "\n")), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// ready FILE waits for a ready file, and sets URL and TOKEN from it.
			"ready": func(ts *testscript.TestScript, _ bool, args []string) {
				contact, err := awaitFile(ts.MkAbs(args[0]), "")
				ts.Check(err)
				ts.Setenv("URL", gjson.Get(contact, "url").String())
				ts.Setenv("TOKEN", gjson.Get(contact, "admin_token").String())
			},
			// capture NAME keeps the last command's output in a variable.
			"capture": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
			// expand FILE puts the values of variables into a file.
			"expand": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
			},
			// token NAME keeps the token of the line that starts a worker.
			"token": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], regexp.MustCompile(`ol_agent_\w+`).FindString(ts.ReadFile("stdout")))
			},
			// await FILE waits for a file to appear.
			"await": func(ts *testscript.TestScript, _ bool, args []string) {
				_, err := awaitFile(ts.MkAbs(args[0]), "")
				ts.Check(err)
			},
			// authority CA LISTENER writes an authority and a listener's certificate, each in one file with its key.
			"authority": func(ts *testscript.TestScript, _ bool, args []string) {
				bundle, err := pki.NewAuthority()
				ts.Check(err)
				issuer, err := pki.ParseIssuer(bundle, bundle)
				ts.Check(err)
				listener, err := issuer.IssueListener("127.0.0.1")
				ts.Check(err)
				key, err := x509.MarshalPKCS8PrivateKey(listener.PrivateKey)
				ts.Check(err)
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), bundle, 0o600))
				ts.Check(os.WriteFile(ts.MkAbs(args[1]), append(pki.PEM(listener.Certificate...), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
			},
			// exits CODE COMMAND... is exec with an exact exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				exit, _ := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...))
				if exit == nil || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("got %v, want exit status %s", exit, args[0])
				}
			},
		},
	})
}
