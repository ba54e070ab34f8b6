package guard

import (
	"context"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/sidecar/internal/engine"
)

// attachment implements [door.Attachment].
type attachment struct {
	guard    *Guard
	consumer *engine.Consumer
	done     context.Context // ends with finish, or when the guard has closed
	finish   context.CancelFunc
}

// Attach implements [door.Guard].
func (g *Guard) Attach(c door.Consumer, feed door.Feed) door.Attachment {
	a := &attachment{guard: g, consumer: &engine.Consumer{Door: c, Feed: feed}}
	a.done, a.finish = context.WithCancel(g.life)
	g.set.run(func(now time.Time) []engine.Effect {
		if g.attachments[a.consumer] = a; g.set.byCore[g.core] == nil {
			c.Flow(door.Gone)
		}
		return engine.Step(g.core, now, engine.Attach{Consumer: a.consumer})
	})
	return a
}

func (a *attachment) SetPrefetch(n int) {
	step(a.guard, engine.SetPrefetch{Consumer: a.consumer, Prefetch: n})
}

func (a *attachment) Grant(c door.Credit) {
	step(a.guard, engine.Grant{Consumer: a.consumer, Credit: c})
}

func (a *attachment) Revoke()         { step(a.guard, engine.Revoke{Consumer: a.consumer}) }
func (a *attachment) Heard(id uint64) { step(a.guard, engine.Heard{ID: id}) }

func (a *attachment) Deliver(d broker.Delivery) {
	step(a.guard, engine.Delivered{Delivery: d, Lane: broker.LaneMain, Owner: a.consumer})
}

// Settle sends the verdict's ack itself, so a healthy message costs no other goroutine anything.
func (a *attachment) Settle(id uint64, v door.Verdict) (taken bool) {
	g, event := a.guard, engine.Settle{Consumer: a.consumer, ID: id, Verdict: v}
	var ack engine.Ack
	g.set.run(func(now time.Time) []engine.Effect {
		taken = g.core.Takes(event)
		effects := engine.Step(g.core, now, event)
		for i, effect := range effects {
			if e, ok := effect.(*engine.Ack); ok && e.Guard() == g.core {
				ack, effects[i] = *e, nil
				break
			}
		}
		return effects
	})
	if ack.Delivery != nil {
		g.ack(ack)
	}
	return taken
}

func (a *attachment) Detach() <-chan struct{} {
	step(a.guard, engine.Detach{Consumer: a.consumer})
	return a.done.Done()
}
