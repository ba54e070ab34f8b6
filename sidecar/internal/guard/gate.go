package guard

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Gate is what every offer of the process passes. The zero value is open.
type Gate struct {
	draining atomic.Bool

	mu     sync.Mutex
	guards []*Guard
}

func (gate *Gate) add(g *Guard) {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	gate.guards = append(gate.guards, g)
}

func (gate *Gate) remove(g *Guard) {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	gate.guards = slices.DeleteFunc(gate.guards, func(other *Guard) bool { return other == g })
}

// Close ends offers for good. Guards give back what they have not offered, and
// charge no loss from now on.
func (gate *Gate) Close() {
	gate.draining.Store(true)
	gate.mu.Lock()
	guards := slices.Clone(gate.guards)
	gate.mu.Unlock()
	for _, g := range guards {
		g.wake()
	}
}
