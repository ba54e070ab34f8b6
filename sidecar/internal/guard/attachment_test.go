package guard_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

func TestCreditLimitsOffers(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, budget(0, 0))
		c := attach(r, 8, 0)
		c.Revoke()
		r.publish("a b c d")
		r.awaitHeld(4)
		c.wantNoOffer()

		c.Grant(door.Credit{Messages: 1, Bytes: 1 << 20})
		size := int64(c.take("a").Delivery.Size())
		c.wantNoOffer()

		c.Revoke()
		c.Grant(door.Credit{Messages: 3, Bytes: size + size/2})
		c.take("b")
		c.wantNoOffer()

		c.Grant(door.Credit{Messages: -1, Bytes: door.AnySize})
		c.take("c")
		c.wantNoOffer()
	})
}

func TestSharedConsumersTakeTurns(t *testing.T) {
	r := newRig(t, budget(0, 0))
	one, other := r.shared(4, 4), r.shared(4, 4)
	r.publish("a b c d")
	r.awaitHeld(4)
	if len(one.offers) != 2 || len(other.offers) != 2 {
		t.Fatalf("%d and %d offers, want 2 each", len(one.offers), len(other.offers))
	}
	o := one.next()
	if other.Settle(o.ID, success) || !one.Settle(o.ID, success) || one.Settle(o.ID, poison) {
		t.Error("an offer must be settled once, by the consumer that has it")
	}
}

func TestAtPrefetchZeroNothingIsOfferedOrHeld(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, budget(0, 0))
		c := attach(r, 4, 1)
		r.publish("a b c")
		o := c.take("a")
		r.awaitHeld(3)
		c.SetPrefetch(0)
		c.Grant(door.Messages(1))
		c.wantNoOffer()
		c.Revoke()
		c.answer(o, door.Verdict{Outcome: policy.Unsent})
		c.wantNoOffer()
		r.awaitRest(broker.Counts{Waiting: 3})

		c.SetPrefetch(4)
		for range 3 {
			if o = c.next(); o.Attempt.Number != 1 {
				t.Errorf("charged: %+v", o.Attempt)
			}
			c.answer(o, success)
		}
		r.awaitRest(broker.Counts{})
	})
}

func TestAnOwnConsumerSettlesOutOfOrder(t *testing.T) {
	r := newRig(t, budget(1, 0))
	c := r.own(4, 4)
	r.publish("a b c d")
	a, b, third, d := c.take("a"), c.take("b"), c.take("c"), c.take("d")
	// Its messages are its alone, also when they are offered again.
	bystander := r.shared(4, 4)
	c.answer(d, success)
	c.answer(b, failure)
	c.answer(third, poison)
	c.serve("b", success)
	testbroker.Eventually(t, "only a is unacked", func() bool { return r.user.Depth(t) == 1 })
	c.answer(a, success)
	r.awaitRest(broker.Counts{Dead: 1})
	bystander.wantNoOffer()
	if id := r.deadLetters()[0].Message.ID; id != "c" {
		t.Errorf("dead-lettered %s", id)
	}
}

func TestEveryMessageEndsInOnePlaceWhateverTheOrderOfVerdicts(t *testing.T) {
	const total = 300
	r := newRig(t, budget(1, 1))
	consumers := []*consumer{r.own(16, 8), r.own(16, 8), r.shared(16, 8)}
	// A message's id says how often it fails.
	var ids []string
	want := map[string]int{}
	for i := range total {
		id := fmt.Sprintf("%s%d", strings.Repeat("!", i%5), i)
		ids, want[id] = append(ids, id), min(i%5+1, 4)
	}
	r.publish(strings.Join(ids, " "))

	random := rand.New(rand.NewPCG(1, 2))
	offered, ended := map[string]int{}, 0
	for ended < total {
		testbroker.Eventually(t, "an offer", func() bool {
			return len(consumers[0].offers)+len(consumers[1].offers)+len(consumers[2].offers) > 0
		})
		for _, c := range consumers {
			batch := make([]door.Offer, len(c.offers))
			for _, i := range random.Perm(len(batch)) {
				batch[i] = c.next()
			}
			for _, o := range batch {
				id, verdict := o.Delivery.Message().ID, success
				if offered[id]++; o.Attempt.Number != offered[id] || offered[id] > want[id] {
					t.Fatalf("offer %d of %s is %+v", offered[id], id, o.Attempt)
				}
				if offered[id] <= strings.Count(id, "!") {
					verdict = failure
				}
				if offered[id] == want[id] {
					ended++
				}
				c.answer(o, verdict)
			}
		}
	}
	r.awaitRest(broker.Counts{Dead: total / 5})
	for _, l := range r.deadLetters() {
		if !strings.HasPrefix(l.Message.ID, "!!!!") || want[l.Message.ID] == 0 {
			t.Errorf("%s is wrongly dead-lettered, or twice", l.Message.ID)
		}
		delete(want, l.Message.ID)
	}
}

func TestASharedConsumerThatLeavesLosesItsOffers(t *testing.T) {
	r := newRig(t, budget(0, 0))
	r.publish("a")
	for range 3 {
		c := r.shared(1, 1)
		o := c.take("a")
		await(t, "the detach", c.Detach())
		if c.Settle(o.ID, success) {
			t.Fatal("settled an offer that was lost")
		}
	}
	r.awaitRest(broker.Counts{Dead: 1})
	if h := r.deadLetters()[0].Ledger.History; len(h) != 3 || h[0].Charged || h[1].Charged || !h[2].Charged || !h[2].Alone {
		t.Errorf("want two free losses, and one charged while alone: %+v", h)
	}
}

func TestAnOwnConsumerThatLeavesLosesOnlyWhatItHad(t *testing.T) {
	r := newRig(t, budget(5, 0))
	c := r.own(4, 2)
	r.publish("failed open unoffered")
	failed := c.take("failed")
	c.take("open")
	r.awaitHeld(3)
	c.Settle(failed.ID, failure)
	await(t, "the detach", c.Detach())
	r.awaitFirstInLine(2)
	c.source.Close()

	next := r.own(4, 1)
	for _, want := range []struct {
		id              string
		attempt, losses int
	}{{"failed", 2, 0}, {"unoffered", 1, 0}, {"open", 1, 1}} {
		o := next.take(want.id)
		if ledger, _ := o.Delivery.Ledger(); o.Attempt.Number != want.attempt || ledger.Losses != want.losses {
			t.Errorf("got attempt %d after %d losses, want %+v", o.Attempt.Number, ledger.Losses, want)
		}
		next.answer(o, success)
	}
	r.awaitRest(broker.Counts{})
}

// A source that closed before the ack would deliver the message twice.
func TestDetachWaitsForAnAckOnItsWay(t *testing.T) {
	r := newRig(t, budget(0, 0))
	c := r.own(1, 1)
	r.publish("a")
	o := c.take("a")
	c.beforeAck.Store(new(func() {
		if isClosed(c.Detach()) || r.Status().Held == 0 {
			t.Error("the guard let go of the message before it was acked")
		}
	}))
	c.Settle(o.ID, success)
	await(t, "the detach", c.Detach())
	r.awaitRest(broker.Counts{})
}

func TestDetachEndsOnAClosedGuard(t *testing.T) {
	r := newRig(t, budget(0, 0))
	c := r.own(1, 1)
	r.publish("a")
	o := c.take("a")
	r.Close()
	await(t, "the detach", c.Detach())
	if c.Settle(o.ID, success) || r.user.Depth(t) != 1 {
		t.Error("the message must be left to the broker")
	}
}
