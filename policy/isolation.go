package policy

import "time"

const (
	// isolationSpell is how long suspects may follow each other, however little
	// the spell had to wait for the app to finish its work.
	isolationSpell = 500 * time.Millisecond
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
	active                    bool
	began, quiet, ended, calm time.Time
}

// Lost notes that the app has lost a message, and may be dying.
func (i *Isolation) Lost(now time.Time) { i.calm = now.Add(calmAfterLoss) }

// Calm reports whether a suspect that is lost now can be blamed for it.
func (i *Isolation) Calm(now time.Time) bool { return !now.Before(i.calm) }

// Due reports whether a spell may begin. Messages that wait first have as long
// as the last spell took; any have a [Lull] in which to show that they wait.
func (i *Isolation) Due(othersWait bool, now time.Time) bool {
	rest := i.ended.Sub(i.began)
	if !othersWait {
		rest = min(rest, Lull)
	}
	return !i.active && !now.Before(i.ended.Add(rest))
}

// Begin starts a spell that is due.
func (i *Isolation) Begin(now time.Time) { i.active, i.began, i.quiet = true, now, time.Time{} }

// Quiet notes that the app is ready for a suspect.
func (i *Isolation) Quiet(now time.Time) {
	if i.quiet.IsZero() {
		i.quiet = now
	}
}

// Continues reports whether the spell has room for another suspect. Suspects
// have at least as long as the wait for quiet took, which another spell would pay again.
func (i *Isolation) Continues(now time.Time) bool {
	return now.Sub(i.quiet) < max(isolationSpell, i.quiet.Sub(i.began))
}

// End ends the spell.
func (i *Isolation) End(now time.Time) { i.active, i.ended = false, now }
