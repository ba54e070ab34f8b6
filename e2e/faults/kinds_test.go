package faults

import (
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// kind is a kind of fault. It records one, or several in a row.
type kind struct {
	name   string
	fits   func(*run) bool // nil: every run
	role   role
	inject func(*run)
}

var (
	onePod   = history.Fault{Sidecars: 1}
	everyPod = history.Fault{Sidecars: podCount}
)

func onRabbitMQ(r *run) bool  { return r.site.queue().Kind != testbroker.JetStream }
func onCluster(r *run) bool   { return len(r.site.URLs()) > 1 }
func fromRelease(r *run) bool { return r.release != "" }
func inOrder(r *run) bool     { return r.ordered }

// inNoOrder is for the places of retries, suspects and those first in line. An ordered queue has them all among its blocked messages.
func inNoOrder(r *run) bool { return !r.ordered }

func all(conditions ...func(*run) bool) func(*run) bool {
	return func(r *run) bool {
		return !slices.ContainsFunc(conditions, func(holds func(*run) bool) bool { return !holds(r) })
	}
}

var kinds = []kind{
	{history.NoFault, nil, alone, func(r *run) { r.fault(history.Fault{}, func() {}) }},
	{"sidecar-kill", nil, onSidecar, killSidecar},
	{"sidecar-term", nil, onSidecar, terminateSidecar},
	{"sidecar-stop", nil, onSidecar, freezeSidecar},
	{"app-kill", nil, onApp, endApp(syscall.SIGKILL)},
	{"app-term", nil, onApp, endApp(syscall.SIGTERM)},
	{"app-stop", nil, onApp, freezeApp},
	{"pod-kill", nil, onSidecar | onApp, killPod},
	{history.KillerFault, nil, alone, sendKiller},
	{"outage", nil, leads, failDependency("")},
	{"group-outage", nil, leads, failDependency(groupOf(0))},

	{"cut", nil, onSidecar, cut},
	{"stall", nil, onSidecar, stall},
	{"latency", nil, onSidecar, addLatency},
	{"half-open", nil, onSidecar, halfOpen},
	{"cut-before-copy", nil, leads | onSidecar, atCopy(loseCopy, cutAndOpen)},
	{"cut-before-ack", nil, leads | onSidecar, atCopy(silenceBehind, cutAndOpen)},
	{"stall-before-ack", nil, leads | onSidecar, atCopy(stallBehind, waitAndLiftStall)},
	{"half-open-before-ack", nil, leads | onSidecar, atCopy(silenceBehind, waitUntilNoticed)},
	{"kill-before-copy", nil, leads | onSidecar, atCopy(loseCopy, killAndStart)},
	{"kill-before-ack", nil, leads | onSidecar, atCopy(silenceBehind, killAndStart)},

	{"broker-restart", nil, onBroker, restartNodeByNode},
	{"broker-kill", nil, leads | onBroker, killBroker},
	{"leader-kill", onCluster, leads | onBroker, killLeader("")},
	{"retry-leader-kill", all(onCluster, inNoOrder), leads | onBroker, killLeader(placeRetry)},
	{"memory-alarm", onRabbitMQ, leads | onBroker, raiseAlarm},
	{"consumer-timeout", onRabbitMQ, alone, timeOut},
	{"catch-all", onRabbitMQ, leads | onBroker, setCatchAll},
	{"drop-head", catchesDropHead, leads | onBroker, setDropHead},
	{"retry-full", inNoOrder, leads | onBroker, fillUp(placeRetry, history.Flaky)},
	{"dead-full", nil, leads | onBroker, fillUp(placeDead, history.Poison)},
	{"queue-deleted", nil, alone, deleteQueue},
	{"retry-deleted", inNoOrder, alone, deletePlace(placeRetry, history.Failing)},
	{"first-deleted", inNoOrder, alone, deletePlace(placeFirst, history.Anything)},
	{"suspects-deleted", all(onRabbitMQ, inNoOrder), alone, deletePlace(placeSuspects, history.Anything)}, // JetStream keeps them with those first in line
	{"records-deleted", nil, leads | onBroker, remove(placeRecords)},
	{"dead-deleted", nil, alone, deletePlace(placeDead, history.Failing)},

	{"policy-change", nil, alone, changePolicy},
	{"disable-enable", nil, leads | onBroker, disableAndEnable},

	{"blocked-leader-kill", all(onCluster, inOrder), leads | onBroker, killLeader(placeBlocked)},
	{"lease-leader-kill", all(onCluster, onRabbitMQ, inOrder), leads | onBroker, killLeader(placeLease)},
	{"blocked-deleted", inOrder, alone, deletePlace(placeBlocked, history.Anything)},
	{"lease-deleted", all(onRabbitMQ, inOrder), leads | onBroker, remove(placeLease)}, // JetStream keeps it with the records

	{upgradeKind, fromRelease, alone, upgrade},
}

func kindsLike(pattern string) []kind {
	return slices.DeleteFunc(slices.Concat(kinds, machineKinds), func(k kind) bool { return !regexp.MustCompile(pattern).MatchString(k.name) })
}

func killSidecar(r *run) { r.fault(onePod, func() { killAndStart(r) }) }

func killPod(r *run) {
	r.fault(onePod, func() {
		r.target.SignalApp(syscall.SIGKILL)
		killAndStart(r)
	})
}

func killAndStart(r *run) {
	r.target.Sidecar.Kill()
	cutAndOpen(r) // The broker must hear of it, though a trap has silenced a connection.
	r.restart(r.target)
}

func cutAndOpen(r *run) {
	r.target.network.cut()
	r.pause(0, time.Second)
	r.target.network.open()
}

func terminateSidecar(r *run) { r.fault(onePod, func() { stopAndStart(r) }) }

func stopAndStart(r *run) {
	r.target.Sidecar.Stop()
	r.restart(r.target)
}

// A freeze or a stall is as often shorter than a lease or an ack wait as longer.
const shortest, longest = 500 * time.Millisecond, 2 * ackWait

func freezeSidecar(r *run) {
	r.fault(onePod, func() {
		r.target.SignalSidecar(syscall.SIGSTOP)
		r.pause(shortest, longest)
		r.target.SignalSidecar(syscall.SIGCONT)
	})
}

func endApp(signal syscall.Signal) func(*run) {
	return func(r *run) {
		r.fault(onePod, func() {
			r.target.SignalApp(signal)
			// What is sent from now on cannot be the work of the process that is ending.
			time.Sleep(100 * time.Millisecond)
		})
	}
}

func freezeApp(r *run) {
	r.fault(onePod, func() {
		r.target.SignalApp(syscall.SIGSTOP)
		r.pause(shortest, longest)
		r.target.SignalApp(syscall.SIGCONT)
	})
}

// sendKiller lasts until the message that crashes the apps is a dead letter.
func sendKiller(r *run) {
	r.fault(history.Fault{Sidecars: r.history.Rules.Crashes()}, func() {
		r.send(history.Killer)
		r.operating.Lock()
		defer r.operating.Unlock()
		r.awaitEnds(r.now())
	})
}

// failDependency lasts for several times a message's schedule, so a sidecar that charged the failures would give up on good ones.
func failDependency(group string) func(*run) {
	return func(r *run) {
		r.fault(history.Fault{Outage: true}, func() {
			o := &outage{group: group, from: r.sent(), failed: map[int]bool{}}
			r.change(func() { r.outage = o })
			defer r.change(func() { r.outage = nil })
			testbroker.Eventually(r.t, "the outage to show", func() bool { return read(&r.load, func() bool { return len(o.failed) >= streak }) })
			r.admit()
			r.pause(2*time.Second, 6*time.Second)
		})
	}
}

func cut(r *run) {
	r.fault(onePod, func() {
		r.target.network.cut()
		r.pause(0, 4*time.Second)
		r.target.network.open()
	})
}

func stall(r *run) {
	r.fault(onePod, func() {
		r.target.network.stall()
		waitAndLiftStall(r)
	})
}

func waitAndLiftStall(r *run) {
	r.pause(shortest, longest)
	r.target.network.liftStall()
}

func addLatency(r *run) {
	r.fault(onePod, func() {
		defer r.target.network.delay(time.Duration(50+r.random.IntN(450)) * time.Millisecond)()
		r.pause(time.Second, 4*time.Second)
	})
}

// silenceNoticed is how long antidote's heartbeats take to find a silent connection.
const silenceNoticed = 15 * time.Second

// halfOpen is never lifted. It counts as ended when the sidecar should have noticed.
func halfOpen(r *run) {
	r.fault(onePod, func() {
		r.target.network.silence()
		waitUntilNoticed(r)
	})
}

func waitUntilNoticed(*run) { time.Sleep(silenceNoticed) }

// atCopy strikes as the sidecar sends a copy: just before it arrives, or between it and the ack.
func atCopy(e effect, strike func(*run)) func(*run) {
	return func(r *run) {
		to := placeRetry
		if r.ordered {
			to = placeBlocked
		}
		r.fault(onePod, func() {
			select {
			case <-r.target.network.setTrap(r.site.copyMarker(to), e):
			case <-time.After(r.patience):
				r.t.Fatal("the sidecar sent no copy")
			}
			r.admit()
			r.pause(100*time.Millisecond, 300*time.Millisecond) // for what was let through to arrive
			strike(r)
		})
	}
}

// stopGrace is how long a node has to stop before it is killed, as under any supervisor.
// RabbitMQ 4.2 can hang there for ten minutes, when it deletes an exclusive queue as it is declared again.
const stopGrace = 45 * time.Second

func restartNodeByNode(r *run) {
	for node := range r.site.URLs() {
		f := everyPod
		r.record(&f, func() {
			killer := time.AfterFunc(stopGrace, func() { r.site.Kill(node) })
			r.site.Shutdown(r.t, node)
			if f.Forgets = !killer.Stop(); f.Forgets {
				r.t.Logf("node %d did not stop, and was killed", node)
			}
			r.rejoin(node)
		})
	}
}

func (r *run) rejoin(node int) {
	r.site.Boot(r.t, node)
	testbroker.Await(r.t, r.site.whole)
	r.awaitBroker()
}

// spareNewQueues comes before a broker is killed. RabbitMQ 4.2 cannot recover a
// quorum queue that was declared in its last second, whoever declared it.
func spareNewQueues(r *run) {
	if onRabbitMQ(r) {
		time.Sleep(3 * time.Second)
	}
}

func killBroker(r *run) {
	spareNewQueues(r)
	r.fault(history.Fault{Sidecars: podCount, Forgets: true}, func() {
		node := r.random.IntN(len(r.site.URLs()))
		r.site.Kill(node)
		r.admit()
		r.rejoin(node)
	})
}

// killLeader wants work to resume while the node is still down.
func killLeader(of place) func(*run) {
	return func(r *run) {
		spareNewQueues(r)
		node := r.site.leader(of)
		r.fault(history.Fault{Sidecars: podCount, Forgets: true}, func() {
			r.site.Kill(node)
			r.admit()
			r.awaitBroker()
		})
		r.kind.name = "node-rejoins"
		r.fault(everyPod, func() { r.rejoin(node) })
	}
}

func raiseAlarm(r *run) {
	node := r.site.queue().Node
	r.fault(everyPod, func() {
		node.Ctl(r.t, "set_vm_memory_high_watermark", "absolute", "1")
		r.admit()
		r.pause(2*time.Second, longest)
		node.Ctl(r.t, "set_vm_memory_high_watermark", "absolute", testbroker.MemoryLimit)
		r.awaitBroker()
	})
}

// timeOut has an app keep a message until the broker has taken it back. An ordered
// queue may offer it again only once the app has answered, so there the app does that after a while.
func timeOut(r *run) {
	q := r.site.queue()
	r.fault(everyPod, func() {
		defer q.Node.SetPolicy(r.t, q.Name, `{"consumer-timeout": 3000}`)()
		// One that has been put first in line comes from another queue, which has no time-out. Then another is kept.
		for began := time.Now(); !r.keepMessage(); {
			if time.Since(began) > r.patience {
				r.t.Fatal("no message that the app kept was offered again")
			}
		}
	})
}

// keepMessage has an app keep a new message for a while, and reports whether it was offered again or, being ordered, need not be.
func (r *run) keepMessage() bool {
	h := &holder{from: r.sent(), number: -1, released: make(chan struct{})}
	r.change(func() { r.holder = h })
	select {
	case <-h.released:
		return true
	case <-time.After(longest):
		r.change(r.letGo)
		return r.ordered
	}
}

// fillUp lasts until a sidecar has been refused, and a while longer. A message of the class goes to that place.
func fillUp(p place, class history.Class) func(*run) {
	return func(r *run) {
		r.fault(everyPod, func() {
			defer r.site.fill(p)()
			r.send(class)
			testbroker.Eventually(r.t, "a sidecar to hold back", func() bool {
				return slices.ContainsFunc(r.pods[:], func(p *pod) bool {
					holding, _ := p.Metric("antidote_holding_back")
					return holding == 1
				})
			})
			r.admit()
			r.pause(shortest, 4*time.Second)
		})
	}
}

// deleting first sees all earlier messages to their end, so that no earlier loss
// can pass for this fault's own work.
func (r *run) deleting(held history.Deletes, remove func()) {
	r.operating.Lock()
	defer r.operating.Unlock()
	r.fault(history.Fault{Sidecars: podCount, Deletes: held}, func() {
		r.exported = r.awaitEnds(r.now())
		remove()
	})
}

func deleteQueue(r *run) {
	var held history.Deletes // A consumer's messages stay in its stream.
	if onRabbitMQ(r) {
		held = history.Anything
	}
	r.deleting(held, func() {
		r.site.removeQueue()
		r.pause(0, 3*time.Second)
		r.site.createQueue()
	})
}

// deletePlace leaves it to antidote to make the queue again.
func deletePlace(p place, held history.Deletes) func(*run) {
	return func(r *run) {
		r.deleting(held, func() {
			if r.site.remove(p); p == placeDead {
				// On RabbitMQ an export reports the loss until then.
				testbroker.Eventually(r.t, "the dead letters' place to be made again", func() bool {
					return r.operator.Try("dlq", "export", r.site.queue().Name).Code == 0
				})
				// Those that a policy has put into the net outlast their queue.
				kept := r.operator.DeadLetters()
				r.archived = append(r.archived, slices.DeleteFunc(r.exported, func(letter rig.DeadLetter) bool {
					return slices.ContainsFunc(kept, func(other rig.DeadLetter) bool { return other.ID == letter.ID })
				})...)
			}
		})
	}
}

// remove deletes a place that holds no messages.
func remove(p place) func(*run) {
	return func(r *run) {
		r.fault(everyPod, func() {
			r.site.remove(p)
			r.admit()
		})
	}
}

// changePolicy rolls out another delay and handling while retries wait, and rolls it back once a message has met its end.
func changePolicy(r *run) {
	roll := func(start func(*pod)) {
		for _, p := range r.pods {
			p.Sidecar.Stop()
			start(p)
		}
	}
	r.fault(everyPod, func() { roll(func(p *pod) { r.start(p, 3*usualDelay, "drop") }) })
	r.awaitEnd(r.send(history.Bad))
	r.fault(everyPod, func() { roll(r.restart) })
}

func disableAndEnable(r *run) {
	r.operating.Lock()
	defer r.operating.Unlock()
	queue := r.site.queue().Name
	r.fault(everyPod, func() {
		r.operator.Do("disable", queue, "--reason=a drill")
		for _, p := range r.pods {
			p.AwaitState("disabled")
		}
		r.operator.Do("peek", queue)
		r.admit()
		r.pause(0, 2*time.Second)
		// A frozen sidecar may hold a lock for longer than the command waits.
		testbroker.Eventually(r.t, "enable to succeed", func() bool { return r.operator.Try("enable", queue).Code == 0 })
	})
}
