package guard

import (
	"time"

	"github.com/antidote-mq/antidote/internal/door"
)

// dispatch offers messages to consumers in turn, while any has credit for one.
// It reports whether it took any out of line.
func (g *Guard) dispatch(now time.Time) (took bool) {
	if !g.switches.current() || !g.endings.current() {
		return false
	}
	for idle := 0; idle < len(g.attachments) && !g.stopped(); {
		g.turn = (g.turn + 1) % len(g.attachments)
		a := g.attachments[g.turn]
		from := g.nextFor(a, now)
		if from == nil {
			idle++
			continue
		}
		g.noteTaken(a, from)
		switch h := from.pop(); {
		case !h.delivery.Alive():
			g.release(h)
		case g.ackIfSucceeded(h), g.abandonIfEnded(h, now):
		case h.writeAhead:
			g.writeAhead(h, from)
		case g.policy.Suspect(&h.ledger) && !h.isolated:
			g.move(h, g.policy.GiveBack(&h.ledger))
		default:
			g.offer(a, h, now)
		}
		idle, took = 0, true
	}
	return took
}

// nextFor returns where a's next message waits, if a wants it and has credit for it.
func (g *Guard) nextFor(a *attachment, now time.Time) *fifo {
	if !a.asks() {
		return nil
	}
	for r := range rankReady {
		if r > rankAlone && g.yieldsToSuspects() || r == rankMain && (g.catchUp.behind || g.catchUp.readyDue) {
			break
		}
		next := &a.line[r]
		if next.empty() && (a.feed == door.Shared || r != rankMain) {
			next = &g.shared[r]
		}
		if r == rankMain {
			next = g.mainOrReady(next, now)
		}
		if next.empty() {
			continue
		}
		if g.mayHaveOriginals(r) || int64(next.peek().delivery.Size()) > a.credit.Bytes {
			break
		}
		return next
	}
	return nil
}

func (g *Guard) offer(a *attachment, h *held, now time.Time) {
	a.credit.Messages--
	if a.credit.Bytes != door.AnySize {
		a.credit.Bytes -= int64(h.delivery.Size())
	}
	h.attempt, h.offeredTo, h.offeredAt = g.policy.Begin(&h.ledger, now), a, now
	g.lastOffer, g.lastOfferAt = g.lastOffer+1, now
	g.inFlight[g.lastOffer] = h
	h.span = g.Spans.Begin(h.delivery, &h.ledger, h.attempt, now)
	a.consumer.Offer(door.Offer{
		ID: g.lastOffer, Delivery: h.delivery, Attempt: h.attempt, Suspect: h.isolated,
		Again: len(h.ledger.History) > 0 || h.delivery.Redelivered(), Trace: h.span.Trace(),
	})
}
