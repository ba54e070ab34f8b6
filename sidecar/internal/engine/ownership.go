package engine

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	// linger is how long an owner stays one after its app has stopped wanting messages.
	linger = time.Second
	// firstClaimWait is how long consumers are told to expect messages while the queue may have no owner.
	firstClaimWait = 3 * time.Second
	// longestPause is how long an owner stays paused before it lets another replica's app try.
	longestPause = 2 * time.Minute
	// An owner that steps aside gives its app stepAsideWait to finish, and then another replica stayAside to take over.
	stepAsideWait = 5 * time.Second
	stayAside     = 2 * time.Second
	// spreadEvery is how often a process may ask another for one of its queues.
	spreadEvery = 3 * time.Second
)

// standing is a guard's state in ownership. docs/architecture.md has the diagram.
type standing int

const (
	outside    standing = iota
	contending          // it waits to be the owner
	owning
	leaving   // it gives back what it holds
	broken    // it has lost its tenure, and waits for the app to finish
	resigning // it ends the tenure
)

// ownership lets one replica at a time work on a queue that is ordered, or has a single active consumer.
type ownership struct {
	needed   bool
	standing standing
	since    time.Time // when the standing began
	tenure   broker.Tenure

	withdrawn       bool      // while contending: it has been told to stop
	quieting, quiet bool      // while leaving: about the wait for its sources
	unwantedAt      time.Time // since when no consumer has wanted messages
	asideUntil      time.Time // it steps aside, if its app is done by then
	notBefore       time.Time // for contending again
	spreadAt        time.Time
	sole            *Consumer // see [Guard.mayServe]
}

func (g *Guard) stand(s standing) {
	o := &g.ownership
	o.standing, o.since, o.withdrawn, o.quiet = s, g.now(), false, false
	g.touch()
}

// standsBy reports whether the queue is another replica's to work on, or may be.
func (g *Guard) standsBy() bool { return g.ownership.needed && g.ownership.standing != owning }

// mayOwnSoon reports whether the guard has only begun to find out whether another replica is the owner.
func (g *Guard) mayOwnSoon() bool {
	o := &g.ownership
	return !g.engine.draining && (o.standing == outside || o.standing == contending && !g.reached(o.since.Add(firstClaimWait)))
}

func (g *Guard) role() state.Role {
	switch g.ownership.standing {
	case outside:
		return ""
	case owning, leaving:
		return state.Owner
	default:
		return state.Standby
	}
}

func (g *Guard) wantsOwnership() bool {
	o := &g.ownership
	if g.prefetch > 0 && !g.unhealthy && !g.unchecked {
		o.unwantedAt = time.Time{}
		return !g.engine.draining
	}
	if o.unwantedAt.IsZero() {
		o.unwantedAt = g.now()
	}
	return !g.engine.draining && o.standing != outside && !g.reached(o.unwantedAt.Add(linger))
}

// advanceOwnership moves the guard on to its next standing, if what this one waits for has come.
func (g *Guard) advanceOwnership() {
	o := &g.ownership
	if !o.needed || !g.prepared {
		return
	}
	switch wanted := g.wantsOwnership(); o.standing {
	case outside:
		if wanted && !g.removal.running && g.reached(o.notBefore) {
			g.stand(contending)
			g.emit(&Own{})
		}
	case contending:
		if wanted {
			g.spread()
		} else if !o.withdrawn {
			o.withdrawn = true
			g.emit(&Withdraw{})
		}
	case owning:
		if status := g.policy.Status(); !wanted {
			g.stand(leaving)
		} else if status.State == policy.Paused && g.reached(status.Since.Add(longestPause)) && g.reached(o.since.Add(longestPause)) {
			g.stepAside()
		}
		g.chooseSole()
	case leaving:
		if wanted && g.reached(o.asideUntil) {
			g.stand(owning)
		} else {
			g.resignWhenDone()
		}
	case broken:
		g.resignWhenDone()
	case resigning:
	}
}

func (g *Guard) stepAside() {
	g.ownership.asideUntil = g.now().Add(stepAsideWait)
	g.stand(leaving)
}

// Own is the call that waits until this replica is the queue's owner, and records that.
type Own struct {
	effect
	// The results. Tenure is nil after a [Withdraw].
	Tenure  broker.Tenure
	Blocked []*conversation.Blocked
	Unclean bool // the last owner may have had any message with its app when it went
}

// Withdraw cuts a running [Own] short.
type Withdraw struct{ effect }

func (c *Own) apply(g *Guard) {
	if c.Tenure == nil {
		g.stand(outside)
		return
	}
	g.ownership.tenure = c.Tenure
	g.stand(owning)
	g.log(zap.InfoLevel, "this replica now owns the queue", zap.Int("blocked_conversations", len(c.Blocked)))
	// What the last owner wrote last may not have been heard of yet.
	if g.switches.invalidate(); g.hasConversations() {
		g.endings.invalidate()
	}
	g.loadBlocked(c.Blocked, c.Unclean)
}

// Broken says that a tenure has broken.
type Broken struct {
	Tenure broker.Tenure
	Err    error
}

func (b Broken) apply(g *Guard) {
	if o := &g.ownership; b.Tenure == o.tenure && (o.standing == owning || o.standing == leaving) {
		// A tenure's deliveries die with it, and one of those may be noticed first.
		g.log(zap.WarnLevel, "this replica no longer owns the queue, and leaves what it held to the next owner", zap.Error(cmp.Or(b.Tenure.Err(), b.Err)))
		g.stand(broken)
		g.dropSequences()
	}
}

// AwaitSources is the call that waits until no source or Own consumer delivers any more. Their windows are closed.
type AwaitSources struct {
	effect
	since time.Time
}

func (a *AwaitSources) apply(g *Guard) {
	o := &g.ownership
	o.quieting, o.quiet = false, o.since.Equal(a.since)
}

// resignWhenDone runs after the windows have closed.
func (g *Guard) resignWhenDone() {
	o := &g.ownership
	switch {
	case o.quieting, g.windows.lanes != laneWindows{}:
	case o.standing == leaving && !o.quiet:
		o.quieting = true
		g.emit(&AwaitSources{since: o.since})
	case g.holdsAny(), g.mover.working, len(g.endings.unwritten) > 0, g.order.fetching, g.order.redriving != "":
	default:
		g.emit(&Resign{Tenure: o.tenure, Clean: o.standing == leaving})
		g.dropSequences()
		g.stand(resigning)
	}
}

// Resign is the call that ends a tenure. If that is Clean, it first deletes the record of it.
type Resign struct {
	effect
	Tenure broker.Tenure
	Clean  bool
}

func (r *Resign) apply(g *Guard) {
	o := &g.ownership
	if o.tenure, o.sole = nil, nil; g.now().Before(o.asideUntil) {
		o.asideUntil, o.notBefore = time.Time{}, g.now().Add(stayAside)
	} else if !r.Clean {
		o.notBefore = g.now().Add(policy.LossPause)
	}
	if g.stand(outside); r.Clean {
		g.log(zap.InfoLevel, "this replica has handed the queue over")
	}
}

// spread asks for the queue if its owner has at least two more than this process.
func (g *Guard) spread() {
	o, e, owner := &g.ownership, g.engine, g.endings.Owner()
	if !g.Policy.Ordered || owner == "" || owner == e.replica || len(e.guards) < 2 || !g.reached(o.spreadAt) {
		return
	}
	o.spreadAt = g.now().Add(spreadEvery)
	g.reached(o.spreadAt)
	if g.now().Before(e.spreadAt) {
		return
	}
	lead := 0
	for _, other := range e.guards {
		if other.Policy.Ordered && other.ownership.standing == owning {
			lead--
		} else if other.ownership.standing == contending && other.endings.Owner() == owner {
			lead++
		}
	}
	if lead >= 2 {
		e.spreadAt = o.spreadAt
		ask := conversation.Request{Queue: g.Queue, Name: e.newID(), Action: conversation.Yield, Owner: owner, Actor: e.replica}
		g.emit(&WriteRecords{Put: []broker.Record{ask.Record(g.now())}})
	}
}

// mayServe reports false for all Own consumers but one, where the queue has a single active consumer. The
// broker's own choice would not do: it changes when antidote stops a consumer, and knows nothing of copies.
func (g *Guard) mayServe(c *Consumer) bool {
	return !g.ownership.needed || !c.readsItself() || c == g.ownership.sole
}

// chooseSole gives the place to the oldest consumer, once the app has finished with the last one's messages.
func (g *Guard) chooseSole() {
	o := &g.ownership
	if o.sole != nil && (o.sole.Wants() || g.offered > 0 || o.sole.held > 0) {
		return
	}
	o.sole = nil
	for _, c := range g.consumers {
		if c.readsItself() && c.Wants() {
			o.sole = c
			g.fallBehind()
			return
		}
	}
}
