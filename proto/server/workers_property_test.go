package server_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/tidwall/gjson"

	"patchbay/app/dispatch"
	"patchbay/proto/worker"
	"patchbay/store"
)

// world is a server, two workers and a caller, who all act at random. It notes what each is promised.
type world struct {
	t      *testing.T
	random *rand.Rand
	clock  *clockwork.FakeClock
	site   *site
	agent  string
	hands  []*hand
	runs   []string

	mu       sync.Mutex
	offers   map[*hand][]*dispatch.Offer
	cancels  map[*hand][]*dispatch.Cancel
	sent     map[store.ID]int64 // by attempt, the events acknowledged
	promised map[string]string  // by the path of a value in the API, that value
	attempts map[string]store.ID
}

func pick[T any](random *rand.Rand, from []T) (picked T, ok bool) {
	if len(from) == 0 {
		return picked, false
	}
	return from[max(0, len(from)-1-int(random.ExpFloat64()))], true // mostly the latest
}

func (w *world) connect(h *hand) {
	conn := h.follow(w.site).attach(transports[w.random.IntN(2)]).Conn
	go func() {
		for pushed, err := conn.Next(context.Background()); err == nil; pushed, err = conn.Next(context.Background()) {
			w.mu.Lock()
			if offer, isOffer := pushed.(*dispatch.Offer); isOffer {
				w.offers[h] = append(w.offers[h], offer)
			} else {
				w.cancels[h] = append(w.cancels[h], pushed.(*dispatch.Cancel))
			}
			w.mu.Unlock()
		}
	}()
}

func (w *world) promise(path, field, value string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := path + " " + field
	if earlier, made := w.promised[key]; made && earlier != value {
		w.t.Errorf("%s was promised to be %s, and then %s", key, earlier, value)
	}
	w.promised[key] = value
}

func (w *world) cancel(run string) {
	if canceled := w.site.post("/runs/"+run+"/cancel", nil); canceled.status == 200 {
		w.promise("/runs/"+run, "status", "canceled")
	}
}

// report sends one message about an offer. Any refusal is fair; only what is acknowledged binds the server.
func (w *world) report(h *hand, o *dispatch.Offer, what int) {
	w.mu.Lock()
	events := w.sent[o.Attempt.AttemptID]
	w.mu.Unlock()
	var confirmed dispatch.Confirmed
	if what < 9 && h.try(worker.Ack, o.About, &confirmed) == "" {
		w.mu.Lock()
		key := fmt.Sprint(o.Attempt.RunID, confirmed.Number)
		if other, taken := w.attempts[key]; taken && other != o.Attempt.AttemptID || confirmed.Number > 3 {
			w.t.Errorf("attempt %d of a run was confirmed twice, or is one too many", confirmed.Number)
		}
		w.attempts[key] = o.Attempt.AttemptID
		w.mu.Unlock()
	}
	switch what {
	case 0, 1, 2:
		var ack dispatch.EventAck
		event := eventOf(o, max(1, events+int64(min(what, 1)))) // sometimes a repeat
		if h.try(worker.Event, event, &ack) == "" {
			w.promise(pathOf(o)+"/events", fmt.Sprintf("items.%d.payload", ack.Sequence-1), string(event.Payload))
			w.mu.Lock()
			w.sent[o.Attempt.AttemptID] = max(w.sent[o.Attempt.AttemptID], event.Seq)
			w.mu.Unlock()
		}
	case 3, 4:
		var ack dispatch.ResultAck
		output := fmt.Sprintf(`{"fence":%d}`, o.Attempt.Fence)
		if h.try(worker.Result, resultOf(o, events, output), &ack) == "" && ack.Status == store.Success {
			w.promise(pathOf(o), "output", output)
		}
	case 5, 6:
		h.finish(o, events, "")
	case 7:
		h.renew(o)
	case 9:
		h.reject(o)
	}
}

func (w *world) step() {
	h := w.hands[w.random.IntN(len(w.hands))]
	h.resume(&dispatch.Offer{About: dispatch.About{Attempt: dispatch.Identity{
		RunID: store.NewID(), AttemptID: store.NewID(), LeaseID: store.NewID(), Fence: 1, SessionName: h.hello.SessionName,
	}}}, false) // a round trip, in which offers arrive
	w.mu.Lock()
	offer, hasOffer := pick(w.random, w.offers[h])
	cancel, hasCancel := pick(w.random, w.cancels[h])
	w.mu.Unlock()
	run, hasRun := pick(w.random, w.runs)

	switch n := w.random.IntN(100); {
	case n < 18 || !hasRun:
		w.runs = append(w.runs, w.site.startRun(w.agent, obj{}))
	case n < 22:
		w.cancel(run)
	case n < 27 && hasCancel:
		h.try(worker.CancelAck, dispatch.CancelAck{ID: cancel.ID, About: cancel.About, State: []string{"stopping", "stopped"}[n%2]}, nil)
	case n < 37:
		w.clock.Advance([]time.Duration{time.Second, 3 * time.Second, 20 * time.Second, dispatch.LeaseTTL}[n%4])
	case n < 41:
		h.Close()
		w.connect(h)
	case n < 43:
		w.connect(h.nextProcess())
	case n < 45:
		w.site = w.site.restart(withClock(w.clock))
		for _, h := range w.hands {
			w.connect(h)
		}
	case n < 60 && hasOffer:
		var racing sync.WaitGroup
		what := w.random.IntN(10)
		racing.Go(func() { w.report(h, offer, what) })
		racing.Go([]func(){
			func() { w.cancel(offer.Attempt.RunID.String()) }, func() { w.clock.Advance(dispatch.LeaseTTL) }, func() { w.report(h, offer, 3) },
		}[n%3])
		racing.Wait()
	case hasOffer:
		w.report(h, offer, w.random.IntN(10))
	}
}

func (w *world) verify() (successes int) {
	s := w.site
	for _, h := range w.hands {
		h.Close()
	}
	wait := func() { w.clock.Advance(time.Minute) }
	s.until("/call-records?status=running", "total", "0", wait)
	s.until("/admin/runtime/nodes", "items.#.inflight", "[0,0]", wait)
	s.get("/runs").is(200, "total", fmt.Sprint(len(w.runs)))

	for _, run := range w.runs {
		status := s.get("/runs/" + run).at("status")
		events := gjson.Parse(s.get("/runs/" + run + "/events").at("items")).Array()
		seen := map[string]bool{}
		for i, event := range events {
			equal(w.t, event.Get("sequence").Int(), int64(i+1))
			equal(w.t, event.Get("payload.terminal").Bool(), i == len(events)-1)
			equal(w.t, seen[event.Get("payload").Raw], false)
			seen[event.Get("payload").Raw] = true
		}
		equal(w.t, events[len(events)-1].Get("payload.status").String(), status)
		if status == store.Success {
			successes++
		}
	}
	for key, value := range w.promised {
		var path, field string
		_, _ = fmt.Sscan(key, &path, &field)
		s.get(path).is(200, field, value)
	}

	// Every slot can be used again.
	h := w.hands[0].attach(dispatch.WebSocket)
	for range *h.hello.Capacity {
		s.startRun(w.agent, obj{})
		h.take()
	}
	return successes
}

func TestWhateverHappensEachRunEndsOnceAndNoSlotLeaks(t *testing.T) {
	successes := 0
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			clock, withFakeClock := fakeClock()
			w := &world{
				t: t, random: rand.New(rand.NewPCG(seed, 0)), clock: clock, site: start(t, withFakeClock),
				offers: map[*hand][]*dispatch.Offer{}, cancels: map[*hand][]*dispatch.Cancel{},
				sent: map[store.ID]int64{}, promised: map[string]string{}, attempts: map[string]store.ID{},
			}
			w.agent = w.site.workerAgent(obj{"max_concurrency": 4})
			w.hands = []*hand{w.site.hire(w.agent, 4), w.site.hire(w.agent, 1)}
			for _, h := range w.hands {
				w.connect(h)
			}
			for range 150 {
				w.step()
			}
			successes += w.verify()
		})
	}
	if successes == 0 {
		t.Error("no run succeeded, so little was tested")
	}
}
