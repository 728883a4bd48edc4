package rest

import (
	"cmp"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/delivery"
	"patchbay/app/fault"
	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// InlineCallback is a callback in the request that starts its run.
type InlineCallback struct {
	URL            string `json:"url"`
	Secret         string `json:"secret,omitzero"`
	Token          string `json:"token,omitzero"`
	Authentication struct {
		Scheme      string `json:"scheme"`
		Credentials string `json:"credentials"`
	} `json:"authentication,omitzero"`
	EventTypes      []string       `json:"event_types,omitzero"`
	EventTypesCamel []string       `json:"eventTypes,omitzero"`
	Metadata        jsontext.Value `json:"metadata,omitzero"`
}

// callback returns nil if there is none.
func (i *InlineCallback) callback() (*run.Callback, error) {
	if i == nil {
		return nil, nil
	}
	callback := &run.Callback{URL: i.URL, Secret: i.Secret, EventTypes: i.EventTypesCamel, Credentials: i.Token}
	if len(callback.EventTypes) == 0 {
		callback.EventTypes = i.EventTypes
	}
	if auth := i.Authentication; auth.Credentials != "" && (auth.Scheme != "" || i.Token == "") {
		callback.Scheme, callback.Credentials = auth.Scheme, auth.Credentials
	}
	return callback, refuseA2ABody(i.Metadata)
}

// refuseA2ABody keeps a receiver from being sent a body that it does not expect.
func refuseA2ABody(metadata jsontext.Value) error {
	if payload.Open(metadata).Get("openlinker_a2a_stream_response").Kind() == 't' {
		return fault.BadRequest.New("a callback's body is a run event; for A2A's, create a push notification config on the task")
	}
	return nil
}

// Callback is a receiver of one run's events.
type Callback struct {
	ID                  store.ID   `json:"id"`
	RunID               store.ID   `json:"run_id"`
	TargetURL           string     `json:"target_url"`
	EventTypes          []string   `json:"event_types"`
	AuthScheme          string     `json:"auth_scheme,omitzero"`
	Status              string     `json:"status"`
	ConsecutiveFailures int        `json:"consecutive_failures"`
	CreatedAt           store.Time `json:"created_at"`
	UpdatedAt           store.Time `json:"updated_at"`
	// Secret is only in the answer to the request that made it.
	Secret string `json:"secret,omitzero"`
}

func callbackView(s *store.Subscription) Callback {
	return Callback{s.ID, s.RunID, s.URL, s.EventTypes, s.Name, s.Status, s.Failures, s.CreatedAt, s.UpdatedAt, ""}
}

func subscribedCallbackView(s *run.Subscribed) Callback {
	view := callbackView(s.Subscription)
	view.Secret = s.Secret
	return view
}

func (a deliveryAPI) addCallback(c *route.Call, id store.ID) error {
	var body struct {
		URL         string         `json:"target_url"`
		Secret      string         `json:"secret"`
		EventTypes  []string       `json:"event_types"`
		Scheme      string         `json:"auth_scheme"`
		Credentials string         `json:"auth_credentials"`
		Metadata    jsontext.Value `json:"metadata"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	if err := refuseA2ABody(body.Metadata); err != nil {
		return err
	}
	made, err := a.service.AddCallback(c.Context(), c.Caller, id, run.Callback{
		URL: body.URL, Secret: body.Secret, EventTypes: body.EventTypes, Scheme: body.Scheme, Credentials: body.Credentials,
	})
	return send(c, http.StatusCreated, subscribedCallbackView, made, err)
}

func (a deliveryAPI) listRunCallbacks(c *route.Call, id store.ID) error {
	callbacks, err := a.service.CallbacksOf(c.Context(), c.Caller, id)
	return sendReceiverList(c, callbackView, callbacks, err)
}

func (a deliveryAPI) listCallbacks(c *route.Call) error {
	limit, err := pageSize(c, "limit", 20, 100)
	if err = cmp.Or(err, checkStatusFilter(c, store.SubscriptionActive, store.SubscriptionPaused, store.SubscriptionFailed)); err != nil {
		return err
	}
	callbacks, err := a.service.Callbacks(c.Context(), c.Caller, c.Query("status"), limit)
	return sendReceiverList(c, callbackView, callbacks, err)
}

func (a deliveryAPI) changeCallback(action string) func(*route.Call, store.ID) error {
	return func(c *route.Call, runID store.ID) error {
		id, err := c.ID(1)
		if err != nil {
			return err
		}
		callback, err := a.service.ChangeCallback(c.Context(), c.Caller, runID, id, action)
		if action == delivery.Delete {
			return sendDone(c, http.StatusOK, "deleted", err)
		}
		return send(c, http.StatusOK, callbackView, callback, err)
	}
}

func (a deliveryAPI) changeCallbacks(c *route.Call) error {
	var body struct {
		IDs    []store.ID `json:"subscription_ids"`
		Action string     `json:"action"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	changed, err := a.service.ChangeCallbacks(c.Context(), c.Caller, body.IDs, body.Action)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, object{"action": body.Action, "updated_count": len(changed), "items": viewAll(changed, callbackView)})
}
