package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

// The leader of a quorum queue leaves it to the member on a consumer's node to deliver. If that member does not follow
// the log, the consumer is handed messages that never arrive, and keeps them until its channel closes. A partition causes
// that in two ways. A queue that is made during one has no member on the node that was cut off, until that is restarted.
// And the member of a busy queue can wait two minutes for a snapshot, which then passes over its deliveries.
//
// The answer to a drain takes the same way as a delivery. So on RabbitMQ 4 an idle consumer can find such a node.

const (
	// memberWait is how long a member has to answer each of two drains.
	memberWait = 3 * time.Second
	// memberCheckWait bounds a whole check.
	memberCheckWait = 3 * memberWait
	// leaveNodeEvery keeps a process from going round and round if every node lacks some member.
	leaveNodeEvery = time.Minute
	// A check takes a connection of its own. So a silence brings one at once only after busyAfter
	// deliveries. The silences that follow fewer share one in each quietCheckEvery.
	busyAfter       = 64
	quietCheckEvery = 15 * time.Second
	// memberChecksAtOnce spreads those of many queues after a reconnection.
	memberChecksAtOnce = 4
)

var errNoMember = errors.New("its member on this node does not run or is far behind, as can happen after a partition; if this lasts, restart the node")

// current returns the link's latest session, which may have ended.
func (l *link) current() session {
	l.dialing.Lock()
	defer l.dialing.Unlock()
	return l.session
}

// checkMember returns errNoMember if a queue works, and yet delivers nothing through a node. Any other error says nothing.
func (v *vhost) checkMember(ctx context.Context, node amqp.URI, name string) error {
	if on3, err := v.on3(ctx); on3 || err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, memberCheckWait)
	defer cancel()
	only := &dialer{config: v.control.dialer.config, nodes: []amqp.URI{node}}
	conn, _, err := only.login10(ctx, v.names.prefix+" probe")
	if err != nil {
		return fmt.Errorf("%w: %w", errNoAMQP10, err)
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	// One answer may be lost to an election.
	for range 2 {
		// Attaching and detaching go through the leader, and so show that there is one.
		receiver, err := attachIdle(ctx, session, name, "")
		if err != nil {
			return err
		}
		draining, stop := context.WithTimeout(ctx, memberWait)
		unanswered := receiver.DrainCredit(draining, nil)
		stop()
		if err := receiver.Close(ctx); err != nil || unanswered == nil {
			return err
		}
	}
	return fmt.Errorf("queue %q at %s: %w", name, address(node), errNoMember)
}

// checkNode is checkMember, and also returns errNoMember if a queue answers through another node but not through this one.
// A node that led the queue before a partition sends its clients to its own member, however far behind that is.
func (v *vhost) checkNode(ctx context.Context, node amqp.URI, name string) error {
	err := v.checkMember(ctx, node, name)
	answers := func(other amqp.URI) bool {
		return address(other) != address(node) && v.checkMember(ctx, other, name) == nil
	}
	if !errors.Is(err, context.DeadlineExceeded) || !slices.ContainsFunc(v.consuming.dialer.nodes, answers) {
		return err
	}
	// The queue may have been electing a leader the first time.
	if err = v.checkMember(ctx, node, name); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("queue %q at %s: %w", name, address(node), errNoMember)
	}
	return err
}

// leaveNode hangs up on a node, so that the links connect to the next. It reports whether it has.
func (v *vhost) leaveNode(node amqp.URI, why error) (left bool) {
	d := v.control.dialer
	if len(d.nodes) == 1 || v.leftNode.since() < leaveNodeEvery {
		return false
	}
	v.leftNode.reset()
	v.log.Warn("moving to another node", zap.Error(why))
	isNode := func(other amqp.URI) bool { return address(other) == address(node) }
	d.next.Store(int64((slices.IndexFunc(d.nodes, isNode) + 1) % len(d.nodes)))
	for _, l := range []*link{v.consuming, v.control} {
		if s := l.current(); s.conn != nil && isNode(s.node) {
			s.hangUp()
		}
	}
	return true
}

// flow is what a queue's consumers in this process have been handed, which says when to check its member.
type flow struct {
	received atomic.Uint64
	doubted  atomic.Bool // a check is due, as when the watchdog has found a consumer that gets nothing

	// Only [queue.checkMembers] uses these.
	atLastLook, atLastCheck uint64
	checkedOn               *amqp.Connection
	askedAt                 time.Time // when the first check began that has had no answer
}

// wantsCheck reports whether a queue has been silent since the last look, and has a new
// connection, a doubt, or deliveries since the last check. It goes on wanting one until it has had it.
func (f *flow) wantsCheck(conn *amqp.Connection, quietChecks *rate.Limiter) bool {
	before := f.atLastLook
	if f.atLastLook = f.received.Load(); f.atLastLook != before {
		return false
	}
	since := f.atLastLook - f.atLastCheck
	if f.doubted.Load() || f.checkedOn != conn || since >= busyAfter || since > 0 && quietChecks.Allow() {
		f.doubted.Store(true)
	}
	return f.doubted.Load()
}

func (f *flow) checking() {
	if f.askedAt.IsZero() {
		f.askedAt = time.Now()
	}
}

// checked returns how long the answer took, over all tries.
func (f *flow) checked(conn *amqp.Connection) (took time.Duration) {
	took = time.Since(f.askedAt)
	f.checkedOn, f.atLastCheck, f.askedAt = conn, f.atLastLook, time.Time{}
	f.doubted.Store(false)
	return took
}

// flowOf returns the flow of the user's queue, or of one of antidote's.
func (q *queue) flowOf(name string) *flow {
	f, _ := q.flows.LoadOrStore(name, new(flow))
	return f.(*flow)
}

// consumed lists the quorum queues that a guard consumes from.
func (q *queue) consumed(ctx context.Context) (names []string) {
	if k := q.kind.Load(); k != nil && *k == quorumKind {
		names = append(names, q.owner)
	}
	for _, r := range []role{roleReady, roleFirst, roleSuspects, roleBlocked, roleLease} {
		if made, _ := q.has(ctx, r); made {
			names = append(names, q.name(r))
		}
	}
	return names
}

// checkMembers leaves the consumers' node if one of their queues delivers nothing through it.
func (q *queue) checkMembers(ctx context.Context) (time.Duration, error) {
	consumed := q.consumed(ctx)
	for _, name := range consumed {
		s, f := q.consuming.current(), q.flowOf(name)
		if s.conn == nil || s.conn.IsClosed() || !f.wantsCheck(s.conn, q.quietChecks) {
			continue
		}
		if err := q.memberChecks.Acquire(ctx, 1); err != nil {
			return 0, err
		}
		f.checking()
		err := q.checkNode(ctx, s.node, name)
		q.memberChecks.Release(1)
		switch {
		case err == nil:
			// A partition parts the node from all these queues.
			took := f.checked(s.conn)
			for _, each := range consumed {
				q.watchdog.Answered(each, took)
			}
		case errors.Is(err, errNoAMQP10) && q.lacksAMQP10(ctx):
			f.checked(s.conn)
		case errors.Is(err, errNoMember) && !s.conn.IsClosed() && !q.leaveNode(s.node, err):
			return 0, err
		}
	}
	return maintainEvery, nil
}
