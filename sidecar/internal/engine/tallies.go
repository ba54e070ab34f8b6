package engine

import (
	"encoding/json"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// talliesPoll is a backstop, which also lets the broker forget old records: each change is announced with its record.
const talliesPoll = 10 * time.Minute

// tallies shares what this guard has seen of the app with other replicas. A queue in which
// nothing has failed reads and writes none.
type tallies struct {
	reading
	name    string // of this guard's record; it is empty until a message has failed
	writing bool
	// retrying: dead letters are being sent back. See [policy.Queue.RejectsToRetry].
	retrying  bool
	notBefore time.Time // for the next try at that
}

// needTallies is called for each message that has not succeeded. From the first, nothing is
// offered until the guard knows what other replicas, and its own earlier runs, have seen.
func (g *Guard) needTallies() {
	if t := &g.tallies; t.name == "" && g.Policy.Mode == policy.ModePause {
		t.name = g.engine.newID()
		t.invalidate()
	}
}

func (g *Guard) hear(r broker.Record) {
	var tally policy.Tally
	if g.Policy.Mode == policy.ModePause && r.Item != g.tallies.name && json.Unmarshal(r.Value, &tally) == nil {
		g.needTallies()
		g.policy.Hear(r.Item, tally, g.now())
	}
}

func (g *Guard) shareTallies() {
	t := &g.tallies
	if t.name == "" || !g.prepared || g.removal.running {
		return
	}
	if t.start(g, talliesPoll) {
		g.emit(&ReadTallies{})
	}
	// In a drain nothing waits for its time, as there will be no other.
	if due := g.policy.TallyDue(); !t.writing && !due.IsZero() && (g.engine.draining || g.reached(due)) {
		value, _ := json.Marshal(g.policy.Tally(g.now())) // it holds only text, finite numbers and recent times
		key := broker.Key{Kind: broker.KindTally, Queue: g.Queue, Item: t.name}
		t.writing = true
		g.emit(&WriteTally{Record: broker.Record{Key: key, Value: value, Expires: g.now().Add(policy.TallyKept).UTC()}})
	}
	// The dead letters are read only once, so other replicas get the time to store theirs.
	period, owed := g.policy.RejectsToRetry()
	if owed && !t.retrying && !g.stopped() && !g.mover.working && g.reached(t.notBefore) && g.reached(period.To.Add(slowConfirm)) {
		t.retrying = true
		g.emit(&RetryRejects{Period: period})
	}
}

// ReadTallies is the call that lists the queue's tallies. If it fails, the guard goes on by what it knows.
type ReadTallies struct {
	effect
	Records []broker.Record // the result
	Err     error
}

func (r *ReadTallies) apply(g *Guard) {
	if g.tallies.finish(); r.Err != nil {
		g.tallies.next = g.now().Add(switchPoll)
		g.log(zap.DebugLevel, "cannot read what other replicas have seen; trying again", zap.Error(r.Err))
	}
	for _, record := range r.Records {
		g.hear(record)
	}
}

// WriteTally is the call that shares this guard's tally. A later one makes up for one that fails.
type WriteTally struct {
	effect
	Record broker.Record
	Err    error
}

func (w *WriteTally) apply(g *Guard) {
	if g.tallies.writing = false; w.Err != nil {
		g.log(zap.DebugLevel, "cannot tell other replicas what this one has seen", zap.Error(w.Err))
	}
}

// RetryRejects is the call that redrives the dead letters which [policy.Period.SecondTry] picks.
type RetryRejects struct {
	effect
	Period policy.Period
	IDs    []string // the result: the letters that have gone back
	Err    error
}

func (r *RetryRejects) apply(g *Guard) {
	if g.tallies.retrying = false; len(r.IDs) > 0 {
		event := g.event(state.DeadLettersRedriven, "their rejects led to a pause, which has ended", g.now())
		event.Count, event.IDs = len(r.IDs), r.IDs
		g.publish(event)
		g.log(zap.InfoLevel, "giving one more try to the rejects that led to the pause", zap.Int("messages", len(r.IDs)))
	}
	if r.Err == nil {
		g.policy.RetriedRejects(r.Period, g.now())
		return
	}
	g.tallies.notBefore = g.now().Add(switchPoll)
	g.log(zap.WarnLevel, "cannot send back the rejects that led to the pause; trying again", zap.Error(r.Err))
}
