package policy

import "time"

// Admit decides about a message that has waited, on the broker or in the
// sidecar, before it is offered again.
func (q *Queue) Admit(l *Ledger, now time.Time) Decision {
	if !l.ExpiresAt.IsZero() && now.After(l.ExpiresAt) {
		return Decision{Action: DeadLetter, Reason: Expired}
	}
	if now.Before(l.Grace.Until) && !q.hasNews(l) {
		return q.await(l, now)
	}
	l.Grace.Until = time.Time{}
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

// Hold is asked before every offer. It reports true, with how long to wait, for a retry that a
// brown-out has no room for, and for a message of a paused group that is not to be its next probe.
func (q *Queue) Hold(l *Ledger, m Message, now time.Time) (Decision, bool) {
	if q.throttled(l, now) {
		return waitOnBroker(l, q.config.revisit(now.Sub(l.troubledSince(now))), now), true
	}
	return q.holdGroup(l, m, now)
}

// Begin starts an attempt. Call it only while [Queue.Allowance] allows one, and [Queue.Hold]
// does not keep the message. m may be nil, for a message that is in no group and matches no rule.
func (q *Queue) Begin(l *Ledger, m Message, now time.Time) Attempt {
	a := q.attempt(l, now)
	a.message, a.Probe = m, q.status.State == Paused
	if a.Probe {
		q.probes.use(l)
	}
	if a.probed = q.probeGroup(l, m, now); a.probed != nil && a.spared == "" {
		a.Probe, a.spared = true, SparedGroup
	}
	a.Last = a.spared == "" && a.excuse == "" && q.schedule(a.rule).spends(l, l.CycleAttempts+1)
	// A message that was lost counts again, as the sidecar that counted it may have died too.
	if l.Refusals == 0 && !l.Failed() && !l.Sample {
		q.rates.at(now, q.halfLife).First++
	}
	q.pacer.offer(q.config.MaxRate, now)
	q.payForAttempt(l, now)
	l.Parked, l.Reject = false, Reject{}
	return a
}

// attempt returns what is known of the message's next attempt before it is made. It
// takes the rule that matched the last failure to match the next too.
func (q *Queue) attempt(l *Ledger, now time.Time) Attempt {
	a := Attempt{Number: l.Attempts + 1, Cycle: l.Cycle, Turns: l.Turns, at: now, successes: q.successes, rule: l.latest().Rule}
	if q.inOutage(l, now) {
		a.spared = SparedPause
	}
	a.excuse = q.excuse(l, q.schedule(a.rule), now)
	return a
}

// Settle ends an attempt: it updates the ledger and the queue, and decides
// what becomes of the message.
func (q *Queue) Settle(l *Ledger, a Attempt, v Verdict, now time.Time) Decision {
	switch q.endGroupProbe(a, now); v.Outcome {
	case Success:
		q.workedAt = later(q.workedAt, a.at)
		q.Succeed(l, a.message, now)
		return Decision{Action: Ack}
	case Unsent:
		q.pacer.release(0)
		return q.keepSuspectOnBroker(l, Decision{Action: Offer}, now)
	case Failure, Poison:
		if rule := q.config.match(a.message, v); rule != a.rule {
			a.rule, a.excuse = rule, q.excuse(l, q.schedule(rule), now)
		}
	case Loss:
	}
	if q.stamp(now); v.Delay > 0 {
		l.NotBefore = now.Add(min(v.Delay, maxAskedDelay))
	}
	q.pacer.release(0)
	q.witness(l, a, now)
	wasSuspect, wasDisabled := q.Suspect(l), q.status.State == Disabled
	judged := q.judge(l, a, v, now)
	if judged.Spared == SparedPause {
		l.notePause(q.latestSuccess(), now)
	}
	l.record(Entry{
		Time: q.settledAt, Attempt: a.Number, Cycle: a.Cycle, Outcome: v.Outcome, Error: v.Error,
		Replica: q.replica, Charged: judged.Charged, Alone: v.Alone, Spared: judged.Spared, Rule: a.rule,
	})
	d := q.keepSuspectOnBroker(l, judged, now)
	d.Changes = judged.Changes
	d.Suspected, d.Disabled = !wasSuspect && q.Suspect(l), !wasDisabled && q.status.State == Disabled
	return d
}

// stamp gives the latest outcome a time that no other has.
func (q *Queue) stamp(now time.Time) {
	if q.settledAt = q.settledAt.Add(time.Nanosecond); now.After(q.settledAt) {
		q.settledAt = now.UTC()
	}
}

// GiveBack decides about a message that cannot be offered now. In a disabled queue even a
// suspect goes first in line, where an operator can see it. In a paused one a message
// that has just failed does not, so that the next probes are of other messages.
func (q *Queue) GiveBack(l *Ledger, now time.Time) Decision {
	switch {
	case q.status.State == Disabled:
		l.Parked, l.Strikes = true, 0
	case q.Suspect(l):
		l.Isolations++
		return Decision{Action: Isolate}
	case q.inOutage(l, now) && !q.config.KeepsOrder() && l.Failed() && now.Sub(l.latest().Time) < q.config.cycleDelay(0):
		return waitOnBroker(l, q.config.cycleDelay(0), now)
	}
	return Decision{Action: KeepFirst}
}

// judge decides about an attempt that did not succeed.
func (q *Queue) judge(l *Ledger, a Attempt, v Verdict, now time.Time) Decision {
	then := q.config.then(a.rule)
	rejected := then == ThenDeadLetter || v.Outcome == Poison && q.config.OnReject != RejectRetry && a.rule == 0
	byApp := rejected && a.rule == 0
	if byApp && q.mayLoop(v) {
		// If the reject is spared now, and turns out to be a turn of the app's loop, it still counts as one.
		l.Reject = Reject{At: now.UTC(), Spared: true}
	}
	switch {
	case v.Outcome == Loss:
		return q.lose(l, a, v, now)
	case v.Ends:
		return endByApp(l)
	case then == ThenAck:
		return Decision{Action: Ack}.spared(SparedRule)
	case byApp && v.Republished && q.config.OnReject != RejectDeadLetter:
		return Decision{Action: Release, Passes: v.Passable}
	case byApp && q.config.Mode != ModeDisable && q.leavesToBroker(a.message, v) && (v.Native || q.status.State != Disabled):
		// The app may have a retry loop of its own, which has its own delays and count.
		l.charge()
		return q.reject(l, a.message, v, now).charged()
	case q.status.State == Disabled:
		return q.GiveBack(l, now).spared(SparedDisable)
	case then == ThenWait && q.mayWait(l, now):
		return q.askedToWait(l, now).spared(SparedRule)
	case v.Busy && a.rule == 0 && q.weighsEvidence() && q.mayWait(l, now):
		q.pacer.refuse(l, a, now)
		return q.askedToWait(l, now).spared(SparedBusy)
	}
	if rejected {
		v.Outcome = Poison
	} else {
		v.Outcome = Failure
	}
	if d, spared := q.spare(l, a, v, now); spared {
		return d
	}
	l.charge()
	switch q.countStrike(l, now); {
	case q.status.State == Disabled:
		return q.GiveBack(l, now).charged()
	case byApp:
		return q.reject(l, a.message, v, now).charged()
	case rejected:
		return Decision{Action: DeadLetter, Reason: Rejected}.charged()
	default:
		return q.retry(l, a, now).charged()
	}
}

// spare counts a failure, and reports whether it is put down to an outage.
func (q *Queue) spare(l *Ledger, a Attempt, v Verdict, now time.Time) (d Decision, spared bool) {
	q.observe(l, a, now)
	// The app's "this is poison" holds unless the whole queue is failing.
	obeyed := v.Outcome == Poison
	if a.spared == SparedGroup && obeyed {
		a.spared = ""
	}
	if a.spared != "" {
		// Also after the queue has resumed: this probe met the outage.
		return waitOnBroker(l, q.config.cycleDelay(0), now).spared(a.spared), true
	}
	if q.health == failing {
		return q.GiveBack(l, now).spared(SparedHealth), true
	}
	// The app has been told that this failure is final. Only a message's first yields to a pause that began meanwhile.
	final := a.Last && (l.Failed() || q.status.State == Enabled && q.pausedGroup(l, a.message, now) == nil)
	if q.countFailure(l, a, v.Outcome, now); final {
		return Decision{}, false
	}
	switch {
	case q.inOutage(l, now) && q.config.KeepsOrder():
		return q.GiveBack(l, now).spared(SparedPause), true
	case q.inOutage(l, now):
		return waitOnBroker(l, q.config.cycleDelay(0), now).spared(SparedPause), true
	case obeyed:
		return Decision{}, false
	}
	if g := q.pausedGroup(l, a.message, now); g != nil {
		return q.awaitGroup(l, g, now).spared(SparedGroup), true
	}
	return Decision{}, false
}

// spends reports whether so many attempts in the message's present cycle use up its budget.
func (c *Config) spends(l *Ledger, attempts int) bool {
	return l.Cycle >= c.MaxCycles && c.cycleSpent(attempts-l.Owed)
}

// retry spends the budget after a charged failure. While many messages fail, it skips
// immediate retries, which would only add to the app's trouble.
func (q *Queue) retry(l *Ledger, a Attempt, now time.Time) Decision {
	c := q.schedule(a.rule)
	lastCycle := l.Cycle >= c.MaxCycles
	skip := l.Doubt.Flaky || c.Grace() > 0 && (l.Doubt.Share > 0 || q.groupFailsSlowly(a, now))
	skip = skip && c.RetryCount != Unlimited && q.weighsEvidence()
	switch {
	case c.endsSample(l):
		return Decision{Action: DeadLetter, Reason: Exhausted}
	case lastCycle && (c.spends(l, l.CycleAttempts) || skip && a.excuse != ""), !lastCycle && c.cycleSpent(l.CycleAttempts):
		return q.endCycle(l, c, a.excuse, Exhausted, now)
	case !lastCycle && skip:
		l.Owed += c.RetryCount + 1 - l.CycleAttempts
		return q.endCycle(l, c, a.excuse, Exhausted, now)
	case a.Probe:
		return waitOnBroker(l, c.cycleDelay(0), now)
	case c.RetryCount == Unlimited:
		return offerAgain(l, pace(l.CycleAttempts), now)
	default:
		return offerAgain(l, 0, now)
	}
}

// endCycle starts the next cycle or, after the last, gives up for reason unless there is an excuse.
func (q *Queue) endCycle(l *Ledger, c *Config, excuse Spare, reason Reason, now time.Time) Decision {
	if l.Cycle < c.MaxCycles {
		delay := c.cycleDelay(l.Cycle)
		l.Cycle, l.CycleAttempts = l.Cycle+1, 0
		return waitOnBroker(l, delay, now)
	}
	if excuse != "" {
		return q.putOff(l, c, excuse, reason, now).spared(excuse)
	}
	switch c.handlingOf(l) {
	case HandlingDrop:
		return Decision{Action: Drop, Reason: reason}
	case HandlingReject:
		return Decision{Action: Return, Reason: reason}
	case HandlingFault:
		q.Disable("a message used up its attempts", now)
		// Nothing is offered before the queue is enabled, so this is the fresh
		// budget that enabling gives.
		l.renewBudget()
		return q.GiveBack(l, now)
	default:
		return Decision{Action: DeadLetter, Reason: reason}
	}
}
