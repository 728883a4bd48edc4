package rest

import (
	"cmp"
	"net/http"

	"patchbay/app/access"
	"patchbay/app/delivery"
	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

type deliveryAPI struct{ service *delivery.Service }

// DeliveryRoutes returns the routes of delivery targets, callbacks and their deliveries.
func DeliveryRoutes(service *delivery.Service) []route.Route {
	a := deliveryAPI{service}
	var routes []route.Route
	add := func(method, path string, handle func(*route.Call) error) {
		routes = append(routes, route.Route{Method: method, Path: Prefix + path, Needs: access.DeliveriesManage, Handle: handle})
	}
	add("GET", "/delivery-targets", a.listTargets)
	add("POST", "/delivery-targets", a.addTarget)
	add("PATCH", "/delivery-targets/{id}", withID(a.editTarget))
	add("DELETE", "/delivery-targets/{id}", withID(a.deleteTarget))
	add("POST", "/delivery-targets/{id}/default", withID(a.setDefault))

	add("POST", "/runs/{id}/deliver", withID(a.deliver))
	add("GET", "/runs/{id}/deliveries", withID(a.listRunDeliveries(store.TargetKinds, 100)))
	add("GET", "/deliveries", a.listDeliveries)
	add("POST", "/deliveries/{id}/retry", withID(a.retry))

	const ofRun = "/runs/{id}/task-callbacks"
	add("GET", ofRun, withID(a.listRunCallbacks))
	add("POST", ofRun, withID(a.addCallback))
	add("GET", ofRun+"/deliveries", withID(a.listRunDeliveries([]string{store.ReceiverCallback}, 20)))
	add("POST", ofRun+"/{callback}/pause", withID(a.changeCallback(delivery.Pause)))
	add("POST", ofRun+"/{callback}/resume", withID(a.changeCallback(delivery.Resume)))
	add("DELETE", ofRun+"/{callback}", withID(a.changeCallback(delivery.Delete)))
	add("GET", "/task-callbacks", a.listCallbacks)
	add("POST", "/task-callbacks/batch", a.changeCallbacks)
	return routes
}

// sendReceiverList answers with a list that has no total, unless getting it failed.
func sendReceiverList[R, V any](c *route.Call, view func(R) V, records []R, err error) error {
	return send(c, http.StatusOK, func(records []R) object { return object{"items": viewAll(records, view)} }, records, err)
}

// sendDone answers with a word for what was done, unless err is set.
func sendDone(c *route.Call, status int, done string, err error) error {
	return send(c, status, func(done string) object { return object{"status": done} }, done, err)
}

// DeliveryTarget is somewhere that a user's results go.
type DeliveryTarget struct {
	ID         store.ID   `json:"id"`
	Name       string     `json:"name"`
	Type       string     `json:"type"`
	URL        string     `json:"url"`
	EventTypes []string   `json:"event_types"`
	IsDefault  bool       `json:"is_default"`
	Declared   bool       `json:"declared"`
	CreatedAt  store.Time `json:"created_at"`
	// Secret is only in the answer to the request that made it.
	Secret string `json:"secret,omitzero"`
}

func deliveryTargetView(t *store.Subscription) DeliveryTarget {
	return DeliveryTarget{t.ID, t.Name, t.Kind, t.URL, t.EventTypes, !t.DefaultFor.IsZero(), t.Declared, t.CreatedAt, ""}
}

func subscribedTargetView(t *run.Subscribed) DeliveryTarget {
	view := deliveryTargetView(t.Subscription)
	view.Secret = t.Secret
	return view
}

func (a deliveryAPI) listTargets(c *route.Call) error {
	targets, err := a.service.Targets(c.Context(), c.Caller)
	return sendReceiverList(c, deliveryTargetView, targets, err)
}

func (a deliveryAPI) addTarget(c *route.Call) error {
	var spec delivery.TargetSpec
	if err := c.Decode(&spec); err != nil {
		return err
	}
	target, err := a.service.AddTarget(c.Context(), c.Caller, spec)
	return send(c, http.StatusCreated, subscribedTargetView, target, err)
}

func (a deliveryAPI) editTarget(c *route.Call, id store.ID) error {
	var spec delivery.TargetSpec
	if err := c.Decode(&spec); err != nil {
		return err
	}
	target, err := a.service.EditTarget(c.Context(), c.Caller, id, spec)
	return send(c, http.StatusOK, subscribedTargetView, target, err)
}

func (a deliveryAPI) deleteTarget(c *route.Call, id store.ID) error {
	return sendDone(c, http.StatusOK, "deleted", a.service.DeleteTarget(c.Context(), c.Caller, id))
}

func (a deliveryAPI) setDefault(c *route.Call, id store.ID) error {
	_, err := a.service.EditTarget(c.Context(), c.Caller, id, delivery.TargetSpec{IsDefault: new(true)})
	return sendDone(c, http.StatusOK, "default_set", err)
}

// Delivery is one event on its way to one receiver.
type Delivery struct {
	ID             store.ID   `json:"id"`
	RunID          store.ID   `json:"run_id"`
	TargetID       store.ID   `json:"target_id,omitzero"`
	SubscriptionID store.ID   `json:"subscription_id,omitzero"`
	RunEventID     store.ID   `json:"run_event_id,omitzero"`
	EventType      string     `json:"event_type"`
	TargetType     string     `json:"target_type"`
	TargetURL      string     `json:"target_url"`
	Status         string     `json:"status"`
	ResponseStatus int        `json:"response_status,omitzero"`
	ErrorMessage   string     `json:"error_message,omitzero"`
	AttemptCount   int        `json:"attempt_count"`
	NextRetryAt    store.Time `json:"next_retry_at,omitzero"`
	DeliveredAt    store.Time `json:"delivered_at,omitzero"`
	CreatedAt      store.Time `json:"created_at"`
	UpdatedAt      store.Time `json:"updated_at"`
}

func deliveryView(d *store.Delivery) Delivery {
	view := Delivery{
		ID: d.ID(), RunID: d.RunID, EventType: d.Event, TargetType: d.To.Kind, TargetURL: cmp.Or(d.LastURL, d.To.URL), Status: d.Status,
		ResponseStatus: d.LastAnswer, ErrorMessage: d.LastError, AttemptCount: d.Attempts, CreatedAt: d.CreatedAt, UpdatedAt: d.UpdatedAt,
	}
	switch d.To.Kind {
	case store.ReceiverCallback:
		view.SubscriptionID, view.RunEventID = d.To.ID, runEventID(d.RunID, int(d.Occasion))
	case store.ReceiverA2A:
	default:
		view.TargetID = d.To.ID
	}
	switch d.Status {
	case store.DeliveryPending:
		view.NextRetryAt = d.NextAttemptAt
	case store.DeliverySuccess:
		view.DeliveredAt = d.UpdatedAt
	}
	return view
}

func (a deliveryAPI) deliver(c *route.Call, id store.ID) error {
	var body struct {
		TargetID store.ID `json:"target_id"`
	}
	if err := c.Decode(&body); err != nil {
		return err
	}
	made, err := a.service.Deliver(c.Context(), c.Caller, id, body.TargetID)
	return send(c, http.StatusAccepted, deliveryView, made, err)
}

func (a deliveryAPI) listRunDeliveries(kinds []string, usual int) func(*route.Call, store.ID) error {
	return func(c *route.Call, id store.ID) error {
		page, err := askedOffsetPage(c, usual, 100)
		if err != nil {
			return err
		}
		found, err := a.service.DeliveriesOf(c.Context(), c.Caller, store.DeliveryFilter{RunID: id, Kinds: kinds, Page: page})
		return sendReceiverList(c, deliveryView, found, err)
	}
}

// receiverKinds gives those that each value of the kind parameter selects.
var receiverKinds = map[string][]string{"target": store.TargetKinds, "callback": {store.ReceiverCallback}, "a2a": {store.ReceiverA2A}}

func (a deliveryAPI) listDeliveries(c *route.Call) error {
	page, pageErr := askedOffsetPage(c, 50, 100)
	kind, kindErr := choice(c, "kind", "target", "callback", "a2a", "all")
	filter := store.DeliveryFilter{Kinds: receiverKinds[kind], Status: c.Query("status"), Page: page}
	if filter.RunID.UnmarshalText([]byte(c.Query("run_id"))) != nil || filter.AgentID.UnmarshalText([]byte(c.Query("agent_id"))) != nil {
		return fault.BadRequest.New("run_id and agent_id must be UUIDs")
	}
	if err := cmp.Or(pageErr, kindErr, checkStatusFilter(c, store.DeliveryPending, store.DeliverySuccess, store.DeliveryFailed)); err != nil {
		return err
	}
	found, err := a.service.Deliveries(c.Context(), c.Caller, filter)
	return sendReceiverList(c, deliveryView, found, err)
}

// checkStatusFilter checks the status parameter, which may be left out.
func checkStatusFilter(c *route.Call, allowed ...string) error {
	_, err := choice(c, "status", allowed...)
	return err
}

func (a deliveryAPI) retry(c *route.Call, id store.ID) error {
	return sendDone(c, http.StatusAccepted, "retry_enqueued", a.service.Retry(c.Context(), c.Caller, id))
}
