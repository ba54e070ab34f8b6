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

	// Guards take mu with their own mutex held, so nothing under it calls a guard.
	mu        sync.Mutex
	guards    []*Guard
	isolation policy.Isolation
	lastLost  time.Time // when the latest offer was made that has been lost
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

// wakeAll returns once every guard has seen a change of the gate.
func (gate *Gate) wakeAll() {
	for _, g := range gate.all() {
		g.wake()
	}
}

// Close ends offers for good. Guards give back what they have not offered, and
// charge no loss from now on.
func (gate *Gate) Close() {
	gate.draining.Store(true)
	gate.wakeAll()
}

// lost notes a loss. One that lapsed says nothing of whether the app is up now.
func (gate *Gate) lost(offeredAt time.Time, lapsed bool, now time.Time) {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	if offeredAt.After(gate.lastLost) {
		gate.lastLost = offeredAt
	}
	if !lapsed {
		gate.isolation.Lost(now)
	}
}

func (gate *Gate) lostAnyOfferedAfter(t time.Time) bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.lastLost.After(t)
}

func (gate *Gate) calm() bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.isolation.Calm(time.Now())
}

func (gate *Gate) spellDue(othersWait bool) bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.isolation.Due(othersWait, time.Now())
}

// beginSpell reports false if another guard was quicker.
func (gate *Gate) beginSpell(othersWait bool) bool {
	defer gate.wakeAll()
	gate.mu.Lock()
	defer gate.mu.Unlock()
	now := time.Now()
	if !gate.isolation.Due(othersWait, now) {
		return false
	}
	gate.isolation.Begin(now)
	gate.isolating.Store(true)
	return true
}

func (gate *Gate) quiet() {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	gate.isolation.Quiet(time.Now())
}

func (gate *Gate) spellContinues() bool {
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.isolation.Continues(time.Now())
}

func (gate *Gate) endSpell() {
	defer gate.wakeAll()
	gate.mu.Lock()
	defer gate.mu.Unlock()
	gate.isolation.End(time.Now())
	gate.isolating.Store(false)
}
