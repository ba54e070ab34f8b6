package policy

import "time"

// dyingTime is how long the app's port is watched after a call breaks. A process
// that exits closes its sockets one by one, so its port can outlive the call.
const dyingTime = 250 * time.Millisecond

// BrokenCall is a call to an HTTP app that ended with no valid reply. [Breaks.Note]
// starts one, and the door adds what it learns by WatchUntil.
type BrokenCall struct {
	// WatchUntil is when the door may stop watching the app's port.
	WatchUntil time.Time
	// StayedUp says that the port accepted connections throughout the watch.
	StayedUp bool
	// Unread says that the app closed a kept-alive connection before it had read the call.
	Unread bool
	// Suspect says that the call carried a suspect.
	Suspect bool

	number   int  // its position among all the broken calls
	overlaps bool // it broke during the watch of an earlier one
}

// Breaks tells a crash of the app from a call that broke for a lesser reason. The
// zero value is ready. It is not safe for concurrent use.
type Breaks struct {
	count      int
	watchUntil time.Time // of the latest broken call
}

// Note records that a call has just broken.
func (b *Breaks) Note(now time.Time) BrokenCall {
	overlaps := now.Before(b.watchUntil)
	b.count++
	b.watchUntil = now.Add(dyingTime)
	return BrokenCall{WatchUntil: b.watchUntil, number: b.count, overlaps: overlaps}
}

// Judge gives the outcome of a broken call whose watch has ended: Unsent if the
// app never had it, Failure if only its handler gave up, and otherwise Loss.
func (b *Breaks) Judge(c BrokenCall) Outcome {
	switch {
	case !c.StayedUp, c.Suspect: // a suspect may kill a worker behind a port that stays open
		return Loss
	case c.Unread:
		return Unsent
	case c.overlaps, c.number != b.count: // calls that break together point to a dead worker
		return Loss
	default:
		return Failure
	}
}
