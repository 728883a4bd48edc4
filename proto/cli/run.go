package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/a2a"
	"patchbay/proto/client"
	"patchbay/proto/rest"
	"patchbay/store"
)

type runFlags struct {
	input, conversation, key, replyTo string
	detach                            bool
}

func (c *console) run() *cobra.Command {
	var flags runFlags
	command := c.remoteCommand("run SLUG [TEXT]", "Run an agent, and stream its answer", cobra.MinimumNArgs(1), flags.run)
	command.Long = "Run an agent, and stream its answer. It exits 1 unless the run succeeds.\n" +
		`TEXT becomes {"text": TEXT}. Without it, text that is piped in is used.`
	command.Example = "  patchbay run echo hello\n  git diff | patchbay run review\n  patchbay run weather --input '{\"city\": \"Oslo\"}' --json"
	command.Flags().StringVar(&flags.input, "input", "", inputHelp)
	command.Flags().StringVar(&flags.conversation, "context", "", "continue the conversation with this id")
	command.Flags().StringVar(&flags.replyTo, "reply-to", "", "answer the run with this id, which asked for input")
	command.Flags().StringVar(&flags.key, "key", "", "an idempotency key: repeating it gives the same run")
	command.Flags().BoolVar(&flags.detach, "detach", false, "print the run's id, and do not wait")
	return command
}

func (f *runFlags) request(ctx context.Context, c *console, args []string) (*rest.RunRequest, error) {
	words := args[1:]
	if info, err := c.stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 && len(words) == 0 && f.input == "" {
		words = []string{"-"}
		hint := time.AfterFunc(2*time.Second, func() { c.note("patchbay: waiting for the text on standard input") })
		defer hint.Stop()
	}
	input, err := c.runInput(ctx, f.input, words)
	if input == nil {
		input = jsontext.Value("{}")
	}
	request := &rest.RunRequest{Agent: args[0], Input: input}
	if request.ReplyTo.UnmarshalText([]byte(f.replyTo)) != nil {
		return nil, misuse("--reply-to takes a run's id, not %q", f.replyTo)
	}
	if f.conversation != "" {
		request.Context = &run.Context{}
		request.Context.ProtocolContextID = f.conversation
	}
	return request, err
}

func (f *runFlags) run(ctx context.Context, r *remote, args []string) error {
	request, err := f.request(ctx, r.console, args)
	if err != nil {
		return err
	}
	api, err := r.locate()
	if err != nil {
		return err
	}
	key := cmp.Or(f.key, store.NewID().String())
	var started rest.Run
	submit := func(api client.Client) error {
		var latest rest.Run
		if err := api.With("Idempotency-Key", key).Call(ctx, http.MethodPost, "/runs", request, &latest); err != nil {
			return explainMissingToken(api, err)
		}
		if !started.RunID.IsZero() {
			latest.Replayed = started.Replayed // our own repeats do not count
		}
		for _, a := range latest.Approvals {
			_ = r.noteApproval(&a)
		}
		started = latest
		return nil
	}
	if err := submit(api); err != nil {
		return err
	}
	if f.detach {
		return r.report(started, "%s", started.RunID)
	}
	defer r.noteIfLeft(ctx, started.RunID)

	if !r.json {
		if err := r.streamAnswer(ctx, started.RunState); !hasStatus(err, http.StatusForbidden) {
			return err
		}
	}
	// Repeating the request waits for the result, and needs no right to read runs.
	wait := "wait=25"
	if started.ConnectionMode == store.ModeHosted {
		wait = "wait=2" // an approval that is requested between two waits does not end the second
	}
	for started.Status == store.Running {
		if err := r.persist(ctx, func(api client.Client) error { return submit(api.With("Prefer", wait)) }); err != nil {
			return err
		}
	}
	defer r.noteIfAsked(started.RunID, started.AgentSlug, started.TaskState)
	return r.showEnding(started, ending{started.Status, started.ErrorCode, started.ErrorMessage, started.Output})
}

// showEnding prints a run that has ended: whole as JSON, or else only its answer. It fails unless the run succeeded.
func (o *output) showEnding(whole any, end ending) error {
	if o.json {
		return cmp.Or(o.report(whole, ""), end.failure())
	}
	return cmp.Or(o.print(asLine(readable(end.Output))), end.failure())
}

func (r *remote) noteIfLeft(ctx context.Context, id store.ID) {
	if ctx.Err() != nil {
		r.note("\nThe run goes on. See `patchbay runs watch %s`, or `patchbay runs cancel %[1]s`.", id)
	}
}

func (r *remote) noteIfAsked(id store.ID, agent, taskState string) {
	if run.AsksForInput(taskState) {
		r.note("The agent waits for your answer: patchbay run %s --reply-to %s TEXT", agent, id)
	}
}

// ending is how a run ended.
type ending struct {
	Status       string
	ErrorCode    string
	ErrorMessage string
	Output       jsontext.Value
}

func (e ending) failure() error {
	if e.Status == store.Success {
		return nil
	}
	return fmt.Errorf("the run ended as %s: %s: %s", e.Status, e.ErrorCode, e.ErrorMessage)
}

// follow passes each of a run's events to each, once, through any restart of the server.
func (r *remote) follow(ctx context.Context, id store.ID, each func(*rest.Event) error) (ending, error) {
	var end ending
	after := 0
	err := r.persist(ctx, func(api client.Client) error {
		err := api.Stream(ctx, id, after, func(event *rest.Event) error {
			after = event.Sequence
			if run.IsTerminalEvent(event.Type) {
				fields := payload.Open(event.Payload)
				end = ending{fields.FirstText("status"), fields.FirstText("error_code"), fields.FirstText("error_message"), fields.Get("output")}
			}
			return each(event)
		})
		if err == nil && end.Status == "" { // a proxy closed it
			return &client.Unreachable{URL: api.URL, Cause: io.ErrUnexpectedEOF}
		}
		return err
	})
	return end, err
}

// streamAnswer is streamText for a command that leaves questions and approvals to another.
func (r *remote) streamAnswer(ctx context.Context, started rest.RunState) error {
	taskState, err := r.streamText(ctx, started, r.noteApproval)
	r.noteIfAsked(started.RunID, started.AgentSlug, taskState)
	return err
}

// streamText prints a run's text as it comes, then its output if that says more. It passes each pending approval to ask.
func (r *remote) streamText(ctx context.Context, started rest.RunState, ask func(*rest.Approval) error) (taskState string, err error) {
	var streamed strings.Builder
	stopHint := func() bool { return false }
	endLine := func() error {
		defer streamed.Reset()
		return r.print(strings.TrimPrefix(asLine(streamed.String()), streamed.String()))
	}
	say := func(text string) error {
		streamed.WriteString(text)
		return r.print(text)
	}
	end, err := r.follow(ctx, started.RunID, func(event *rest.Event) error {
		stopHint()
		text := run.EventText(store.Event{Type: event.Type, Payload: event.Payload})
		switch fields := payload.Open(event.Payload); event.Type {
		case run.EventArtifact:
			if started.ConnectionMode != a2a.Mode || text == "" { // only an A2A agent streams its answer so
				return nil
			}
			if !run.ReadArtifactDelta(fields).Append {
				return cmp.Or(endLine(), say(text))
			}
			return say(text)
		case run.EventMessage:
			return say(text)
		case run.EventStatus:
			if text != "" && (streamed.Len() == 0 || !isTerminal(r.stdout)) { // it would break into the answer
				r.note("%s", text)
			}
		case run.EventToolCalled:
			defer r.note("· %s %s", spelledOut(fields.FirstText("name")), excerpt(string(fields.Get("arguments"))))
			return endLine()
		case run.EventToolReturned:
			if fields.Get("is_error").Kind() == 't' {
				r.note("  %s", excerpt(payload.Open(fields.Get("result")).FirstText("error")))
			}
		case run.EventApprovalRequested:
			return r.askIfPending(ctx, event, ask)
		case run.EventCompleted:
			taskState = fields.FirstText("task_state")
		case run.EventNoWorker:
			hint := time.AfterFunc(time.Second, func() { r.note("patchbay: the agent had no worker attached; waiting for one") })
			stopHint = hint.Stop
		case run.EventRetry:
			defer r.note("patchbay: attempt %s failed (%s); trying again", fields.Get("attempt"), fields.FirstText("error_message"))
			return endLine()
		}
		return nil
	})
	answer := readable(end.Output)
	if fields := payload.Open(end.Output); started.ConnectionMode == store.ModeHosted {
		if fields.Get("truncated") != nil {
			defer r.note("patchbay: the answer was cut off, as the model ran out of tokens")
		}
		if r.conversing || fields.Get("data") == nil && fields.Get("tool_calls") == nil {
			answer = fields.FirstText("text")
		}
	}
	if said := strings.TrimSpace(streamed.String()); strings.TrimSpace(answer) == said || answer == "{}" && said != "" || spellsOut(said, end.Output) {
		answer = ""
	}
	return taskState, cmp.Or(err, endLine(), r.print(asLine(answer)), end.failure())
}

// excerpt keeps what a model or a tool said to one short line, and shows if there was more.
func excerpt(text string) exact {
	const most = 200
	if utf8.RuneCountInString(text) > most {
		text = payload.Clip(text, most) + "…"
	}
	return spelledOut(text)
}

// spellsOut reports whether streamed text was itself the output's JSON, as a script's is.
func spellsOut(text string, output jsontext.Value) bool {
	return output != nil && jsontext.Value(text).IsValid() && bytes.Equal(payload.Fingerprint(jsontext.Value(text)), payload.Fingerprint(output))
}
