package engine

import (
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
)

// echoWait is how long the deletion of a request has to be heard of, before the records are read again.
const echoWait = 2 * time.Second

// requests is what an owner has done about the queue's [conversation.Request] records. One counts until its
// deletion is heard of, as that comes after all else that was written for it.
type requests struct {
	served    map[string]time.Time // by name: when it is to be gone
	redriving string               // the conversation of a running [Redrive]
}

func (g *Guard) serveRequests() {
	o := &g.order
	for _, r := range g.endings.Requests() {
		if gone, served := o.served[r.Name]; served {
			if g.reached(gone) {
				delete(o.served, r.Name)
				g.endings.invalidate()
			}
		} else if g.ownership.standing == owning && g.serve(r) {
			g.noteServed(r)
		}
	}
}

func (g *Guard) noteServed(r conversation.Request) {
	o := &g.order
	if o.served == nil {
		o.served = map[string]time.Time{}
	}
	maps.DeleteFunc(o.served, func(_ string, gone time.Time) bool { return g.now().Sub(gone) > time.Minute })
	o.served[r.Name] = g.now().Add(echoWait)
	g.reached(o.served[r.Name])
}

// serve reports whether it is done with a request, and is deleting it.
func (g *Guard) serve(r conversation.Request) bool {
	write, s := &WriteRecords{Delete: []broker.Key{r.Key()}}, g.order.byID[r.Conversation]
	isFirst := s != nil && len(s.blocked) > 0 && s.blocked[0].Position == r.Position
	switch r.Action {
	case conversation.List:
		write.Put = append(write.Put, r.Answer(g.listing(r.Conversation), g.now()))
	case conversation.Retry:
		if isFirst && s.head == nil {
			s.hurried = true
			g.stir(s)
		}
	case conversation.Skip:
		if isFirst {
			g.recall(s)
			return false
		}
	case conversation.Reopen, conversation.SecondTry:
		g.reopen(r, s)
		return false
	case conversation.Yield:
		if r.Owner == g.engine.replica {
			g.log(zap.InfoLevel, "leaving the queue to a replica that owns fewer", zap.String("replica", r.Actor))
			g.stepAside()
		}
	default:
		return false // A later version has written it.
	}
	g.emit(write)
	return true
}

// recall takes a head that is not with the app out of its backlog or its line, so that it is looked at afresh.
func (g *Guard) recall(s *sequence) {
	if m := s.head; m != nil && (m.state == waiting || m.state == delayed) && !m.isolated {
		g.decide(m, g.policy.GiveBack(&m.ledger, g.now()))
	} else if s.line != nil && s.line != &g.order.urgent {
		s.leaveLine()
		g.stir(s)
	}
}

func (g *Guard) listing(id string) conversation.Listing {
	var all []*conversation.Blocked
	for _, s := range g.order.byID {
		if len(s.blocked) > 0 {
			all = append(all, &conversation.Blocked{ID: s.id, Messages: len(s.blocked) + s.behind.len, Head: s.first})
		}
	}
	return conversation.NewListing(all, id)
}

// WriteRecords is a call whose failure is made up for later.
type WriteRecords struct {
	effect
	Put    []broker.Record
	Delete []broker.Key // after all have been put
	Err    error
}

func (w *WriteRecords) apply(g *Guard) {
	if w.Err != nil {
		g.log(zap.DebugLevel, "cannot write a record", zap.Error(w.Err))
	}
}

// reopening reports whether a conversation waits for its dead letters. The end of a request can be heard of before that of its call.
func (g *Guard) reopening(id string) bool { return g.order.redriving == id || g.endings.Reopening(id) }

// reopen waits until no message of the conversation is on its way to the dead letters.
func (g *Guard) reopen(r conversation.Request, s *sequence) {
	if s != nil && (s.head != nil || s.fetching || s.line != nil) {
		g.recall(s)
	} else if g.order.redriving == "" && r.Conversation != "" && len(g.endings.unwritten) == 0 {
		g.order.redriving = r.Conversation
		g.emit(&Redrive{Request: r})
	}
}

// Redrive is the call that runs a [conversation.Redrive].
type Redrive struct {
	effect
	Request conversation.Request
	Stored  []conversation.Entry // the result, with Err
	Err     error
}

func (r *Redrive) apply(g *Guard) {
	if g.order.redriving = ""; r.Err == nil {
		g.log(zap.InfoLevel, "the conversation's dead letters go back in their order", zap.String("conversation", r.Request.Conversation), zap.Int("messages", len(r.Stored)))
		for _, event := range r.Request.Events(r.Stored) {
			event.Time = g.now().UTC()
			g.publish(event)
		}
	} else {
		// Which of its copies are stored is not known, and only a new tenure reads that.
		Broken{g.ownership.tenure, r.Err}.apply(g)
	}
	if g.ownership.standing == broken {
		return
	}
	s := g.sequenceOf(r.Request.Conversation)
	entries := slices.Concat(s.blocked, r.Stored)
	slices.SortFunc(entries, conversation.Entry.Compare)
	if g.setBlocked(s, slices.Compact(entries)); len(s.blocked) > 0 && s.blocked[0].Position != s.first.Position {
		s.forgetFirst()
	}
	g.dropAhead(s)
	g.noteServed(r.Request)
	g.stir(s)
}

// stirAfter is told of a change to the records, which may end a sequence's wait.
func (g *Guard) stirAfter(id string) {
	if s := g.order.byID[id]; s != nil {
		g.stir(s)
	}
}
