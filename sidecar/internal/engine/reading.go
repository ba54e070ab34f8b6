package engine

import "time"

// reading keeps something that lives on the broker up to date, with one call at a time.
// An answer is current only if its call began after the last [reading.invalidate].
type reading struct {
	version, asked, answered int
	running                  bool
	next                     time.Time // when to read again
}

func (r *reading) current() bool { return r.answered == r.version }

// known reports whether there has been any answer.
func (r *reading) known() bool { return r.answered > 0 }

// refresh reads again soon, and trusts the last answer meanwhile.
func (r *reading) refresh() { r.next = time.Time{} }

// invalidate reads again soon, and trusts no answer that was asked for before.
func (r *reading) invalidate() {
	r.version++
	r.refresh()
}

// start reports whether a call is due. The next is due after poll, if nothing asks sooner.
func (r *reading) start(g *Guard, poll time.Duration) bool {
	if r.running || !g.reached(r.next) {
		return false
	}
	r.running, r.asked, r.next = true, r.version, g.now().Add(poll)
	return true
}

// finish reports whether the answer that has come is current.
func (r *reading) finish() bool {
	r.running, r.answered = false, r.asked
	return r.current()
}
