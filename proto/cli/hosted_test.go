package cli_test

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// outcome is how a command ended.
type outcome struct {
	t              *testing.T
	stdout, stderr string
	code           int
}

// expect takes all of standard output, and parts of standard error.
func (o outcome) expect(code int, stdout string, notes ...string) outcome {
	if o.t.Helper(); o.stdout != stdout {
		o.t.Errorf("it printed %q, want %q", o.stdout, stdout)
	}
	if o.code != code {
		o.t.Errorf("it exited %d, want %d:\n%s", o.code, code, o.stderr)
	}
	for _, note := range notes {
		if strings.Count(o.stderr, note) != 1 {
			o.t.Errorf("standard error should have %q once:\n%s", note, o.stderr)
		}
	}
	return o
}

// session is a command that is still running.
type session struct {
	installation
	*exec.Cmd
	input   io.WriteCloser
	printed strings.Builder
	notes   *bufio.Reader
	noted   string
}

func (in installation) start(args ...string) *session {
	s := &session{installation: in, Cmd: in.command(args...)}
	s.Stdout, s.Stderr = &s.printed, nil
	notes, err := s.StderrPipe()
	in.check(err)
	s.notes = bufio.NewReader(notes)
	s.input, err = s.StdinPipe()
	in.check(errors.Join(err, s.Start()))
	return s
}

func (s *session) send(text string) *session {
	_, _ = io.WriteString(s.input, text) // it may have ended, which its outcome shows
	return s
}

// await reads standard error up to a match, and returns that match's last group.
func (s *session) await(pattern string) string {
	for s.t.Helper(); ; {
		line, err := s.notes.ReadString('\n')
		if s.noted += line; err != nil {
			s.t.Fatalf("standard error ended without %s:\n%s", pattern, s.noted)
		}
		if found := regexp.MustCompile(pattern).FindStringSubmatch(line); found != nil {
			return found[len(found)-1]
		}
	}
}

func (s *session) end() outcome {
	_ = s.input.Close()
	rest, _ := io.ReadAll(s.notes)
	_ = s.Wait()
	return outcome{s.t, s.printed.String(), s.noted + string(rest), s.ProcessState.ExitCode()}
}

func (in installation) run(args ...string) outcome { return in.start(args...).end() }

// query returns a part of what a command prints with --json.
func (in installation) query(path string, args ...string) string {
	in.t.Helper()
	done := in.run(append(args, "--json")...)
	return gjson.Get(done.expect(0, done.stdout).stdout, path).String()
}

// file returns "" for one that does not exist.
func (in installation) file(name string) string {
	content, err := os.ReadFile(filepath.Join(in.dir, name))
	if !errors.Is(err, fs.ErrNotExist) {
		in.check(err)
	}
	return string(content)
}

const approvalNote = "approvals approve ([0-9a-f-]+)"

var withConfig = []string{"--config", "patchbay.toml"}

// installHosted has an agent, helper, whose model obeys. Its tool write needs an approval, and adds to the file "written".
func installHosted(t *testing.T, moreConfig string) (in installation, kill func()) {
	t.Parallel()
	in = install(t)
	in.check(os.WriteFile(filepath.Join(in.dir, "patchbay.toml"), []byte(`
models.default = { url = "`+startModel(t, obey)+`", model = "scripted" }
agents.helper = { instruction = "Obey.", tools = ["shout", "write"], needs_approval = ["write"] }
agents.shout.command = ["tr", "a-z", "A-Z"]
agents.write.command = ["tee", "-a", "written"]
`+moreConfig), 0o600))
	_, kill = in.serve(withConfig...)
	return in, kill
}

func (in installation) chat(lines string) outcome {
	return in.start("chat", "helper").send(lines).end()
}

func TestChatKeepsItsHistory(t *testing.T) {
	in, _ := installHosted(t, "")
	in.chat("\ufeffsay one\r\n\r\nrecall\r\n/new\r\nrecall\r\n/exit\r\nsay no more\r\n").
		expect(0, "one\nObey.|say one|one|recall\nObey.|recall\n", "This is a new conversation.")

	first := in.start("chat", "helper").send("say two\n/exit\n")
	conversation := first.await(`To go on: patchbay chat helper --context (\S+)`)
	first.end().expect(0, "two\n")
	in.start("chat", "helper", "--context", conversation).send("recall").end().expect(0, "Obey.|say two|two|recall\n")
}

func TestChatOutlivesAFailedRunButReportsIt(t *testing.T) {
	in, _ := installHosted(t, "")
	in.chat("fail\nsay still here\n").expect(1, "still here\n", "llm_call_failed", "not every run succeeded")
	in.start("chat", "nobody").send("hello\n").end().expect(1, "", "nobody")
	in.run("chat", "helper", "--json").expect(2, "", "no JSON form")
}

func TestChatShowsCallsAndAsksForApprovals(t *testing.T) {
	in, _ := installHosted(t, "")
	const refused = "calling\n" + `got {"error":"the call was not made, as the user refused it`
	in.chat("call shout hi\n").expect(0, "calling\n"+`got {"output":"HI"}`+"\n", `· shout {"text":"hi"}`)
	in.chat("call write a\r\nYes\r\n").expect(0, "calling\n"+`got {"output":"a"}`+"\n", `May the agent call write with {"text":"a"}?`)
	in.chat("call write b\nno\n").expect(0, refused+"\"}\n", "  the call was not made")
	in.chat("call write c\n\n").expect(0, refused+"\"}\n")
	in.chat("call write d\nyes, but not today\n").expect(0, refused+", saying: yes, but not today\"}\n")
	in.chat("call write e\n"+strings.Repeat("é", 3000)+"\n").expect(0, refused+", saying: "+strings.Repeat("é", 2000)+"\"}\n")

	left := in.chat("call write f\n")
	left.expect(1, "calling\n", "the run still waits", "approvals approve "+in.query("0.id", "approvals", "list"))
	if written := in.file("written"); written != "a" {
		t.Errorf("the tool wrote %q", written)
	}
}

func TestChatGoesOnIfItsApprovalWasAnsweredElsewhere(t *testing.T) {
	in, _ := installHosted(t, "")
	chat := in.start("chat", "helper").send("call write a\n")
	chat.await("May the agent")
	in.query("", "approvals", "approve", in.query("0.id", "approvals", "list"))
	chat.send("no\n").end().expect(0, "calling\n"+`got {"output":"a"}`+"\n", "too late to answer: the approval is approved")
}

func TestChatKeepsAnAnswerThroughARestart(t *testing.T) {
	in, kill := installHosted(t, "")
	chat := in.start("chat", "helper").send("call write a\n")
	chat.await("May the agent")
	kill()
	chat.send("yes\n").await("lost the server")
	in.serve(withConfig...)
	chat.end().expect(0, "calling\n"+`got {"output":"a"}`+"\n")
}

func TestInterruptingAChatCancelsItsRun(t *testing.T) {
	in, _ := installHosted(t, "")
	interrupt := func(chat *session, printed string) {
		t.Helper()
		in.check(chat.Process.Signal(os.Interrupt))
		chat.await("The run was canceled")
		chat.end().expect(130, printed)
		if status := in.query("0.status", "runs", "list"); status != "canceled" {
			t.Errorf("the run is %s", status)
		}
	}
	asking := in.start("chat", "helper").send("call write a\n")
	asking.await("May the agent")
	interrupt(asking, "calling\n")
	in.run("approvals", "list", "--json").expect(0, "[]\n")

	// With both outputs in one pipe, the streamed text can be awaited.
	in.launcher = []string{"sh", "-c", `exec "$@" >&2`, "sh"}
	streaming := in.start("chat", "helper").send(`hang thinking\n` + "\n")
	streaming.await("thinking")
	in.launcher = nil
	interrupt(streaming, "")
}

func TestAModelCannotControlTheTerminalOrDisguiseArguments(t *testing.T) {
	in, _ := installHosted(t, "")
	in.chat(`say \x1b[8m\u009b\rhidden`+"\n").expect(0, "\ufffd[8m\ufffd\ufffdhidden\n")
	in.chat(`call fake\nline x`+"\n").expect(0, "calling\n"+`got {"error":"there is no tool \"fake\\nline\"; call only those that you were given"}`+"\n", `· fake\u000aline`)

	const sent, shown = `é  \u202eb\u200b\u009b\u00a0\u3164\U000e0041\x1b`, `{"text":"é  \u202eb\u200b\u009b\u00a0\u3164\udb40\udc41\u001b"}`
	in.chat("call write "+sent+"\n").expect(1, "calling\n", "· write "+shown, "with "+shown+"?")
	if listed := in.run("approvals", "list").stdout; !strings.HasSuffix(listed, "  "+shown+"\n") {
		t.Errorf("the list is %q", listed)
	}
	watch := in.start("runs", "watch", in.query("0.run_id", "approvals", "list"))
	in.query("", "approvals", "deny", watch.await(approvalNote))
	watch.end().expect(0, "calling\n"+`got {"error":"the call was not made, as the user refused it"}`+"\n", "with "+shown+"?")

	long := strings.Repeat("x", 300) + "tail"
	in.chat("call write "+long+"\n").expect(1, "calling\n", "x…\n", long+`"}?`)
}

func TestRunAndWatchTellOfAnApprovalOnlyWhileItWaits(t *testing.T) {
	in, _ := installHosted(t, "")
	const answer = "calling\n" + `got {"output":"a"}` + "\n"
	request := []string{"run", "helper", "call write a", "--key", "once"}
	first := in.start(request...)
	approval := first.await(approvalNote)
	run := in.query("0.run_id", "approvals", "list")
	others := []*session{in.start(request...), in.start("runs", "watch", run)}
	for _, other := range others {
		other.await(approvalNote)
	}
	in.run("approvals", "approve", approval).expect(0, "approved the call of write; see `patchbay runs watch "+run+"`\n")
	for _, s := range append(others, first) {
		s.end().expect(0, answer, "May the agent", "approvals approve "+approval)
	}

	for _, late := range []outcome{in.run(request...), in.run("runs", "watch", run)} {
		if late.expect(0, answer); strings.Contains(late.stderr, "approv") {
			t.Errorf("it asked for an approval that was answered:\n%s", late.stderr)
		}
	}
	in.run("approvals", "deny", approval).expect(1, "", "too late")
	in.run("approvals", "deny", run).expect(1, "", "approval")
	if got := in.query("#.status", "approvals", "list", "--status", "all"); got != `["approved"]` || in.file("written") != "a" {
		t.Errorf("the approvals are %s, and the tool wrote %q", got, in.file("written"))
	}
}

func TestRunAsJSONTellsOfAnApproval(t *testing.T) {
	in, _ := installHosted(t, "")
	run := in.start("run", "helper", "call write a", "--json")
	in.query("", "approvals", "deny", run.await(approvalNote), "--reason", "not now")
	done := run.end()
	if done.expect(0, done.stdout, "May the agent"); !strings.Contains(gjson.Get(done.stdout, "output.text").String(), "saying: not now") {
		t.Errorf("it printed %s", done.stdout)
	}
}

func TestAnAnswerThatWasCutOffIsPrintedOnce(t *testing.T) {
	in, _ := installHosted(t, "")
	in.run("run", "helper", "ramble on and").expect(0, "on and\n", "cut off")
}
