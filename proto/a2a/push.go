package a2a

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"patchbay/app/access"
	"patchbay/app/fault"
	"patchbay/app/outbox"
	"patchbay/app/payload"
	"patchbay/store"
)

// wirePushConfig is a push notification config in either version. Version 0.3 nests it.
type wirePushConfig struct {
	ID    string `json:"id"`
	URL   string `json:"url"`
	Token string `json:"token"`
	Auth  struct {
		Scheme      string   `json:"scheme"`
		Schemes     []string `json:"schemes"`
		Credentials string   `json:"credentials"`
	} `json:"authentication"`
	Nested *wirePushConfig `json:"pushNotificationConfig"`
}

func (w *wirePushConfig) receiver() outbox.Receiver {
	w = cmp.Or(w.Nested, w)
	return outbox.Receiver{Name: w.ID, URL: w.URL, Secrets: outbox.Secrets{
		Token: w.Token, Scheme: cmp.Or(w.Auth.Scheme, cmp.Or(w.Auth.Schemes...)), Credentials: w.Auth.Credentials,
	}}
}

func (x *exchange) checkReceiver(ctx context.Context, r outbox.Receiver) error {
	if strings.Contains(r.Name, "/") || r.Name == "." || r.Name == ".." {
		return fault.Invalid.New(`a push notification config's id goes in a path, so it cannot hold "/", or be "." or ".."`)
	}
	return x.Outbox.Check(ctx, x.caller, r)
}

// pushConfigOf leaves out the token and the credentials.
func pushConfigOf(task store.ID, r outbox.Receiver) *a2a.PushConfig {
	config := &a2a.PushConfig{TaskID: a2a.TaskID(task.String()), ID: r.Name, URL: r.URL}
	if r.Scheme != "" {
		config.Auth = &a2a.PushAuthInfo{Scheme: r.Scheme}
	}
	return config
}

// CreateTaskPushConfig implements a2asrv.RequestHandler.
func (*Server) CreateTaskPushConfig(ctx context.Context, request *a2a.PushConfig) (*a2a.PushConfig, error) {
	return serve(ctx, request.Tenant, access.RunsRead, func(x *exchange) (*a2a.PushConfig, error) {
		var config wirePushConfig
		task, err := x.task(ctx, access.RunsRead, request.TaskID)
		if err = cmp.Or(err, x.readParams(request, &config)); err != nil {
			return nil, err
		}
		if err := x.checkReceiver(ctx, config.receiver()); err != nil {
			return nil, err
		}
		receiver, err := x.Outbox.Subscribe(ctx, x.caller, task.Latest, config.receiver(), false)
		return pushConfigOf(task.Latest.Task(), receiver), err
	})
}

func (x *exchange) pushConfigs(ctx context.Context, id a2a.TaskID) ([]*a2a.PushConfig, error) {
	task, err := x.task(ctx, access.RunsRead, id)
	if err != nil {
		return nil, err
	}
	receivers, err := x.Outbox.Receivers(ctx, task.Latest.Task())
	configs := make([]*a2a.PushConfig, len(receivers))
	for i, receiver := range receivers {
		configs[i] = pushConfigOf(task.Latest.Task(), receiver)
	}
	return configs, err
}

// GetTaskPushConfig implements a2asrv.RequestHandler.
func (*Server) GetTaskPushConfig(ctx context.Context, request *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return serve(ctx, request.Tenant, access.RunsRead, func(x *exchange) (*a2a.PushConfig, error) {
		configs, err := x.pushConfigs(ctx, request.TaskID)
		configs = slices.DeleteFunc(configs, func(config *a2a.PushConfig) bool { return request.ID != "" && config.ID != request.ID })
		switch {
		case err != nil:
			return nil, err
		case len(configs) == 0:
			return nil, fault.NotFound.New("the task has no such push notification config")
		case len(configs) > 1:
			return nil, fault.Invalid.New("the task has %d push notification configs; give the id of one", len(configs))
		}
		return configs[0], nil
	})
}

// ListTaskPushConfigs implements a2asrv.RequestHandler. They are few, and so come on one page.
func (*Server) ListTaskPushConfigs(ctx context.Context, request *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return serve(ctx, request.Tenant, access.RunsRead, func(x *exchange) (*a2a.ListTaskPushConfigResponse, error) {
		configs, err := x.pushConfigs(ctx, request.TaskID)
		return &a2a.ListTaskPushConfigResponse{Configs: configs}, err
	})
}

// DeleteTaskPushConfig implements a2asrv.RequestHandler.
func (*Server) DeleteTaskPushConfig(ctx context.Context, request *a2a.DeleteTaskPushConfigRequest) error {
	_, err := serve(ctx, request.Tenant, access.RunsRead, func(x *exchange) (any, error) {
		task, err := x.task(ctx, access.RunsRead, request.TaskID)
		if err = cmp.Or(err, fault.Length("the config's id", request.ID, 1, 200)); err != nil {
			return nil, err
		}
		return nil, x.Outbox.Unsubscribe(task.Latest.Task(), request.ID)
	})
	return err
}

// statusFor gives the status that a run had when it left its task in a state.
func (t *turn) statusFor(state string, now store.Time) a2a.TaskStatus {
	switch {
	case state == store.TaskInputRequired && t.Mode == store.ModeHosted:
		return statusAt(state, now, t.own(&a2a.Message{Parts: textParts("The run waits for an approval. Get the task to see it.")}, "approval", 0))
	case state == store.TaskCanceled:
		return t.status(t.endingWith(extras{}))
	}
	return t.endingWith(extras{}).status
}

// Notification returns the body of a push notification, and adds the headers that are A2A's own.
func Notification(parcel *outbox.Parcel, now store.Time, header http.Header) []byte {
	t := &turn{Run: parcel.Run}
	update := t.statusUpdate(t.statusFor(parcel.Event, now))
	update.Metadata = map[string]any{"run_id": t.ID}
	if token := parcel.Receiver.Token; token != "" {
		// The second is the name in version 0.3.
		header["A2A-Notification-Token"], header["X-A2A-Notification-Token"] = []string{token}, []string{token}
	}
	return payload.Encode(a2a.StreamResponse{Event: update})
}
