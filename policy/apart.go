package policy

import (
	"math"
	"time"
)

// together is how soon one failure must follow another to be of the same batch.
const together = 10 * time.Millisecond

// burst notices messages that fail together, as they do in an app that fails a whole batch for one of them.
type burst struct {
	last    *Ledger // of the latest failure, unless a success has followed
	at      time.Time
	counted bool // it has been counted as together
	cleared int  // messages that have succeeded apart since a retry last failed
}

func (b *burst) succeed(l *Ledger) {
	if b.last = nil; l.Together > 0 {
		b.cleared++
	}
}

func (b *burst) fail(l *Ledger, a Attempt, now time.Time) {
	// A failure that none came right before is known to have been apart only if none has followed it either.
	if l.Cycle == 0 && l.Together < l.Attempts {
		l.Apart = true
	}
	joined := b.last != nil && b.last != l && now.Sub(b.at) < together && !b.at.Before(a.at) && !a.Probe
	if joined {
		if l.Together++; !b.counted {
			b.last.Together++
		}
	}
	if l.Failed() {
		b.cleared = 0
	}
	b.last, b.at, b.counted = l, now, joined
}

// RetriesAtOnce returns how many messages that have failed before the app may have while it has this one,
// itself included. A message that has only ever failed together with others is retried apart from them. Each such
// message that succeeds makes room for one more, as the cause may have been an outage.
func (q *Queue) RetriesAtOnce(l *Ledger) int {
	if l.Together == 0 || l.Apart || !q.weighsEvidence() || q.config.KeepsOrder() {
		return math.MaxInt
	}
	switch c := q.schedule(l.latest().Rule); {
	case l.Cycle >= c.MaxCycles:
		return 1
	case l.Together >= 3:
		return 1 + q.burst.cleared
	default:
		return math.MaxInt
	}
}
