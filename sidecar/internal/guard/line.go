package guard

import (
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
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

	// Of the latest offer.
	attempt   policy.Attempt
	offeredTo *attachment
	offeredAt time.Time
}

// rank orders the messages of a line.
type rank int

const (
	rankAgain rank = iota // offered before, and to be offered again
	rankFirst             // read from first in line
	rankMain              // read from the user's queue
	ranks
)

// line holds messages that wait for credit.
type line [ranks]fifo

func (l *line) empty() bool {
	return l[rankAgain].empty() && l[rankFirst].empty() && l[rankMain].empty()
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

// receive takes a delivery into the guard's care.
func (g *Guard) receive(d broker.Delivery, r rank, owner *attachment, now time.Time) {
	h := &held{delivery: d, owner: owner}
	g.held++
	if owner != nil {
		owner.held++
	}
	if h.ledger, h.stored = d.Ledger(); !h.stored {
		g.lineOf(h)[r].push(h)
		return
	}
	if h.ledger.Parked {
		// Another replica disabled the queue, and this one may not have heard.
		g.doubtSwitches()
	}
	g.admit(h, r, now)
}

// admit puts a message that has waited in line, if the policy agrees.
func (g *Guard) admit(h *held, r rank, now time.Time) {
	decision := g.policy.Admit(&h.ledger, now)
	if decision == (policy.Decision{Action: policy.Offer}) {
		g.lineOf(h)[r].push(h)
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
	if h.owner != nil {
		h.owner.held--
		h.owner.finishDetach()
	}
	if g.held == 0 {
		g.progress.Wake()
	}
}
