package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// onSubject returns the queue, as a producer with another subject or routing key sees it.
func onSubject(t *testing.T, q *testbroker.Queue, word string) *testbroker.Queue {
	t.Helper()
	other := *q
	other.Subject += "." + word
	if q.Kind != testbroker.JetStream {
		must(t, q.AMQP(t).QueueBind(q.Name, other.Subject, q.Exchange, false, nil))
		return &other
	}
	js := q.JetStream(t)
	stream, err := js.Stream(t.Context(), q.Stream)
	must(t, err)
	config := stream.CachedInfo().Config
	config.Subjects = append(config.Subjects, other.Subject)
	_, err = js.UpdateStream(t.Context(), config)
	must(t, err)
	return &other
}

func sendOrders(t *testing.T, q *testbroker.Queue, name string, n int) []testbroker.Message {
	t.Helper()
	orders := rig.Orders(name, n)
	q.Publish(t, orders...)
	return orders
}

func pausedGroups(status rig.Status) (names []string) {
	for _, group := range status.PausedGroups {
		names = append(names, group.Name)
	}
	return names
}

func TestOutageOfOneSubjectOfFour(t *testing.T) {
	someRows("push/classic", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setShortSchedule(r)
		subjects := map[string]*testbroker.Queue{}
		names := []string{"placed", "paid", "refund", "shipped"}
		for _, name := range names {
			subjects[name] = onSubject(t, r.Queue, name)
		}
		app := &outage{sick: rig.Answer("refund", rig.Fail)}
		r.Start(app.handle)
		var healthy []testbroker.Message
		all := keepSending(func(round int) (sent []testbroker.Message) {
			for _, name := range names {
				orders := sendOrders(t, subjects[name], fmt.Sprint(name, "-", round), 3)
				if sent = append(sent, orders...); name != "refund" {
					healthy = append(healthy, orders...)
				}
			}
			return sent
		})
		r.AwaitSuccess(healthy...)
		r.ExpectOffers(1, healthy...)
		expect(t, "the paused groups", pausedGroups(r.Status()), []string{subjects["refund"].Subject})
		app.end(t)
		expectAllSucceed(t, r, all)
	})
}

func TestOutageOfAGroupShowsAndHoldsNoOtherBack(t *testing.T) {
	someRows("amqp/quorum", "pull/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setShortSchedule(r)
		r.Concurrency = 4
		refunds := onSubject(t, r.Queue, "refund")
		slow := make(chan struct{})
		wait, endSlowCalls := latch(t)
		app := &outage{sick: func(m rig.Message) rig.Reply {
			if !m.Is("refund") {
				return rig.Succeed
			}
			select {
			case <-slow:
				wait()
			default:
			}
			return rig.Fail
		}}
		events := r.Subscribe()
		r.Start(app.handle)
		all := publish(t, r, "before", 10)
		r.AwaitSuccess(all...)
		// Others succeed between the refunds, so the queue as a whole never looks out.
		for i := range 5 {
			refund := sendOrders(t, refunds, fmt.Sprint("refund-early-", i), 1)
			between := publish(t, r, fmt.Sprint("between-", i), 2)
			r.AwaitCalls(refund[0].ID, 1)
			r.AwaitSuccess(between...)
			all = slices.Concat(all, refund, between)
		}
		expectText(t, "the event", events.Next("group_paused").Raw, refunds.Subject)
		status := r.Status()
		expect(t, "the queue's state", status.State, "enabled")
		expect(t, "the paused groups", pausedGroups(status), []string{refunds.Subject})
		expectText(t, "the status", r.Try("status", r.Queue.Name).Stdout, "partly paused", refunds.Subject)

		// From now on a refund's call hangs. There is time for a probe on each worker.
		close(slow)
		all = append(all, sendOrders(t, refunds, "refund-late", 100)...)
		time.Sleep(time.Duration(2*r.Concurrency) * shortProbes)
		behind := publish(t, r, "behind", 100)
		r.AwaitSuccess(behind...)
		r.ExpectOffers(1, behind...)

		endSlowCalls()
		app.end(t)
		events.Next("group_resumed")
		expect(t, "the paused groups", pausedGroups(r.Status()), nil)
		expectAllSucceed(t, r, all)
	})
}
