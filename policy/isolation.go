package policy

import "time"

const (
	// isolationSpell is how long suspects may follow each other while other
	// messages wait. Each spell costs one wait for the app to finish its work.
	isolationSpell = 500 * time.Millisecond
	// calmAfterLoss lets every door of a dying app notice, before a suspect is
	// offered through one and blamed.
	calmAfterLoss = 2 * LossPause
)

// Isolation shares one process's time between suspects and other messages, over
// all its queues. The zero value is ready. It is not safe for concurrent use.
type Isolation struct {
	began, restEnds, calm time.Time
}

// Lost notes that the app has lost a message, and may be dying.
func (i *Isolation) Lost(now time.Time) { i.calm = now.Add(calmAfterLoss) }

// Calm reports whether a suspect that is lost now can be blamed for it.
func (i *Isolation) Calm(now time.Time) bool { return !now.Before(i.calm) }

// Begin reports whether a spell of isolation starts. From then until End, only
// suspects are offered, one at a time, and only once the app is quiet.
func (i *Isolation) Begin(othersWait bool, now time.Time) bool {
	if !i.Calm(now) || othersWait && now.Before(i.restEnds) {
		return false
	}
	i.began = now
	return true
}

// Continues reports whether the spell has room for another suspect.
func (i *Isolation) Continues(othersWait bool, now time.Time) bool {
	return i.Calm(now) && (!othersWait || now.Sub(i.began) < isolationSpell)
}

// End ends the spell. Other messages then have at least as long as it took.
func (i *Isolation) End(now time.Time) { i.restEnds = now.Add(now.Sub(i.began)) }
