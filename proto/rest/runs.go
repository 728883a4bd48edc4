package rest

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

const maxWaitSeconds = 30

// RunRequest is the body that starts a run.
type RunRequest struct {
	Agent    string         `json:"agent_id"`
	Input    jsontext.Value `json:"input"`
	Metadata jsontext.Value `json:"metadata,omitzero"`
	Context  *run.Context   `json:"a2a_context,omitzero"`
	ReplyTo  store.ID       `json:"reply_to,omitzero"`

	// The SDKs' names for a callback.
	TaskCallback           *InlineCallback `json:"task_callback,omitzero"`
	PushNotification       *InlineCallback `json:"push_notification,omitzero"`
	PushNotificationCamel  *InlineCallback `json:"pushNotification,omitzero"`
	PushNotificationConfig *InlineCallback `json:"pushNotificationConfig,omitzero"`
}

// preferredWait reads Prefer: wait=N, and returns a negative time if it is not there.
// A longer wait than allowed is clamped, which Preference-Applied shows.
func preferredWait(c *route.Call) (time.Duration, error) {
	wait := time.Duration(-1)
	for _, header := range c.R.Header["Prefer"] {
		for preference := range strings.SplitSeq(header, ",") {
			preference, _, _ = strings.Cut(preference, ";")
			name, value, _ := strings.Cut(preference, "=")
			if !strings.EqualFold(strings.TrimSpace(name), "wait") {
				continue
			}
			seconds, err := route.ParseNumber("wait", strings.Trim(value, ` "`), -1)
			if err != nil || seconds < 0 || wait >= 0 {
				return 0, fault.BadRequest.New("Prefer must give wait once, as seconds from 0 to %d", maxWaitSeconds)
			}
			wait = time.Duration(min(seconds, maxWaitSeconds)) * time.Second
		}
	}
	return wait, nil
}

func (a *API) await(c *route.Call, awaited *run.Run, preferred, otherwise time.Duration) error {
	if preferred < 0 {
		return a.Runs.Await(c.Context(), awaited, otherwise)
	}
	c.W.Header().Set("Preference-Applied", "wait="+strconv.Itoa(int(preferred.Seconds())))
	return a.Runs.Await(c.Context(), awaited, preferred)
}

// startRun returns a handler that waits for the run so long, unless the caller prefers otherwise.
func (a *API) startRun(patience time.Duration) func(*route.Call) error {
	return func(c *route.Call) error {
		var body RunRequest
		if err := c.Decode(&body); err != nil {
			return err
		}
		callback, err := cmp.Or(body.TaskCallback, body.PushNotification, body.PushNotificationCamel, body.PushNotificationConfig).callback()
		if err != nil {
			return err
		}
		return a.sendNewRun(c, patience, func(key string) (*run.Run, error) {
			return a.Runs.Start(c.Context(), c.Caller, run.Request{
				Agent: strings.TrimSpace(body.Agent), Input: body.Input, Metadata: body.Metadata, Context: body.Context, ReplyTo: body.ReplyTo,
				IdempotencyKey: key, Protocol: "rest", Method: "runs.create", MustNotQueueForWorker: patience > 0, Callback: callback,
			})
		})
	}
}

func (a *API) replayRun(c *route.Call, id store.ID) error {
	return a.sendNewRun(c, 0, func(key string) (*run.Run, error) { return a.Runs.Replay(c.Context(), c.Caller, id, key) })
}

func (a *API) sendNewRun(c *route.Call, patience time.Duration, start func(idempotencyKey string) (*run.Run, error)) error {
	started, status, err := a.newRun(c, patience, start)
	if err != nil {
		return err
	}
	return a.sendRun(c, status, started)
}

// newRun starts a run, sets the answer's headers, waits as asked, and returns the answer's status.
func (a *API) newRun(c *route.Call, patience time.Duration, start func(idempotencyKey string) (*run.Run, error)) (*run.Run, int, error) {
	preferred, err := preferredWait(c)
	if err != nil {
		return nil, 0, err
	}
	started, err := start(c.R.Header.Get("Idempotency-Key"))
	if err != nil {
		return nil, 0, err
	}
	c.W.Header()["Location"] = []string{c.Location(Prefix + "/runs/" + started.ID.String())}
	if started.Replayed {
		c.W.Header().Set("Idempotency-Replayed", "true")
	}
	// OpenLinker's clients expect these to be waited for only if they ask.
	if started.Replayed || started.Mode == store.ModeRuntime {
		patience = 0
	}
	// The run is accepted, so whatever cuts the wait short, the caller must learn its id.
	_ = a.await(c, started, preferred, patience)

	status := http.StatusCreated
	switch waited := preferred >= 0 || patience > 0; {
	case !started.Ended() && (waited || started.Replayed):
		status = http.StatusAccepted
	case started.Replayed:
		status = http.StatusOK
	}
	return started, status, nil
}

func (a *API) getRun(c *route.Call, id store.ID) error {
	preferred, err := preferredWait(c)
	if err != nil {
		return err
	}
	found, err := a.Runs.Get(c.Context(), c.Caller, id)
	if err != nil {
		return err
	}
	if err := a.await(c, found, preferred, 0); err != nil {
		return err
	}
	return a.sendRun(c, http.StatusOK, found)
}

func (a *API) cancelRun(c *route.Call, id store.ID) error {
	canceled, err := a.Runs.Cancel(c.Context(), c.Caller, id)
	return send(c, http.StatusOK, RunView, canceled, err)
}

func (a *API) listMessages(c *route.Call, id store.ID) error {
	messages, err := a.Runs.Messages(c.Context(), c.Caller, id)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"items": messages})
}

func (a *API) listArtifacts(c *route.Call, id store.ID) error {
	artifacts, err := a.Runs.Artifacts(c.Context(), c.Caller, id)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, artifacts)
}
