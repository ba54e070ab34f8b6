package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// These tests take the steps of docs/adoption.md.

// bypass starts a replica with no sidecar, and returns the rig that records its calls.
func bypass(t *testing.T, queue *testbroker.Queue, handle rig.Handler) (*rig.Rig, *rig.Pod) {
	door := rig.AMQP
	if queue.Kind == testbroker.JetStream {
		door = rig.NATS
	}
	r := rig.New(t, door, queue)
	pod := r.NewPod()
	pod.Wiring.Addr = queue.Addr()
	pod.StartApp(handle)
	return r, pod
}

// awaitSuccessIn waits until an app of one of the rigs has succeeded with each message.
func awaitSuccessIn(t *testing.T, rigs []*rig.Rig, messages ...testbroker.Message) {
	t.Helper()
	for _, m := range messages {
		testbroker.Eventually(t, m.ID+" to succeed", func() bool {
			return slices.ContainsFunc(rigs, func(r *rig.Rig) bool {
				return slices.ContainsFunc(r.Calls()[m.ID], func(c rig.Call) bool { return c.Outcome == rig.Success })
			})
		})
	}
}

func TestAdoptionStepByStep(t *testing.T) {
	// Not on a quorum queue, whose delivery limit ends the loop of a replica without antidote.
	listeners := rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door.Listener && row.Kind != testbroker.Quorum })
	listeners.Run(t, func(t *testing.T, r *rig.Rig) {
		policy := []string{"--receive-retry-count=1", "--max-retry-cycles=1", "--retry-cycle-delay=100ms", "--isolation-wait=1s"}
		app := func(m rig.Message) rig.Reply {
			if m.Is("bad") {
				time.Sleep(50 * time.Millisecond) // or its loop would take a core
				return rig.Fail
			}
			return rig.Succeed
		}

		// Observe: the bad message loops as before, and nothing is created.
		observing := rig.New(t, r.Door, r.Queue)
		observing.Set(append(policy, "--observe")...)
		pod := observing.Start(app)
		bad := publish(t, r, "bad", 1)
		pod.Sidecar.AwaitLog("would dead-letter the message")
		observing.AwaitCalls("bad-0", 6)
		expect(t, "queues that antidote knows", len(knownQueues(t, r)), 0)
		pod.Stop()

		// One replica: it catches the bad message, but cannot stop the other.
		direct, directPod := bypass(t, r.Queue, app)
		direct.AwaitCalls("bad-0", 1)
		r.Set(policy...)
		r.Start(app)
		awaitSuccessIn(t, []*rig.Rig{r, direct}, publish(t, r, "shared", 40)...)
		r.AwaitCounts(rig.Counts{Dead: 1})
		expect(t, "the reason", expectDead(t, r, bad...)["bad-0"].Reason, "exhausted")
		r.Do("disable", r.Queue.Name)
		testbroker.Eventually(t, "the replica to hear of it", func() bool { return r.Status().Replicas[0].State == "disabled" })
		// The sidecar may fetch some before it stops reading, and keeps those first in line.
		unstopped := publish(t, r, "unstopped", 20)
		testbroker.Eventually(t, "the other replica to go on", func() bool {
			return slices.ContainsFunc(unstopped, func(m testbroker.Message) bool { return len(direct.Calls()[m.ID]) > 0 })
		})
		r.Do("enable", r.Queue.Name)
		awaitSuccessIn(t, []*rig.Rig{r, direct}, unstopped...)

		// All replicas: the budget is exact.
		r.AwaitCounts(rig.Counts{Dead: 1})
		directPod.StopApp()
		r.Start(app)
		another := rig.Orders("bad", 2)[1]
		r.Queue.Publish(t, another)
		r.AwaitCalls(another.ID, 4)
		r.Finish(rig.Counts{Dead: 2})
		r.ExpectOffers(4, another)
	})
}

// knownQueues returns what `status` shows with no queue named or configured.
func knownQueues(t *testing.T, r *rig.Rig) []rig.Status {
	unconfigured := rig.New(t, r.Door, r.Queue)
	unconfigured.Config.Queues = nil
	return unconfigured.Statuses()
}

// fillEveryPlace leaves a dead letter, a retry, a suspect and others first in line, and no sidecar running.
func fillEveryPlace(t *testing.T, queue *testbroker.Queue) (stored []testbroker.Message) {
	r := rig.New(t, rig.Push, queue)
	r.Concurrency = 1
	r.Set("--receive-retry-count=0", "--max-retry-cycles=100", "--retry-cycle-delay=8s")
	hold, _ := latch(t)
	app := func(m rig.Message) rig.Reply {
		if m.Is("suspect") {
			hold()
		}
		return rig.Replies(map[string]rig.Reply{"dead": rig.Reject, "retry": rig.Fail, "suspect": rig.Fail, "first": rig.Fail})(m)
	}
	pod := r.Start(app)
	stored = slices.Concat(publish(t, r, "dead", 1), publish(t, r, "retry", 1), publish(t, r, "suspect", 1), publish(t, r, "first", 3))
	r.AwaitCalls("suspect-0", 1)
	// Until their copies are stored, the first two are held too.
	pod.AwaitMetric(1, "antidote_retries_scheduled_total")
	testbroker.Eventually(t, "the replica to fetch the rest", func() bool { return r.Status().Replicas[0].Held >= 4 })
	pod.StopApp()
	testbroker.Eventually(t, "the replica to see the app gone", func() bool { return r.Status().Replicas[0].Held == 0 })
	pod.StartApp(app)
	r.AwaitCalls("suspect-0", 2)
	pod.StopApp()
	testbroker.Eventually(t, "the replica to see the app gone again", func() bool { return r.Status().Replicas[0].Held == 0 })
	pod.Sidecar.Stop()
	expectText(t, "what is in line", r.Do("peek", queue.Name, "--json"), `"place":"first"`, `"place":"suspects"`)
	return stored
}

func TestRemovalLeavesNoMessageBehind(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind != testbroker.Quorum }).Run(t, func(t *testing.T, r *rig.Rig) {
		name, sibling := r.Queue.Name, r.Queue.Sibling(t)
		sent := fillEveryPlace(t, r.Queue)
		if result := r.Try("retire", name); result.Code != 1 {
			t.Fatalf("retire should refuse while messages remain: %+v", result)
		}

		direct, _ := bypass(t, r.Queue, rig.Healthy)
		both := []*rig.Rig{r, direct}
		r.Do("poison-handling", name, "off")
		r.Set("--retiring")
		pod := r.Start(rig.Healthy)
		sent = append(sent, publish(t, r, "meanwhile", 20)...)
		r.Do("dlq", "redrive", name, "--all", "--yes")
		awaitSuccessIn(t, both, sent...)
		r.AwaitCounts(rig.Counts{})
		expect(t, "what is in line", strings.TrimSpace(r.Do("peek", name, "--json")), "")

		r.ExpectOffers(1, sent[:6]...)
		direct.ExpectOffers(0, sent[:6]...)

		// The last sidecar stops amid traffic, none of which it takes.
		late := publish(t, r, "late", 200)
		pod.Stop()
		r.Do("retire", name)
		direct.AwaitSuccess(late...)
		r.ExpectOffers(0, late...)
		expect(t, "queues that antidote knows", len(knownQueues(t, r)), 0)
		expect(t, "messages that reached another queue", sibling.Depth(t), len(sent)+len(late))
	})
}
