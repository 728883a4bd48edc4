package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/rest"
	"patchbay/proto/route"
	"patchbay/store"
)

// chat is a conversation in the terminal. Each line is a run.
type chat struct {
	*remote
	agent, conversation string
	lines               *bufio.Scanner
}

func (c *console) chat() *cobra.Command {
	var conversation string
	command := c.remoteCommand("chat SLUG", "Talk with an agent", cobra.ExactArgs(1), func(ctx context.Context, r *remote, args []string) error {
		if r.json {
			return misuse("a chat has no JSON form; use `patchbay run --context ID --json`")
		}
		talk := &chat{remote: r, agent: args[0], conversation: cmp.Or(conversation, store.NewID().String())}
		talk.lines = bufio.NewScanner(transform.NewReader(c.stdin, unicode.BOMOverride(transform.Nop)))
		talk.lines.Buffer(nil, route.MaxBodyBytes)
		return talk.converse(ctx)
	})
	command.Long = "Talk with an agent, a line at a time. It shows tool calls, and asks you for approvals.\n" +
		"/new forgets the conversation, and /exit or Ctrl-D leaves. Ctrl-C also cancels the run in progress."
	command.Flags().StringVar(&conversation, "context", "", "continue the conversation with this id")
	return command
}

// ask returns io.EOF once there is no more input.
func (c *chat) ask(ctx context.Context, prompt string) (string, error) {
	if isTerminal(c.stdin) {
		fmt.Fprint(c.stderr, prompt)
	}
	line, err := interruptibly(ctx, func() ([]byte, error) {
		if !c.lines.Scan() {
			return nil, cmp.Or(c.lines.Err(), io.EOF)
		}
		return c.lines.Bytes(), nil
	})
	return strings.TrimSpace(line), err
}

func (c *chat) converse(ctx context.Context) (failure error) {
	for {
		line, err := c.ask(ctx, "> ")
		switch {
		case errors.Is(err, io.EOF), line == "/exit":
			c.note("\nTo go on: patchbay chat %s --context %s", c.agent, c.conversation)
			return failure
		case err != nil:
			return err
		case line == "/new":
			c.conversation = store.NewID().String()
		case line != "":
			started, err := c.send(ctx, line)
			if err != nil {
				return err
			}
			// A run that fails does not end the chat, but a script must learn of it.
			if err := c.show(ctx, started); ctx.Err() != nil || errors.Is(err, io.EOF) {
				return err
			} else if err != nil {
				c.note("patchbay: %v", err)
				failure = errors.New("not every run succeeded")
			}
		}
	}
}

func (c *chat) send(ctx context.Context, text string) (started rest.RunState, err error) {
	request := &rest.RunRequest{Agent: c.agent, Context: &run.Context{}}
	request.Context.ProtocolContextID = c.conversation
	if request.Input, err = textInput(text); err == nil {
		err = c.call(ctx, http.MethodPost, "/runs", request, &started)
	}
	return started, err
}

func (c *chat) show(ctx context.Context, started rest.RunState) error {
	_, err := c.streamText(ctx, started, func(event *rest.Event) error { return c.approve(ctx, event) })
	if ctx.Err() != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		return errors.Join(err, c.call(ctx, http.MethodPost, "/runs/"+started.RunID.String()+"/cancel", nil, nil))
	}
	return err
}

// approve takes only a plain yes for one. Whatever else is typed is the reason for a refusal.
func (c *chat) approve(ctx context.Context, event *rest.Event) error {
	var asked run.ApprovalEvent
	if err := json.Unmarshal(event.Payload, &asked, payload.Lenient); err != nil {
		return err
	}
	c.note("%s", run.Question(asked.Tool, asked.Arguments))
	line, err := c.ask(ctx, "yes, no, or why not: ")
	if err != nil {
		return fmt.Errorf("the run still waits; answer with `patchbay approvals approve %s`: %w", asked.ApprovalID, err)
	}
	verb := "deny"
	approves, isAnswer := run.ParseConsent(line)
	if approves {
		verb = "approve"
	}
	if isAnswer {
		line = ""
	}
	if _, err = c.answer(ctx, asked.ApprovalID, verb, line); hasStatus(err, http.StatusConflict) {
		c.note("patchbay: %v", err)
		return nil
	}
	return err
}
