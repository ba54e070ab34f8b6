package guard

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
)

// endingsPoll is a backstop, which also lets the broker forget old records:
// each change is announced with its record.
const endingsPoll = 10 * time.Minute

// endings follows the queue's ended conversations.
type endings struct {
	conversation.Table
	// Nothing is offered until a reading has begun since the last doubt arose.
	wanted, read int
	stale        wait.Signal
	reading      bool
	meanwhile    []broker.Change      // heard during a reading, which may have missed them
	unwritten    []conversation.Ended // by this replica, oldest first
	trouble      error
	unseen       bool // an ending is new, and no one else takes its messages out of line
	clearings    int  // how often the mover has been asked to; the line is not read meanwhile
}

func newEndings(c policy.Config) endings {
	e := endings{Table: conversation.NewTable(), stale: wait.NewSignal()}
	if c.ConversationHeader != "" {
		e.wanted = 1
		e.stale.Wake()
	}
	return e
}

func (e *endings) current() bool { return e.read == e.wanted }

func (e *endings) letRead() bool { return (e.read > 0 || e.wanted == 0) && e.clearings == 0 }

// endingChanged is [Guard.Changed] for conversations.
func (g *Guard) endingChanged(c broker.Change) {
	if g.Policy.ConversationHeader == "" {
		return
	}
	g.update(func(now time.Time) {
		switch {
		case c.Kind == "":
			g.endings.wanted++
			g.endings.stale.Wake()
			return
		case c.Kind != broker.KindConversation:
		case c.Deleted:
			g.Log.Info("a conversation is open again", zap.String("conversation", c.Item))
		default:
			g.Log.Info("a conversation has ended", zap.String("conversation", c.Item))
		}
		g.applyEnding(c, now)
	})
}

func (g *Guard) applyEnding(c broker.Change, now time.Time) {
	if g.endings.reading {
		g.endings.meanwhile = append(g.endings.meanwhile, c)
	}
	if e, isNew := g.endings.Apply(c); isNew {
		g.endings.unseen = g.endings.unseen || !e.Cleared
		g.abandonWaiting(now)
	}
}

func (g *Guard) followEndings(ctx context.Context) {
	for g.Policy.ConversationHeader != "" {
		select {
		case <-g.endings.stale:
		case <-time.After(endingsPoll):
		case <-ctx.Done():
			return
		}
		wait.Retry(ctx, func() error { return g.readEndings(ctx) }, g.endingsTrouble)
	}
}

func (g *Guard) endingsTrouble(err error) {
	g.update(func(time.Time) {
		g.reportTrouble("cannot read the ended conversations; trying again", "read the ended conversations", g.endings.trouble, err)
		g.endings.trouble = err
	})
}

func (g *Guard) readEndings(ctx context.Context) error {
	s, wanted := &g.endings, 0
	g.update(func(time.Time) { wanted, s.reading = s.wanted, true })
	table, err := conversation.Read(ctx, g.Queue)
	g.update(func(now time.Time) {
		meanwhile := s.meanwhile
		if s.reading, s.meanwhile = false, nil; err != nil {
			return
		}
		for _, e := range s.unwritten {
			table.Apply(broker.Change{Record: e.Record()})
		}
		for _, c := range meanwhile {
			table.Apply(c)
		}
		for _, e := range table.All(now) {
			_, known := s.Find(e.ID, now)
			s.unseen = s.unseen || !known && !e.Cleared
		}
		s.Table, s.read = table, wanted
		g.abandonWaiting(now)
	})
	if err == nil {
		g.endingsTrouble(nil)
	}
	return err
}

func (g *Guard) conversationOf(h *held) string {
	if g.Policy.ConversationHeader == "" {
		return ""
	}
	return conversation.Of(h.delivery.Message(), g.Policy.ConversationHeader)
}

// endingOf decodes no message while no conversation has ended.
func (g *Guard) endingOf(h *held, now time.Time) (conversation.Ended, bool) {
	if g.endings.Empty() {
		return conversation.Ended{}, false
	}
	return g.endings.Find(g.conversationOf(h), now)
}

// end ends h's conversation here at once. The mover shares that before it stores h.
func (g *Guard) end(h *held, f policy.Fault, now time.Time) {
	id := g.conversationOf(h)
	if _, ended := g.endings.Find(id, now); ended || id == "" {
		return
	}
	if g.endings.Full(policy.MaxEnded, now) {
		g.Log.Error("the conversation goes on, as too many are ended; reopen some, or lower policy.conversation_ttl",
			zap.String("conversation", id), zap.Int("limit", policy.MaxEnded))
		return
	}
	e := conversation.Ended{Queue: g.Queue.Name, ID: id, Ending: g.Policy.End(f, g.Replica, now)}
	g.Log.Warn("ending the conversation", zap.String("conversation", id), zap.Int("code", e.Code), zap.String("message_id", messageID(h)))
	g.endings.unwritten = append(g.endings.unwritten, e)
	g.endings.Apply(broker.Change{Record: e.Record()})
	g.endings.unseen = true
}

// endByApp reports false if there is no conversation to end.
func (g *Guard) endByApp(h *held, f policy.Fault, now time.Time) bool {
	if g.conversationOf(h) == "" {
		g.Log.Warn("the app ended a conversation, and the message is in none, so it counts as poison; see policy.conversation_header",
			zap.String("message_id", messageID(h)))
		return false
	}
	g.end(h, f, now)
	return true
}

// followDeath applies end_conversation to a message that becomes a dead letter.
func (g *Guard) followDeath(h *held, reason policy.Reason, now time.Time) {
	if g.Policy.DeathEnds(reason) {
		g.end(h, policy.FaultOf(reason), now)
	}
}

// unlessEnded returns d, but for a message that would live on in an ended conversation.
func (g *Guard) unlessEnded(h *held, d policy.Decision, now time.Time) policy.Decision {
	e, ended := g.endingOf(h, now)
	if !ended || d.Action == policy.DeadLetter {
		return d
	}
	d = e.Abandon(&h.ledger, g.Replica, now)
	g.reportDecision(h, "", d)
	return d
}

// abandonIfEnded is asked when a message arrives, and before every offer.
func (g *Guard) abandonIfEnded(h *held, now time.Time) bool {
	_, ended := g.endingOf(h, now)
	if ended {
		g.endTurn(h, policy.Unsent, now)
		g.move(h, policy.Decision{})
	}
	return ended
}

// abandonWaiting spares the messages in this replica's lines the wait for credit.
func (g *Guard) abandonWaiting(now time.Time) {
	lines := []*line{&g.shared}
	for _, a := range g.attachments {
		lines = append(lines, &a.line)
	}
	for _, l := range lines {
		for r := rankAgain; r < ranks; r++ {
			waiting := l[r]
			l[r] = fifo{}
			for !waiting.empty() {
				if h := waiting.pop(); !g.abandonIfEnded(h, now) {
					l[r].push(h)
				}
			}
		}
	}
}

// considerClearing has the mover look at the line of a disabled queue, which no
// one reads. In any other state its messages soon come up by themselves.
func (g *Guard) considerClearing(now time.Time) {
	if s := &g.endings; s.unseen && g.switches.current() {
		s.unseen = false
		g.abandonWaiting(now)
		if g.policy.Status().State == policy.Disabled {
			s.clearings++
			g.movesReady.Wake()
		}
	}
}
