package history

import (
	"cmp"
	"maps"
	"slices"
)

// offerID names an offer by its message's number and its place among that message's offers.
type offerID struct{ message, offer int }

// view picks the offers in which a sidecar looks for a streak: those of one pod or of all, in one group or in all.
type view struct {
	pod   int
	group string
}

const allPods = -1

// findStreaks returns the failures that a sidecar may rightly put down to an outage, and so not charge.
// It goes by the apps' history alone, so a sidecar gains nothing by saying that it has paused.
func (h *History) findStreaks() map[offerID]bool {
	views := map[view][]offerID{}
	for n, m := range h.Messages {
		for i, o := range m.Offers {
			for _, group := range slices.Compact([]string{"", m.Group}) {
				for _, v := range []view{{allPods, group}, {o.Pod, group}} {
					views[v] = append(views[v], offerID{n, i})
				}
			}
		}
	}
	inStreak, failures := map[offerID]bool{}, map[view][]failure{}
	for v, offers := range views {
		failures[v] = h.failuresAmong(offers)
		h.markStreaks(failures[v], inStreak)
	}
	// A pod that has paused stays so until its own next success, whatever succeeds on the other.
	withProbes := maps.Clone(inStreak)
	for v, own := range failures {
		pausedAt := -1
		for _, f := range own {
			if inStreak[f.offerID] {
				pausedAt = f.successes
			} else if f.successes == pausedAt && v.pod != allPods {
				withProbes[f.offerID] = true
			}
		}
	}
	return withProbes
}

// failure is an offer that did not succeed, with the number of successes before it in its view.
type failure struct {
	offerID
	successes int
}

func (h *History) failuresAmong(offers []offerID) (failures []failure) {
	offer := func(id offerID) *Offer { return &h.Messages[id.message].Offers[id.offer] }
	slices.SortStableFunc(offers, func(a, b offerID) int { return cmp.Compare(offer(a).At, offer(b).At) })
	successes := 0
	for _, id := range offers {
		if offer(id).Outcome == Succeeded {
			successes++
		} else {
			failures = append(failures, failure{id, successes})
		}
	}
	return failures
}

// markStreaks marks each run of failures in which enough messages fail for the first time. Retries are not counted,
// as a sidecar that paused for no cause would bunch them into streaks of its own making. The answers to the calls that
// an app has at once can reach the sidecar in any order, so a run may have fewer successes than that in it.
func (h *History) markStreaks(failures []failure, inStreak map[offerID]bool) {
	first, fresh, unmarked := 0, 0, 0 // fresh counts in failures[first:last+1]
	for last, f := range failures {
		if h.isFirstFailure(f.offerID) {
			fresh++
		}
		for ; first < last && f.successes-failures[first].successes >= h.Rules.Concurrency; first++ {
			if h.isFirstFailure(failures[first].offerID) {
				fresh--
			}
		}
		if fresh >= h.Rules.Streak {
			for _, f := range failures[max(first, unmarked) : last+1] {
				inStreak[f.offerID] = true
			}
			unmarked = last + 1
		}
	}
}

// isFirstFailure is also true of a first attempt that is made again after a fault on a sidecar, which has lost the earlier ones.
func (h *History) isFirstFailure(id offerID) bool {
	offers := h.Messages[id.message].Offers
	if slices.IndexFunc(offers, func(o Offer) bool { return o.Outcome != Succeeded }) == id.offer {
		return true
	}
	before, this := offers[id.offer-1], offers[id.offer]
	return this.Attempt == 1 && before.Pod != this.Pod &&
		slices.ContainsFunc(h.Faults, func(f Fault) bool { return f.Sidecars > 0 && Span{f.Began, f.Ended}.meets(Span{before.At, this.At}) })
}
