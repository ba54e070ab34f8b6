//go:build long

package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// These tests start nodes of their own. `make faults` runs them.

func TestNodeFaultOfMemoryLeavesTheLeaseToPassOn(t *testing.T) {
	t.Parallel()
	node := testbroker.PrivateRabbit(t)
	user := node.NewQueue(t, testbroker.Classic)
	o, heir := start(t, user).own(), start(t, user)
	node.Ctl(t, "set_vm_memory_high_watermark", "0.0000001")
	select {
	case <-o.held.Broken():
		t.Fatal(o.held.Err())
	case <-time.After(4 * leaseCheck):
	}
	o.end()
	must(t, heir.own().held.Err())
}

// On a cluster with Khepri, the lock outlives its node.
func TestNodeFaultOfDeathFreesTheLeaseAndALock(t *testing.T) {
	t.Parallel()
	cluster := testbroker.StartRabbitCluster(t, 3)
	user := cluster[0].NewQueue(t, testbroker.Quorum)
	doomed := start(t, through(user, cluster[2].URL)).own()
	letters, blocked := doomed.keep(broker.PlaceDead, "d", 3, 0), doomed.keep(broker.PlaceBlocked, "b", 3, 0)
	lock := doomed.names.lock(doomed.name(roleDead))
	_, err := doomed.lock(t.Context(), lock)
	must(t, err)
	user.Publish(t, testbroker.Message{ID: "a"}, testbroker.Message{ID: "b"})
	_, arrived := doomed.read(1)
	arrived.next(t)
	heir, other := start(t, user), start(t, through(user, cluster[1].URL))

	cluster.Kill(2)
	killed := time.Now()
	// The net cannot be read until it has a new leader, and a guard tries again too.
	var next owner
	testbroker.Await(t, func() (err error) {
		next, err = heir.tryOwn()
		return err
	})
	expectAll(t, "the listed", next.listed, blocked)
	_, arrived = next.read(1)
	expect(t, "the first message", arrived.next(t).Message().ID, "a")
	t.Logf("the next owner reads after %s", time.Since(killed))
	other.awaitCounts(broker.Counts{Waiting: 1, Blocked: 3, Dead: 3})
	doomed.awaitBreak()
	began := time.Now()
	expectAll(t, "the dead letters", other.letters(), letters)
	t.Logf("the dead letters were read in %s", time.Since(began))

	unlock, err := heir.lock(t.Context(), lock)
	must(t, err)
	expectLocked := func() {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*strandedAfter)
		defer cancel()
		_, err := other.lock(ctx, lock)
		wantError(t, err, "deadline")
	}
	expectLocked()
	cluster.Boot(t, 2)
	expectLocked()
	unlock()
	expectAll(t, "the dead letters", other.letters(), letters)
}

func TestNodeFaultOfDeathGivesBackWhatWasBeingRead(t *testing.T) {
	t.Parallel()
	cluster := testbroker.StartRabbitCluster(t, 3)
	user := cluster[0].NewQueue(t, testbroker.Quorum)
	p, doomed := start(t, user), connect(t, through(user, cluster[2].URL), config.Storage{})
	must(t, p.Records().Put(t.Context(), p.record("a", "1")))
	letters, retries := p.keep(broker.PlaceDead, "d", 30, 0), p.keep(broker.PlaceRetry, "r", 30, 10*time.Second)
	var holding, reading sync.WaitGroup
	killed := make(chan struct{})
	for _, r := range []role{roleRecords, waitRole(10 * time.Second), roleDead} {
		holding.Add(1)
		reading.Go(func() {
			_ = doomed.browse(t.Context(), r, true, func(s *scan) error {
				err := s.inChunks(t.Context(), func([]stored) error { return nil })
				holding.Done()
				<-killed
				return err
			})
		})
	}
	holding.Wait()
	cluster.Kill(2)
	close(killed)
	reading.Wait()

	expectAll(t, "the records", p.conversations(), []string{"a=1"})
	expectAll(t, "the retries", sorted(p.drain(broker.LaneReady, len(retries), nil)), sorted(retries))

	// Some dead letters stay with the node until it is back, and the rest must not pass for all.
	wantError(t, p.DeadLetters(t.Context(), func(broker.DeadLetter) error { return nil }), "through a node that died")
	cluster.Boot(t, 2)
	expectAll(t, "the dead letters", sorted(p.letters()), sorted(letters))
}

func TestNodeFaultOfALowConsumerTimeoutLosesNothing(t *testing.T) {
	t.Parallel()
	node := testbroker.StartRabbitCluster(t, 1)[0]
	node.Ctl(t, "eval", "application:set_env(rabbit, consumer_timeout, 6000).")
	o := start(t, node.NewQueue(t, testbroker.Classic)).own()
	ids := o.keep(broker.PlaceBlocked, "b", 30, 0)
	o.awaitBreak()
	wantError(t, o.held.Err(), o.name(roleBlocked))
	o.end()
	expectAll(t, "the listed", o.own().listed, sorted(ids))
}

// A member that waits for a snapshot after a partition delivers as little as these.
func TestNodeFaultOfAMemberThatFallsBehindStrandsNoneOfTheUsersMessages(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]string{
		"a follower": "ok = ra:stop_server(quorum_queues, {Q, node()}).",
		"a former leader": `ok = sys:suspend(Q), Members = ra_leaderboard:lookup_members(Q),
			ok = ra_leaderboard:record(Q, {Q, node()}, Members).`,
	} {
		t.Run(name, func(t *testing.T) { expectAMoveAfter(t, fault) })
	}
}

// expectAMoveAfter runs a fault on a consumer's node, in which Q is the user's queue.
func expectAMoveAfter(t *testing.T, fault string) {
	t.Helper()
	cluster := testbroker.StartRabbitCluster(t, 3)
	user := cluster[0].NewQueue(t, testbroker.Quorum)
	p, arrived := start(t, through(user, cluster[2].URL+","+cluster[1].URL)), make(arrivals, 16)
	source := p.Source(broker.LaneMain, arrived)
	defer source.Close()
	source.SetWindow(16)
	// The connection's own check comes in this silence, so only the next silence can bring another.
	time.Sleep(3 * maintainEvery)
	stopped := make(chan struct{})
	var trickle sync.WaitGroup
	trickle.Go(func() {
		for open := true; open; {
			user.Publish(t, testbroker.Message{ID: "early"})
			select {
			case _, open = <-stopped:
			case <-time.After(maintainEvery / 2):
			}
		}
	})
	arrived.next(t).Ack()
	cluster[2].Ctl(t, "eval", fmt.Sprintf("Q = '%%2F_%s', %s", user.Name, fault))
	close(stopped)
	trickle.Wait()
	user.Publish(t, testbroker.Message{ID: "late"})
	for d := arrived.next(t); d.Message().ID != "late"; d = arrived.next(t) {
		d.Ack()
	}
	expect(t, "the consumer's node", address(p.consuming.current().node), through(user, cluster[1].URL).Addr())
}

// A queue that is made during a partition is like this, until the node that was cut off is restarted.
func TestNodeFaultOfAMemberThatDoesNotRunStrandsNoMessage(t *testing.T) {
	t.Parallel()
	cluster := testbroker.StartRabbitCluster(t, 3)
	user := cluster[0].NewQueue(t, testbroker.Quorum)
	p := start(t, user)
	letters, first := p.keep(broker.PlaceDead, "d", 3, 0), p.keep(broker.PlaceFirst, "f", 3, 0)
	node := start(t, through(user, cluster[2].URL)).control.current().node
	must(t, p.checkMember(t.Context(), node, p.name(roleFirst)))
	cluster[2].Ctl(t, "eval", fmt.Sprintf("[ok = ra:stop_server(quorum_queues, {Q, node()}) || Q <- ['%%2F_%s', '%%2F_%s']].", p.name(roleDead), p.name(roleFirst)))

	err := connect(t, through(user, cluster[2].URL), config.Storage{}).DeadLetters(t.Context(), func(broker.DeadLetter) error { return nil })
	wantError(t, err, "restart the node")
	both := through(user, cluster[2].URL+","+cluster[1].URL)
	expectAll(t, "the dead letters", sorted(connect(t, both, config.Storage{}).letters()), sorted(letters))
	expectAll(t, "those first in line", sorted(start(t, both).drain(broker.LaneFirst, len(first), nil)), sorted(first))
}

func TestNodeFaultOfAQueueLimitThatTheManualAdvisesRefusesNothing(t *testing.T) {
	t.Parallel()
	node := testbroker.PrivateRabbit(t)
	user := node.NewQueue(t, testbroker.Classic)
	const guarded, vhost, sidecar, spare = 9, 7, 3, 10
	node.LimitQueues(t, 1+guarded+vhost+sidecar+spare)
	p := start(t, user)
	must(t, p.Records().Put(t.Context(), broker.Record{Key: broker.Key{Kind: broker.KindReplica, Item: "here"}}))
	for _, log := range []broker.AuditLog{broker.AuditActions, broker.AuditReads} {
		must(t, p.Append(t.Context(), log, [][]byte{[]byte("entry")}))
	}
	p.Reserve([]time.Duration{time.Second, time.Minute, time.Hour}, false)
	testbroker.Eventually(t, "the reserve", func() bool {
		p.reserve.tried.clear()
		p.keep(broker.PlaceDead, "failed", 1, 0)
		return p.reserve.roles.Load() == nil
	})
	p.awaitDepth(p.shared.name(auditRole(broker.AuditQueues)), 0)
}

func TestNodeFaultOfAQueueLimitLeavesTheCommandsRoom(t *testing.T) {
	t.Parallel()
	node := testbroker.PrivateRabbit(t)
	p := start(t, node.NewQueue(t, testbroker.Classic))
	p.Reserve([]time.Duration{time.Second, time.Minute, time.Hour}, false)
	// There is room for the dead letters, their net, the headroom, and one queue of the reserve.
	node.LimitQueues(t, len(node.QueuesUnder(t, ""))+2+headroom+1)
	var letters []string
	testbroker.Eventually(t, "the reserve to be refused", func() bool {
		p.reserve.tried.clear()
		letters = append(letters, p.keep(broker.PlaceDead, fmt.Sprint(len(letters)), 1, 0)...)
		return p.reserve.roles.Load() == nil
	})
	made, err := p.has(t.Context(), waitRole(time.Hour))
	must(t, err)
	expect(t, "the whole reserve was made", made, false)
	testbroker.Await(t, func() error { return p.Append(t.Context(), broker.AuditLogs[0], [][]byte{[]byte("entry")}) })
	expectAll(t, "the dead letters", p.command().letters(), letters)
}
