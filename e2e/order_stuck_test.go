package e2e

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// More wait behind the head than a sidecar reads ahead, and the others come after them all.
func TestAHeadThatHangsHoldsNoOtherKeyBack(t *testing.T) {
	someRows("push/quorum", "pull/classic", "amqp/quorum", "push/jetstream", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		orderByCart(r)
		hung, others := talk("hung", 400, "hung", ""), newAccounts("a", 3, 10)
		r.Queue.Publish(t, slices.Concat(hung, others.mixed())...)
		wait, open := latch(t)
		r.Start(func(m rig.Message) rig.Reply {
			if m.ID == hung[0].ID {
				wait()
			}
			return rig.Succeed
		})
		r.AwaitSuccess(others.mixed()...)
		r.ExpectOffers(0, hung[1:]...)
		open()
		r.AwaitSuccess(hung...)
		r.Finish(rig.Counts{})
		r.ExpectOffers(1, hung[1:]...)
		expectInOrder(t, r, append(others, hung)...)
	})
}

func TestOneStuckKeyOfFiveHoldsNoOtherBack(t *testing.T) {
	someRows("push/quorum", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		const each = 2000
		orderByCart(r, "--receive-retry-count=0", "--retry-cycle-delay=1h")
		all := newAccounts("a", 5, each)
		r.Queue.Publish(t, all.mixed()...)
		var passed atomic.Int64
		r.Start(func(m rig.Message) rig.Reply {
			if m.ID == all[0][0].ID {
				return rig.Fail
			}
			passed.Add(1)
			return rig.Succeed
		})
		awaitProgress(t, "through", 4*each, func() int { return int(passed.Load()) })
		r.Finish(rig.Counts{Blocked: each})
		r.ExpectOffers(0, all[0][1:]...)
		r.ExpectOffers(1, all[1:].mixed()...)
		expectInOrder(t, r, all[1:]...)
	})
}

// The schedule allows two attempts, and the outage lasts until some head has had four.
func TestAShortOutageEndsNoConversation(t *testing.T) {
	t.Parallel()
	for name, key := range map[string][]string{"few keys": {"--conversation-header=cart"}, "no key": nil} {
		t.Run(name, func(t *testing.T) {
			someRows("push/classic", "amqp/quorum", "pull/jetstream", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
				r.Set("--ordered", "--receive-retry-count=1", "--max-retry-cycles=0", "--queue-disable-probe-interval=200ms")
				r.Set(key...)
				var down, outlasted atomic.Bool
				r.Start(func(m rig.Message) rig.Reply {
					if !down.Load() {
						return rig.Succeed
					}
					outlasted.CompareAndSwap(false, len(r.Calls()[m.ID]) >= 4)
					return rig.Fail
				})
				all := newAccounts("a", 3, 10)
				r.Queue.Publish(t, all.part(0, 5).mixed()...)
				r.AwaitSuccess(all.part(0, 5).mixed()...)
				down.Store(true)
				r.Queue.Publish(t, all.part(5, 10).mixed()...)
				testbroker.Eventually(t, "a head to outlast its schedule", outlasted.Load)
				down.Store(false)

				expectAllSucceed(t, r, all.mixed())
				expect(t, "ended conversations", len(endedConversations(t, r)), 0)
				if expectInOrder(t, r, all...); key == nil {
					expectInOrder(t, r, all.mixed())
				}
			})
		})
	}
}

func TestPoisonAmongHealthyKeysEndsItsConversation(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		sender := converse(t, r)
		r.Set("--ordered", "--receive-retry-count=1", "--max-retry-cycles=0")
		a, healthy := talk("a", 8, "a", sender.Address()), newAccounts("b", 3, 5)
		r.Start(func(m rig.Message) rig.Reply {
			if m.ID == a[2].ID {
				return rig.Fail
			}
			return rig.Succeed
		})
		r.Queue.Publish(t, a[:6]...)
		r.AwaitCalls(a[2].ID, 2)
		r.Queue.Publish(t, healthy.mixed()...)
		r.AwaitCounts(rig.Counts{Dead: 4})
		r.Queue.Publish(t, a[6:]...)
		r.Finish(rig.Counts{Dead: 6})

		r.ExpectOffers(0, a[3:]...)
		expectInOrder(t, r, append(healthy, a[:3])...)
		var dead []string
		for _, letter := range r.DeadLetters() {
			dead = append(dead, letter.MessageID+" "+letter.Reason)
		}
		expect(t, "the dead letters", dead, []string{
			"a-2 exhausted", "a-3 conversation_ended", "a-4 conversation_ended", "a-5 conversation_ended", "a-6 conversation_ended", "a-7 conversation_ended",
		})
		expectNotice(t, r, sender, 127)
	})
}
