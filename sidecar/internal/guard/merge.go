package guard

import (
	"math/bits"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// refillWait is how long the user's queue has to replace a message that was just offered.
	refillWait = 100 * time.Millisecond
	// longestYield is how long a due retry lets higher priorities go first. The guard
	// holds it meanwhile, and the user's queue may not be ordered by priority at all.
	longestYield = time.Minute
	// yieldingWindow is how many due retries are read once one has had to yield, so
	// that those of a low priority do not hide one of a high priority.
	yieldingWindow = 256
)

// merge chooses between the user's queue and the retries that are due. The higher
// priority goes first, and equals take turns, so that neither starves the other.
type merge struct {
	readyNext bool            // a due retry wins the next tie
	lastMain  broker.Delivery // the latest message taken from the user's queue, until none follows it
	timer     alarm           // ends the wait for one that follows it
	starting  bool            // reading has started, and the user's queue has not had time to show what it holds
	yielded   bool            // a due retry has let a higher priority go first
}

// window returns how many due retries to read for consumers that want so many
// messages. A new window is costly, so it moves in steps.
func (m *merge) window(wanted int) int {
	if m.yielded {
		wanted = max(wanted, yieldingWindow)
	}
	return 1 << bits.Len(uint(wanted-1))
}

func priorityOf(d broker.Delivery) int { return int(d.Message().Priority) }

func (m *merge) start() {
	m.lastMain, m.starting = nil, true
	m.timer.set(time.Time{}, nil)
}

// mainOrReady returns main or the due retries, whichever is to be offered from next.
func (g *Guard) mainOrReady(main *fifo, now time.Time) *fifo {
	m, ready := &g.merge, &g.shared[rankReady]
	if ready.empty() {
		return main
	}
	retry := ready.peek()
	lead := priorityOf(retry.delivery)
	switch {
	case !main.empty():
		lead -= priorityOf(main.peek().delivery)
	case m.starting && lead > 0:
		lead = -1
	case m.lastMain != nil:
		lead -= priorityOf(m.lastMain)
	}
	if now.Sub(retry.readyAt) > longestYield {
		lead = max(lead, 0)
	}
	switch {
	case lead > 0, lead == 0 && (m.readyNext || main.empty()):
		return ready
	case !main.empty():
	case m.timer.at.IsZero():
		// The broker sends the next message only after the last one's ack.
		m.timer.set(now.Add(refillWait), g)
	case !now.Before(m.timer.at):
		m.lastMain, m.starting = nil, false
		return ready
	}
	m.yielded = m.yielded || lead < 0
	return main
}

// noteTaken is told before the next message of a fifo is taken for a.
func (g *Guard) noteTaken(a *attachment, from *fifo) {
	switch m := &g.merge; from {
	case &g.shared[rankReady]:
		m.readyNext = false
	case &g.shared[rankMain], &a.line[rankMain]:
		m.readyNext, m.lastMain, m.starting = true, from.peek().delivery, false
		m.timer.set(time.Time{}, nil)
	}
}

// sortLast moves the last message ahead of those of a lower priority.
func (f *fifo) sortLast() {
	for i := len(f.items) - 1; i > f.head && priorityOf(f.items[i].delivery) > priorityOf(f.items[i-1].delivery); i-- {
		f.items[i], f.items[i-1] = f.items[i-1], f.items[i]
	}
}
