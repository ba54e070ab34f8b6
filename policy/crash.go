package policy

import (
	"cmp"
	"time"
)

const (
	// suspectLosses is how many losses make a message a suspect.
	suspectLosses = 2
	// crowd is how many messages, lost at once, are too many to offer each alone.
	crowd = 5
	// longestCrashWait is the most that a message waits between crashes that are put down to the app.
	longestCrashWait = 10 * time.Minute
	// LossPause is how long the effects of a loss wait. An app that is dying would
	// lose the message a second time, and a sidecar that is dying with it would
	// leave both a copy and the original.
	LossPause = 250 * time.Millisecond
)

// Suspect reports whether the message may be offered only alone.
func (q *Queue) Suspect(l *Ledger) bool {
	return q.config.CrashDetection && l.Losses >= suspectLosses && !l.OnTrial()
}

// OnTrial reports whether the message is to be offered in a small batch. If that is lost, it is a suspect.
func (l *Ledger) OnTrial() bool { return l.Trial && l.Losses == suspectLosses }

// Redelivered counts the loss that a broker's mark reports. The mark is one bit,
// so the count must be stored before the message is offered again. It reports
// false if the mark is no loss. A suspect's mark is a loss only if the suspect is
// known to have been alone with the app, as whatever gives a message back marks it.
func (q *Queue) Redelivered(l *Ledger, alone bool, crowd int, now time.Time) (Decision, bool) {
	if !q.config.CrashDetection || q.Suspect(l) != alone {
		return Decision{}, false
	}
	verdict := Verdict{Outcome: Loss, Alone: alone, Crowd: crowd, Error: "the broker delivered it again"}
	d := q.Settle(l, q.attempt(l, now), verdict, now)
	if d.Action == Offer {
		d.Action, d.Delay = KeepFirst, 0
	}
	return d, true
}

// LossCounts reports whether a loss that a door reports is counted now. If not, it is
// settled as [Unsent]. A loss in a drain is the shutdown's doing, and one that
// the broker's mark will report must not count twice.
func LossCounts(draining, willBeMarked bool) bool { return !draining && !willBeMarked }

// lose decides about a loss. Only one that no other message can have caused is charged.
func (q *Queue) lose(l *Ledger, a Attempt, v Verdict, now time.Time) Decision {
	q.ExpectCrash(now)
	blamed := v.Alone && q.Suspect(l)
	if l.Losses++; l.Losses == suspectLosses {
		l.Trial = v.Crowd >= crowd && q.weighsEvidence() && !q.config.KeepsOrder()
	}
	switch {
	case blamed:
		return q.crash(l, a, now)
	case q.Suspect(l):
		return q.GiveBack(l, now).spared(SparedNotAlone)
	default:
		return offerAgain(l, max(LossPause, pace(l.Losses)), now).spared(SparedNotAlone)
	}
}

// crash decides about a suspect that was lost alone. If different suspects each crash the
// app and none succeeds, the app is at fault. A failed health check spares none: that is what a crash looks like.
func (q *Queue) crash(l *Ledger, a Attempt, now time.Time) Decision {
	// It is left out of the rates, as a sidecar that dies too loses its count of the messages that did no harm.
	q.failedAt = q.settledAt
	q.shareBy(now)
	if a.spared == "" {
		q.countFailure(l, a, Loss, now)
	}
	if a.spared != "" || q.inOutage(l, now) {
		// Each try takes the app down again, so they grow rare unless something succeeds.
		l.Grace.Until = now.Add(min(q.config.cycleDelay(0)<<min(l.Losses-suspectLosses-1, 16), longestCrashWait))
		return q.await(l, now).spared(cmp.Or(a.spared, SparedPause))
	}
	l.charge()
	q.countStrike(l, now)
	return q.endCycle(l, q.schedule(a.rule), a.excuse, Crashed, now).charged()
}

// keepSuspectOnBroker keeps a suspect from waiting in the sidecar, which takes suspects from
// the broker one at a time and only for their turns.
func (q *Queue) keepSuspectOnBroker(l *Ledger, d Decision, now time.Time) Decision {
	switch {
	case d.Action != Offer || !q.Suspect(l):
		return d
	case d.Delay > 0:
		return waitOnBroker(l, roundUp(d.Delay), now)
	default:
		return q.GiveBack(l, now)
	}
}
