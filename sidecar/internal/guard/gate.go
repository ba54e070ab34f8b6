package guard

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

// Gate is what every offer of the process passes. The zero value is open.
type Gate struct {
	draining  atomic.Bool
	isolating atomic.Bool // only a suspect may be offered
	turn      sync.Mutex  // held by the guard that isolates, or is next to

	// Guards take mu with their own mutex held, so nothing under it calls a guard.
	mu        sync.Mutex
	guards    []*Guard
	isolation policy.Isolation
	lastLoss  time.Time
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

func (gate *Gate) all() []*Guard {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return slices.Clone(gate.guards)
}

// anyGuard calls test with each guard's mutex held in turn.
func (gate *Gate) anyGuard(test func(*Guard) bool) bool {
	return slices.ContainsFunc(gate.all(), func(g *Guard) bool { return locked(g, func() bool { return test(g) }) })
}

func (gate *Gate) set(flag *atomic.Bool, on bool) {
	flag.Store(on)
	for _, g := range gate.all() {
		g.wake()
	}
}

// Close ends offers for good. Guards give back what they have not offered, and
// charge no loss from now on.
func (gate *Gate) Close() { gate.set(&gate.draining, true) }

// lost notes a loss. One that lapsed says nothing of whether the app is up now.
func (gate *Gate) lost(lapsed bool, now time.Time) {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	gate.lastLoss = now
	if !lapsed {
		gate.isolation.Lost(now)
	}
}

func (gate *Gate) lostSince(t time.Time) bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.lastLoss.After(t)
}

func (gate *Gate) calm() bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.isolation.Calm(time.Now())
}

func (gate *Gate) beginIsolation(othersWait bool) bool {
	gate.mu.Lock()
	began := gate.isolation.Begin(othersWait, time.Now())
	gate.mu.Unlock()
	if began {
		gate.set(&gate.isolating, true)
	}
	return began
}

func (gate *Gate) isolationContinues(othersWait bool) bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.isolation.Continues(othersWait, time.Now())
}

func (gate *Gate) endIsolation() {
	gate.mu.Lock()
	gate.isolation.End(time.Now())
	gate.mu.Unlock()
	gate.set(&gate.isolating, false)
}
