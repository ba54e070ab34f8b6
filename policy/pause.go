package policy

import (
	"fmt"
	"time"
)

const (
	// A round has at most maxProbes, or maxFreshProbes while it finds messages that have not failed yet.
	maxProbes      = 64
	maxFreshProbes = 512
)

// probes go out in rounds while a queue is paused.
type probes struct {
	round, left int
	retriesLeft int  // of those left, how many may be messages that have failed before
	fresh       bool // the round has had one that had not
	next        time.Time
}

func (p *probes) use(l *Ledger) {
	if p.left--; l.Failed() {
		p.retriesLeft--
	} else {
		p.fresh = true
	}
}

func (q *Queue) pause(now time.Time) {
	q.status = Status{State: Paused, Reason: fmt.Sprintf("%d different messages failed in a row", q.config.After), Since: now}
	q.probes = probes{next: now.Add(q.config.ProbeInterval)}
}

// inOutage reports whether the queue's run of failures now spares the message.
func (q *Queue) inOutage(l *Ledger, now time.Time) bool {
	return q.status.State == Paused && q.health != failing && q.pauseSpares(l, q.status.Since, q.latestSuccess(), now)
}

// pauseSpares reports whether a pause is younger than max_pause. A sidecar that restarts pauses
// anew, so the message's first pause counts too, unless a success has ended that outage.
func (q *Queue) pauseSpares(l *Ledger, pausedAt, lastSuccess, now time.Time) bool {
	if l.PausedAt.After(lastSuccess) && l.PausedAt.Before(pausedAt) {
		pausedAt = l.PausedAt
	}
	return now.Sub(pausedAt) < q.config.MaxPause
}

func (l *Ledger) notePause(lastSuccess, now time.Time) {
	if !l.PausedAt.After(lastSuccess) {
		l.PausedAt = now.UTC()
	}
}

// NextTick returns when [Queue.Tick] is due, or the zero time if it is not.
func (q *Queue) NextTick() time.Time {
	if q.status.State != Paused || q.health == failing {
		return time.Time{}
	}
	return q.probes.next
}

// Tick starts a round of probes if one is due. A round is twice the size of the last, if
// that was used up. While there are new messages it is mostly theirs, which gets past a block of poison.
func (q *Queue) Tick(now time.Time) {
	p := &q.probes
	if next := q.NextTick(); next.IsZero() || now.Before(next) {
		return
	}
	if p.left == 0 {
		p.round = max(2*p.round, 1)
	}
	if p.fresh {
		p.round = min(p.round, maxFreshProbes)
		p.retriesLeft = max(p.round/8, 1)
	} else {
		p.round = min(p.round, maxProbes)
		p.retriesLeft = p.round
	}
	p.left, p.fresh, p.next = p.round, false, now.Add(q.config.ProbeInterval)
}

// TakesRetries reports whether a due retry may be offered, as well as a new message.
func (q *Queue) TakesRetries() bool { return q.status.State != Paused || q.probes.retriesLeft > 0 }
