package policy

import (
	"math"
	"time"
)

const (
	// poisonShare is the share of messages that may fail as plain poison.
	poisonShare = 0.05
	// brownoutShare is the least share of failing messages at which luck is allowed for.
	brownoutShare = 0.4
	// negligible is the chance, of blaming a good message, that the policy accepts.
	negligible = 1e-6
	// healthyRun is how many successes in a row are too many even where only a tenth fail, by the measure of [Rates.endedBy].
	healthyRun = 153
	// shortestHalfLife lets rare successes add up, however short the schedule is.
	shortestHalfLife = 20 * time.Second
)

// Rates counts recent attempts. Each count halves in a set time. Its JSON form is a stored format.
type Rates struct {
	Time          time.Time `json:"time,omitzero"`
	First         float64   `json:"first,omitzero"`          // messages that had their first attempt
	FirstFailed   float64   `json:"first_failed,omitzero"`   // messages that had their first failure
	RetriesFailed float64   `json:"retries_failed,omitzero"` // later failures
	Recovered     float64   `json:"recovered,omitzero"`      // messages that succeeded after a failure
}

// at brings the counts up to date. It moves in steps, as it is called for every message.
func (r *Rates) at(now time.Time, halfLife time.Duration) *Rates {
	if age := now.Sub(r.Time); age > halfLife/64 {
		kept := math.Exp2(-float64(age) / float64(halfLife))
		*r = Rates{now, r.First * kept, r.FirstFailed * kept, r.RetriesFailed * kept, r.Recovered * kept}
	}
	return r
}

func (r *Rates) add(other Rates) {
	*r = Rates{r.Time, r.First + other.First, r.FirstFailed + other.FirstFailed, r.RetriesFailed + other.RetriesFailed, r.Recovered + other.Recovered}
}

// share returns the share of messages that fail. It is measured by message, since 5% of poison is over a third of all calls.
func (r Rates) share() float64 {
	if r.FirstFailed == 0 {
		return 0
	}
	return r.FirstFailed / max(r.First, r.FirstFailed)
}

// manyFail reports whether over a tenth fail, and more than chance would make of a [poisonShare].
func (r Rates) manyFail() bool {
	expected := poisonShare * r.First
	return r.share() > 2*poisonShare && r.FirstFailed > max(expected+3*math.Sqrt(expected)+1.5, 4)
}

// undecided reports whether most messages fail, and too few retries have failed to show that they always will.
func (r Rates) undecided() bool {
	return r.share() > 0.5 && r.RetriesFailed*(1-r.share()) < -math.Log(negligible)
}

// endedBy reports whether so many successes in a row are too many for the failures to be going on.
func (r Rates) endedBy(successes int) bool {
	return r.share() > 2*poisonShare && successes >= 5 && math.Pow(1-min(r.share(), 0.9), float64(successes)) < negligible/10
}
