package store

import (
	"context"
	"sync"
)

// Topic names something that can change.
type Topic struct {
	Kind string
	ID   ID
}

// AccountsChanged covers every user and token.
func AccountsChanged() Topic { return Topic{Kind: "accounts"} }

// AgentsChanged covers every agent's settings and capability, but not its health.
func AgentsChanged() Topic { return Topic{Kind: "agents"} }

// OutboxChanged covers each new delivery.
func OutboxChanged() Topic { return Topic{Kind: "outbox"} }

// RunChanged covers every event of one run, and the end of its task's wait for input.
func RunChanged(id ID) Topic { return Topic{Kind: "run", ID: id} }

// RunEnded covers only the last.
func RunEnded(id ID) Topic { return Topic{Kind: "run-ended", ID: id} }

// RunPaused covers each stop of a run for an approval.
func RunPaused(id ID) Topic { return Topic{Kind: "run-paused", ID: id} }

// Bus tells subscribers that the database is worth reading again. A signal is a
// hint and carries no data.
type Bus interface {
	// Publish has notified this process's subscribers by the time it returns.
	Publish(topics ...Topic)
	// Subscribe calls notify for each signal. It must not block or use the bus.
	Subscribe(topic Topic, notify func()) (cancel func())
}

// Listen returns a channel that holds a value once topic has been signalled.
func Listen(bus Bus, topic Topic) (signalled <-chan struct{}, cancel func()) {
	signals := make(chan struct{}, 1)
	return signals, bus.Subscribe(topic, func() {
		select {
		case signals <- struct{}{}:
		default:
		}
	})
}

// LocalBus is a Bus within one process. The zero value is ready to use.
type LocalBus struct {
	mu          sync.RWMutex
	subscribers map[Topic]map[*func()]struct{}
}

// Publish implements Bus.
func (b *LocalBus) Publish(topics ...Topic) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, topic := range topics {
		for notify := range b.subscribers[topic] {
			(*notify)()
		}
	}
}

// Subscribe implements Bus.
func (b *LocalBus) Subscribe(topic Topic, notify func()) (cancel func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers == nil {
		b.subscribers = map[Topic]map[*func()]struct{}{}
	}
	if b.subscribers[topic] == nil {
		b.subscribers[topic] = map[*func()]struct{}{}
	}
	b.subscribers[topic][&notify] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.subscribers[topic], &notify)
		if len(b.subscribers[topic]) == 0 {
			delete(b.subscribers, topic)
		}
	}
}

// Watch subscribes now, and returns a loop that calls react after each signal until ctx ends.
func Watch(ctx context.Context, bus Bus, topic Topic, react func()) (loop func()) {
	changed, cancel := Listen(bus, topic)
	return func() {
		defer cancel()
		for {
			select {
			case <-changed:
				react()
			case <-ctx.Done():
				return
			}
		}
	}
}
