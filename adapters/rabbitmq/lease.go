package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// The owner and those who wait publish a token this often, as a policy may drop any.
	ownerTokenEvery, standbyTokenEvery = 3 * time.Second, 10 * time.Second
	// leaseCheck is how often the owner looks whether a token has come. It gives up within three looks of the last.
	leaseCheck = 4 * time.Second
	// requeueAfter is about how long a contender trusts that it is still in line, as the broker can drop a consumer with no cancel.
	requeueAfter = time.Minute
	// tokenPrefetch leaves room for a new token while the acks of older ones are on their way.
	tokenPrefetch = 8
)

var errLeaseSilent = errors.New("no token has come; the queue is slow, or this node is cut off from the others")

// lease is a consumer of a quorum queue that has a single active consumer. Whoever is handed a token
// is the owner. It keeps the newest unacked, so the broker hands that to the next in line when the
// owner's channel closes or its node goes down.
type lease struct {
	*channel
	tokens <-chan amqp.Delivery
	token  uint64        // the tag of the one that it holds, or zero
	kept   chan struct{} // is closed when it settles no more tokens
}

// free lets the next owner in, once the term has ended.
func (l *lease) free() error {
	<-l.kept
	return l.Close()
}

// winLease waits for the lease, and keeps it for a term. The caller frees it.
func (q *queue) winLease(ctx context.Context, t term) (won *lease, err error) {
	ctx, cancel := t.within(ctx)
	defer cancel()
	if err := q.makeLease(ctx); err != nil {
		return nil, err
	}
	q.leases.Add(1)
	context.AfterFunc(t.life, func() { q.leases.Add(-1) })
	var owns atomic.Bool
	wake := wait.NewSignal()
	q.every(t.life, wake, func(ctx context.Context) time.Duration {
		if err := q.enqueue(ctx, packed(roleLease, amqp.Publishing{}))[0]; err != nil || owns.Load() {
			return ownerTokenEvery
		}
		return standbyTokenEvery
	})
	for won == nil {
		if won, err = q.contend(ctx); err != nil {
			if errors.Is(err, errCancelled) {
				q.leaseDeleted.reset()
			}
			return nil, wrap(err, "queue %q", q.name(roleLease))
		}
	}
	owns.Store(true)
	wake.Wake()
	q.workers.Go(func() { t.breakBy(wrap(won.keep(t.life), "keeping the lease in queue %q", q.name(roleLease))) })
	return won, nil
}

// makeLease publishes nothing if the queue is there, so a broker that blocks publishers still lets the next owner in.
func (q *queue) makeLease(ctx context.Context) error {
	found, err := q.stateOf(ctx, roleLease)
	if err != nil || found == present {
		return err
	}
	if found == lost {
		q.leaseDeleted.reset()
		q.invalidate()
	}
	return q.ensure(ctx, roleLease)
}

// contend waits in line for a while, and returns nil if its turn has not come.
func (q *queue) contend(ctx context.Context) (_ *lease, err error) {
	l := &lease{kept: make(chan struct{})}
	ch, err := q.consuming.open(ctx, func(ch *channel) (err error) {
		if err = ch.Qos(tokenPrefetch, 0, false); err == nil {
			l.tokens, err = ch.Consume(q.name(roleLease), "", false, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	select {
	case d, open := <-l.tokens:
		if open {
			l.channel, l.token = ch, d.DeliveryTag
			return l, nil
		}
		err = ch.whyCancelled()
	case <-time.After(requeueAfter/2 + rand.N(requeueAfter)):
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	_ = q.consuming.run(ctx, ch.Close)
	return nil, err
}

// keep returns when the lease may be another's. A node that is cut off from the rest tells its consumers nothing, so
// tokens must go on coming. While the broker blocks publishers, the owner gives its token back and must be handed it again.
func (l *lease) keep(ctx context.Context) error {
	defer close(l.kept)
	checks := time.NewTicker(leaseCheck)
	defer checks.Stop()
	for heard := true; ; {
		// A settlement fails only with the channel, which then ends the tokens.
		select {
		case d, open := <-l.tokens:
			if !open {
				return l.whyCancelled()
			}
			if l.token != 0 {
				_ = l.Ack(l.token, false)
			}
			l.token, heard = d.DeliveryTag, true
		case <-checks.C:
			switch {
			case heard:
				heard = false
			case l.token != 0:
				_ = l.Nack(l.token, false, true)
				l.token = 0
			default:
				return errLeaseSilent
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// unowned returns [broker.ErrInUse] if a process owns the queue.
func (q *queue) unowned(ctx context.Context) error {
	if made, err := q.has(ctx, roleLease); !made {
		return err
	}
	inspect := func(ctx context.Context) (amqp.Queue, error) { return q.inspect(ctx, q.name(roleLease)) }
	found, err := countOnceFew(ctx, inspect, 0, idleConsumerLife)
	if err != nil || found.Consumers == 0 {
		return ignoreMissing(err)
	}
	return fmt.Errorf("queue %q is %w (a process owns %q)", q.name(roleLease), broker.ErrInUse, q.owner)
}
