package policy

import (
	"math"
	"time"
)

const (
	// The app's rate is sought once busyShare of recent answers, and several, have said that it is busy.
	busyShare    = 0.15
	busyAnswers  = 32  // about how many are recent
	slowDown     = 0.7 // or by half, if nothing has succeeded since the last time
	speedUp      = 0.1 // offers a second, for each success
	slowestRate  = 0.1
	calmDuration = time.Minute // with no refusal for so long, the rate is no longer limited
	// catchUp is how far offers may fall behind their rate, as timers do, and still be made up for.
	catchUp = 10 * time.Millisecond
	// readAhead is how much work is worth fetching at a limited rate.
	readAhead = 10 * time.Second
	// countedRefusals is how many of one message's refusals say something of the app.
	countedRefusals = 3
)

// pacer spaces offers out: to max_rate, to the rate that a busy app takes, and after a pause.
type pacer struct {
	next time.Time // of the next offer

	rate      float64 // that the app has been found to take, or zero
	busy      float64 // the share of recent answers
	slowedAt  time.Time
	worked    bool // an offer has succeeded since slowedAt
	refusedAt time.Time
	// successes are counted in this second and the last.
	second    time.Time
	successes [2]float64

	// After a pause the app has at most ramp more offers, until rampEnds. Each success adds one.
	ramp     int
	rampEnds time.Time
}

// NextOffer returns the time before which nothing may be offered, unless an offer ends first.
func (q *Queue) NextOffer() time.Time {
	if p := &q.pacer; p.ramp <= 0 && q.status.State == Enabled {
		return later(p.next, p.rampEnds)
	}
	return q.pacer.next
}

// Rate returns the offers a second that the queue is limited to, or zero.
func (q *Queue) Rate() float64 { return q.pacer.limit(q.config.MaxRate) }

func (p *pacer) limit(ceiling float64) float64 {
	if p.rate == 0 || ceiling > 0 && ceiling < p.rate {
		return ceiling
	}
	return p.rate
}

// window moves in steps, as a new one is costly.
func (p *pacer) window(ceiling float64) int {
	if rate := p.limit(ceiling); rate > 0 {
		return 1 << (2 * int(min(math.Log2(max(rate*readAhead.Seconds(), 1))/2, 10)))
	}
	return math.MaxInt
}

func (p *pacer) offer(ceiling float64, now time.Time) {
	if p.ramp--; p.rate > 0 && now.Sub(p.refusedAt) > calmDuration {
		p.rate = 0
	}
	if rate := p.limit(ceiling); rate > 0 {
		if now.Sub(p.next) > catchUp {
			p.next = now
		}
		p.next = p.next.Add(time.Duration(float64(time.Second) / rate))
	}
}

// rampUp keeps one lucky success from opening the flood.
func (p *pacer) rampUp(until time.Time) { p.ramp, p.rampEnds = 2, until }

// release notes that an offer has ended, and widens the ramp.
func (p *pacer) release(wider int) { p.ramp += 1 + wider }

func (p *pacer) succeed(now time.Time) {
	p.release(1)
	p.busy -= p.busy / busyAnswers
	p.count(now)
	if p.successes[0]++; p.rate > 0 {
		p.rate, p.worked = p.rate+speedUp, true
	}
}

func (p *pacer) count(now time.Time) {
	if age := now.Sub(p.second); age >= 2*time.Second {
		p.second, p.successes = now, [2]float64{}
	} else if age >= time.Second {
		p.second, p.successes = p.second.Add(time.Second), [2]float64{0, p.successes[0]}
	}
}

// refuse slows down at most once a second, and never for an offer that was made before it last did.
// A message that is always refused soon has no say.
func (p *pacer) refuse(l *Ledger, a Attempt, now time.Time) {
	if l.Refusals >= countedRefusals && p.rate == 0 || l.Refusals >= 2*countedRefusals {
		return
	}
	p.busy += (1 - p.busy) / busyAnswers
	switch p.count(now); {
	case p.rate == 0 && p.busy > busyShare:
		p.rate = max(p.successes[0], p.successes[1], 0.5)
	case p.rate > 0 && a.at.After(p.slowedAt) && now.Sub(p.slowedAt) >= time.Second:
		if p.rate *= slowDown; !p.worked {
			p.rate *= slowDown
		}
		p.rate = max(p.rate, slowestRate)
	default:
		p.refusedAt = now
		return
	}
	p.slowedAt, p.refusedAt, p.worked = now, now, false
}

// mayWait reports whether an answer that asks the message to wait is still free.
func (q *Queue) mayWait(l *Ledger, now time.Time) bool {
	return now.Sub(l.troubledSince(now)) < q.config.MaxPause
}

// askedToWait honours the app's delay, or a second. A message that is asked again and again waits ever longer.
func (q *Queue) askedToWait(l *Ledger, now time.Time) Decision {
	if l.Refusals++; l.Refusals > countedRefusals && !q.config.KeepsOrder() {
		return waitOnBroker(l, q.config.revisit(now.Sub(l.troubledSince(now))), now)
	}
	if !l.NotBefore.After(now) {
		return offerAgain(l, time.Second, now)
	}
	return offerAgain(l, 0, now)
}
