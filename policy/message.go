package policy

import "time"

// Admit decides about a message that has waited, on the broker or in the
// sidecar, before it is offered again.
func (q *Queue) Admit(l *Ledger, now time.Time) Decision {
	if !l.ExpiresAt.IsZero() && now.After(l.ExpiresAt) {
		return Decision{Action: DeadLetter, Reason: Expired}
	}
	d := offerAgain(l, 0, now)
	if d.Delay > 0 {
		return q.keepSuspectOnBroker(l, d, now)
	}
	return d
}

// Refuse dead-letters a message without an attempt. Its history says why.
func (q *Queue) Refuse(l *Ledger, reason Reason, why string, now time.Time) Decision {
	l.record(Entry{Time: now.UTC(), Attempt: l.Attempts, Cycle: l.Cycle, Outcome: Unsent, Error: why, Replica: q.replica})
	return Decision{Action: DeadLetter, Reason: reason}
}

// Begin starts an attempt. Call it only while [Queue.Allowance] allows one.
func (q *Queue) Begin(l *Ledger, now time.Time) Attempt {
	a := Attempt{Number: l.Attempts + 1, Cycle: l.Cycle, Probe: q.status.State == Paused, spared: q.sparing(now)}
	a.Last = !a.spared && l.Cycle >= q.config.MaxCycles && q.config.cycleSpent(l.CycleAttempts+1)
	if a.Probe {
		q.probesLeft--
	}
	l.Parked = false
	return a
}

// Settle ends an attempt: it updates the ledger and the queue, and decides
// what becomes of the message.
func (q *Queue) Settle(l *Ledger, a Attempt, v Verdict, now time.Time) Decision {
	switch v.Outcome {
	case Success:
		q.Succeed(now)
		return Decision{Action: Ack}
	case Unsent:
		return q.keepSuspectOnBroker(l, Decision{Action: Offer}, now)
	case Failure, Poison, Loss:
	}
	if v.Delay > 0 {
		l.NotBefore = now.Add(min(v.Delay, maxAskedDelay))
	}
	q.stamp(now)
	wasSuspect, wasDisabled := q.Suspect(l), q.status.State == Disabled
	decision, charged := q.judge(l, a, v, now)
	l.record(Entry{
		Time: q.settledAt, Attempt: a.Number, Cycle: a.Cycle,
		Outcome: v.Outcome, Error: v.Error, Replica: q.replica, Charged: charged, Alone: v.Alone,
	})
	decision = q.keepSuspectOnBroker(l, decision, now)
	decision.Changes = Changes{
		Charged: charged, Suspected: !wasSuspect && q.Suspect(l), Disabled: !wasDisabled && q.status.State == Disabled,
	}
	return decision
}

// Succeed counts a success, which ends a pause.
func (q *Queue) Succeed(now time.Time) {
	if q.stamp(now); q.status.State != Disabled {
		q.streak.succeed(q.settledAt)
		q.Enable(now)
	}
}

// stamp gives the latest outcome a time that no other has.
func (q *Queue) stamp(now time.Time) {
	if q.settledAt = q.settledAt.Add(time.Nanosecond); now.After(q.settledAt) {
		q.settledAt = now.UTC()
	}
}

// GiveBack decides about a message that cannot be offered now. In a disabled
// queue even a suspect goes first in line, where an operator can see it.
func (q *Queue) GiveBack(l *Ledger) Decision {
	if q.status.State == Disabled {
		l.Parked, l.Strikes = true, 0
	} else if q.Suspect(l) {
		l.Isolations++
		return Decision{Action: Isolate}
	}
	return Decision{Action: KeepFirst}
}

// judge decides about an attempt that did not succeed.
func (q *Queue) judge(l *Ledger, a Attempt, v Verdict, now time.Time) (d Decision, charged bool) {
	switch {
	case v.Outcome == Loss:
		return q.lose(l, v.Alone, now)
	case v.Ends:
		return endByApp(l)
	case q.status.State == Disabled:
		return q.GiveBack(l), false
	case a.spared:
		// Also after the queue has resumed: this probe met the outage.
		return waitOnBroker(l, q.config.cycleDelay(0), now), false
	case q.sparing(now):
		return q.GiveBack(l), false
	}
	l.charge()
	q.countFailure(l, now)
	if q.status.State == Disabled {
		return q.GiveBack(l), true
	}
	if v.Outcome == Poison && q.config.OnReject != RejectRetry {
		return q.reject(v), true
	}
	return q.retry(l, a, now), true
}

// reject decides about a message that the app called poison. One that the
// broker's own handling no longer fits is dead-lettered, so it is not lost.
func (q *Queue) reject(v Verdict) Decision {
	pass := q.config.OnReject == RejectPass || q.config.OnReject == RejectAuto && v.DeadLetterExchange
	if pass && v.Passable {
		return Decision{Action: Pass, Reason: Rejected}
	}
	return Decision{Action: DeadLetter, Reason: Rejected}
}

// retry spends the budget after a charged failure.
func (q *Queue) retry(l *Ledger, a Attempt, now time.Time) Decision {
	switch {
	case q.config.cycleSpent(l.CycleAttempts):
		return q.endCycle(l, Exhausted, now)
	case a.Probe:
		return waitOnBroker(l, q.config.cycleDelay(0), now)
	case q.config.RetryCount == Unlimited:
		return offerAgain(l, pace(l.CycleAttempts), now)
	default:
		return offerAgain(l, 0, now)
	}
}

// endCycle starts the next cycle or, after the last, gives up for reason.
func (q *Queue) endCycle(l *Ledger, reason Reason, now time.Time) Decision {
	if l.Cycle < q.config.MaxCycles {
		delay := q.config.cycleDelay(l.Cycle)
		l.Cycle, l.CycleAttempts = l.Cycle+1, 0
		return waitOnBroker(l, delay, now)
	}
	switch q.config.Handling {
	case HandlingDrop:
		return Decision{Action: Drop, Reason: reason}
	case HandlingReject:
		return Decision{Action: Return, Reason: reason}
	case HandlingFault:
		q.Disable("a message used up its attempts", now)
		// Nothing is offered before the queue is enabled, so this is the fresh
		// budget that enabling gives.
		l.renewBudget()
		return q.GiveBack(l)
	default:
		return Decision{Action: DeadLetter, Reason: reason}
	}
}
