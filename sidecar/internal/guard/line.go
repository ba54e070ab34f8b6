package guard

import (
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/tracing"
)

// held is a delivery that the guard has not settled. It is in exactly one of a
// line, the in-flight table, the delayed table and the mover.
type held struct {
	delivery broker.Delivery
	ledger   policy.Ledger
	owner    *attachment // the Own consumer that read it, or nil
	stored   bool        // it is a copy that antidote made
	unsaved  bool        // its ledger is ahead of the broker's
	cause    string      // the door's account of its last failure
	isolated bool        // it was taken from among the suspects
	wasAlone bool        // it is marked, and a record says that it was lost during its turn
	// writeAhead: its count of losses must be stored before it is offered.
	// abandoned: its owner lost it, and the broker's mark will say so.
	writeAhead, abandoned bool
	readyAt               time.Time // when it got in line at rankReady

	// Of the latest offer.
	attempt   policy.Attempt
	offeredTo *attachment
	offeredAt time.Time
	heardAt   time.Time // see [door.Attachment.Heard]
	turn      turn
	span      *tracing.Span
}

// rank orders the messages of a line.
type rank int

const (
	rankAlone rank = iota // the suspect whose turn it is
	rankAgain             // offered before, and to be offered again
	rankFirst             // read from first in line
	rankMain              // read from the user's queue
	rankReady             // a retry that is due, which takes turns with rankMain
	ranks
)

// line holds messages that wait for credit.
type line [ranks]fifo

func (l *line) empty() bool {
	return l[rankAgain].empty() && l[rankFirst].empty() && l[rankMain].empty() && l[rankReady].empty()
}

type fifo struct {
	items []*held
	head  int
}

func (f *fifo) empty() bool { return f.head == len(f.items) }
func (f *fifo) peek() *held { return f.items[f.head] }

func (f *fifo) push(h *held) {
	if len(f.items) == cap(f.items) && f.head > len(f.items)/2 {
		n := copy(f.items, f.items[f.head:])
		clear(f.items[n:])
		f.items, f.head = f.items[:n], 0
	}
	f.items = append(f.items, h)
}

func (f *fifo) pop() *held {
	h := f.items[f.head]
	f.items[f.head] = nil
	f.head++
	return h
}

// lineOf returns the line in which h waits.
func (g *Guard) lineOf(h *held) *line {
	if h.owner != nil {
		return &h.owner.line
	}
	return &g.shared
}

// hold takes a delivery into the guard's care.
func (g *Guard) hold(d broker.Delivery, owner *attachment) *held {
	g.held++
	g.readAhead.note(d.Size())
	if owner != nil {
		owner.held++
	}
	h := &held{delivery: d, owner: owner}
	h.ledger, h.stored = d.Ledger()
	return h
}

// receive decides where a message that has just been read goes.
func (g *Guard) receive(h *held, r rank, now time.Time) {
	h.isolated = r == rankAlone
	if h.ledger.Parked {
		// Another replica disabled the queue, and this one may not have heard.
		g.doubtSwitches()
	}
	switch err := h.delivery.Unreadable(); {
	case err != nil:
		h.cause = err.Error()
		decision := g.policy.Refuse(&h.ledger, policy.Unreadable, h.cause, now)
		g.reportDecision(h, "", decision)
		g.act(h, decision, now)
	case g.abandonIfEnded(h, now):
	case h.delivery.Redelivered() && g.countRedelivery(h, r, now):
	case h.stored:
		g.admit(h, r, now)
	default:
		g.lineOf(h)[r].push(h)
	}
}

// admit puts a message that has waited in line, if the policy agrees.
func (g *Guard) admit(h *held, r rank, now time.Time) {
	decision := g.policy.Admit(&h.ledger, now)
	if decision == (policy.Decision{Action: policy.Offer}) {
		if g.lineOf(h)[r].push(h); r == rankReady {
			h.readyAt = now
			g.lineOf(h)[r].sortLast()
		}
		return
	}
	if decision.Action == policy.DeadLetter {
		g.reportDecision(h, "", decision)
	}
	g.act(h, decision, now)
}

// release ends the guard's care of h.
func (g *Guard) release(h *held) {
	g.held--
	if h.isolated {
		g.releaseSuspect(h)
	}
	if h.owner != nil {
		h.owner.held--
		h.owner.finishDetach()
	}
	if g.held == 0 {
		g.progress.Wake()
	}
}
