package rest

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/fault"
	"patchbay/app/run"
	"patchbay/proto/route"
	"patchbay/store"
)

// StreamError names the event, without an id, that ends a stream early.
const StreamError = "run.stream.error"

// Event is one entry in a run's log.
type Event struct {
	ID          store.ID       `json:"event_id"`
	RunID       store.ID       `json:"run_id"`
	ParentRunID store.ID       `json:"parent_run_id,omitzero"`
	Sequence    int            `json:"sequence"`
	Type        string         `json:"event_type"`
	Payload     jsontext.Value `json:"payload"`
	CreatedAt   store.Time     `json:"created_at"`
}

func runEventID(run store.ID, sequence int) store.ID { return run.Derive("event", sequence) }

// EventView shows one of a run's events.
func EventView(r *store.Run, e store.Event) Event {
	return Event{runEventID(r.ID, e.Sequence), r.ID, r.ParentID, e.Sequence, e.Type, e.Payload, e.CreatedAt}
}

func eventViews(page *run.EventPage) []Event {
	return viewAll(page.Events, func(e store.Event) Event { return EventView(page.Run, e) })
}

func (a *API) listEvents(c *route.Call, id store.ID) error {
	limit, _ := pageSize(c, "limit", UsualEvents, 500)
	after, err := c.Number("after_sequence", 0)
	if err != nil {
		return err
	}
	page, err := a.Runs.Events(c.Context(), c.Caller, id, after, limit)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, EventPageView(page, after))
}

// UsualEvents is the size of a page of events, unless another is asked for.
const UsualEvents = 100

// EventPageView shows the events that were asked for after a sequence number.
func EventPageView(page *run.EventPage, after int) any {
	// A run's log is never pruned, so it always starts at 1.
	return object{"items": eventViews(page), "meta": object{
		"requested_after_sequence": after, "effective_after_sequence": after,
		"retained_through_sequence": 0, "retention_gap": false,
		"earliest_available_sequence": 1, "latest_available_sequence": page.Latest,
		"terminal": page.Run.Ended(), "stream_complete": page.Complete,
	}}
}

func (a *API) streamEvents(c *route.Call, id store.ID) error {
	after, err := route.ParseNumber("after_sequence or Last-Event-ID", cmp.Or(c.Query("after_sequence"), c.R.Header.Get("Last-Event-ID")), 0)
	if err != nil {
		return err
	}
	stream := c.Stream()
	err = a.Runs.Follow(c.Context(), c.Caller, id, after, route.KeepAlive, func(page *run.EventPage) error {
		for _, event := range eventViews(page) {
			stream.Add(strconv.Itoa(event.Sequence), event.Type, &event)
		}
		return stream.Flush()
	})
	if err == nil {
		lingerForJavaScript(c)
	} else if stream.Started() {
		stream.Add("", StreamError, route.ErrorBody{Error: fault.From(err)})
		_ = stream.Flush()
	}
	return err
}

// lingerForJavaScript works round OpenLinker's JavaScript SDK. It aborts its request on
// the last event, and under Node it then hangs if the response has already ended.
func lingerForJavaScript(c *route.Call) {
	if usesFetch := c.R.Header.Get("Sec-Fetch-Mode") != ""; usesFetch && c.R.Header.Get("X-OpenLinker-SDK") != "" {
		select {
		case <-c.Context().Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}
