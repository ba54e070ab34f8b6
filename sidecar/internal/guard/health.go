package guard

import (
	"time"

	"github.com/antidote-mq/antidote/sidecar/internal/engine"
)

// SetHealth tells every guard whether the app's health check passes, and those that start later too.
func (s *Set) SetHealth(passes bool) {
	s.mu.Lock()
	s.health = &engine.Health{Passes: passes}
	s.mu.Unlock()
	for _, g := range s.all() {
		g.passOnHealth()
	}
}

// passOnHealth reads the answer within the step, so that an old one cannot follow a newer one.
func (g *Guard) passOnHealth() {
	g.set.run(func(now time.Time) []engine.Effect {
		if g.set.health == nil || g.removed {
			return nil
		}
		return engine.Step(g.core, now, *g.set.health)
	})
}
