package rabbitmq

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAStalledQueueIsNeverTakenForAnEmptyOne(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	user.Publish(t, testbroker.Message{ID: "live"})
	p := connect(t, user, testStorage)
	letters := p.keep(broker.PlaceDead, "d", 3, 0)
	p.keep(broker.PlaceFirst, "f", 1, 0)
	must(t, p.Records().Put(t.Context(), p.record("a", "1")))
	must(t, p.SetSwitch(t.Context(), broker.SwitchDisabled, true))

	resume := user.Node.Stall(t, user.Name, p.name(roleDead), p.name(roleFirst), p.name(roleRecords))
	zeros, err := p.inspect(t.Context(), p.name(roleDead))
	must(t, err)
	expect(t, "what the broker says of the dead letters", zeros.Messages, 0)
	expect(t, "disabled", p.command().isOn(broker.SwitchDisabled), true)
	for name, call := range map[string]func(context.Context, process) error{
		"Counts":      func(ctx context.Context, p process) error { _, err := p.Counts(ctx); return err },
		"countUsers":  func(ctx context.Context, p process) error { _, err := p.countUsers(ctx); return err },
		"FirstInLine": func(ctx context.Context, p process) error { _, err := p.FirstInLine(ctx); return err },
		"Retire":      func(ctx context.Context, p process) error { _, err := p.Retire(ctx); return err },
		"unused":      func(ctx context.Context, p process) error { return p.unused(ctx, p.name(roleDead)) },
		"DeadLetters": func(ctx context.Context, p process) error {
			return p.DeadLetters(ctx, func(broker.DeadLetter) error { return nil })
		},
		"List": func(ctx context.Context, p process) error {
			_, err := p.Records().List(ctx, p.owner, broker.KindConversation)
			return err
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		if err := call(ctx, p.command()); err == nil || errors.Is(err, broker.ErrNoQueue) {
			t.Errorf("%s returned %v while its queue was stalled", name, err)
		}
		cancel()
	}
	resume()

	p.awaitCounts(broker.Counts{Waiting: 2, Dead: 3})
	expectAll(t, "the dead letters", p.letters(), letters)
	for _, lane := range []broker.Lane{broker.LaneFirst, broker.LaneMain} {
		expect(t, "a probe has marked the message", firstOf(t, p.queue, lane).Redelivered(), false)
	}
}

func TestWithNoProbeAGetConfirmsACount(t *testing.T) {
	t.Parallel()
	p := connect(t, testbroker.NewQueue(t, testbroker.Quorum), testStorage)
	p.idleLink.failure, p.idleLink.failedAt = errNoAMQP10, time.Now().Add(time.Hour)
	ids := p.keep(broker.PlaceDead, "d", 3, 0)
	must(t, p.Records().Put(t.Context(), p.record("a", "1")))
	must(t, p.ensure(t.Context(), waitRole(time.Hour)))
	want := map[role]int{roleDead: 3, roleRecords: 3, waitRole(time.Hour): 0}
	resume := p.user.Node.Stall(t, p.name(roleDead), p.name(roleRecords))
	var counting sync.WaitGroup
	for r, n := range want {
		counting.Go(func() {
			if found, err := p.count(t.Context(), p.name(r)); err != nil || found.Messages != n {
				t.Errorf("the count of %s is %d and %v, want %d", r, found.Messages, err, n)
			}
		})
	}
	// This answer takes as long as the count's first, which is then known to have been a zero.
	_, err := p.inspect(t.Context(), p.name(roleDead))
	must(t, err)
	resume()
	counting.Wait()
	expectAll(t, "the dead letters", p.letters(), ids)
}

// The probe waits behind that reader, and so is left out of the count.
func TestAStalledQueueShowsTheSingleActiveConsumerThatHoldsItsMessages(t *testing.T) {
	t.Parallel()
	p := connect(t, testbroker.NewQueue(t, testbroker.Quorum), testStorage)
	p.keep(broker.PlaceRetry, "r", 1, time.Hour)
	name := p.name(waitRole(time.Hour))
	var held <-chan amqp.Delivery
	_, err := p.consuming.open(t.Context(), func(ch *channel) (err error) {
		held, err = ch.Consume(name, "", false, false, false, false, nil)
		return err
	})
	must(t, err)
	<-held

	resume := p.user.Node.Stall(t, name)
	var counting sync.WaitGroup
	counting.Go(func() {
		if found, err := p.count(t.Context(), name); err != nil || found.Consumers != 1 {
			t.Errorf("the count is %+v and %v, want one consumer", found, err)
		}
	})
	// This answer takes as long as the count's first, which is then known to have been a zero.
	_, err = p.inspect(t.Context(), name)
	must(t, err)
	resume()
	counting.Wait()
}

// The wait follows a reading, and goes on after its caller's context has ended, so it needs an end of its own.
func TestTheWaitForMessagesToBeBackEndsThoughNoCountIsAnswered(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	proxy := testbroker.NewProxy(t, user.Addr())
	p := connect(t, through(user, user.Via(proxy)), testStorage)
	must(t, p.Ping(t.Context()))
	proxy.Lose(user.Name)
	ctx, cancel := context.WithTimeout(t.Context(), idleConsumerWait+testbroker.Patience)
	defer cancel()
	if _, err := p.countOnceLeftTo(ctx, user.Name, 0); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
		t.Errorf("got %v, and the test's own wait has %v", err, ctx.Err())
	}
}
