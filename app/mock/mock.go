// Package mock is the connection mode of agents that the server itself plays, for tests and CI.
package mock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jonboulle/clockwork"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

// Mode is the name of this connection mode.
const Mode = "mock"

const maxSettingsBytes = 1 << 20

// Settings are a mock agent's mode_settings. With none, it answers with its input.
type Settings struct {
	// Output is the answer. Without it, the answer is the chunks joined, if there are any.
	Output jsontext.Value `json:"output,omitzero"`
	// Chunks are streamed as message deltas, each after ChunkDelayMS.
	Chunks       []string `json:"chunks,omitempty"`
	ChunkDelayMS int      `json:"chunk_delay_ms,omitzero"`
	// DelayMS passes before anything else happens.
	DelayMS int `json:"delay_ms,omitzero"`
	// FailFirst calls fail, counted from the server's start or the agent's last change.
	FailFirst int `json:"fail_first,omitzero"`
}

func parse(encoded []byte) (settings Settings, err error) {
	if encoded == nil {
		return settings, nil
	}
	if len(encoded) > maxSettingsBytes {
		return settings, fmt.Errorf("they may have at most %d bytes", maxSettingsBytes)
	}
	if err := payload.Decode(encoded, &settings, json.RejectUnknownMembers(true)); err != nil {
		return settings, err
	}
	if settings.Output != nil && !payload.IsObject(settings.Output) {
		return settings, errors.New("output must be an object")
	}
	const longest = agent.MaxTimeoutSeconds * 1000
	return settings, cmp.Or(fault.Range("delay_ms", settings.DelayMS, 0, longest),
		fault.Range("chunk_delay_ms", settings.ChunkDelayMS, 0, longest), fault.Range("fail_first", settings.FailFirst, 0, 1<<30))
}

// Connector implements run.Connector.
type Connector struct {
	clock clockwork.Clock

	mu    sync.Mutex
	calls map[store.ID]callCount
}

type callCount struct {
	since store.Time
	calls int
}

// New returns the connector.
func New(clock clockwork.Clock) *Connector {
	return &Connector{clock: clock, calls: map[store.ID]callCount{}}
}

// NeedsEndpoint implements agent.Mode.
func (*Connector) NeedsEndpoint() bool { return false }

// CheckSettings implements agent.Mode.
func (*Connector) CheckSettings(settings []byte) error {
	_, err := parse(settings)
	return err
}

// Call implements run.Connector.
func (c *Connector) Call(ctx context.Context, attempt *run.Attempt, emit run.Emit) (jsontext.Value, error) {
	settings, err := parse(attempt.Target.ModeSettings)
	if err != nil {
		return nil, err
	}
	call := c.count(attempt.Target.Agent)
	if err := c.pause(ctx, settings.DelayMS); err != nil {
		return nil, err
	}
	if call <= settings.FailFirst {
		return nil, run.Outage("MOCK_FAILURE", "this is call %d, and the mock is set to fail the first %d", call, settings.FailFirst)
	}
	for _, chunk := range settings.Chunks {
		if err := c.pause(ctx, settings.ChunkDelayMS); err != nil {
			return nil, err
		}
		if err := emit(run.EventMessage, payload.Text(chunk)); err != nil {
			return nil, err
		}
	}
	switch {
	case settings.Output != nil:
		return settings.Output, nil
	case len(settings.Chunks) > 0:
		return payload.Text(strings.Join(settings.Chunks, "")), nil
	default:
		return attempt.Input, nil
	}
}

func (c *Connector) count(called *store.Agent) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := c.calls[called.ID]
	if count.since != called.UpdatedAt {
		count = callCount{since: called.UpdatedAt}
	}
	count.calls++
	c.calls[called.ID] = count
	return count.calls
}

func (c *Connector) pause(ctx context.Context, milliseconds int) error {
	if milliseconds == 0 {
		return ctx.Err()
	}
	timer := c.clock.NewTimer(time.Duration(milliseconds) * time.Millisecond)
	defer timer.Stop()
	select {
	case <-timer.Chan():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
