package sim

import (
	"cmp"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
)

// fault happens to one pod, or to all that share its broker.
type fault struct {
	name  string
	begin func(p *pod)
}

// gentleFaults keep the order, where it is promised.
var gentleFaults = []fault{
	{"a clean restart", func(p *pod) { p.drain(30 * time.Second) }},
	{"an outage of the app", func(p *pod) { p.outage = p.now.Add(p.upTo(8 * time.Second)) }},
	{"an operator's disable", func(p *pod) { oneOf(p.world, p.queues...).setDisabled(true) }},
}

var harshFaults = []fault{
	{"a drain that may run out", func(p *pod) { p.drain(p.upTo(200 * time.Millisecond)) }},
	{"a restart while a suspect is fetched", func(p *pod) { p.sidecar.stopOnFetch = true }},
	{"a kill at some effect", func(p *pod) { p.sidecar.fuse = 1 + p.rand.IntN(40) }},
	{"a crash of the app", func(p *pod) {
		if p.up {
			p.crash(true)
		}
	}},
	{"a broken connection", func(p *pod) {
		p.sidecar.blameChance()
		p.sidecar.link.cut(false)
		for _, g := range p.sidecar.guards {
			g.tenure.end(false)
		}
		p.sidecar.changed(nil, broker.Change{})
	}},
	{"a lost tenure", func(p *pod) { oneOf(p.world, p.queues...).breakTenure() }},
	{"a request to the owner", func(p *pod) {
		if p.policy.Ordered {
			action := oneOf(p.world, conversation.List, conversation.Retry, conversation.Skip, conversation.Reopen, conversation.Reopen)
			j := oneOf(p.world, p.jobs...)
			j.queue.request(action, cmp.Or(p.sequenceOf(j), "x"))
		}
	}},
	{"refused copies", func(p *pod) { p.refusing = p.now.Add(p.upTo(6 * time.Second)) }},
	{"unanswered copies", func(p *pod) { p.unanswered = p.now.Add(p.upTo(3 * time.Second)) }},
	{"failing records", func(p *pod) { p.recordsFail = p.now.Add(p.upTo(6 * time.Second)) }},
	{"a stall of the broker", func(p *pod) {
		// A second stall cannot cut the first short, as what was sent meanwhile is already on its way.
		if until := p.now.Add(p.upTo(8 * time.Second)); until.After(p.stall) {
			p.stall = until
		}
	}},
	{"a look at the suspects", func(p *pod) {
		for _, m := range oneOf(p.world, p.queues...).lanes[broker.LaneSuspects] {
			m.marked = m.marked || m.holder == nil
		}
	}},
}

// chooseFaults lets them overlap. Some runs have none, and each has only some kinds.
func (w *world) chooseFaults() {
	var kinds []fault
	for i, f := range append(gentleFaults[:len(gentleFaults):len(gentleFaults)], harshFaults...) {
		if w.chance(2) && (i < len(gentleFaults) || !w.ordered) {
			kinds = append(kinds, f)
		}
	}
	for n := oneOf(w, 0, 2, 6, 6, 20); n > 0 && len(kinds) > 0; n-- {
		f, p := oneOf(w, kinds...), oneOf(w, w.pods...)
		w.after(w.upTo(oneOf(w, faultTime/4, faultTime)), func() {
			if p.sidecar != nil {
				w.note("%s: %s", p.name, f.name)
				w.seen[f.name]++
				f.begin(p)
			}
		})
	}
}

func (p *pod) drain(timeout time.Duration) {
	if p.sidecar != nil && !p.sidecar.draining {
		p.sidecar.drain(timeout, p.restart)
	}
}
