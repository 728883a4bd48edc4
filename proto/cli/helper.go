package cli

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/spf13/cobra"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/client"
	"patchbay/proto/script"
)

// helper is the way from a program to the run that it is doing.
func (c *console) helper() (client.Client, error) {
	address := c.getenv(script.HelperVariable)
	if address == "" {
		return client.Client{}, errors.New("this works only in a program that a worker or a command agent is running")
	}
	return client.Client{URL: address}, nil
}

func (c *console) emit() *cobra.Command {
	return &cobra.Command{
		Use: "emit TYPE [JSON]", Short: "From an agent's script, add an event to its run", Args: cobra.RangeArgs(1, 2),
		Example: `  patchbay emit run.status.changed '{"message": "halfway"}'`,
		RunE: func(command *cobra.Command, args []string) error {
			content, err := c.readObject(command.Context(), "the event", append(args, "{}")[1])
			helper, helperErr := c.helper()
			if err = cmp.Or(err, helperErr); err != nil {
				return err
			}
			return helper.CallRoot(command.Context(), http.MethodPost, script.EventsPath, script.Event{Type: args[0], Payload: content}, nil)
		},
	}
}

func (c *console) call() *cobra.Command {
	var out output
	var inputFlag, key, reason string
	command := &cobra.Command{
		Use: "call SLUG [TEXT]", Short: "From an agent's script, run another agent, and print its answer", Args: cobra.MinimumNArgs(1),
		Example: "  summary=$(patchbay call summarise - < report.txt)",
		RunE: func(command *cobra.Command, args []string) error {
			input, err := c.runInput(command.Context(), inputFlag, args[1:])
			helper, helperErr := c.helper()
			if err = cmp.Or(err, helperErr); err != nil {
				return err
			}
			if input == nil {
				input = payload.Encode(struct{}{})
			}
			var child run.ChildResult
			call := script.Call{Agent: args[0], Input: input, Reason: reason}
			if err := helper.With("Idempotency-Key", key).CallRoot(command.Context(), http.MethodPost, script.CallPath, call, &child); err != nil {
				return err
			}
			return out.showEnding(child, ending{child.Status, child.ErrorCode, child.ErrorMessage, child.Output})
		},
	}
	out.bind(c, command)
	command.Flags().StringVar(&inputFlag, "input", "", inputHelp)
	command.Flags().StringVar(&key, "key", "", "an idempotency key: within this run, even in a later attempt, repeating it gives the same child")
	command.Flags().StringVar(&reason, "reason", "", "why, for the record")
	return command
}
