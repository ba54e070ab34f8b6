package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// everyRow is set by `make test-crashes` and `make test-outages`.
var everyRow bool

// someRows returns the rows that are named as DOOR/KIND, or all of them.
func someRows(names ...string) rig.Table {
	return rig.EveryDoor.Where(func(row rig.Row) bool {
		return everyRow || slices.Contains(names, row.Door.Name+"/"+string(row.Kind))
	})
}

// workTime is how long a good message takes, so that all workers are busy when a killer comes.
const workTime = 50 * time.Millisecond

// mortal is an app that a killer takes down after the given time.
func mortal(killTime time.Duration) rig.Handler {
	return func(m rig.Message) rig.Reply {
		if m.Is("killer") {
			time.Sleep(killTime)
			return rig.Reply{Outcome: rig.Crash}
		}
		time.Sleep(workTime)
		return rig.Succeed
	}
}

// publishKillers sends 200 good messages, with n killers close together among them.
func publishKillers(t *testing.T, r *rig.Rig, n int) (good, killers []testbroker.Message) {
	t.Helper()
	good, killers = rig.Orders("good", 200), rig.Orders("killer", n)
	all := slices.Clone(good)
	for i, killer := range killers {
		all = slices.Insert(all, 50+10*i, killer)
	}
	r.Queue.Publish(t, all...)
	return good, killers
}

// startMortal starts a pod with a child app. If together, the sidecar dies whenever the app does.
func startMortal(r *rig.Rig, handle rig.Handler, together bool) *rig.Pod {
	pod := r.NewPod()
	pod.StartSidecar()
	pod.StartChildApp(handle, func() {
		if together {
			pod.Sidecar.Kill()
			pod.StartSidecar()
		}
	})
	return pod
}

func setCycles(r *rig.Rig, cycles int) {
	r.Set(fmt.Sprint("--max-retry-cycles=", cycles), "--retry-cycle-delay=200ms")
}

// awaitCrashes waits one crash at a time, as each may take a lease or an ack wait to show.
func awaitCrashes(r *rig.Rig, cycles int, killers []testbroker.Message) {
	for n := range cycles + 1 {
		for _, killer := range killers {
			r.AwaitCalls(killer.ID, n+1)
		}
	}
}

// expectOnlyKillersDead ends a test.
func expectOnlyKillersDead(t *testing.T, r *rig.Rig, cycles int, good, killers []testbroker.Message, pods ...*rig.Pod) {
	t.Helper()
	awaitCrashes(r, cycles, killers)
	r.AwaitSuccess(good...)
	r.AwaitCounts(rig.Counts{Dead: len(killers)})
	for _, pod := range pods {
		pod.StopApp()
	}
	r.Finish(rig.Counts{Dead: len(killers)})
	calls := r.Calls()
	for id, letter := range expectDead(t, r, killers...) {
		expect(t, id+"'s reason", letter.Reason, "crashed")
		var charged []bool
		for _, loss := range letter.History {
			expect(t, id+"'s outcome", loss.Outcome, "loss")
			charged = append(charged, loss.Charged)
		}
		// Two losses make a suspect. If the second was among five or more, a batch is tried first.
		free := 2
		if len(good)+len(killers) >= 5 && slices.Index(charged, true) == 3 {
			free = 3
		}
		expect(t, id+"'s charged losses", charged, append(make([]bool, free), slices.Repeat([]bool{true}, cycles+1)...))
		if t.Logf("%s: %d crashes", id, len(calls[id])); len(calls[id]) > free+cycles+2 {
			t.Errorf("want at most %d", free+cycles+2)
		}
	}
	for _, m := range good {
		if last := calls[m.ID][len(calls[m.ID])-1]; last.Attempt != 1 {
			t.Errorf("%s was charged: its last attempt is %d", m.ID, last.Attempt)
		}
	}
}

func TestCrashesNameOneKiller(t *testing.T) {
	someRows("push/quorum", "pull/jetstream", "amqp/classic", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		const cycles = 3
		setCycles(r, cycles)
		r.Race = r.Door == rig.Push
		good, killers := publishKillers(t, r, 1)
		pod := startMortal(r, mortal(workTime/5), false)
		awaitCrashes(r, cycles, killers)
		pod.AwaitMetric(cycles+1, "antidote_isolations_total", "outcome=loss")
		pod.AwaitMetric(1, "antidote_dead_letters_total", "reason=crashed")
		expectOnlyKillersDead(t, r, cycles, good, killers, pod)
		expectText(t, "the log", pod.Sidecar.Log(), "is a suspect", "the app was lost while it had only this message")
	})
}

func TestCrashesNameThreeKillers(t *testing.T) {
	someRows("push/classic", "nats/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 1)
		good, killers := publishKillers(t, r, 3)
		expectOnlyKillersDead(t, r, 1, good, killers, startMortal(r, mortal(workTime/5), false))
	})
}

func TestCrashesAreCountedOverReplicas(t *testing.T) {
	someRows("push/jetstream", "amqp/quorum").Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 2)
		handle := mortal(workTime / 5)
		one, other := startMortal(r, handle, false), startMortal(r, handle, false)
		one.AwaitState("enabled")
		other.AwaitState("enabled")
		good, killers := publishKillers(t, r, 1)
		expectOnlyKillersDead(t, r, 2, good, killers, one, other)
	})
}

func TestCrashesSpareAnotherQueue(t *testing.T) {
	someRows("pull/classic", "amqp/classic").Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 1)
		another, others := r.Queue.Another(t), rig.Orders("other", 200)
		r.Guard(another, nil)
		another.Publish(t, others...)
		good, killers := publishKillers(t, r, 1)
		pod := startMortal(r, mortal(workTime/5), false)
		expectOnlyKillersDead(t, r, 1, append(good, others...), killers, pod)
		expect(t, "the other queue's dead letters", r.Statuses(another.Name)[0].Dead, 0)
	})
}

func TestCrashesAreCountedWhenTheSidecarDiesToo(t *testing.T) {
	someRows("push/jetstream", "pull/quorum", "amqp/classic").Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 1)
		good, killers := publishKillers(t, r, 1)
		expectOnlyKillersDead(t, r, 1, good, killers, startMortal(r, mortal(workTime/5), true))
	})
}

func TestCrashesSpareWhatIsHeldOnPurpose(t *testing.T) {
	someRows("pull/jetstream", "amqp/quorum").Run(t, func(t *testing.T, r *rig.Rig) { holdOnPurpose(t, r, false) })
}

func TestCrashesSpareWhatIsHeldOnPurposeWhenTheSidecarDiesToo(t *testing.T) {
	someRows("amqp/classic").Run(t, func(t *testing.T, r *rig.Rig) { holdOnPurpose(t, r, true) })
}

// holdOnPurpose has no cycles, so one wrong charge makes a dead letter.
func holdOnPurpose(t *testing.T, r *rig.Rig, together bool) {
	setCycles(r, 0)
	r.Set("--isolation-wait=2s")
	wait, release := latch(t)
	pod := startMortal(r, func(m rig.Message) rig.Reply {
		if m.Is("eta") {
			wait()
		}
		return mortal(0)(m)
	}, together)
	held := publish(t, r, "eta", 2)
	for _, m := range held {
		r.AwaitCalls(m.ID, 1)
	}
	pod.SignalApp(syscall.SIGKILL)
	for _, m := range held {
		r.AwaitCalls(m.ID, 2)
	}
	if !together && strings.Contains(pod.Sidecar.Log(), "suspect") {
		t.Error("one restart made a suspect")
	}

	killers := publish(t, r, "killer", 1)
	awaitCrashes(r, 0, killers)
	testbroker.Eventually(t, "a dead letter", func() bool { return r.Status().Dead > 0 })
	release()
	expectOnlyKillersDead(t, r, 0, held, killers, pod)
}

func TestCrashesAreFreeWithoutCrashDetection(t *testing.T) {
	someRows("push/classic").Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 0)
		r.Set("--receive-retry-count=0", "--crash-detection=false")
		const crashes = 5
		killers := publish(t, r, "killer", 1)
		pod := startMortal(r, func(m rig.Message) rig.Reply {
			if len(r.Calls()[m.ID]) > crashes {
				return rig.Succeed
			}
			return rig.Reply{Outcome: rig.Crash}
		}, false)
		r.AwaitSuccess(killers...)
		pod.AwaitMetric(crashes, "antidote_attempts_total", "outcome=loss")
		pod.AwaitMetric(0, "antidote_suspects_total")
		r.Finish(rig.Counts{})
	})
}
