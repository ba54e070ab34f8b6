package policy

import "time"

const (
	// suspectLosses is how many losses make a message a suspect.
	suspectLosses = 2
	// LossPause is how long the effects of a loss wait. An app that is dying would
	// lose the message a second time, and a sidecar that is dying with it would
	// leave both a copy and the original.
	LossPause = 250 * time.Millisecond
)

// Suspect reports whether the message may be offered only alone.
func (q *Queue) Suspect(l *Ledger) bool {
	return q.config.CrashDetection && l.Losses >= suspectLosses
}

// Redelivered counts the loss that a broker's mark reports. The mark is one bit,
// so the count must be stored before the message is offered again. It reports
// false if the mark is no loss. A suspect's mark is a loss only if the suspect is
// known to have been alone with the app, as whatever gives a message back marks it.
func (q *Queue) Redelivered(l *Ledger, alone bool, now time.Time) (Decision, bool) {
	if !q.config.CrashDetection || q.Suspect(l) != alone {
		return Decision{}, false
	}
	verdict := Verdict{Outcome: Loss, Alone: alone, Error: "the broker delivered it again"}
	d := q.Settle(l, Attempt{Number: l.Attempts + 1, Cycle: l.Cycle}, verdict, now)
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
func (q *Queue) lose(l *Ledger, alone bool, now time.Time) (d Decision, charged bool) {
	charged = alone && q.Suspect(l)
	l.Losses++
	switch {
	case charged:
		l.charge()
		q.countFailure(l, now)
		return q.endCycle(l, Crashed, now), true
	case q.Suspect(l):
		return q.GiveBack(l), false
	default:
		return offerAgain(l, max(LossPause, pace(l.Losses)), now), false
	}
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
		return q.GiveBack(l)
	}
}
