package rabbitmq

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/antidote-mq/antidote/internal/wait"
)

// claimLife is how long replicas stand by after the last word from the active one.
const claimLife = 3 * maintainEvery

// singleActive sends the retries of a queue that has a single active consumer to that
// consumer's replica. AMQP does not say which it is, so the one that is handed messages
// tells the others, and they stop reading retries. While none is handed any, the ready
// queue's own single active consumer keeps the retries on one replica.
type singleActive struct {
	id      string
	wake    wait.Signal
	active  atomic.Bool
	claimed stopwatch              // when another replica last said that it is the active one
	reader  atomic.Pointer[source] // of the retries
}

func (s *store) isSingleActive() bool {
	is := s.singleActive.Load()
	return is != nil && *is
}

func (a *singleActive) standsBy() bool {
	return !a.active.Load() && a.claimed.since() < claimLife
}

func (a *singleActive) noteClaim(id string) {
	if id != a.id {
		a.claimed.reset()
		a.active.Store(false)
		a.wake.Wake()
	}
}

// claimRetries repeats this replica's claim for as long as it wants retries.
func (q *queue) claimRetries(ctx context.Context) time.Duration {
	a := &q.single
	reader := a.reader.Load()
	if reader == nil || !q.isSingleActive() {
		return maintainEvery
	}
	reader.resize.Wake()
	if reader.window.Load() == 0 || reader.life.Err() != nil {
		a.active.Store(false)
	}
	if a.active.Load() {
		_ = q.announce(ctx, kindActive, a.id) // It is repeated.
	}
	return maintainEvery
}
