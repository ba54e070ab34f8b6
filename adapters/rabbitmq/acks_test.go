package rabbitmq

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

type collector chan broker.Delivery

func (collector) Trouble(error)               {}
func (c collector) Deliver(d broker.Delivery) { c <- d }

// An ack that covered a message still in use would lose it.
func TestAcksInAnyOrderRemoveOnlyTheirOwnMessages(t *testing.T) {
	t.Parallel()
	const messages = 24
	user := testbroker.NewQueue(t, testbroker.Classic)
	q, ch := openQueue(t, user, user.URL), user.AMQP(t)
	all := make([]amqp.Publishing, messages)
	for i := range all {
		all[i].MessageId = fmt.Sprint(i)
	}
	for seed := range 20 {
		user.PublishAMQP(t, all...)
		arrived := make(collector, messages)
		source := q.Source(broker.LaneMain, arrived)
		source.SetWindow(messages)
		testbroker.Eventually(t, "every message", func() bool { return len(arrived) == messages })
		var held []broker.Delivery
		for range messages {
			held = append(held, <-arrived)
		}

		random := rand.New(rand.NewPCG(uint64(seed), 0))
		random.Shuffle(len(held)-seed, func(i, j int) { held[seed+i], held[seed+j] = held[seed+j], held[seed+i] })
		var want []string
		for _, d := range held {
			switch random.IntN(8) {
			case 0:
				want = append(want, d.Message().ID)
			case 1:
				d.Reject()
			default:
				d.Ack()
			}
		}
		source.Close()

		testbroker.Eventually(t, "the unsettled to be back", func() bool { return user.Depth(t) >= len(want) })
		var left []string
		for d, found, _ := ch.Get(user.Name, true); found; d, found, _ = ch.Get(user.Name, true) {
			left = append(left, d.MessageId)
		}
		if slices.Sort(left); !slices.Equal(left, slices.Sorted(slices.Values(want))) {
			t.Fatalf("seed %d: %v are left, want %v", seed, left, want)
		}
	}
}
