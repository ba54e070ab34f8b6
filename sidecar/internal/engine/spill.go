package engine

import (
	"slices"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

const (
	// stuckAfter is how long a message waits behind a head that the app has, before it makes room for other conversations.
	stuckAfter = time.Second
	// Conversations that are merely busy make room only while the queue has under one in busyShare of its limit blocked.
	busyShare = 10
	// longestBehind is how long a message may stay in memory behind others. A broker's time-out runs on it.
	longestBehind = 5 * time.Minute
	// hungerLasts is how long after the app last found no message it is taken to want more.
	hungerLasts = time.Second
	spillEvery  = 100 * time.Millisecond
)

// spiller moves messages that wait behind a head from memory to the blocked, where they take no room in the window.
// It does so only when the app could use that room, so a healthy message still costs one ack.
type spiller struct {
	crowded     []*sequence // may have some behind
	lookAt      time.Time
	hungryUntil time.Time
}

// spillCrowded runs after offers have been made.
func (g *Guard) spillCrowded() {
	o := &g.order
	if !g.hasSequences() || !g.endings.current() {
		return
	}
	if g.obstacle == NoMessage && g.Policy.ConversationHeader != "" {
		o.hungryUntil = g.now().Add(hungerLasts)
	}
	if len(o.crowded) == 0 || g.mayRead() && !g.reached(o.lookAt) {
		return
	}
	o.crowded = slices.DeleteFunc(o.crowded, func(s *sequence) bool {
		g.spill(s)
		s.crowded = !s.behind.empty()
		return !s.crowded
	})
	if o.lookAt = g.now().Add(spillEvery); len(o.crowded) > 0 {
		g.reached(o.lookAt)
	}
}

// spill copies one message of a sequence at a time. Of several that are sent together, the broker might keep only a later one.
func (g *Guard) spill(s *sequence) {
	o, m := &g.order, s.behind.first
	if m == nil {
		return
	}
	if !s.crowded {
		s.crowded, o.crowded = true, append(o.crowded, s)
	}
	overdue := g.now().Sub(m.readyAt) > longestBehind
	hungry := g.now().Before(o.hungryUntil) || g.obstacle == NoMessage && s.id != policy.WholeQueue
	hangs := s.head != nil && s.head.state == offered && g.now().Sub(s.head.offeredAt) > g.Policy.IsolationWait
	if s.troubled = s.troubled || hangs || g.reopening(s.id); !s.troubled && o.messages >= max(g.MaxBlocked/busyShare, 2) {
		hungry = false
	}
	if s.spilling != nil || !overdue && !hungry && g.mayRead() {
		return
	}
	switch head := s.head; {
	case len(s.blocked) > 0, head == nil && g.reopening(s.id):
		s.spilling = m
		g.startMove(m, policy.Decision{Action: policy.KeepFirst})
	case head == nil:
	case head.state == offered && g.now().Sub(m.readyAt) >= stuckAfter:
		g.anchor(head)
	case head.state == waiting && overdue:
		g.decide(head, g.policy.GiveBack(&head.ledger, g.now()))
	}
}

// anchor puts a copy of a head that the app has among the blocked, so that others can follow it there.
// The head's verdict is then carried out on that copy.
func (g *Guard) anchor(head *message) {
	head.noteExpiry()
	twin := g.hold(head.delivery, nil)
	twin.ledger, twin.sequence, twin.tenured = head.ledger, head.sequence, head.tenured
	head.sequence.spilling, head.anchored, head.stored = twin, true, true
	g.startMove(twin, policy.Decision{Action: policy.KeepFirst})
	head.ledger.Conversation, head.ledger.Position = twin.ledger.Conversation, twin.ledger.Position
}
