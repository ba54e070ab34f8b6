package guard_test

import (
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	// glance is how long a test watches for what must not come. A slow machine can
	// only make it miss a fault.
	glance = 700 * time.Millisecond
	// shortWait is an isolation_wait that tests sit out.
	shortWait = 300 * time.Millisecond
)

var (
	broke  = door.Verdict{Outcome: policy.Loss, Cause: "the call broke"}
	lapsed = door.Verdict{Outcome: policy.Loss, Cause: "the lease passed", Lapsed: true}
)

// isolating is a policy under which one charge makes a dead letter.
func isolating(wait time.Duration) policy.Config {
	c := budget(0, 0)
	c.IsolationWait = wait
	return c
}

// arrivals is the sink of a source that a test reads itself.
type arrivals chan broker.Delivery

func (a arrivals) Deliver(d broker.Delivery) { a <- d }
func (arrivals) Trouble(error)               {}

// borrow reads n messages past the guard, and leaves to the broker what use does not ack.
func (r *rig) borrow(n int, use func(broker.Delivery)) {
	r.t.Helper()
	must(r.t, r.Queue.Prepare(r.t.Context()))
	arrived := make(arrivals, 2*n+1)
	source := r.Queue.Source(broker.LaneMain, arrived)
	defer source.Close()
	source.SetWindow(n)
	for range n {
		use(await(r.t, "a delivery", arrived))
	}
}

// suspect publishes messages as suspects. Call it before any consumer attaches.
func (r *rig) suspect(ids string) {
	r.t.Helper()
	r.publish(ids)
	n := len(strings.Fields(ids))
	r.borrow(n, func(d broker.Delivery) {
		id := d.Message().ID
		c := broker.Copy{ID: id, Place: broker.PlaceSuspects, Ledger: policy.Ledger{Losses: 2, Tag: id}, Original: d.Original()}
		must(r.t, r.Queue.Store(r.t.Context(), []broker.Copy{c})[0])
		d.Ack()
	})
	testbroker.Eventually(r.t, "the number of suspects", func() bool {
		ready, _, _ := r.Queue.Suspects(r.t.Context())
		return ready == n
	})
}

// neighbour guards another queue in the same process.
func (r *rig) neighbour() *rig {
	return startBehind(r.t, r.Gate, r.user.Another(r.t), r.Policy, config.Storage{})
}

func (c *consumer) takeSuspect(id string) door.Offer {
	c.t.Helper()
	o := c.take(id)
	if !o.Suspect || o.Attempt.Number != 1 {
		c.t.Fatalf("want %s as a suspect that was never charged: %+v", id, o)
	}
	return o
}

func (c *consumer) awaitFlow(want door.Flow) {
	c.t.Helper()
	testbroker.Eventually(c.t, "the flow", func() bool { return door.Flow(c.flow.Load()) == want })
}

func (c *consumer) wantNoOfferSoon() {
	c.t.Helper()
	time.Sleep(glance)
	c.wantNoOffer()
}

func (r *rig) wantCrashed(id string) {
	r.t.Helper()
	r.awaitRest(broker.Counts{Dead: 1})
	if l := r.deadLetters()[0]; l.Message.ID != id || l.Death.Reason != policy.Crashed {
		r.t.Fatalf("%s is dead as %s, want %s as crashed", l.Message.ID, l.Death.Reason, id)
	}
}

func TestAKillerIsNamedAndItsNeighbourSpared(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, isolating(testbroker.Patience))
		c := attach(r, 4, 4)
		r.publish("good killer")
		for range 2 {
			for _, o := range []door.Offer{c.next(), c.next()} {
				c.answer(o, broke)
			}
		}
		r.wantEvents(state.MessageSuspected, state.MessageSuspected)
		var outcomes []string
		for range 2 {
			o := c.next()
			c.wantNoOfferSoon()
			verdict := map[string]door.Verdict{"good": success, "killer": broke}[o.Delivery.Message().ID]
			c.answer(o, verdict)
			outcomes = append(outcomes, string(verdict.Outcome))
		}
		r.wantCrashed("killer")
		r.wantTurns(outcomes...)
	})
}

func TestASuspectIsAloneOverAllQueues(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	other := r.neighbour()
	theirs := other.shared(4, 4)
	other.publish("early")
	early := theirs.take("early")
	r.suspect("s")
	ours := r.shared(4, 4)
	theirs.awaitFlow(door.Pending)
	other.publish("late")
	other.awaitHeld(2)
	ours.wantNoOfferSoon()

	theirs.answer(early, success)
	s := ours.takeSuspect("s")
	theirs.wantNoOfferSoon()
	ours.answer(s, success)
	theirs.serve("late", success)
}

func TestAQueueWhoseConsumerIsBusyHoldsUpNoOther(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	theirs := r.neighbour().shared(4, 4)
	theirs.awaitFlow(door.Open)
	ours := r.shared(4, 0)
	r.publish("behind")
	r.awaitHeld(1)
	time.Sleep(glance)
	theirs.wantFlow(door.Open)
	ours.Grant(door.Messages(1))
	ours.serve("s behind", success)
}

func TestOtherMessagesHaveHalfTheTime(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s1 s2")
	r.publish("waiting")
	c := r.shared(4, 1)
	first := c.takeSuspect("s1")
	began := time.Now()
	r.awaitHeld(2)
	time.Sleep(glance)
	ended := time.Now()
	c.answer(first, success)

	// The second suspect may not begin its wait for this one before the rest is over.
	o := c.take("waiting")
	c.awaitFlow(door.Open)
	c.awaitFlow(door.Pending)
	if rest, spell := time.Since(ended), ended.Sub(began); rest < spell {
		t.Errorf("a rest of %s after a spell of %s", rest, spell)
	}
	c.answer(o, success)
	c.serve("s2", success)
}

func TestWhatIsHeldOnPurposeBlocksNoSuspect(t *testing.T) {
	r := newRig(t, isolating(shortWait))
	other := r.neighbour()
	r.suspect("s")
	theirs, published := other.shared(1, 1), time.Now()
	other.publish("eta")
	theirs.take("eta")
	r.shared(1, 1).takeSuspect("s")
	if waited := time.Since(published); waited < shortWait {
		t.Errorf("the suspect waited only %s", waited)
	}
}

// loseInADrain has the app lose the suspect while the guard drains, and closes the guard.
func (r *rig) loseInADrain(id string) {
	r.t.Helper()
	c := r.shared(1, 1)
	s := c.takeSuspect(id)
	drained := r.drain()
	c.answer(s, broke)
	await(r.t, "the drain", drained)
	r.Close()
}

func TestASuspectLostInADrainIsNotCharged(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	r.loseInADrain("s")
	r.replica().shared(1, 1).takeSuspect("s")
}

func TestASuspectLostWithItsSidecarIsCharged(t *testing.T) {
	t.Parallel()
	for handling, want := range map[policy.Handling]broker.Counts{policy.HandlingMove: {Dead: 1}, policy.HandlingDrop: {}} {
		t.Run(string(handling), func(t *testing.T) {
			p := isolating(testbroker.Patience)
			p.Handling = handling
			r := newRig(t, p)
			r.suspect("s")
			r.shared(1, 1).takeSuspect("s")
			r.Close()
			next := r.replica()
			c := next.shared(1, 1)
			next.awaitRest(want)
			c.wantNoOffer()
		})
	}
}

func TestAPausedQueueProbesWithASuspectAndChargesItsCrash(t *testing.T) {
	p := isolating(testbroker.Patience)
	p.Mode, p.After, p.ProbeInterval = policy.ModePause, 1, 2*time.Second
	r := newRig(t, p)
	r.suspect("s1 s2")
	c := r.shared(4, 4)
	c.answer(c.takeSuspect("s1"), broke)
	r.awaitState(policy.Paused)
	probe := c.takeSuspect("s2")
	if !probe.Attempt.Probe {
		t.Error("it was offered past the pause")
	}
	c.answer(probe, broke)
	r.awaitRest(broker.Counts{Dead: 2})
}

func TestAConsumerThatAsksOnceAndLeavesGetsTheSuspect(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	r.publish("a b c")
	c := r.shared(1, 1)
	c.Settle(c.takeSuspect("s").ID, success)
	await(t, "the detach", c.Detach())
	r.awaitRest(broker.Counts{Waiting: 3})
}

func TestWithZeroCyclesLossesKeepTheOrder(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.publish("a b c d e")
	r.borrow(5, func(broker.Delivery) {})
	c := r.shared(2, 1)
	c.serve("a", success)
	// Its first loss was written down before it was offered.
	c.answer(c.take("b"), broke)
	c.answer(c.takeSuspect("b"), success)
	c.serve("c d e", success)
	r.awaitRest(broker.Counts{})
}

// A killer that took the sidecar down between the two would come back twice.
func TestACopyIsNotOfferedBeforeItsOriginalIsAcked(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.publish("lost")
	r.borrow(1, func(broker.Delivery) {})
	c := r.own(1, 0)
	acking, proceed := make(chan struct{}), make(chan struct{})
	c.beforeAck.Store(new(func() {
		close(acking)
		<-proceed
	}))
	c.Grant(door.Messages(1))
	await(t, "the original's ack", acking)
	r.awaitHeld(2)
	early := len(c.offers) > 0
	close(proceed)
	if early {
		t.Fatal("the copy was offered while its original was still on the broker")
	}
	c.serve("lost", success)
	r.awaitRest(broker.Counts{})
}
