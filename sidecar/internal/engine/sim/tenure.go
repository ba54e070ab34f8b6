package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/engine"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// laneBlocked holds the copies of PlaceBlocked, which are fetched by their ids.
const laneBlocked = broker.LaneSuspects + 1

var errTenureBroke = errors.New("the tenure broke")

// tenure is a guard's spell as a queue's owner. The engine only hands it back and asks why it broke, so it has no other of the interface's methods.
type tenure struct {
	broker.Tenure
	guard *guard
	link  *link
	over  bool
}

// Err implements [broker.Tenure].
func (t *tenure) Err() error {
	if t.over {
		return errTenureBroke
	}
	return nil
}

// List implements [broker.Tenure].
func (t *tenure) List(_ context.Context, visit func(broker.Waiting)) error {
	for _, m := range slices.Backward(t.guard.queue.lanes[laneBlocked]) {
		visit(broker.Waiting{ID: m.id, Place: broker.PlaceBlocked, Ledger: m.ledger, Message: &m.job.message})
	}
	return nil
}

func (g *guard) contend(c *engine.Own) {
	g.claim = c
	g.at(g.arrival(), func() {
		g.queue.contenders = append(g.queue.contenders, g)
		g.queue.elect()
	})
}

func (g *guard) withdraw() {
	if c := g.claim; c != nil {
		g.claim = nil
		g.after(g.latency(), func() { g.step(c) })
	}
}

// elect gives a queue that has no owner to the guard that has waited longest.
func (q *queue) elect() {
	q.contenders = slices.DeleteFunc(q.contenders, func(g *guard) bool { return g.dead || g.claim == nil })
	if q.owner != nil || len(q.contenders) == 0 {
		return
	}
	g := q.contenders[0]
	c, t := g.claim, &tenure{guard: g, link: &link{world: q.world}}
	q.owner, g.tenure, g.claim, c.Tenure = t, t, nil, t
	g.tell("own the queue")
	if g.seen["an owner"]++; g.policy.Ordered {
		c.Blocked, _ = conversation.ReadBlocked(context.Background(), t)
		c.Unclean = slices.ContainsFunc(q.records, func(r broker.Record) bool { return r.Kind == broker.KindOwner })
		q.put(broker.Record{Key: broker.Key{Kind: broker.KindOwner}, Value: []byte(`{"actor":"` + g.pod.name + `"}`)})
		g.lanes[broker.LaneMain] = t.link.open(q, broker.LaneMain, func(d *delivery) {
			g.checkRead(d)
			g.step(engine.Delivered{Delivery: d, Lane: broker.LaneMain})
		})
	}
	g.at(g.arrival(), func() {
		if g.step(c); t.over {
			g.step(engine.Broken{Tenure: t, Err: errTenureBroke})
		}
	})
}

// end frees the queue. Unless that is clean, the guard hears of it a little later.
func (t *tenure) end(clean bool) {
	if t == nil || t.over {
		return
	}
	g, q := t.guard, t.guard.queue
	for _, m := range q.lanes[laneBlocked] {
		if (m.holder != nil || m.anchors) && !clean {
			m.job.exposures++
		}
		m.holder, m.anchors = nil, false
	}
	t.over, q.owner = true, nil
	if t.link.cut(true); !clean {
		g.after(g.latency(), func() { g.step(engine.Broken{Tenure: t, Err: errTenureBroke}) })
	}
	g.after(g.latency(), q.elect)
}

func (g *guard) resign(c *engine.Resign) {
	t := c.Tenure.(*tenure)
	g.roundTrip(t.link, 20*time.Second, func() {
		if g.tell("resign"); c.Clean && !t.over {
			g.queue.delete(broker.Key{Kind: broker.KindOwner})
			for _, source := range t.link.sources {
				g.stalled = g.stalled || len(source.unsettled) > 0
			}
		}
		t.end(c.Clean)
		g.step(c)
	})
}

func (t *tenure) fetch(ids ...string) (fetched []broker.Delivery, err error) {
	q := t.guard.queue
	for _, id := range ids {
		i := slices.IndexFunc(q.lanes[laneBlocked], func(m *stored) bool { return m.id == id })
		if i < 0 || t.over {
			t.end(false)
			return nil, errTenureBroke
		}
		m := q.lanes[laneBlocked][i]
		m.holder = &delivery{source: &source{link: t.link, queue: q, lane: laneBlocked}, stored: m, breaks: t.link.breaks}
		fetched = append(fetched, m.holder)
		t.guard.tell("fetch %s", m.job)
	}
	return fetched, nil
}

// block stores a blocked copy once. One that a former owner has sent breaks the present one's tenure.
func (g *guard) block(j *job, c broker.Copy) {
	q := g.queue
	if !slices.ContainsFunc(q.lanes[laneBlocked], func(m *stored) bool { return m.id == c.ID }) {
		withApp := j.successes > 0 || slices.ContainsFunc(g.open, func(c *call) bool { return c.job == j })
		q.add(laneBlocked, &stored{id: c.ID, job: j, ledger: c.Ledger, isCopy: true, anchors: withApp})
	}
	if q.owner != g.tenure {
		j.exposures++
		q.breakTenure()
	}
}

func (q *queue) breakTenure() {
	if q.owner != nil {
		q.owner.guard.blameChance()
		q.owner.end(false)
	}
}

func (q *queue) delete(key broker.Key) {
	q.records = slices.DeleteFunc(q.records, func(r broker.Record) bool { return r.Key == key })
	q.announce(broker.Change{Record: broker.Record{Key: key}, Deleted: true})
}

// serveOwner is the broker's part of the calls that only an owner makes.
func (g *guard) serveOwner(call engine.Call) {
	q := g.queue
	switch c := call.(type) {
	case *engine.FetchBlocked:
		c.Deliveries, c.Err = c.Tenure.(*tenure).fetch(c.IDs...)
	case *engine.WriteRecords:
		c.Err = g.write(func() {
			for _, r := range c.Put {
				q.put(r)
			}
			for _, key := range c.Delete {
				q.delete(key)
			}
		})
	case *engine.Redrive:
		g.redrive(c)
	case *engine.ForgetEndings:
		for _, id := range c.IDs {
			if !slices.ContainsFunc(q.dead, func(d deadLetter) bool { return d.Ledger.Conversation == id }) {
				g.tell("forget the end of %s", id)
				c.Deleted = true
				q.delete(broker.Key{Kind: broker.KindConversation, Queue: q.name, Item: id})
			}
		}
	}
}

func (g *guard) redrive(c *engine.Redrive) {
	q, id := g.queue, c.Request.Conversation
	if g.tenure.over {
		c.Err = errTenureBroke
		return
	}
	g.tell("redrive %s", id)
	q.dead = slices.DeleteFunc(q.dead, func(d deadLetter) bool {
		if d.Ledger.Conversation != id || c.Err != nil {
			return false
		}
		if g.during(g.refusing) && g.chance(2) {
			c.Err = errRefused
			return false
		}
		ledger := d.Ledger.Redriven(id, d.Death.Time)
		g.block(d.job, broker.Copy{ID: d.ID, Ledger: ledger})
		c.Stored = append(c.Stored, conversation.Entry{ID: d.ID, Position: ledger.Position})
		d.job.givenUp, d.job.counted, d.job.graces = d.job.givenUp-1, 0, 0
		d.job.redrives, d.job.notBefore = d.job.redrives+1, time.Time{}
		g.seen["a redrive in order"]++
		return true
	})
	if c.Err == nil {
		c.Err = g.write(func() {
			q.delete(broker.Key{Kind: broker.KindConversation, Queue: q.name, Item: id})
			q.delete(c.Request.Key())
		})
	}
}

// request is an operator's, about a conversation.
func (q *queue) request(action conversation.Action, id string) {
	w := q.world
	r := conversation.Request{Queue: q.name, Name: w.newID(), Action: action, Conversation: id, Actor: "operator"}
	var head *stored
	for _, m := range q.lanes[laneBlocked] {
		if m.ledger.Conversation == id && (head == nil || m.ledger.Position < head.ledger.Position) {
			head = m
		}
	}
	if head != nil {
		r.Position = head.ledger.Position
		head.job.skipped = head.job.skipped || action == conversation.Skip
		head.job.hurried = head.job.hurried || action == conversation.Retry
	}
	w.note("an operator asks to %s %s", action, id)
	q.put(r.Record(w.now))
}

// sequenceOf returns "" for a job that is in no order.
func (w *world) sequenceOf(j *job) string {
	if w.policy.ConversationHeader == "" {
		return policy.WholeQueue
	}
	return conversationOf(j)
}

// checkOrder holds that no message of an ordered conversation is offered before all earlier ones have ended.
func (c *consumer) checkOrder(j *job, ledger *policy.Ledger) {
	id := c.sequenceOf(j)
	if !c.policy.Ordered || id == "" {
		return
	}
	for _, earlier := range c.jobs[:j.index] {
		if earlier.queue == j.queue && c.sequenceOf(earlier) == id && earlier.successes+earlier.givenUp == 0 {
			c.violate("order: %s came before %s had ended", j, earlier)
		}
	}
	if c.during(ledger.DueAt) && !j.hurried {
		c.violate("3: %s came %s before the end of its wait", j, ledger.DueAt.Sub(c.now))
	}
}

// checkOwner holds that only the owner offers, unless it has yet to hear that it is one no longer.
func (c *consumer) checkOwner(j *job) {
	if (c.policy.Ordered || c.singleActive) && (c.tenure == nil || c.core.Status().Role != state.Owner && !c.tenure.over) {
		c.violate("order: %s was offered by a replica that does not own its queue", j)
	}
}
