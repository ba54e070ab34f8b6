package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The short schedule has the twelve attempts of the built-in one.
const (
	shortBudget   = 12
	shortSchedule = 3 * time.Second
	shortProbes   = 250 * time.Millisecond
	// outageLength is the least that an outage lasts.
	outageLength = 2 * shortSchedule
	// shortGrace is to the short schedule about as a day is to the built-in one.
	shortGrace = "--outage-grace=5m"
)

func setShortSchedule(r *rig.Rig) {
	r.Set("--retry-cycle-delay=300ms,700ms,2s", "--queue-disable-probe-interval="+shortProbes.String())
}

// outage is an app that gives some answer until it is cured, and then succeeds.
type outage struct {
	sick rig.Handler

	mu    sync.Mutex
	began time.Time // when it first did not succeed
	cured bool
}

func always(reply rig.Reply) rig.Handler { return func(rig.Message) rig.Reply { return reply } }

func (o *outage) handle(m rig.Message) rig.Reply {
	o.mu.Lock()
	cured := o.cured
	o.mu.Unlock()
	if cured {
		return rig.Succeed
	}
	reply := o.sick(m)
	o.mu.Lock()
	defer o.mu.Unlock()
	if reply.Outcome != rig.Success && o.began.IsZero() {
		o.began = time.Now()
	}
	return reply
}

func (o *outage) outlastedSchedule() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.began.IsZero() && time.Since(o.began) > outageLength
}

// end cures the app, once the outage has outlasted the schedule.
func (o *outage) end(t *testing.T) {
	t.Helper()
	testbroker.Eventually(t, "the outage to outlast the schedule", o.outlastedSchedule)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cured = true
}

// keepSending calls send five times a second, for the length of an outage. A busy machine sends as much, and takes longer.
func keepSending(send func(round int) []testbroker.Message) (sent []testbroker.Message) {
	const interval = 200 * time.Millisecond
	pace := time.NewTicker(interval)
	defer pace.Stop()
	for round := range int(outageLength / interval) {
		sent = append(sent, send(round)...)
		<-pace.C
	}
	return sent
}

// expectAllSucceed ends a test in which no message is bad. A dead letter fails it at once.
func expectAllSucceed(t *testing.T, r *rig.Rig, messages []testbroker.Message) {
	t.Helper()
	expectNoDeadLetters(t, r)
	r.AwaitSuccess(messages...)
	r.Finish(rig.Counts{})
	logCalls(t, r)
}

func expectNoDeadLetters(t *testing.T, r *rig.Rig) {
	t.Helper()
	if letters := r.DeadLetters(); len(letters) > 0 {
		l := letters[0]
		t.Fatalf("%d good messages are dead letters, such as %s (%s; %s): %+v", len(letters), l.MessageID, l.Reason, l.Evidence, l.History)
	}
}

func hasGivenUp(pod *rig.Pod) bool {
	return sumOf(pod, "antidote_dead_letters_total", "reason=crashed", "reason=exhausted") > 0
}

func logCalls(t *testing.T, r *rig.Rig) {
	t.Helper()
	calls, n := r.Calls(), 0
	for _, some := range calls {
		n += len(some)
	}
	t.Logf("%d calls for %d messages", n, len(calls))
}

func TestOutageSpreadOverFourReplicas(t *testing.T) {
	someRows("amqp/quorum", "push/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setShortSchedule(r)
		r.Concurrency = 1
		app := &outage{sick: rig.Answer("order", rig.Fail)}
		for range 4 {
			r.Start(app.handle)
		}
		r.AwaitSuccess(publish(t, r, "before", 40)...)
		// One after the other, so that they are spread over the replicas.
		orders := rig.Orders("order", 10)
		for _, m := range orders {
			r.Queue.Publish(t, m)
		}
		testbroker.Eventually(t, "a pause", func() bool { return r.Status().State == "paused" })
		app.end(t)
		expectAllSucceed(t, r, orders)
	})
}

func TestOutageOfCallsAtRandom(t *testing.T) {
	t.Parallel()
	for percent, rows := range map[int]rig.Table{70: someRows("push/classic", "pull/jetstream"), 95: someRows("pull/quorum", "nats/jetstream")} {
		t.Run(fmt.Sprint(percent, "-percent"), func(t *testing.T) {
			rows.Run(t, func(t *testing.T, r *rig.Rig) {
				setShortSchedule(r)
				// It takes many probes to meet the lucky successes that end a pause.
				r.Set("--queue-disable-probe-interval=25ms")
				app := &outage{sick: func(rig.Message) rig.Reply {
					if rand.IntN(100) < percent {
						return rig.Fail
					}
					return rig.Succeed
				}}
				r.Start(app.handle)
				// Bad luck needs time, so this outage is twice as long as the others.
				orders := publish(t, r, "backlog", 230)
				for _, half := range []string{"early-", "late-"} {
					orders = append(orders, keepSending(func(round int) []testbroker.Message {
						return publish(t, r, fmt.Sprint(half, round), 2)
					})...)
				}
				app.end(t)
				expectAllSucceed(t, r, orders)
			})
		})
	}
}

func TestOutageOfAnAppThatRejectsEverything(t *testing.T) {
	someRows("amqp/classic", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setShortSchedule(r)
		app := &outage{sick: always(rig.Reject)}
		pod := r.Start(app.handle)
		orders := publish(t, r, "order", 50)
		pod.AwaitState("paused")
		// The app is obeyed until the pause shows that it rejects everything.
		app.end(t)
		r.AwaitSuccess(orders...)
		r.Finish(rig.Counts{})
	})
}

// batcher returns an app that gathers up to ten messages, fails them all if one is bad, and answers them one by one.
func batcher(t *testing.T) rig.Handler {
	type job struct {
		bad   bool
		reply chan rig.Reply
	}
	jobs := make(chan job, 100)
	go func() {
		pace := time.NewTicker(100 * time.Millisecond)
		defer pace.Stop()
		for ; t.Context().Err() == nil; <-pace.C {
			batch, reply := make([]job, min(len(jobs), 10)), rig.Succeed
			for i := range batch {
				if batch[i] = <-jobs; batch[i].bad {
					reply = rig.Fail
				}
			}
			for _, j := range batch {
				j.reply <- reply
			}
		}
	}()
	return func(m rig.Message) rig.Reply {
		j := job{m.Is("bad"), make(chan rig.Reply, 1)}
		jobs <- j
		return <-j.reply
	}
}

func TestOutageOfABatchCostsOnlyItsBadMessage(t *testing.T) {
	t.Parallel()
	// A batch of ten pauses the queue. One of four, at the end of the traffic, does not.
	for name, n := range map[string]int{"full": 99, "last": 43} {
		t.Run(name, func(t *testing.T) {
			someRows("amqp/classic", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
				setShortSchedule(r)
				r.Concurrency = 10
				good, bad := rig.Orders("good", n), rig.Orders("bad", 1)
				r.Queue.Publish(t, slices.Concat(good[:41], bad, good[41:])...)
				pod := r.Start(batcher(t))
				testbroker.Eventually(t, "a dead letter", func() bool { return hasGivenUp(pod) })
				expectDead(t, r, bad...)
				r.AwaitSuccess(good...)
				r.Finish(rig.Counts{Dead: 1})
				logCalls(t, r)
			})
		})
	}
}

func TestOutageOfAQuietQueue(t *testing.T) {
	someRows("pull/classic", "push/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setShortSchedule(r)
		r.Set(shortGrace)
		app := &outage{sick: rig.Answer("during", rig.Fail)}
		pod := r.Start(app.handle)
		orders := publish(t, r, "before", 1)
		r.AwaitCounts(rig.Counts{})

		// Each comes when the last has had two cycles, and they are too few for a pause.
		during := rig.Orders("during", 3)
		for _, m := range during {
			r.Queue.Publish(t, m)
			r.AwaitCalls(m.ID, shortBudget/2+1)
		}
		testbroker.Eventually(t, "an attempt beyond the budget, or a dead letter", func() bool {
			return len(r.Calls()[during[0].ID]) > shortBudget || hasGivenUp(pod)
		})
		app.end(t)
		expectAllSucceed(t, r, slices.Concat(orders, during, publish(t, r, "after", 1)))
		for _, m := range during {
			for _, call := range r.Calls()[m.ID] {
				if call.Last && call.Outcome == rig.Failure {
					t.Errorf("attempt %d of %s was called its last, and was not", call.Attempt, m.ID)
				}
			}
		}
	})
}

func TestOutageOfOneTenant(t *testing.T) {
	someRows("push/quorum", "pull/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setShortSchedule(r)
		r.Set(shortGrace)
		app := &outage{sick: func(m rig.Message) rig.Reply {
			if strings.Contains(string(m.Body), "globex") {
				return rig.Fail
			}
			return rig.Succeed
		}}
		r.Start(app.handle)
		send := func(round int) []testbroker.Message {
			orders := rig.Orders(fmt.Sprint("order-", round), 20)
			for i := range orders {
				if i%10%3 == 1 {
					orders[i].Body = []byte(`{"tenant":"globex"}`)
				}
			}
			r.Queue.Publish(t, orders...)
			return orders
		}
		orders := keepSending(send)
		app.end(t)
		expectAllSucceed(t, r, slices.Concat(orders, publish(t, r, "after", 100)))
	})
}
