package guard

import (
	"crypto/rand"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

// maxLapsed is how many lapsed offers can still take a success.
const maxLapsed = 1 << 16

// late lets the app's success count after an offer has lapsed. The message may
// have been copied by then, so it is known by a tag in its ledger: two messages
// can have one id. If another replica gets the copy, it is offered once more.
type late struct {
	tags      map[uint64]string // by offer
	offers    []uint64          // oldest first
	succeeded map[string]bool   // by tag
}

func (h *held) tag() {
	if h.ledger.Tag == "" {
		h.ledger.Tag = rand.Text()
	}
}

func (l *late) lapse(id uint64, h *held) {
	if l.tags == nil {
		l.tags, l.succeeded = map[uint64]string{}, map[string]bool{}
	}
	h.tag()
	l.tags[id], l.offers = h.ledger.Tag, append(l.offers, id)
	if len(l.offers) > maxLapsed {
		delete(l.succeeded, l.tags[l.offers[0]])
		delete(l.tags, l.offers[0])
		l.offers = l.offers[1:]
	}
}

// succeedLate reports whether the offer had lapsed.
func (g *Guard) succeedLate(id uint64, now time.Time) bool {
	tag, lapsed := g.late.tags[id]
	if lapsed && !g.late.succeeded[tag] {
		g.late.succeeded[tag] = true
		g.Metrics.Attempts[policy.Success].Inc()
		g.policy.Settle(&policy.Ledger{}, policy.Attempt{}, policy.Verdict{Outcome: policy.Success}, now)
	}
	return lapsed
}

// ackIfSucceeded is asked before every offer and every copy.
func (g *Guard) ackIfSucceeded(h *held) bool {
	if h.ledger.Tag == "" || !g.late.succeeded[h.ledger.Tag] {
		return false
	}
	g.endTurn(h, policy.Unsent, time.Time{})
	g.concludeSoon(h, policy.Ack)
	return true
}
