package sim

import (
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/engine"
)

// doorKind is a way of consuming.
type doorKind string

const (
	push     doorKind = "push"     // it stays attached, and a call breaks when the app dies
	pull     doorKind = "pull"     // it has credit only during a receive, and only leases show the app's death
	nats     doorKind = "nats"     // it has leases, and leaves with the app
	amqp     doorKind = "amqp"     // it reads the queue itself, and leaves with the app
	scripted doorKind = "scripted" // a transcript says what it does
)

func (k doorKind) hasLeases() bool     { return k == pull || k == nats }
func (k doorKind) leavesWithApp() bool { return k == nats || k == amqp }

// consumer implements [door.Consumer].
type consumer struct {
	*guard
	name     string
	kind     doorKind
	attached *engine.Consumer
	own      *source // of an Own consumer
	prefetch int
	credit   int
	busy     int // offers that the app has not finished
	gone     bool
}

// call is one offer.
type call struct {
	consumer  *consumer
	offer     door.Offer
	job       *job
	at        time.Time
	leaseEnds time.Time
	ended     bool // the door has given its verdict
	mayBeFree bool // the queue was not enabled throughout
}

func (g *guard) attach(name string, kind doorKind, feed door.Feed) *consumer {
	c := &consumer{guard: g, name: name, kind: kind}
	c.attached = &engine.Consumer{Door: c, Feed: feed}
	if feed == door.Own {
		c.own = (&link{world: g.world}).open(g.queue, broker.LaneMain, func(d *delivery) {
			g.checkRead(d)
			g.step(engine.Delivered{Delivery: d, Lane: broker.LaneMain, Owner: c.attached})
		})
	}
	g.consumers = append(g.consumers, c)
	g.step(engine.Attach{Consumer: c.attached})
	return c
}

func (c *consumer) setPrefetch(n int) {
	c.prefetch = n
	c.step(engine.SetPrefetch{Consumer: c.attached, Prefetch: n})
}

func (c *consumer) grant(credit door.Credit) {
	c.credit += credit.Messages
	c.step(engine.Grant{Consumer: c.attached, Credit: credit})
}

func (c *consumer) revoke() {
	c.credit = 0
	c.step(engine.Revoke{Consumer: c.attached})
}

func (c *consumer) detach() {
	c.gone = true
	c.step(engine.Detach{Consumer: c.attached})
}

// released closes an Own consumer's channel, once the broker has read its acks.
func (c *consumer) released() {
	if c.own != nil {
		c.tell("%s released", c.name)
		c.own.link.toBroker(func() { c.own.link.cut(true) })
	}
}

func (c *consumer) Flow(f door.Flow) {
	switch {
	case c.own == nil || f == door.Pending:
	case f == door.Open && c.policy.Ordered:
		c.violate("order: a consumer was told to read an ordered queue itself")
	case f == door.Open:
		c.after(0, func() { c.own.setWindow(c.prefetch) })
	default:
		c.after(0, func() { c.own.setWindow(0) })
	}
}

func (c *consumer) Offer(o door.Offer) {
	call := &call{consumer: c, offer: o, job: o.Delivery.(*delivery).stored.job, at: c.now, mayBeFree: c.state != policy.Enabled}
	if c.transcript != nil {
		c.tell("offer %s to %s: %s", call.job, c.name, describeOffer(o))
	}
	c.checkOffer(call)
	c.credit--
	c.busy++
	if c.open = append(c.open, call); c.kind != scripted {
		life := c.pod.life
		c.after(c.latency(), func() { c.handOver(call, life) })
	}
}

// handOver gives an offer to the app, if that is still the one which it was meant for.
func (c *consumer) handOver(call *call, life int) {
	reached := c.pod.up && c.pod.life == life && !c.gone
	switch {
	case c.dead:
		return
	case !reached && c.kind == push:
		c.finish(call, door.Verdict{Outcome: policy.Unsent})
		return
	case c.kind.hasLeases():
		if c.renew(call); call.offer.Suspect {
			c.step(engine.Heard{ID: call.offer.ID})
		}
		if c.kind == pull && c.credit > 0 {
			c.revoke()
		}
	}
	if reached {
		c.pod.handle(call)
	} else if c.pod.diedOutside {
		call.job.unlucky++
	}
}

func (c *consumer) renew(call *call) {
	ends := c.now.Add(c.pod.lease)
	call.leaseEnds = ends
	c.at(ends, func() {
		if !call.ended && call.leaseEnds.Equal(ends) && !c.gone {
			// A call that outlasts its lease looks like a hang.
			if call.job.exposures++; call.job.nature == slow {
				call.job.crashes++
			} else if c.work != nil {
				call.job.unlucky++
			}
			c.seen["a lease ended"]++
			c.settle(call, door.Verdict{Outcome: policy.Loss, Cause: "the lease ended", Lapsed: true})
		}
	})
}

func (c *consumer) settle(call *call, v door.Verdict) (taken bool) {
	if c.dead {
		return false
	}
	event := engine.Settle{Consumer: c.attached, ID: call.offer.ID, Verdict: v}
	if taken = c.core.Takes(event); taken && call.ended {
		c.seen["a late success"]++
	} else if call.ended && c.kind.hasLeases() {
		c.step(engine.Heard{ID: call.offer.ID})
	}
	call.ended = true
	c.step(event)
	return taken
}

// finish settles an offer that the app is done with, and asks for more.
func (c *consumer) finish(call *call, v door.Verdict) {
	c.settle(call, v)
	if c.busy--; c.kind != pull {
		c.grant(door.Messages(1))
	} else if c.busy == 0 {
		c.receive()
	}
}

// receive is a pull app's request, which stays open until something comes.
func (c *consumer) receive() {
	if c.pod.up && c.credit == 0 {
		c.grant(door.Messages(c.pod.workers))
	}
}

func (g *guard) offerEnded(e *engine.OfferEnded) {
	i := slices.IndexFunc(g.open, func(c *call) bool { return c.offer.ID == e.ID })
	call := g.open[i]
	g.open = slices.Delete(g.open, i, i+1)
	if g.transcript != nil {
		g.tell("%s %s: %s", call.job, e.Verdict.Outcome, describeDecision(e.Decision))
	}
	g.checkDecision(call, e)
}
