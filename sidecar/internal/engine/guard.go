package engine

import (
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// Options is what a guard is made from.
type Options struct {
	Queue  string
	Policy policy.Config
	// Address returns where a message's sender is told, or "" for nowhere.
	Address func(*broker.Message) string
	// Retiring leaves the user's queue to others, and offers only what antidote has stored.
	Retiring bool
	// Removable lets the guard end once its queue is gone and nothing is stored for it.
	Removable bool
	// Unlisted lets it end once no consumer wants messages, as the configuration no longer has the queue.
	Unlisted bool
	// ChecksHealth makes the guard wait for its first [Health].
	ChecksHealth bool
	// Rejectable says that an app may reject in the broker's own protocol. The guard then starts by reading [policy.Loop].
	Rejectable bool
	// MaxBlocked replaces [policy.MaxBlocked], unless it is zero.
	MaxBlocked int
}

// Guard is the state of one queue's protection.
type Guard struct {
	Options
	engine            *Engine
	prepared, removed bool
	touched, steady   bool
	wake              alarm

	policy   *policy.Queue
	reported policy.Status // as last told to logs, metrics and events
	obstacle Obstacle

	consumers []*Consumer
	served    int // the consumer that was looked at last
	// prefetch adds up that of all consumers, and sharedPrefetch that of the Shared ones.
	prefetch, sharedPrefetch int

	held, offered int     // count messages
	shared        backlog // of what the guard has read itself
	delayed       list    // by when each is due
	graceEnds     time.Time

	windows    windows
	sizes      sizes
	rest       rest
	merge      merge
	catchUp    catchUp
	mover      mover
	switches   switches
	endings    endings
	suspects   suspects
	removal    removal
	tallies    tallies
	loop       loop
	apart      apart
	losses     losses
	ownership  ownership
	order      order
	sample     sample
	purge      purge
	priorities priorities
	unchecked  bool // the app has a health URL, which has not been asked yet
	unhealthy  bool
}

// Prepared says that the queue exists, and that its sources can be given windows.
type Prepared struct {
	SingleActive       bool // the queue asks for one consumer at a time
	MaxPriority        int  // see [broker.Prioritized]
	DeadLetterExchange bool // its arguments name one
}

func (p Prepared) apply(g *Guard) {
	g.prepared, g.ownership.needed = true, g.ownership.needed || p.SingleActive
	g.priorities.highest = p.MaxPriority
	g.stayAwake(awakeFor)
	if g.policy.SetQueue(g.Queue, p.DeadLetterExchange); g.Rejectable {
		g.loop.need()
	}
}

// Reconfigure changes the options of the same names. The policy's Ordered and ConversationHeader must stay as they are.
type Reconfigure struct {
	Policy              policy.Config
	Removable, Unlisted bool
}

func (r Reconfigure) apply(g *Guard) {
	g.Policy, g.Removable, g.Unlisted = r.Policy, r.Removable, r.Unlisted
	g.policy.Reconfigure(r.Policy, g.now())
	g.removal.wait = 0
}

// Health is an answer of the app's health URL.
type Health struct{ Passes bool }

func (h Health) apply(g *Guard) {
	g.unchecked, g.unhealthy = false, !h.Passes
	g.policy.SetHealth(h.Passes, g.now())
}

// advance derives all that follows from the guard's state.
func (g *Guard) advance() {
	if g.removed {
		return
	}
	g.policy.Tick(g.now())
	g.reached(g.policy.NextTick())
	g.reportStatus()
	g.reportGroups()
	g.endDelays()
	g.considerClearing()
	g.advanceOrder()
	g.isolate()
	// Windows come before offers, as opening one starts the wait for those first
	// in line; and again after, as offers can end that wait or a round of probes.
	g.setWindows()
	for g.dispatch() || g.catchUp.endWaitForReady() {
		g.setWindows()
	}
	g.giveBackUnwanted()
	g.spillCrowded()
	g.runMover()
	g.setBrake()
	g.advanceOwnership()
	g.considerResting()
	g.readSwitches()
	g.readEndings()
	g.forgetEndings()
	g.shareTallies()
	g.shareLoop()
	g.countLine()
	g.countUnread()
	g.countSuspects()
	g.checkRemoval()
	g.steady = g.isSteady()
}

// touch has the guard advance before the step ends.
func (g *Guard) touch() {
	if !g.touched {
		g.touched = true
		g.engine.touched = append(g.engine.touched, g)
	}
}

func (g *Guard) now() time.Time { return g.engine.now }

// reached reports whether t has come. If not, the guard advances again by then.
// Every wait goes through it, so no timer can be forgotten.
func (g *Guard) reached(t time.Time) bool {
	if g.engine.reached(t) {
		return true
	}
	g.wake.ringBy(t)
	return false
}

// stopped reports whether nothing may be offered for some time.
func (g *Guard) stopped() bool { return g.halted() || g.standsBy() }

// halted is stopped, whoever owns the queue.
func (g *Guard) halted() bool {
	offers, _ := g.policy.Allowance()
	return offers == 0 || g.engine.draining
}

func (g *Guard) holdingBack() bool { return g.mover.refusal != nil }

// mayRead reports whether a message that is fetched now could soon be offered.
func (g *Guard) mayRead() bool {
	return g.prefetch > 0 && !g.stopped() && !g.holdingBack() && g.switches.known() && g.endings.letRead() && !g.awaitsLoop() &&
		!g.removal.running && g.purge.running == 0
}

func (g *Guard) busy() bool {
	return g.holdsAny() || g.tallies.writing || g.loop.writing || g.engine.draining && g.ownership.standing != outside
}

// holdsAny reports whether the guard has a message, is fetching a suspect, or owes the broker a disable.
func (g *Guard) holdsAny() bool {
	return g.held > 0 || g.switches.toDisable != nil || g.suspects.phase > due || g.suspects.taken > 0
}

// Ready reports whether a message that is read from the user's queue now could be offered or copied.
// Of a queue that has one owner, it is the guard that says who reads.
func (g *Guard) Ready() bool {
	return !g.ownership.needed && g.switches.current() && g.endings.letRead() && !g.awaitsLoop() && !g.stopped() && !g.holdingBack() && !g.Retiring && !g.removal.running
}

// Status returns this replica's view of the queue.
func (g *Guard) Status() state.Replica {
	status := g.policy.Status()
	r := state.Replica{ID: g.engine.replica, State: status.State, Reason: status.Reason, Since: status.Since.UTC(), Held: g.held}
	r.PausedGroups, r.Rate = g.policy.PausedGroups(), g.policy.Rate()
	r.Role, r.BlockedConversations = g.role(), g.order.conversations
	r.Conversations = &state.Conversations{Header: g.Policy.ConversationHeader, Ordered: g.Policy.Ordered, TTLMillis: g.Policy.ConversationTTL.Milliseconds()}
	if g.order.disorder != nil {
		r.Disorder = g.order.disorder.Error()
	}
	r.Trouble = g.troubles()
	if t, found := r.Trouble.Find(state.HoldingBack); found {
		r.Reason = t.String()
	}
	return r
}
