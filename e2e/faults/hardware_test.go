//go:build long

package faults

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// hardware is the machines of a broker's nodes, each with its own network and disk.
type hardware struct{ testbroker.Machines }

func (h hardware) kinds() []kind {
	return []kind{
		{"leader-cut-off", onCluster, alone, h.cutOff(leaderNode)},
		{"follower-cut-off", onCluster, alone, h.cutOff(followerNode)},
		{"sidecar-in-minority", onCluster, alone, h.strandSidecar(false)},
		{"sidecar-leaves-minority", all(onCluster, inNoOrder, movesByItself), alone, h.strandSidecar(true)},
		{"disk-alarm", onRabbitMQ, alone, h.raiseDiskAlarm},
		{"disk-full", outlastsAFullDisk, alone, h.fillDisk},
	}
}

// TestBrokerMachines needs scripts/with-namespaces. Each row has every kind of fault that fits it, twice.
func TestBrokerMachines(t *testing.T) {
	for _, s := range setups {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			doors := rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind == s.kind })
			for _, row := range doors {
				t.Run(row.Door.Name, func(t *testing.T) { s.runOnMachines(t, row.Door, false) })
			}
			t.Run("ordered", func(t *testing.T) { s.runOnMachines(t, rig.Push, true) })
		})
	}
}

func (s setup) runOnMachines(t *testing.T, door *rig.Door, ordered bool) {
	h := hardware{testbroker.NewMachines(t, s.nodes)}
	var on site
	if s.kind == testbroker.JetStream {
		on = newNATSSite(t, h.StartNATS(t))
	} else {
		on = newRabbitSite(t, h.StartRabbit(t), s.kind)
	}
	kinds := slices.DeleteFunc(h.kinds(), func(k kind) bool {
		return !regexp.MustCompile(*kindsFlag).MatchString(k.name) || k.fits != nil && !k.fits(&run{stage: &stage{plan: plan{ordered: ordered}, site: on, door: door}})
	})
	if len(kinds) == 0 {
		t.Skip("none of the chosen kinds fits")
	}
	p := plan{
		seed: *seedFlag, kinds: kinds, rate: *rateFlag / s.nodes, resumeWithin: resumeWithin, patience: 2 * testbroker.Patience, ordered: ordered,
		decks: 2,
	}
	if s.nodes > 1 && s.kind != testbroker.JetStream {
		p.resumeWithin += raftTimeout
	}
	r := p.execute(t, on, door)
	r.judge()
	r.retire()
}

// retire wants nothing to be left in antidote's places, where a message that has been handled could stay unseen.
func (r *run) retire() {
	queue := r.site.queue().Name
	r.operator.Do("dlq", "delete", queue, "--all", "--yes")
	r.operator.Do("retire", queue)
}

func leaderNode(r *run) int { return r.site.leader("") }

func followerNode(r *run) int {
	nodes := len(r.site.URLs())
	return (leaderNode(r) + 1 + r.random.IntN(nodes-1)) % nodes
}

// A partition is as often shorter than the time in which nodes give each other up as longer.
const shortestPartition, longestPartition = 3 * time.Second, 30 * time.Second

// raftTimeout is how long RabbitMQ takes to fail a declaration, or a stream's consume, that has met a partition.
// It does not try again when that heals.
const raftTimeout = 30 * time.Second

var partition = history.Fault{Sidecars: podCount, Forgets: true}

// cutOff parts a node from the others. Sidecars and producers still reach it.
func (h hardware) cutOff(pick func(*run) int) func(*run) {
	return func(r *run) {
		node := pick(r)
		r.fault(partition, func() {
			heal := h.Isolate(r.t, node)
			r.pause(shortestPartition, longestPartition)
			heal()
			r.awaitWhole()
		})
		r.awaitMembers()
	}
}

// strandSidecar leaves one sidecar with a node that is cut off, and the other with the rest. That one must go on
// working meanwhile, and take over an ordered queue. So must the first, if it can reach the rest too.
func (h hardware) strandSidecar(canLeave bool) func(*run) {
	return func(r *run) {
		node := r.random.IntN(len(h.Machines))
		url := r.site.URLs()[node]
		r.fault(partition, func() {
			var closed []*toxiproxy.Proxy
			for _, p := range r.pods {
				for _, proxy := range p.network.proxies {
					if strings.Contains(url, proxy.Upstream) != (p == r.target) {
						proxy.Stop()
						closed = append(closed, proxy)
					}
				}
			}
			reopen := sync.OnceFunc(func() {
				for _, proxy := range closed {
					must(r.t, proxy.Start())
				}
			})
			if r.awaitResume(r.now()) == 0 {
				r.t.Error("work did not resume on the nodes that were left to the sidecars")
			}
			if canLeave {
				reopen()
			}
			heal, since := h.Isolate(r.t, node), r.now()
			if r.expectWork((r.target.number+1)%podCount, since); canLeave {
				r.expectWork(r.target.number, since)
			}
			r.pause(0, longestPartition/2)
			heal()
			reopen()
			r.awaitWhole()
		})
		r.awaitMembers()
	}
}

// expectWork waits for a pod to take a message that was sent during a partition through a retry.
func (r *run) expectWork(pod int, since history.Time) {
	r.change(func() { r.awaited++ })
	defer r.change(func() { r.awaited-- })
	if r.await(20*time.Millisecond, func() bool { return read(&r.load, func() bool { return r.retried[pod] > since }) }) {
		r.t.Logf("pod %d worked %.1fs into the partition", pod, (r.now() - since).Seconds())
	} else {
		r.t.Errorf("pod %d did no work during the partition, though it could reach the majority", pod)
		r.explainStall()
	}
}

// movesByItself is for a sidecar that looks for another node. An app on a listener has a connection of its own, which stays.
func movesByItself(r *run) bool { return !onRabbitMQ(r) && (r.door == rig.Push || r.door == rig.Pull) }

func (r *run) awaitWhole() {
	testbroker.Await(r.t, r.site.serving)
	testbroker.Await(r.t, r.site.whole)
	r.awaitBroker()
}

// snapshotTimeout is how long a RabbitMQ leader waits for the answer to a snapshot that a partition has lost.
const snapshotTimeout = 2 * time.Minute

// awaitMembers comes after work has resumed. While a member waits for its snapshot, the next fault
// would leave its queue with no majority, and no sidecar could work.
func (r *run) awaitMembers() {
	s, ok := r.site.(*rabbitSite)
	if !ok {
		return
	}
	began := time.Now()
	for !s.CaughtUp() && time.Since(began) < snapshotTimeout+raftTimeout {
		time.Sleep(3 * time.Second)
	}
	if waited := time.Since(began); waited > resumeWithin {
		r.t.Logf("a member was behind for %.0fs more", waited.Seconds())
	}
}

// raiseDiskAlarm lasts longer than the 10 s in which RabbitMQ looks at its disk.
func (h hardware) raiseDiskAlarm(r *run) {
	disk := h.Machines[leaderNode(r)]
	r.fault(everyPod, func() {
		free := disk.Fill(r.t, testbroker.DiskAlarm/2)
		r.pause(11*time.Second, 20*time.Second)
		free()
		r.awaitBroker()
	})
}

// outlastsAFullDisk is false of a single RabbitMQ node. With no room at all, 4.2.5 can lose what its quorum queues had confirmed.
func outlastsAFullDisk(r *run) bool { return !onRabbitMQ(r) || onCluster(r) }

// fillDisk leaves a node no room at all. Neither broker gets over that by itself, so the node is then restarted.
// RabbitMQ 4.2.5 sometimes cannot read its metadata or a queue's log after that.
func (h hardware) fillDisk(r *run) {
	spareNewQueues(r)
	node := leaderNode(r)
	r.fault(history.Fault{Sidecars: podCount, Forgets: true}, func() {
		free := h.Machines[node].Fill(r.t, 0)
		r.pause(2*time.Second, longest)
		free()
		r.pause(0, 2*time.Second)
		r.site.Kill(node)
		if s, ok := r.site.(*rabbitSite); ok {
			s.BootOrReplace(r.t, node)
		} else {
			r.site.Boot(r.t, node)
		}
		r.awaitWhole()
	})
}
