package policy

import (
	"fmt"
	"math"
	"time"
)

// State says whether a queue's messages are offered.
type State string

// The states of a queue.
const (
	Enabled  State = "enabled"
	Paused   State = "paused"   // on this replica, until a probe succeeds
	Disabled State = "disabled" // on every replica, until someone enables it
)

// Status is a queue's state, with why and since when it is so.
type Status struct {
	State  State
	Reason string
	Since  time.Time
}

const maxProbes = 64

// Queue is one replica's policy state for one queue. It is not safe for
// concurrent use.
type Queue struct {
	config      Config
	replica     string
	status      Status
	handlingOff bool
	streak      streak // of ModePause
	failures    int    // of ModeDisable: attempts that failed in a row
	// settledAt is the time of the latest outcome. No two outcomes get the same
	// one, so that it orders them, and a message's first failure identifies it.
	settledAt time.Time

	// While paused, probes go out in rounds.
	roundSize  int
	probesLeft int
	nextRound  time.Time
}

// New returns an enabled queue. The replica's name goes into messages' histories.
func New(config Config, replica string) *Queue {
	return &Queue{config: config, replica: replica, status: Status{State: Enabled}}
}

// Status returns the queue's state, which any other method may change.
func (q *Queue) Status() Status { return q.status }

// Allowance returns how many more messages may be offered now, and how many
// are worth fetching for them. Both are math.MaxInt when the queue is enabled.
func (q *Queue) Allowance() (offers, window int) {
	switch {
	case q.status.State == Enabled:
		return math.MaxInt, math.MaxInt
	case q.status.State == Paused && q.probesLeft > 0:
		return q.probesLeft, q.roundSize
	default:
		return 0, 0
	}
}

// NextTick returns when [Queue.Tick] is due, or the zero time if it is not.
func (q *Queue) NextTick() time.Time {
	if q.status.State != Paused {
		return time.Time{}
	}
	return q.nextRound
}

// Tick starts a round of probes if one is due. A round is twice the size of
// the last, if that was used up.
func (q *Queue) Tick(now time.Time) {
	if q.status.State != Paused || now.Before(q.nextRound) {
		return
	}
	if q.probesLeft == 0 {
		q.roundSize = min(max(2*q.roundSize, 1), maxProbes)
	}
	q.probesLeft = q.roundSize
	q.nextRound = now.Add(q.config.ProbeInterval)
}

// Disable stops all offers until [Queue.Enable].
func (q *Queue) Disable(reason string, now time.Time) {
	if q.status.State != Disabled {
		q.status = Status{State: Disabled, Reason: reason, Since: now}
	}
}

// Enable ends a pause or a disable, and clears the count of failures.
func (q *Queue) Enable(now time.Time) {
	q.streak.failing, q.failures = nil, 0
	if q.status.State != Enabled {
		q.status = Status{State: Enabled, Since: now}
	}
}

// SetPoisonHandling switches queue disable. Off acts as [ModeOff] and ends a
// pause; a disabled queue stays disabled.
func (q *Queue) SetPoisonHandling(on bool, now time.Time) {
	q.handlingOff = !on
	if !on && q.status.State != Disabled {
		q.Enable(now)
	}
}

// countFailure applies the mode's rule to a failure of l's message.
func (q *Queue) countFailure(l *Ledger, now time.Time) {
	if q.handlingOff {
		return
	}
	switch q.config.Mode {
	case ModePause:
		if q.status.State == Enabled && q.streak.fail(l, q.settledAt) >= q.config.After {
			q.pause(now)
		}
	case ModeDisable:
		q.failures++
		if l.Strikes >= q.config.After {
			q.Disable(fmt.Sprintf("one message failed %d times", l.Strikes), now)
		} else if q.failures >= q.config.After {
			q.Disable(fmt.Sprintf("%d attempts failed in a row", q.failures), now)
		}
	case ModeOff:
	}
}

// pause also forgets the successes so far, which say nothing of the messages that
// fail in the outage.
func (q *Queue) pause(now time.Time) {
	q.streak = streak{}
	q.status = Status{State: Paused, Reason: fmt.Sprintf("%d different messages failed in a row", q.config.After), Since: now}
	q.roundSize, q.probesLeft, q.nextRound = 0, 0, now.Add(q.config.ProbeInterval)
}

// sparing reports whether failures now are put down to an outage.
func (q *Queue) sparing(now time.Time) bool {
	return q.status.State == Paused && now.Sub(q.status.Since) < q.config.MaxPause
}
