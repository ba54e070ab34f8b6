package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
)

// A quorum queue that is made while a node is cut off lists a member on that node, which runs only once the node has
// been restarted. The leader leaves it to that member to deliver to the node's consumers, so they are handed messages
// that never arrive. A [reserve] makes that rare for antidote's queues, but a first failure may fall in a partition.
//
// The answer to a drain takes the same way as a delivery. So on RabbitMQ 4 an idle consumer can find such a node.

const (
	// memberWait is how long a member has to answer each of two drains.
	memberWait = 3 * time.Second
	// leaveNodeEvery keeps a process from going round and round if every node lacks some member.
	leaveNodeEvery = time.Minute
)

var errNoMember = errors.New("its member on this node does not run, as happens to a queue that is made during a partition; restart the node")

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
	ctx, cancel := context.WithTimeout(ctx, idleConsumerWait)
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
		receiver, err := session.NewReceiver(ctx, "/queues/"+url.PathEscape(name), &amqp10.ReceiverOptions{Credit: -1})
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

// checkMembers returns a task that checks each queue which the process consumes from, once for each connection.
func (q *queue) checkMembers() func(context.Context) (time.Duration, error) {
	checked := map[role]*amqp.Connection{}
	return func(ctx context.Context) (time.Duration, error) {
		s := q.consuming.current()
		for _, r := range []role{roleReady, roleFirst, roleSuspects, roleBlocked, roleLease} {
			if s.conn == nil || s.conn.IsClosed() || checked[r] == s.conn {
				continue
			}
			if made, _ := q.has(ctx, r); !made {
				continue
			}
			switch err := q.checkMember(ctx, s.node, q.name(r)); {
			case err == nil, errors.Is(err, errNoAMQP10) && q.Ping(ctx) == nil:
				checked[r] = s.conn
			case errors.Is(err, errNoMember) && !q.leaveNode(s.node, err):
				return 0, err
			}
		}
		return maintainEvery, nil
	}
}
