package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/wait"
)

// queue implements [broker.Queue]. There is one for each name.
type queue struct {
	*store
	kind      atomic.Pointer[kind] // nil until it has been asked
	guarded   atomic.Bool          // this process guards the queue
	keepAlive atomic.Bool
	traits    atomic.Pointer[traits] // nil until the queue has been checked
	tenure    atomic.Pointer[tenure] // the latest
	migration migration
	reserve   reserve
	flows     sync.Map // of *flow, by the name of the queue that is consumed from
	// listedInFormat1 is set once the records of format 1 have named the queue. That release may use it, whatever its flags say.
	listedInFormat1 atomic.Bool
	// listedUnused is when a listing of all records last found the queue flagged as unused. The survey that follows need not ask again.
	listedUnused stopwatch
	// leaseDeleted is when the lease's queue was last seen to have been deleted.
	leaseDeleted stopwatch
	// existence ends when the user's queue is found missing, and is then replaced.
	existence atomic.Pointer[term]
	// enforced is the last consumer_timeout that was shorter than it was said to be.
	enforced atomic.Pointer[enforced]
}

func newQueue(v *vhost, name string) *queue {
	q := &queue{store: newStore(v, name), migration: migration{wake: wait.NewSignal()}}
	q.existence.Store(new(newTerm(context.Background())))
	return q
}

// onDeletion calls then when the user's queue is next found missing.
func (q *queue) onDeletion(then func()) (stop func()) {
	stopAfter := context.AfterFunc(q.existence.Load().life, then)
	return func() { stopAfter() }
}

// forgetTraits has the next check ask again, as a new queue of the same name may be of another kind.
func (q *queue) forgetTraits() {
	q.traits.Store(nil)
	q.kind.Store(nil)
}

// checkUsersQueue returns nil if the user's queue is there, and can be guarded. One that a pause would delete, or that
// keeps what is acked, cannot.
func (q *queue) checkUsersQueue(ctx context.Context) error {
	_, err := q.inspect(ctx, q.owner)
	if refusedWith(err, amqp.ResourceLocked) {
		return temporary(q.owner, "it is exclusive to one connection")
	}
	if errors.Is(err, broker.ErrNoQueue) {
		q.forgetTraits()
		q.existence.Swap(new(newTerm(context.Background()))).breakBy(err)
	}
	if err != nil || q.traits.Load() != nil {
		return err
	}
	if k, err := q.askKind(ctx); err != nil {
		return err
	} else if k == streamKind {
		return unguardable(q.owner, "it is a stream")
	}
	found, err := q.askArguments(ctx)
	if err == nil {
		q.traits.Store(&found)
	}
	return err
}

// Prepare checks the user's queue and starts its maintenance. It creates no queue, so a queue whose messages never fail
// costs the broker none.
func (q *queue) Prepare(ctx context.Context) error {
	if err := q.checkUsersQueue(ctx); err != nil {
		return err
	}
	err := q.setUp(ctx)
	if err != nil {
		// Until it is guarded, antidote is why the queue has no consumer.
		_ = q.renewUsersQueue(ctx)
	}
	return err
}

func (q *queue) setUp(ctx context.Context) error {
	// Subscribers can bind before the first event.
	if err := q.control.do(ctx, q.names.events().declare, q.newsExchange().declare, q.names.replies().declare); err != nil {
		return err
	}
	q.SetClock(ctx)
	if err := q.follow(ctx); err != nil {
		return err
	}
	if err := q.adoptLanes(ctx); err != nil {
		return err
	}
	if !q.guarded.Swap(true) {
		q.startMaintenance()
	}
	return nil
}

// received is called with each message of the user's queue, before anything reads it.
func (q *queue) received(c *content.Content) {
	if q.migration.open.Load() && c.Exchange() == "" {
		c.Unseal(q.owner)
	}
}

// held counts what a role has, in its queue and in the net, without the retries that are not due.
func (q *queue) held(ctx context.Context, r role) (int, error) {
	found, err := q.depth(ctx, r)
	if err != nil {
		return 0, err
	}
	return q.withFallen(ctx, r, found.Messages)
}

// withFallen adds what a role has in the net to the count of its queue.
func (q *queue) withFallen(ctx context.Context, r role, inQueue int) (int, error) {
	err := q.net.refreshIfChanged(ctx)
	fallen, _ := q.net.held(r)
	// What has fallen is safe even if this node cannot read it, and must not hold the queue up. The sources warn of it.
	return inQueue + fallen, ignore(err, errNoReplica)
}

func (q *queue) FirstInLine(ctx context.Context) (int, error) { return q.held(ctx, roleFirst) }

func (q *queue) Ready(ctx context.Context) (int, error) { return q.held(ctx, roleReady) }

func (q *queue) Suspects(ctx context.Context) (ready, held int, err error) {
	ready, err = q.held(ctx, roleSuspects)
	return ready, 0, err
}

func (q *queue) Store(ctx context.Context, copies []broker.Copy) []error {
	if slices.ContainsFunc(copies, isBlocked) {
		return q.storeWithBlocked(ctx, copies)
	}
	return q.storeAll(ctx, copies)
}

func (q *queue) storeAll(ctx context.Context, copies []broker.Copy) []error {
	batch := mapped(copies, func(c broker.Copy) outgoing { return q.outgoing(c, c.Delay) })
	q.makeReserve(ctx, batch)
	if slices.ContainsFunc(copies, func(c broker.Copy) bool { return c.Place == broker.PlaceFirst }) {
		if err := q.ensure(ctx, roleFirst); err == nil {
			defer q.lockLine()()
		}
	}
	errs := q.enqueue(ctx, batch...)
	if slices.Contains(errs, nil) && slices.ContainsFunc(copies, polledFor) {
		q.announceStored(ctx)
	}
	return errs
}

// outgoing returns the message that stores a copy. For a retry, left is the rest of its delay, which includes the time
// that making its queues takes.
func (q *queue) outgoing(c broker.Copy, left time.Duration) outgoing {
	to, due := placeRoles[c.Place], clock.Now().Add(left)
	if c.Place == broker.PlaceRetry {
		to = waitRole(c.Delay)
	}
	return outgoing{to: to, pack: func(frameMax int) (amqp.Publishing, error) {
		p, err := content.Pack(q.owner, c, frameMax)
		if err != nil || c.Place != broker.PlaceRetry {
			return p, err
		}
		if ms := clock.Until(due).Milliseconds() + 1; ms < c.Delay.Milliseconds() {
			p.Expiration = strconv.FormatInt(max(ms, 0), 10)
		}
		return withDueTime(p, due), nil
	}}
}

// lockLine keeps copies from being written to the line while its consumer is cancelled, as the broker would mark them
// redelivered. A mark does less harm than a hang, so it goes on without the lock after a second.
func (q *queue) lockLine() (done func()) {
	return tryLock(context.Background(), time.Second, q.locks.take, q.name(roleFirst))
}

// Counts counts the places in the order in which messages pass them, so that a message which moves on meanwhile is not
// missed.
func (q *queue) Counts(ctx context.Context) (broker.Counts, error) {
	return q.countsBy(ctx, q.readRecords)
}

func (q *queue) countsBy(ctx context.Context, read recordReader) (broker.Counts, error) {
	counts, err := q.countFormat1(ctx)
	if err != nil {
		return counts, err
	}
	roles, err := q.rolesBy(ctx, read)
	for _, r := range roles {
		var found amqp.Queue
		switch _, waits := r.delay(); {
		case err != nil, r == roleRecords, r == roleLease:
		case r == roleNet:
			err = q.net.refreshIfChanged(ctx)
		case r == roleBlocked:
			counts.Blocked, err = q.Blocked(ctx)
		case r == roleDead:
			counts.Dead, err = q.countScanned(ctx, r, countKey)
		case waits:
			found.Messages, err = q.countScanned(ctx, r, delayCountKey(q.name(r)))
			counts.Retrying += found.Messages
		default:
			found, err = q.depth(ctx, r)
			counts.Waiting += found.Messages
		}
	}
	if err != nil {
		return counts, err
	}
	for r, total := range map[role]*int{roleReady: &counts.Waiting, roleFirst: &counts.Waiting, roleSuspects: &counts.Waiting, roleDead: &counts.Dead} {
		due, early := q.net.held(r)
		*total += due
		counts.Retrying += early
	}
	main, err := q.countUsers(ctx)
	counts.Waiting += main.Messages
	return counts, err
}

// countUsers returns the counts of the user's queue. Only a quorum queue gives false zeros.
func (q *queue) countUsers(ctx context.Context) (amqp.Queue, error) {
	found, err := q.inspect(ctx, q.owner)
	if err != nil || found.Messages+found.Consumers > 0 {
		return found, err
	}
	if k, err := q.askKind(ctx); refusedWith(err, amqp.AccessRefused) || err == nil && k != quorumKind {
		return found, nil
	} else if err != nil {
		return found, err
	}
	// Without an idle consumer the zero must do, as a get would spend the delivery limit of a user's message.
	found, err = q.confirmedCount(ctx, q.owner)
	return found, ignore(err, errNoAMQP10)
}
