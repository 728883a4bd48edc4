package patchbaytest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const outsideTest = `package outside

import (
	"testing"

	"patchbay/proto/patchbaytest"
)

func TestMock(t *testing.T) {
	server := patchbaytest.Start(t, patchbaytest.WithConfig("agents.weather.mock.output = { sky = 'clear' }"))
	var run struct{ Output map[string]string ` + "`json:\"output\"`" + ` }
	err := server.Client().Call(t.Context(), "POST", "/run", map[string]any{"agent_id": "weather", "input": struct{}{}}, &run)
	if err != nil || run.Output["sky"] != "clear" {
		t.Fatal(run, err)
	}
}
`

func TestAnotherModuleCanStartAServer(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	ours, modErr := os.ReadFile(filepath.Join(root, "go.mod"))
	sums, sumErr := os.ReadFile(filepath.Join(root, "go.sum"))
	if modErr != nil || sumErr != nil {
		t.Fatal(modErr, sumErr)
	}
	dir := t.TempDir()
	module := strings.Replace(string(ours), "module patchbay", "module example.com/outside", 1) + "\nrequire patchbay v0.0.0\nreplace patchbay => `" + root + "`\n"
	for name, content := range map[string]string{"go.mod": strings.ReplaceAll(module, "`", `"`), "go.sum": string(sums), "outside_test.go": outsideTest} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	command := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-v", ".")
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: TestMock") {
		t.Fatalf("%v\n%s", err, output)
	}
}
