package policy

import "time"

// Turn is how far a suspect's time alone with the app has come.
type Turn int

// The stages of a turn. The last four follow isolation_wait, when other messages resume.
const (
	NoTurn     Turn = iota
	TurnAlone       // the app has no other message, so a loss is charged
	TurnSilent      // the app may have died, which only the end of a lease will show
	TurnHeld        // the app has not gone away, but may hang
	TurnLived       // the app has asked for more time
	TurnLapsed      // a lease then ended, and a [Lapse] will tell whose doing that was
)

// Outlasted returns the stage of a suspect that has had its time. leased says that
// its door learns of the app's death only when a lease ends.
func Outlasted(leased bool) Turn {
	if leased {
		return TurnSilent
	}
	return TurnHeld
}

// InDoubt reports whether a lease that ends now may still be the suspect's doing.
func (t Turn) InDoubt() bool { return t == TurnSilent || t == TurnHeld }

// BlocksNext reports whether the next suspect must wait. Two that lapsed one after
// the other would each excuse the other, for ever.
func (t Turn) BlocksNext() bool { return t == TurnSilent || t == TurnLapsed }

// Lapse is the end of a suspect's lease after its turn. The messages that were offered
// in between are witnesses: the suspect was alone unless one of them is lost too.
type Lapse struct {
	Offer, LastWitness uint64 // offers are numbered in their order
	OfferedAt, At      time.Time
}

// Awaits reports whether an open offer is a witness that has not shown the app to be alive.
func (l Lapse) Awaits(offer uint64, heardAt time.Time) bool {
	return offer > l.Offer && offer <= l.LastWitness && heardAt.Before(l.At)
}

// Deadline gives the witnesses as long to be lost as the suspect had.
func (l Lapse) Deadline() time.Time { return l.At.Add(l.At.Sub(l.OfferedAt)) }

// WasAlone judges a lapse that awaits no witness, or whose deadline has passed.
func (i *Isolation) WasAlone(l Lapse) bool { return i.latestLost <= l.Offer }
