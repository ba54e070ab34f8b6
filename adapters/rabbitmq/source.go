package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

var errCancelled = errors.New("the broker cancelled the consumer: the queue was deleted, its node is down, or consumer_timeout has passed")

// source implements [broker.Source], on a channel of its own. A prefetch holds
// for the life of a consumer, so a new window means a new consumer; what the
// old one was handed can still be settled.
type source struct {
	queue  *queue
	lane   broker.Lane
	from   string
	sink   broker.Sink
	window atomic.Int64
	resize wait.Signal

	wanted wait.Signal // wakes the refill

	entitled context.Context // once it has ended, no delivery can be settled
	life     context.Context // ends with stop
	stop     context.CancelFunc
	stopped  chan struct{}
	active   chan struct{} // holds a token while the source has a consumer, or is deciding whether to
	channel  atomic.Pointer[sourceChannel]
	braking  braking
}

// sourceChannel is a source's channel, with the acks of all its consumers.
type sourceChannel struct {
	*channel
	link *link
	acks acks
	// calling is held over calls that the broker answers, as the client would mix their
	// answers up, and for as long as a consumer withholds settlements.
	calling sync.Mutex
}

// openSourceChannel opens one on the connection that consumes.
func (v *vhost) openSourceChannel(ctx context.Context) (*sourceChannel, error) {
	opened, err := v.consuming.open(ctx, nil)
	if err != nil {
		return nil, err
	}
	return &sourceChannel{channel: opened, link: v.consuming, acks: acks{channel: opened}}, nil
}

// Flush sends the pending acks and then a request, whose answer shows that the broker has read them. A broker that loses
// a connection drops what the channel had yet to read.
func (ch *sourceChannel) Flush(ctx context.Context) {
	_ = ch.link.run(ctx, func() error {
		ch.calling.Lock()
		defer ch.calling.Unlock()
		_ = ch.acks.flush()
		return ch.Cancel("", false)
	})
}

// close sends the pending acks and closes the channel. It waits for the broker's answer, so every ack has been read.
func (ch *sourceChannel) close() error {
	ch.calling.Lock()
	defer ch.calling.Unlock()
	_ = ch.acks.flush()
	// A frame that followed the close would end the connection.
	ch.acks.sending.Lock()
	defer ch.acks.sending.Unlock()
	return ch.Close()
}

// closeAfterAcks closes channels that read one quorum queue. A channel with a few dozen commands pending keeps further
// acks to itself, and drops them at its close. An idle consumer goes through the queue's log behind those commands.
func (v *vhost) closeAfterAcks(queue string, channels ...*sourceChannel) {
	ctx, cancel := context.WithTimeout(v.ctx, closeTimeout)
	defer cancel()
	open := false
	for _, ch := range channels {
		ch.Flush(ctx)
		open = open || !ch.IsClosed()
	}
	if open {
		_ = v.touch(ctx, queue) // At worst some messages come again.
	}
	for _, ch := range channels {
		_ = ch.close()
	}
}

var laneRoles = map[broker.Lane]role{broker.LaneFirst: roleFirst, broker.LaneReady: roleReady, broker.LaneSuspects: roleSuspects}

func (q *queue) newSource(life context.Context, lane broker.Lane, sink broker.Sink) *source {
	s := &source{
		queue: q, lane: lane, from: q.owner, sink: sink, entitled: context.Background(),
		resize: wait.NewSignal(), wanted: wait.NewSignal(), stopped: make(chan struct{}), active: make(chan struct{}, 1),
	}
	s.life, s.stop = context.WithCancel(life)
	return s
}

func (q *queue) Source(lane broker.Lane, sink broker.Sink) broker.Source {
	s := q.newSource(q.life, lane, sink)
	if r, ours := laneRoles[lane]; ours {
		s.from = q.name(r)
		s.startRefill(r)
	}
	q.workers.Go(func() {
		defer close(s.stopped)
		failed := false
		wait.Retry(s.life, func() error {
			if err := s.awaitQueue(s.life, failed); err != nil {
				return err
			}
			return s.read(s.life)
		}, func(err error) {
			failed = true
			sink.Trouble(err)
		})
	})
	return s
}

// awaitQueue returns when there is a queue to read. After a failure it first makes again what may have been deleted.
func (s *source) awaitQueue(ctx context.Context, failed bool) error {
	q := s.queue
	r, ours := laneRoles[s.lane]
	if !ours {
		if failed {
			return q.Prepare(ctx)
		}
		return nil
	}
	for ctx.Err() == nil {
		changed := q.changed()
		switch made, err := q.has(ctx, r); {
		case err != nil:
			return err
		case made && failed:
			return q.recreateIfLost(ctx, r)
		case made:
			return nil
		}
		s.sink.Trouble(nil)
		wait.Either(ctx, time.After(maintainEvery), changed)
	}
	return context.Cause(ctx)
}

func (s *source) SetWindow(n int) {
	s.window.Store(int64(min(n, math.MaxUint16)))
	s.changeBraking(func(*braking) {})
	s.resize.Wake()
	s.queue.stirred.reset()
	s.wanted.Wake()
}

func (s *source) credit() int { return int(s.window.Load()) }

func (s *source) AwaitPause(ctx context.Context) {
	select {
	case s.active <- struct{}{}:
		<-s.active
	case <-ctx.Done():
	}
}

func (s *source) Stop(ctx context.Context) {
	s.stop()
	s.Brake(false)
	wait.For(ctx, s.stopped)
}

func (s *source) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	s.Stop(ctx)
	if ch := s.channel.Load(); ch != nil {
		_ = s.queue.consuming.run(ctx, ch.close)
	}
}

// read consumes on one channel until that fails. When ctx ends it cancels the
// consumer, and leaves the channel open for acks.
func (s *source) read(ctx context.Context) error {
	ch, err := s.queue.openSourceChannel(ctx)
	if err != nil {
		return err
	}
	s.channel.Store(ch)
	for s.awaitRoom(ctx, ch); ctx.Err() == nil; s.awaitRoom(ctx, ch) {
		if err := s.consume(ctx, ch); err != nil {
			_ = ch.close()
			s.queue.learnTimeout(err)
			return fmt.Errorf("queue %q: %w", s.from, err)
		}
	}
	return nil
}

// consume returns nil when the window changes, the consumer is to be restarted, or ctx ends.
func (s *source) consume(ctx context.Context, ch *sourceChannel) error {
	s.active <- struct{}{}
	c, window := &consumer{}, s.credit()
	if window == 0 {
		<-s.active
	} else {
		defer func() { <-s.active }()
		defer s.changeBraking(func(t *braking) { t.consumer = nil })
		var err error
		if c, err = s.startConsumer(ch, window, nil); err != nil {
			return err
		}
		defer s.queue.watchdog.Watch(s.from, c)()
	}
	s.sink.Trouble(nil)
	restart, err := s.pass(ctx, ch, c, func() bool { return s.credit() == window })
	if err != nil || window == 0 {
		return err
	}
	if s.lane == broker.LaneFirst {
		defer s.queue.lockLine()()
	}
	return c.cancel(restart)
}

// pass hands a consumer's deliveries to the sink while its window fits, until it is to be restarted or ctx ends.
func (s *source) pass(ctx context.Context, ch *sourceChannel, c *consumer, fits func() bool) (restart bool, err error) {
	for ctx.Err() == nil && fits() {
		select {
		case <-c.restart:
			return true, nil
		case d, open := <-c.deliveries:
			if !open {
				return false, ch.whyCancelled()
			}
			c.deliver(d)
		case reason := <-ch.closes:
			return false, closedBy(reason)
		case <-s.resize:
		case <-ctx.Done():
		}
	}
	return false, nil
}

func rawOf(d amqp.Delivery) content.Raw {
	properties, body := wire.SplitBody(d.Body)
	return content.Raw{Exchange: d.Exchange, RoutingKey: d.RoutingKey, Properties: properties, Body: body}
}
