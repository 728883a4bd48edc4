package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"patchbay/app/config"
)

type env = map[string]string

func load(t *testing.T, text string, variables env, sources config.Sources) (*config.Config, error) {
	t.Helper()
	sources.File = filepath.Join(t.TempDir(), "patchbay.toml")
	sources.Getenv = func(name string) string { return variables[name] }
	for name, content := range map[string]string{sources.File: text, filepath.Join(filepath.Dir(sources.File), "secret.txt"): "from a file\r\n"} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return config.Load(sources)
}

func example(t *testing.T) string {
	text, err := os.ReadFile("../../config.example.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var sameSettings = cmp.Options{cmpopts.EquateEmpty(), cmpopts.IgnoreFields(config.Config{}, "File", "DataDir", "From"), cmp.AllowUnexported(config.Secret{})}

func TestTheExampleShowsEverySettingAtItsDefault(t *testing.T) {
	loaded, err := load(t, example(t), nil, config.Sources{})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(config.Default(), loaded, sameSettings); diff != "" {
		t.Error(diff)
	}

	uncommented := strings.ReplaceAll(example(t), "\n#> ", "\n")
	keys, err := toml.Decode(uncommented, new(map[string]any))
	if err != nil {
		t.Fatal(err)
	}
	for _, setting := range loaded.Settings() {
		if !keys.IsDefined(strings.Split(setting.Key, ".")...) {
			t.Errorf("the example lacks %s", setting.Key)
		}
	}
	for _, entry := range []any{config.User{}, config.Token{}, config.Target{}, config.Agent{}, config.Mock{}, config.Program{}} {
		for field := range reflect.TypeOf(entry).Fields() {
			if key := field.Tag.Get("toml"); !field.Anonymous && !strings.Contains(uncommented, "\n"+key+" = ") && !strings.Contains(uncommented, "."+key+"]") {
				t.Errorf("the example lacks %s of %T", key, entry)
			}
		}
	}
}

func TestFlagsWinOverTheEnvironmentAndThatOverTheFile(t *testing.T) {
	const file = "listen = '127.0.0.1:1'\ndatabase_url = 'postgres://file'"
	for want, c := range map[string]struct {
		variables env
		sources   config.Sources
	}{
		"127.0.0.1:1 postgres://file": {},
		":2 postgres://env":           {variables: env{"PORT": "2", "DATABASE_URL": "postgres://env"}},
		"127.0.0.1:3 postgres://own":  {variables: env{"PORT": "2", "PATCHBAY_LISTEN": "127.0.0.1:3", "DATABASE_URL": "x", "PATCHBAY_DATABASE_URL": "postgres://own"}},
		"127.0.0.1:4 postgres://file": {env{"PATCHBAY_LISTEN": "127.0.0.1:3"}, config.Sources{Flags: env{"listen": "127.0.0.1:4"}}},
		"127.0.0.1:1 ":                {env{"PORT": "2", "DATABASE_URL": "mysql://app"}, config.Sources{Ephemeral: true}},
	} {
		loaded, err := load(t, file, c.variables, c.sources)
		if err != nil || loaded.Listen+" "+loaded.DatabaseURL != want {
			t.Errorf("got %+v, %v; want %s", loaded, err, want)
		}
	}
}

func TestListsSecretsAndPaths(t *testing.T) {
	loaded, err := load(t, "data_dir = 'state'\n[agents.a]\nendpoint_auth_header = { file = 'secret.txt' }\nendpoint_signing_secret = { env = 'KEY' }",
		env{"KEY": "from a variable", "PATCHBAY_EGRESS_ALLOW": "10.1.2.3/8, ::1"}, config.Sources{})
	if err != nil {
		t.Fatal(err)
	}
	allowed := config.Prefixes(loaded.Egress.Allow)
	got := []string{loaded.DataDir, loaded.Agents["a"].AuthHeader.Value, loaded.Agents["a"].SigningSecret.Value, allowed[0].String(), allowed[1].String()}
	want := []string{filepath.Join(filepath.Dir(loaded.File), "state"), "from a file", "from a variable", "10.0.0.0/8", "::1/128"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "[agents.a]\ndescription = '''\ncafé\nopen'''\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{"CRLF": crlf, "BOM": "\ufeff" + clean, "UTF-16": utf16} {
		if loaded, err := load(t, text, nil, config.Sources{}); err != nil || *loaded.Agents["a"].Description != "café\nopen" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"\n\nlisten_on = 'x'":   "line 3: unknown key listen_on",
		"[runs]\n\ntimeout = 5": "line 3: unknown key runs.timeout",
		"\n[run]\nx = 1":        "line 2: unknown key run",
		"[agents.a]\nname = 'a'\n[agents.b.mock]\ndelay = 1": "line 4: unknown key agents.b.mock.delay",
		"[users.'a@b.c']\npasword = 'x'":                     `line 2: unknown key users."a@b.c".pasword`,
		"\n[[agents]]\nslug = 'a'":                           "line 2: give each entry a table of its own, as [agents.name]",
		"[agents]\nendpoint_url = 'x'":                       "line 2 (last key \"agents.endpoint_url\"): the value must be a table",
		"[runs]\nmax_queued = '5'":                           "line 2 (last key \"runs.max_queued\"): the value must be a whole number",
		"secret_key = hunter":                                "line 1 (last key \"secret_key\"): expected a value; text must be in quotes",
		"listen = 8080":                                      "the value must be text in quotes",
		"listen = '8080'":                                    "listen must be a host and port",
		"listen = “x”":                                       "line 1",
		"[egress]\nallow = ['lan']":                          `"lan" is not an IP address`,
		"public_url = 'example.com'":                         "public_url must be an http or https URL",
		"database_url = 'mysql://x'":                         "must start with postgres://",
		"[runs]\ntimeout_seconds = 0":                        "runs.timeout_seconds must be from 1 to 86400",
		"secret_key = 'short'":                               "at least 32 characters",
		"accounts.jwt_secret = 'replace-me-with-32-chars-random-secret'": "a secret of your own",
		"secret_key = { env = 'UNSET' }":                                 "the environment variable UNSET is not set",
		"secret_key = { path = 'x' }":                                    "a secret must be",
		"bootstrap.email = 'a@example.com'":                              "set both or neither",
		"agents.a.example = '{'":                                         "the JSON ends too soon",
		strings.Repeat("#", 5<<20):                                       "larger than the limit",
	} {
		if _, err := load(t, text, nil, config.Sources{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v, want %s", text, err, want)
		}
	}
	if _, err := load(t, "", env{"RUN_TIMEOUT_SECONDS": "1m"}, config.Sources{}); err == nil || !strings.Contains(err.Error(), "RUN_TIMEOUT_SECONDS") {
		t.Errorf("got %v", err)
	}
}
