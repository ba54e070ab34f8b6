package policy

import (
	"slices"
	"strings"
	"time"
)

// Ledger is all that the policy knows of one message. It travels with the
// message through the broker, so its JSON form is a stored format. The zero
// value is a message that has never been offered.
type Ledger struct {
	Attempts      int       `json:"attempts,omitzero"`       // charged attempts, over all cycles
	Cycle         int       `json:"cycle,omitzero"`          // trips through the retry queue
	CycleAttempts int       `json:"cycle_attempts,omitzero"` // charged attempts in this cycle
	Strikes       int       `json:"strikes,omitzero"`        // failures that count toward disabling the queue
	Losses        int       `json:"losses,omitzero"`
	Isolations    int       `json:"isolations,omitzero"` // how often it has been put among the suspects
	KnownBad      bool      `json:"known_bad,omitzero"`  // it failed while others succeeded, so it starts no pause
	Parked        bool      `json:"parked,omitzero"`     // it was put first in line of a disabled queue
	NotBefore     time.Time `json:"not_before,omitzero"` // the end of a delay that the broker is not enforcing
	ExpiresAt     time.Time `json:"expires_at,omitzero"`
	Tag           string    `json:"tag,omitzero"`   // tells the message from all others, once it is a suspect or an offer of it has lapsed
	Trace         string    `json:"trace,omitzero"` // the traceparent of its first attempt, if its producer sent none
	History       []Entry   `json:"history,omitzero"`
}

// Entry is one attempt that did not succeed.
type Entry struct {
	Time    time.Time `json:"time"`
	Attempt int       `json:"attempt"`
	Cycle   int       `json:"cycle"`
	Outcome Outcome   `json:"outcome"`
	Error   string    `json:"error"`
	Replica string    `json:"replica"`
	Charged bool      `json:"charged"`
	Alone   bool      `json:"alone,omitzero"` // it was a suspect, and the app had no other message
}

// A ledger stays small however long its message fails: it keeps the first and
// the latest entries, and only the very latest has its whole error.
const (
	maxHistory      = 64
	keptFirst       = 16
	maxEarlierError = 256
	maxCount        = 1 << 40
)

// Valid reports whether the policy could have written l. Anyone who can
// publish to a queue can attach a ledger, so check one that comes from a broker.
func (l *Ledger) Valid() bool {
	for _, n := range []int{l.Attempts, l.Cycle, l.CycleAttempts, l.Strikes, l.Losses, l.Isolations} {
		if n < 0 || int64(n) > maxCount {
			return false
		}
	}
	return len(l.History) <= maxHistory
}

// LastError returns the error of the latest attempt, or "" if none has failed.
func (l *Ledger) LastError() string {
	if len(l.History) == 0 {
		return ""
	}
	return l.History[len(l.History)-1].Error
}

// firstFailure returns when the message first failed, or now if it has not before.
// A loss that was not charged is no failure.
func (l *Ledger) firstFailure(now time.Time) time.Time {
	for _, e := range l.History {
		if e.Charged || e.Outcome == Failure || e.Outcome == Poison {
			return e.Time
		}
	}
	return now
}

// record appends to a copy of the history, as copies of a ledger share it.
func (l *Ledger) record(e Entry) {
	history := slices.Clone(l.History)
	if n := len(history); n > 0 && len(history[n-1].Error) > maxEarlierError {
		history[n-1].Error = strings.ToValidUTF8(history[n-1].Error[:maxEarlierError], "") + "…"
	}
	if len(history) >= maxHistory {
		history = slices.Delete(history, keptFirst, keptFirst+1)
	}
	history = append(history, e)
	l.History = history
}

func (l *Ledger) charge() {
	l.Attempts++
	l.CycleAttempts++
	l.Strikes++
}

// renewBudget leaves a suspect a suspect, so that it takes no others with it again.
func (l *Ledger) renewBudget() {
	l.Attempts, l.Cycle, l.CycleAttempts = 0, 0, 0
}
