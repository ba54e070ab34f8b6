package pull

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

func TestHowLongAnEmptyAnswerTakes(t *testing.T) {
	for name, c := range map[string]struct {
		query   string
		arrange func(*rig)
		want    time.Duration
	}{
		"no wait":   {"", func(*rig) {}, minWait},
		"long poll": {"wait=20s", func(*rig) {}, 20 * time.Second},
		"quiet":     {"wait=0", func(r *rig) { r.consumer.Flow(door.Quiet) }, minWait},
		"pending":   {"wait=0", func(r *rig) { r.consumer.Flow(door.Pending) }, pendingLimit},
		"just opened": {"", func(r *rig) {
			r.consumer.Flow(door.Pending)
			time.AfterFunc(5*minWait/2, func() { r.consumer.Flow(door.Open) })
		}, 4 * minWait},
		"drain starts":    {"wait=20s", func(r *rig) { time.AfterFunc(time.Second, r.door.Drain) }, time.Second},
		"drain under way": {"wait=20s", func(r *rig) { r.door.Drain() }, minWait},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				c.arrange(r)
				leases, took := r.receive(c.query)
				expect(t, "messages", len(leases), 0)
				expect(t, "time", took, c.want)
				expect(t, "credit left behind", r.credit, door.Credit{})
			})
		})
	}
}

func TestAnswerIsBoundedInMessagesAndBytes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.publish(1, 1, 1, maxAnswer/2, maxAnswer/2, 1, 3*maxAnswer, 1)
		for _, want := range []int{3, 2, 1, 1, 1, 0} {
			leases, _ := r.receive("max=3")
			expect(t, "messages", len(leases), want)
		}
		r.expectOutcomes()
	})
}

func TestLongPollsAreServedInTurnWithoutWaitingForAFullBatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var polls sync.WaitGroup
		for i := range 3 {
			polls.Go(func() {
				leases, took := r.receive("max=10&wait=1m")
				expect(t, "messages", len(leases), 2)
				expect(t, "time", took, time.Duration(i+1)*time.Second+topUp)
			})
			synctest.Wait()
			time.AfterFunc(time.Duration(i+1)*time.Second, func() { r.publish(1) })
			time.AfterFunc(time.Duration(i+1)*time.Second+topUp/2, func() { r.publish(1) })
		}
		polls.Wait()
	})
}

// connection stands for a caller's: it may be slow, and it may break.
type connection struct {
	*httptest.ResponseRecorder
	flush func() error
}

func (c connection) FlushError() error { return c.flush() }

func (r *rig) receiveOn(ctx context.Context, flush func() error) (aborted any) {
	defer func() { aborted = recover() }()
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/queues/q/receive?max=5&lease=1s", nil)
	r.door.ServeHTTP(connection{httptest.NewRecorder(), flush}, request)
	return nil
}

func TestAnswerThatIsNeverSentCostsNoAttempt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.publish(1, 1)
		aborted := r.receiveOn(t.Context(), func() error {
			time.Sleep(10 * time.Second) // longer than the lease
			return errors.New("broken pipe")
		})
		if aborted == nil {
			t.Error("the connection was kept")
		}
		r.expectOutcomes(policy.Unsent, policy.Unsent)

		r.publish(1)
		hungUp, cancel := context.WithTimeout(t.Context(), topUp/2)
		defer cancel()
		r.receiveOn(hungUp, func() error { return nil })
		time.Sleep(time.Minute)
		r.expectOutcomes(policy.Unsent, policy.Unsent, policy.Unsent)
	})
}

func TestLeasePassesUnlessExtended(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.publish(1)
		leases, _ := r.receive("lease=10s")
		lease := "leases/" + leases[0]
		time.Sleep(9 * time.Second)
		expect(t, "extend", r.post(lease+"/extend?lease=1m", "").Code, http.StatusNoContent)
		time.Sleep(59 * time.Second)
		expect(t, "extend by the first length", r.post(lease+"/extend", "").Code, http.StatusNoContent)
		time.Sleep(10*time.Second - time.Nanosecond)
		r.expectOutcomes()

		time.Sleep(time.Nanosecond)
		synctest.Wait()
		for name := range verbs {
			expect(t, name, r.post(lease+"/"+name, "").Code, http.StatusGone)
		}
		expect(t, "verdicts", r.verdicts, []door.Verdict{{Outcome: policy.Loss, Lapsed: true, Cause: "a lease of 10s passed"}})
	})
}

func TestACallOnALapsedLeaseShowsThatTheAppLives(t *testing.T) {
	for name := range verbs {
		withRig(t, func(t *testing.T, r *rig) {
			r.publish(1)
			leases, _ := r.receive("lease=10s")
			time.Sleep(12 * time.Second)
			expect(t, name, r.post("leases/"+leases[0]+"/"+name, "").Code, http.StatusGone)
			expect(t, "offers heard of by "+name, r.heard, []uint64{1})
			r.expectOutcomes(policy.Loss)
		})
	}
}

func TestLeaseIsSettledOnce(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.publish(1)
		leases, _ := r.receive("")
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() { r.post("leases/"+leases[0]+"/retry", `{"error": "busy", "delay": "90m"}`) })
		}
		callers.Wait()
		time.Sleep(time.Hour)
		expect(t, "verdicts", r.verdicts, []door.Verdict{
			{Outcome: policy.Failure, Cause: "the app asked for a retry", Detail: "busy", Delay: 90 * time.Minute},
		})
	})
}

func TestPrefetchFollowsTheWorkers(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		work := func(query string, pause, during time.Duration) {
			for start := time.Now(); time.Since(start) < during; time.Sleep(pause) {
				r.publish(make([]int, 10)...)
				leases, _ := r.receive(query)
				for _, lease := range leases {
					r.post("leases/"+lease+"/ack", "")
				}
			}
		}
		r.expectPrefetches()
		work("max=10", time.Second, time.Minute)
		r.expectPrefetches(10)
		work("max=10", quickReturn/2, 10*time.Second)
		r.expectPrefetches(10, 10*readAhead)
		time.Sleep(quickReturn)
		work("max=1", time.Second, time.Minute)
		r.expectPrefetches(10, 10*readAhead, 1)
		time.Sleep(2 * reviewPeriod)
		r.expectPrefetches(10, 10*readAhead, 1, 0)
	})
}

func TestPrefetchLastsALongPollAndHasRoomForOpenLeases(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		time.AfterFunc(time.Minute, func() { r.publish(1, 1, 1) })
		r.receive("max=3&wait=5m&lease=1h")
		r.expectPrefetches(3)
		time.Sleep(time.Minute)
		r.receive("max=2")
		r.expectPrefetches(3, 0, 5)
	})
}

func TestNoMoreIsFetchedThanTheMostLeases(t *testing.T) {
	prefetch := 0
	d := &demand{setPrefetch: func(n int) { prefetch = n }}
	defer d.close()
	for range 2 * maxPrefetch / maxMessages {
		d.ask(maxMessages)
		d.answered(maxMessages, maxMessages)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if prefetch != 16_384 {
		t.Errorf("the prefetch is %d", prefetch)
	}
}
