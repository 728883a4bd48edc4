package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// installExample serves a copy of an example, in which only the model's URL differs.
func installExample(t *testing.T, name string, script func([]gjson.Result) reply) installation {
	t.Parallel()
	in := install(t)
	in.check(os.CopyFS(in.dir, os.DirFS("../../docs/examples/"+name)))
	in.check(os.RemoveAll(filepath.Join(in.dir, "data"))) // left by anyone who has tried it
	config := strings.Replace(in.file("patchbay.toml"), "http://127.0.0.1:11434/v1", startModel(t, script), 1)
	if config == in.file("patchbay.toml") {
		t.Fatal("the example does not name Ollama's URL")
	}
	in.check(os.WriteFile(filepath.Join(in.dir, "patchbay.toml"), []byte(config), 0o600))
	in.serve(in.documented("serve")[1:]...)
	return in
}

// documented returns the arguments with which the README shows a command.
func (in installation) documented(command string) (args []string) {
	line := regexp.MustCompile(`(?m)^patchbay ` + command + `\b.*`).FindString(in.file("README.md"))
	if line == "" {
		in.t.Fatalf("the README does not show %s", command)
	}
	for _, word := range regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(line, -1)[1:] {
		args = append(args, strings.Trim(word, `"`))
	}
	return args
}

func TestTheAssistantExample(t *testing.T) {
	in := installExample(t, "assistant", func(messages []gjson.Result) reply {
		role, text := lastOf(messages)
		if note, isNote := strings.CutPrefix(text, "Note that "); isNote {
			return reply{tool: "add-note", arguments: `{"text":"` + note + `"}`}
		}
		if role == "user" {
			return reply{tool: "read-notes", arguments: `{"text":""}`}
		}
		return reply{text: gjson.Get(text, "output").String()}
	})
	notes := in.file("notes.txt")
	in.run(in.documented("run")...).expect(0, notes, "· read-notes")
	in.start(in.documented("chat")...).send("Note that the bins go out on Monday.\nyes\n").end().expect(0, "Saved.\n", "May the agent call add-note")
	if got := in.file("notes.txt"); got != notes+"the bins go out on Monday.\n" {
		t.Errorf("the notes are %q", got)
	}
}

func TestTheHelpdeskExample(t *testing.T) {
	in := installExample(t, "helpdesk", func(messages []gjson.Result) reply {
		role, text := lastOf(messages)
		if advice := regexp.MustCompile(`open tray \d`).FindString(messages[0].Get("content").String()); advice != "" {
			return reply{text: advice}
		}
		if role == "user" {
			return reply{tool: "handbook", arguments: `{"request":"` + text + `"}`}
		}
		return reply{text: `{"topic":"hardware","needs_person":false,"reply":` + gjson.Get(text, "result").Raw + `}`}
	})
	if valid := in.run(in.documented("validate")...); !strings.HasSuffix(valid.stdout, " entrypoint=desk agents=2\n") {
		t.Errorf("validate gave %+v", valid)
	}
	in.run(in.documented("run")...).expect(0, `{
  "text": "open tray 2",
  "data": {
    "needs_person": false,
    "reply": "open tray 2",
    "topic": "hardware"
  }
}
`, "· handbook")
	if trail := in.run(in.documented("audit")...); !regexp.MustCompile(`agent.delegation.completed +handbook +desk.handbook`).MatchString(trail.stdout) {
		t.Errorf("audit gave %+v", trail)
	}

	const handbook = "deployment/handbook.md"
	in.check(os.WriteFile(filepath.Join(in.dir, handbook), []byte(strings.Replace(in.file(handbook), "tray 2", "tray 3", 1)), 0o600))
	in.run("reload").expect(0, "reloaded (agents: 1)\n")
	in.start("chat", "helpdesk").send("It has jammed again.\n").end().expect(0, "open tray 3\n")
}
