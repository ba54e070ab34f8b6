package engine

import (
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// Event is something that has happened to a guard.
type Event interface{ apply(g *Guard) }

// Effect is something that a step asks for. Each is a pointer to a type of this package.
type Effect interface {
	Guard() *Guard
	setGuard(g *Guard)
}

// Call is an effect that waits for the broker. Whoever makes the call fills in its
// results, and hands it back as an event. A call with no error among its results
// is tried until it succeeds.
type Call interface {
	Effect
	Event
}

// effect is the part that all effects have.
type effect struct{ guard *Guard }

func (e *effect) Guard() *Guard     { return e.guard }
func (e *effect) setGuard(g *Guard) { e.guard = g }

// Offer hands a message to a consumer.
type Offer struct {
	effect
	door.Offer
	To         *Consumer
	FirstTrace string // the traceparent of the message's first attempt, if that began a trace
	message    *message
}

// BeginsTrace gives the traceparent that later attempts go under, should this one fail.
func (o *Offer) BeginsTrace(parent string) { o.message.beganTrace = parent }

// OfferEnded tells how an offer ended, for metrics and spans.
type OfferEnded struct {
	effect
	ID       uint64
	Took     time.Duration
	Verdict  door.Verdict // as the door gave it
	Decision policy.Decision
}

// Ack removes a message that leaves with no copy, or with Reject leaves it to the broker's
// own handling. It is handed back by value, as the source must not close before then.
type Ack struct {
	effect
	Delivery broker.Delivery
	Reject   bool
	message  *message
}

func (a Ack) apply(g *Guard) {
	g.engine.routine = a.message.healthy()
	g.noteSettled(a.message, nil)
	g.release(a.message)
	g.engine.keepSpare(a.message)
}

// SetFlow tells a consumer whether to expect messages from the user's queue.
type SetFlow struct {
	effect
	To   *Consumer
	Flow door.Flow
}

// SetWindow sets how many unsettled deliveries a lane's source may have.
type SetWindow struct {
	effect
	Lane   broker.Lane
	Window int
}

// KeepAlive says whether antidote is why the queue may have no consumer. See [broker.Expiring].
type KeepAlive struct {
	effect
	On bool
}

// Detached says that the guard needs none of a consumer's deliveries any more.
type Detached struct {
	effect
	Consumer *Consumer
}

// effects are those of one step. The kinds that every message causes reuse their memory.
type effects struct {
	all    []Effect
	offers reused[Offer]
	ends   reused[OfferEnded]
	acks   reused[Ack]
}

func (e *effects) reset() {
	clear(e.all)
	e.all = e.all[:0]
	e.offers.reset()
	e.ends.reset()
	e.acks.reset()
}

type reused[T any] []T

func (r *reused[T]) add(value T) *T {
	*r = append(*r, value)
	return &(*r)[len(*r)-1]
}

func (r *reused[T]) reset() {
	clear(*r)
	*r = (*r)[:0]
}

func (g *Guard) emit(e Effect) {
	if e.setGuard(g); !g.removed {
		g.engine.effects.all = append(g.engine.effects.all, e)
	}
}
