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
		c.conversing = true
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
			c.note("This is a new conversation.")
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
		// Ctrl-C must wait for the run's id, or the run could not be canceled.
		err = c.call(context.WithoutCancel(ctx), http.MethodPost, "/runs", request, &started)
	}
	return started, err
}

func (c *chat) show(ctx context.Context, started rest.RunState) error {
	_, err := c.streamText(ctx, started, func(asked *rest.Approval) error { return c.approve(ctx, asked) })
	if ctx.Err() != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		if err := c.call(ctx, http.MethodPost, "/runs/"+started.RunID.String()+"/cancel", nil, nil); err != nil {
			c.note("\npatchbay: the run %s was not canceled: %v", started.RunID, err)
		} else {
			c.note("\nThe run was canceled.")
		}
	}
	return err
}

// approve takes only a plain yes for one. Whatever else is typed is the reason for a refusal.
func (c *chat) approve(ctx context.Context, asked *rest.Approval) error {
	c.note("%s", question(asked))
	line, err := c.ask(ctx, "yes, no, or why not: ")
	if err != nil {
		return fmt.Errorf("the input ended (%w), and the run still waits; answer with `patchbay approvals approve %s`, or deny", err, asked.ID)
	}
	verb := "deny"
	approves, isAnswer := run.ParseConsent(line)
	if approves {
		verb = "approve"
	}
	if isAnswer {
		line = ""
	}
	reason := rest.Answer{Reason: payload.Clip(line, run.MaxReason)} // a longer refusal must still refuse
	if err = c.callPatiently(ctx, http.MethodPost, approvalPath(asked.ID)+"/"+verb, reason, nil); hasStatus(err, http.StatusConflict) {
		c.note("patchbay: %v", err)
		return nil
	}
	return err
}
