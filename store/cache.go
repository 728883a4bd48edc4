package store

import (
	"context"
	"sync"
)

const maxCacheEntries = 4096

// Cache remembers what load returned until a topic is signalled. Signals precede
// a write's return, so a revoked token fails on the very next request.
type Cache[K comparable, V any] struct {
	load func(context.Context, K) (V, error)

	mu         sync.RWMutex
	entries    map[K]V
	generation uint64
}

// NewCache returns a cache that lives as long as the bus. Errors are not cached.
func NewCache[K comparable, V any](bus Bus, topic Topic, load func(context.Context, K) (V, error)) *Cache[K, V] {
	c := &Cache[K, V]{load: load, entries: map[K]V{}}
	bus.Subscribe(topic, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		clear(c.entries)
		c.generation++
	})
	return c
}

// Get returns a value that callers share, and so must not change.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	c.mu.RLock()
	value, found := c.entries[key]
	generation := c.generation
	c.mu.RUnlock()
	if found {
		return value, nil
	}

	value, err := c.load(ctx, key)
	if err != nil {
		return value, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// After a signal during the load, the value may be from before the change.
	if generation == c.generation {
		if len(c.entries) >= maxCacheEntries {
			clear(c.entries)
		}
		c.entries[key] = value
	}
	return value, nil
}
