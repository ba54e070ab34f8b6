package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// An idle consumer, which the manual calls a probe, has no credit. It goes through a quorum queue's Raft log and is
// handed no message, so it shows that the queue answers, and keeps it from expiring, without marking, counting or
// reordering anything. RabbitMQ 3 has such consumers in AMQP 0-9-1, and RabbitMQ 4 only in AMQP 1.0, on the same port.

const (
	// idleConsumerWait is how long a queue has to accept an idle consumer.
	idleConsumerWait = 30 * time.Second
	// slowCount is how long the broker waits for a quorum queue's counts, before it answers with zeros.
	slowCount = 250 * time.Millisecond
	// amqp10Redial is how long a refusal of AMQP 1.0 is remembered.
	amqp10Redial = 30 * time.Second
)

var errNoAMQP10 = errors.New("cannot connect by AMQP 1.0")

// idleLink holds the AMQP 1.0 connection, which is made for the first idle consumer.
type idleLink struct {
	mu       sync.Mutex
	conn     *conn10
	token    token // that conn logged in with
	failure  error
	failedAt time.Time
}

// count returns the true counts of one of antidote's quorum queues, or [broker.ErrNoQueue].
func (v *vhost) count(ctx context.Context, name string) (amqp.Queue, error) {
	found, err := v.confirmedCount(ctx, name)
	if !errors.Is(err, errNoAMQP10) {
		return found, err
	}
	return v.countByGet(ctx, name)
}

// countByGet is confirmedCount without an idle consumer. A get goes through the log too, but marks a message if there is one.
func (v *vhost) countByGet(ctx context.Context, name string) (amqp.Queue, error) {
	ctx, cancel := context.WithTimeout(ctx, idleConsumerWait)
	defer cancel()
	found, err := ask(ctx, v.control, func(ch *channel) (amqp.Queue, error) {
		d, got, err := ch.Get(name, false)
		if !got {
			return amqp.Queue{}, err
		}
		return amqp.Queue{Messages: int(d.MessageCount) + 1}, ch.Nack(d.DeliveryTag, false, true)
	})
	if refusedWith(err, amqp.ResourceLocked) {
		// A queue with a single active consumer refuses the get, but from its log.
		return v.promptCount(ctx, name)
	}
	return found, err
}

// confirmedCount counts a quorum queue. If that shows no messages and no consumers, as a queue that is slow or has no
// leader also does, it counts again with an idle consumer attached, which a true answer must include.
func (v *vhost) confirmedCount(ctx context.Context, name string) (amqp.Queue, error) {
	found, err := v.inspect(ctx, name)
	if err != nil || found.Messages+found.Consumers > 0 {
		return found, err
	}
	err = v.withIdleConsumer(ctx, name, func(ctx context.Context) (err error) {
		for ; ; wait.Sleep(ctx, returnPoll) {
			if found, err = v.inspect(ctx, name); err != nil || found.Consumers > 0 {
				found.Consumers = max(found.Consumers-1, 0)
				return err
			}
		}
	})
	if err != nil || found.Consumers > 0 {
		return found, err
	}
	// A queue with a single active consumer counts only that one. It may have been another, which holds messages.
	again, err := v.promptCount(ctx, name)
	if again.Messages+again.Consumers > 0 {
		found = again
	}
	return found, err
}

// promptCount counts a quorum queue that has just been seen to have a leader. Its zeros are then true, unless the broker
// took as long over them as it waits for an answer.
func (v *vhost) promptCount(ctx context.Context, name string) (amqp.Queue, error) {
	ctx, cancel := context.WithTimeout(ctx, idleConsumerWait)
	defer cancel()
	for {
		asked := time.Now()
		found, err := v.inspect(ctx, name)
		took := time.Since(asked)
		if err != nil || found.Messages+found.Consumers > 0 || took < slowCount {
			return found, err
		}
		// The time may have gone on the way to a distant broker.
		asked = time.Now()
		if err := v.control.do(ctx, func(ch *channel) error { return ch.Qos(0, 0, false) }); err != nil {
			return found, err
		}
		if took-time.Since(asked) < slowCount/2 {
			return found, nil
		}
	}
}

// withIdleConsumer calls during while an idle consumer is attached to a quorum queue.
func (v *vhost) withIdleConsumer(ctx context.Context, name string, during func(context.Context) error) error {
	return v.attachOrExplain(ctx, name, func(ctx context.Context, on3 bool) error {
		if on3 {
			return v.withIdleConsumerOn3(ctx, name, during)
		}
		return v.withIdleConsumerOn4(ctx, name, during)
	})
}

// attachOrExplain calls attach, which starts an idle consumer, and tells a queue that is missing from one that does not answer.
func (v *vhost) attachOrExplain(ctx context.Context, name string, attach func(ctx context.Context, on3 bool) error) error {
	ctx, cancel := context.WithTimeout(ctx, idleConsumerWait)
	defer cancel()
	defer context.AfterFunc(v.ctx, cancel)()
	on3, err := v.on3(ctx)
	if err != nil {
		return err
	}
	// The first try fails if the queue is deleted and made again meanwhile, as a migration does.
	for range 2 {
		if err = attach(ctx, on3); ignore(err, errNoAMQP10) == nil {
			return err
		}
		if there, lookErr := v.hasQueue(ctx, name); lookErr != nil {
			break
		} else if !there {
			return fmt.Errorf("queue %q: %w", name, broker.ErrNoQueue)
		}
	}
	return fmt.Errorf("queue %q does not answer; it may be slow, or most of its nodes down: %w", name, err)
}

func (v *vhost) withIdleConsumerOn3(ctx context.Context, name string, during func(context.Context) error) error {
	return v.control.do(ctx, func(ch *channel) error {
		const tag = "probe"
		_, err := ch.Consume(name, tag, false, false, false, false, amqp.Table{"x-credit": amqp.Table{"credit": int64(0), "drain": false}})
		if err == nil {
			// The broker confirms a consume before the queue has it, but answers the next call only after.
			err = ch.Qos(0, 0, false)
		}
		if err != nil {
			return err
		}
		return errors.Join(during(ctx), ch.Cancel(tag, false), ch.Qos(0, 0, false))
	})
}

func (v *vhost) withIdleConsumerOn4(ctx context.Context, name string, during func(context.Context) error) error {
	conn, err := v.amqp10Connection(ctx)
	if err != nil {
		return err
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	defer v.endSession(session)
	receiver, err := attachIdle(ctx, session, name, "")
	if err != nil {
		return err
	}
	return errors.Join(during(ctx), receiver.Close(ctx))
}

// attachIdle starts an idle consumer by AMQP 1.0. The client names its link if that is "".
func attachIdle(ctx context.Context, session *amqp10.Session, queue, link string) (*amqp10.Receiver, error) {
	return session.NewReceiver(ctx, "/queues/"+url.PathEscape(queue), &amqp10.ReceiverOptions{Name: link, Credit: -1})
}

// endSession takes no caller's context, as a session must end even if that has, or its consumer would stay.
func (v *vhost) endSession(session *amqp10.Session) {
	ctx, cancel := context.WithTimeout(v.ctx, closeTimeout)
	defer cancel()
	_ = session.Close(ctx)
}

func (v *vhost) amqp10Connection(ctx context.Context) (*conn10, error) {
	p := &v.idleLink
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		select {
		case <-p.conn.Done():
			p.conn = nil
		default:
			if !v.outdates(p.token) {
				return p.conn, nil
			}
			// The client cannot renew a token, so new idle consumers get a new connection, and those that are attached can finish.
			old := p.conn
			p.conn = nil
			v.workers.Go(func() {
				wait.Either(v.ctx, old.Done(), time.After(idleConsumerWait))
				_ = old.Close()
			})
		}
	}
	if time.Since(p.failedAt) < amqp10Redial {
		return nil, p.failure
	}
	conn, held, err := v.control.dialer.login10(v.ctx, v.names.prefix+" probe")
	if p.conn, p.token = conn, held; err == nil {
		return conn, nil
	}
	// A broker that has just gone away is not one that lacks the protocol.
	if _, away := v.hasExchange(ctx, v.names.events()); away != nil {
		return nil, away
	}
	if p.failure == nil {
		v.log.Warn("cannot connect by AMQP 1.0, so quorum queues are not kept from an expires policy", zap.Error(err))
	}
	p.failure, p.failedAt = fmt.Errorf("%w: %w", errNoAMQP10, err), time.Now()
	return nil, p.failure
}

// lacksAMQP10 reports whether the broker is reached, but not by that protocol.
func (v *vhost) lacksAMQP10(ctx context.Context) bool {
	_, err := v.amqp10Connection(ctx)
	return errors.Is(err, errNoAMQP10)
}

// close is called once the vhost's context has ended, so no dial follows it.
func (p *idleLink) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		_ = p.conn.Close()
	}
}
