package policy

import "time"

const (
	// isolationSpell is how long suspects may follow each other. Each spell costs
	// one wait for the app to finish its work.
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
	active             bool
	began, ended, calm time.Time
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
func (i *Isolation) Begin(now time.Time) { i.active, i.began = true, now }

// Continues reports whether the spell has room for another suspect.
func (i *Isolation) Continues(now time.Time) bool { return now.Sub(i.began) < isolationSpell }

// End ends the spell.
func (i *Isolation) End(now time.Time) { i.active, i.ended = false, now }
