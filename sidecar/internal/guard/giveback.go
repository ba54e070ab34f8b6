package guard

import (
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
)

// grace is how long messages that were never offered wait for those in flight
// before they are given back, so that any that fail go ahead of them.
const grace = time.Second

// giveBackUnwanted puts first in line what this replica holds and cannot
// offer. Other replicas can then take it, and no broker's time-out runs on it.
func (g *Guard) giveBackUnwanted(now time.Time) {
	stopped, lingering := g.stopped(), false
	graceOver := len(g.inFlight) == 0 || !g.graceTimer.at.IsZero() && !now.Before(g.graceTimer.at)
	giveBack := func(l *line, owner *attachment) {
		g.recallDelayed(owner)
		g.giveBack(&l[rankAgain])
		if graceOver {
			g.giveBack(&l[rankFirst])
			g.giveBack(&l[rankReady])
			g.giveBack(&l[rankMain])
		}
		lingering = lingering || !l.empty()
	}

	all, shared := g.demand()
	if stopped || all == 0 {
		giveBack(&g.shared, nil)
	} else if shared == 0 {
		g.giveBack(&g.shared[rankMain])
	}
	for _, a := range g.attachments {
		if a.feed == door.Own && (stopped || a.prefetch == 0) {
			giveBack(&a.line, a)
		}
	}

	if !lingering {
		g.graceTimer.set(time.Time{}, nil)
	} else if g.graceTimer.at.IsZero() {
		g.graceTimer.set(now.Add(grace), g)
	}
}

// giveBack uses fresh copies. A message that the broker takes back comes marked
// redelivered, which is right only for one that was lost.
func (g *Guard) giveBack(f *fifo) {
	for !f.empty() {
		if h := f.pop(); h.orphaned() && (h.abandoned || !g.Policy.CrashDetection) {
			g.release(h)
		} else {
			g.move(h, g.policy.GiveBack(&h.ledger))
		}
	}
}

// recallDelayed puts owner's delayed messages back in line, to be given back.
// Their ledgers remember how long they must still wait.
func (g *Guard) recallDelayed(owner *attachment) {
	var recalled []*held
	for h := range g.delayed {
		if h.owner == owner {
			recalled = append(recalled, h)
		}
	}
	slices.SortFunc(recalled, func(a, b *held) int { return a.offeredAt.Compare(b.offeredAt) })
	for _, h := range recalled {
		g.endDelay(h)
		g.lineOf(h)[rankAgain].push(h)
	}
}
