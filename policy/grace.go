package policy

import "time"

// graceAttempts is how many attempts a message gets after its budget. Each delay is twice the last.
const graceAttempts = 8

// Grace is the time that a message gets after its budget is spent. Its JSON form is a stored format.
type Grace struct {
	Since time.Time `json:"since,omitzero"`
	Waits int       `json:"waits,omitzero"`
	// Until is when its next attempt is due, unless there is news that the app works.
	Until time.Time `json:"until,omitzero"`
}

func (g Grace) over(length time.Duration, now time.Time) bool {
	return length == 0 || g.Waits >= graceAttempts || g.Waits > 0 && now.Sub(g.Since) >= length
}

// putOff decides about a message that has spent its budget, and has an excuse.
func (q *Queue) putOff(l *Ledger, c *Config, excuse Spare, reason Reason, now time.Time) Decision {
	g := &l.Grace
	if excuse == SparedBrownout {
		g.Until = now.Add(c.cycleDelay(max(c.MaxCycles-1, 0))).UTC()
		return q.await(l, now)
	}
	if c.Ordered && excuse == SparedNoEvidence && reason != Crashed {
		if g.Waits == 0 {
			g.Waits, g.Since = 1, now.UTC()
		}
		g.Until = now.Add(min(probeDelay(now.Sub(g.Since)), g.Since.Add(c.Grace()).Sub(now))).UTC()
		return waitOnBroker(l, max(g.Until.Sub(now), time.Millisecond), now)
	}
	if g.Waits++; g.Waits == 1 {
		g.Since = now.UTC()
	}
	g.Until = g.Since.Add(time.Duration(float64(c.Grace()) * float64(int(1)<<g.Waits-1) / (1<<graceAttempts - 1)))
	return q.await(l, now)
}

// await sends a message to wait for a part of the time until its grace is due.
func (q *Queue) await(l *Ledger, now time.Time) Decision {
	delay := q.config.revisit(now.Sub(l.troubledSince(now)))
	return waitOnBroker(l, min(delay, roundUp(l.Grace.Until.Sub(now))), now)
}

// hasNews reports whether the app has shown, since the message last failed, that its trouble may be over.
func (q *Queue) hasNews(l *Ledger) bool {
	last := l.latest()
	if !q.weighsEvidence() || q.recoveredSince(last.Time) {
		return true
	}
	// Where many fail and many succeed, one more success is no news.
	mixed := (last.Spared == SparedManyFail || last.Spared == SparedBrownout) && l.Witness.Others > 0
	return !mixed && q.latestSuccess().After(last.Time)
}
