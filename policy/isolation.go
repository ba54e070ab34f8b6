package policy

import "time"

const (
	// shortestSpell is how long suspects may follow each other, however little
	// the spell had to wait for the app to finish its work.
	shortestSpell = 500 * time.Millisecond
	// Lull is how long no message must have come, for none to count as waiting.
	Lull = 100 * time.Millisecond
	// calmAfterLoss lets every door of a dying app notice, before a suspect is
	// offered through one and blamed.
	calmAfterLoss = 2 * LossPause
)

// Isolation shares one process's time between suspects and other messages, over
// all its queues. During a spell only suspects are offered, one at a time, and
// only once the app is quiet and calm. The zero value is ready. It is not safe
// for concurrent use.
type Isolation struct {
	began, quiet, ended, calm time.Time
	latestLost                uint64 // the highest number of an offer that has been lost
}

// Lost notes that the app has lost an offer. Offers are numbered in their order.
// One that lapsed says nothing of whether the app is dying now.
func (i *Isolation) Lost(offer uint64, lapsed bool, now time.Time) {
	i.latestLost = max(i.latestLost, offer)
	if !lapsed {
		i.calm = now.Add(calmAfterLoss)
	}
}

// CalmAt returns the time from which a suspect that is lost can be blamed for it.
func (i *Isolation) CalmAt() time.Time { return i.calm }

// DueAt returns when the next spell may begin. Messages that wait first have as long
// as the last spell took; any have a [Lull] in which to show that they wait.
func (i *Isolation) DueAt(othersWait bool) time.Time {
	rest := i.ended.Sub(i.began)
	if !othersWait {
		rest = min(rest, Lull)
	}
	return i.ended.Add(rest)
}

// Begin starts a spell that is due.
func (i *Isolation) Begin(now time.Time) { i.began, i.quiet = now, time.Time{} }

// Quiet notes that the app is ready for a suspect.
func (i *Isolation) Quiet(now time.Time) {
	if i.quiet.IsZero() {
		i.quiet = now
	}
}

// Continues reports whether the spell has room for another suspect. Suspects
// have at least as long as the wait for quiet took, which another spell would pay again.
func (i *Isolation) Continues(now time.Time) bool {
	return now.Sub(i.quiet) < max(shortestSpell, i.quiet.Sub(i.began))
}

// End ends the spell.
func (i *Isolation) End(now time.Time) { i.ended = now }
