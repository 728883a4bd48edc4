package hosted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"patchbay/app/audit"
	"patchbay/app/deployment"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

const (
	maxParallelCalls = 8
	// maxRetries is how many replies in a row may see one tool fail.
	maxRetries = 2
	// unnamed stands for the tool in a call that names none.
	unnamed = "unnamed"
)

// call is one call of the latest reply.
type call struct {
	// ModelID and Name are the model's, and EventID the run's, as a model may repeat its ids.
	ModelID   string         `json:"model_id"`
	Name      string         `json:"name"`
	EventID   store.ID       `json:"event_id"`
	Arguments jsontext.Value `json:"arguments"`
	// Tool is zero if Name is not one of the speaker's.
	Tool     deployment.Tool `json:"tool"`
	Approval store.ID        `json:"approval,omitzero"`
	Child    *frame          `json:"child,omitzero"`
	// Result is nil until the call is over. Failure is set if the tool ran, and failed.
	Result  jsontext.Value `json:"result,omitzero"`
	Failure string         `json:"failure,omitzero"`
}

// takeCalls adds a reply to the frame, and answers at once the calls that cannot be made.
func (x *execution) takeCalls(f *frame, box toolbox, reply *Reply) error {
	for i, asked := range reply.Calls {
		c, t := &call{ModelID: asked.ID, Name: asked.Name, EventID: store.NewID()}, box.find(asked.Name)
		broken := payload.Decode([]byte(cmp.Or(strings.TrimSpace(asked.Arguments), "{}")), &c.Arguments)
		if broken == nil && !payload.IsObject(c.Arguments) {
			broken = errors.New("they are not an object")
		}
		if broken != nil {
			c.Arguments = jsontext.Value("{}") // some servers refuse a history that has them
		}
		c.Arguments = payload.Encode(c.Arguments)
		// Some servers refuse a history with a name that no function could have.
		reply.Calls[i].Name, reply.Calls[i].Arguments = cmp.Or(functionName(c.Name), unnamed), string(c.Arguments)
		f.Calls = append(f.Calls, c)
		if t != nil {
			c.Tool = t.Tool
		}

		var err error
		switch {
		case t == nil:
			err = x.reject(f, c, fmt.Sprintf("there is no tool %.80q; call only those that you were given", asked.Name))
		case broken != nil:
			err = x.reject(f, c, fmt.Sprintf("the arguments are not usable, as %v; call again with valid JSON", broken))
		case t.kind != clientTool: // those are in the output
			err = x.emitCall(f, c)
		}
		if err != nil {
			return err
		}
	}
	f.Messages = append(f.Messages, Message{Role: RoleAssistant, Text: reply.Text, Calls: reply.Calls})
	return nil
}

func (x *execution) emitCall(f *frame, c *call) error {
	return x.emit(run.EventToolCalled, &run.Activity{
		SubagentID: f.id(), CallID: c.EventID.String(), Name: cmp.Or(c.Tool.Name, payload.Clip(c.Name, 128), unnamed), Server: c.Tool.Server, Arguments: c.Arguments,
	})
}

func (x *execution) reject(f *frame, c *call, why string) error {
	x.trail.Start(audit.ToolCall, x.callDetails(f, c)).End(CodeToolInvalid)
	return cmp.Or(x.emitCall(f, c), x.refuse(f, c, why))
}

// refuse gives a call an error for its result.
func (x *execution) refuse(f *frame, c *call, why string) error {
	return x.answer(f, c, "error", why)
}

// answer gives a call its result: an object of one member, within the agent's cap.
func (x *execution) answer(f *frame, c *call, member string, value any) error {
	encoded, limit := payload.Encode(value), x.plan.MaxToolResultBytes
	result := payload.Object{{Name: member, Value: encoded}}
	text, isText := payload.String(encoded)
	if !isText {
		text = string(encoded)
	}
	if len(text) > limit {
		result = result.With(member, strings.ToValidUTF8(text[:limit], "")).With("truncated", fmt.Sprintf("this is the start of %d bytes", len(text)))
	}
	return x.settle(f, c, payload.Encode(result), member == "error")
}

func (x *execution) settle(f *frame, c *call, result jsontext.Value, isError bool) error {
	c.Result = result
	return x.emit(run.EventToolReturned, &run.Activity{SubagentID: f.id(), CallID: c.EventID.String(), Result: result, IsError: isError})
}

// runCalls makes the frame's calls, and adds their results to it. It returns an output if they end the frame.
func (x *execution) runCalls(ctx context.Context, f *frame, box toolbox) (*Output, error) {
	if err := x.runSideBySide(ctx, f, box); err != nil {
		return nil, err
	}
	if err := x.countFailures(f); err != nil {
		return nil, err
	}
	var output *Output
	var move func() error
	for _, c := range f.Calls {
		var err error
		switch t := box.find(c.Name); {
		case c.Result != nil:
		case t.kind == clientTool:
			x.trail.Start(audit.ToolCall, x.callDetails(f, c)).End("")
			output = cmp.Or(output, &Output{Text: x.visibleText(f)})
			output.ToolCalls = append(output.ToolCalls, run.ClientCall{ID: c.EventID.String(), Name: t.Name, Arguments: c.Arguments})
		case output != nil || move != nil:
			err = x.refuse(f, c, "an earlier call in the same reply has already ended your turn")
		case t.kind == finishTool:
			output, err = x.finishTask(f, c)
		default:
			move, err = x.checkTransfer(f, c)
		}
		if err != nil {
			return nil, err
		}
		f.Messages = append(f.Messages, Message{Role: RoleTool, CallID: c.ModelID, Text: string(c.Result)})
	}
	if f.Calls = nil; output != nil || move == nil {
		return output, nil
	}
	return nil, move()
}

// visibleText is what the speaker said with its calls, unless that is not for the caller.
func (x *execution) visibleText(f *frame) string {
	for _, message := range slices.Backward(f.Messages) {
		if message.Role == RoleAssistant && x.speaker(f).Schema == nil {
			return strings.TrimSpace(message.Text)
		}
	}
	return ""
}

// runSideBySide makes the calls that do work, but gives out tasks one after another. A call
// that needs an approval holds up no other.
func (x *execution) runSideBySide(ctx context.Context, f *frame, box toolbox) error {
	var queues [][]*call
	var tasks []*call
	for _, c := range f.Calls {
		switch t := box.find(c.Name); {
		case c.Result != nil, t.kind == transferTool, t.kind == finishTool, t.kind == clientTool:
		case t.kind == subagentTool && x.plan.Deployment.Agent(t.Name).Mode == deployment.Task:
			tasks = append(tasks, c)
		default:
			queues = append(queues, []*call{c})
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelCalls)
	var paused atomic.Bool
	for _, queue := range append(queues, tasks) {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			for i := 0; i < len(queue) && err == nil; i++ {
				err = x.invoke(ctx, f, queue[i], box.find(queue[i].Name))
			}
			if errors.Is(err, run.ErrPaused) {
				paused.Store(true)
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || !paused.Load() {
		return err
	}
	return run.ErrPaused
}

// countFailures ends the run if a tool keeps failing. One success in a reply clears the count.
func (x *execution) countFailures(f *frame) error {
	before := f.Failures
	f.Failures = map[string]int{}
	for name, count := range before {
		if !slices.ContainsFunc(f.Calls, func(c *call) bool { return c.Name == name }) {
			f.Failures[name] = count
		}
	}
	for _, c := range f.Calls {
		if slices.ContainsFunc(f.Calls, func(other *call) bool { return other.Name == c.Name && other.Failure == "" }) {
			continue
		}
		if f.Failures[c.Name] = before[c.Name] + 1; f.Failures[c.Name] > maxRetries {
			return run.Fail(CodeToolFailed, "%s failed %d times in a row: %s", c.Tool, maxRetries+1, c.Failure).At(run.HopTool)
		}
	}
	return nil
}

func (x *execution) finishTask(f *frame, c *call) (*Output, error) {
	speaker := x.speaker(f)
	if mismatch := x.plan.schemas[speaker.Name].Check("the arguments", c.Arguments); mismatch != nil {
		return nil, x.refuse(f, c, mismatch.String())
	}
	if speaker.Schema == nil && payload.Open(c.Arguments).Get("result").Kind() != '"' {
		return nil, x.refuse(f, c, "result is required, and must be a string")
	}
	return &Output{Data: c.Arguments}, x.answer(f, c, "result", "Task completed.")
}

// checkTransfer returns the move, which must wait until every call of the reply has its result.
func (x *execution) checkTransfer(f *frame, c *call) (move func() error, err error) {
	name := payload.Open(c.Arguments).FirstText("agent_name")
	var names []string
	for _, target := range x.transferTargets(f) {
		names = append(names, target.Name)
	}
	if !slices.Contains(names, name) {
		return nil, x.refuse(f, c, "agent_name must be one of "+strings.Join(names, ", "))
	}
	return func() error { return x.transfer(f, c, name) }, x.settle(f, c, jsontext.Value("{}"), false)
}
