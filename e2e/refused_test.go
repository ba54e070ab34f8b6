package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// bulk is the size of a message that fills most of the dead letters. It dwarfs
// all else that the sidecar sends, so bytes on the wire count the tries at a copy.
const bulk = 200 << 10

func TestRefusedCopyLeavesTheOriginalAndIsTriedOnceASecond(t *testing.T) {
	rig.EveryDoor.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--storage-max-bytes=256KiB", "--queue-disable-mode=off")
		proxy := r.ViaProxy()
		pod := r.Start(rig.Answer("bad", rig.Reject))
		refused := fillDeadLetters(t, r, pod, "bad-first")
		good := publish(t, r, "good", 1)

		began, sent := time.Now(), proxy.Sent()
		testbroker.Eventually(t, "three more tries", func() bool { return proxy.Sent()-sent >= 3*bulk })
		if took := time.Since(began); took < 2*time.Second {
			t.Errorf("the copy was tried three times in %s", took)
		}
		expectText(t, "the reason in status", r.Status().Reason, "holding back")
		expectText(t, "the log", pod.Sidecar.Log(), "holding back")
		if tries, err := pod.Metric("antidote_copies_refused_total"); tries < 3 {
			t.Errorf("antidote_copies_refused_total is %v (%v), want at least 3", tries, err)
		}

		// With room again, the queue goes on by itself.
		purgeDeadLetters(t, r.Queue)
		r.AwaitSuccess(good...)
		pod.AwaitMetric(0, "antidote_holding_back")
		r.AwaitCounts(rig.Counts{Dead: 1})
		expectDead(t, r, refused)
		r.ExpectOffers(1, refused)

		// The original is still the broker's when the sidecar dies.
		refused = fillDeadLetters(t, r, pod, "bad-second")
		pod.Sidecar.Kill()
		testbroker.Eventually(t, "the original to be in the queue", func() bool { return r.Queue.Depth(t) == 1 })
		purgeDeadLetters(t, r.Queue)
		pod.StartSidecar()
		expectWhole(t, r, r.OnlyDeadLetter(), refused)
	})
}

// fillDeadLetters sends poison until one is refused, and returns that one. A
// quorum queue takes a message or two beyond its limit.
func fillDeadLetters(t *testing.T, r *rig.Rig, pod *rig.Pod, name string) testbroker.Message {
	t.Helper()
	for _, m := range rig.Orders(name, 8) {
		m.Body = slices.Concat(m.Body, noise(bulk))
		stored, err := pod.Metric("antidote_dead_letters_total", "reason=rejected")
		must(t, err)
		r.Queue.Publish(t, m)
		var holdingBack float64
		testbroker.Await(t, func() error {
			holdingBack, _ = pod.Metric("antidote_holding_back")
			if now, _ := pod.Metric("antidote_dead_letters_total", "reason=rejected"); now <= stored && holdingBack == 0 {
				return fmt.Errorf("%s is neither stored nor refused", m.ID)
			}
			return nil
		})
		if holdingBack == 1 {
			return m
		}
	}
	t.Fatal("storage.max_bytes did not limit the dead letters")
	return testbroker.Message{}
}

// purgeDeadLetters makes room with the broker's own tools.
func purgeDeadLetters(t *testing.T, q *testbroker.Queue) {
	t.Helper()
	name := q.Prefix + ".dead." + q.Name
	if q.Kind != testbroker.JetStream {
		_, err := q.AMQP(t).QueuePurge(name, false)
		must(t, err)
		return
	}
	js := q.JetStream(t)
	name, err := js.StreamNameBySubject(t.Context(), name+".>")
	must(t, err)
	stream, err := js.Stream(t.Context(), name)
	must(t, err)
	must(t, stream.Purge(t.Context()))
}
