package rabbitmq

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/watchdog"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// lastDeliveryWait is how long a consumer that is ending waits for a message that it has credit for,
	// before it counts again. None comes if the queue has a single active consumer elsewhere.
	lastDeliveryWait = 100 * time.Millisecond
	// slowAckWait is how long it goes on so, if the queue may have yet to act on its acks.
	slowAckWait = 5 * time.Second
)

// consumer is one basic.consume of a source. Its deliveries outlive it.
type consumer struct {
	source     *source
	channel    *sourceChannel
	flow       *flow
	tag        string
	window     int
	deliveries <-chan amqp.Delivery
	restart    wait.Signal
	emptied    wait.Signal // holding has fallen to zero
	received   atomic.Uint64
	holding    atomic.Int64 // how much of the window is used

	mu          sync.Mutex
	withholding bool // settlements wait, as each would give credit
	withheld    []wire.Settle
}

func (s *source) startConsumer(ch *sourceChannel, window int, arguments amqp.Table) (c *consumer, err error) {
	c = &consumer{
		source: s, channel: ch, flow: s.queue.flowOf(s.from), tag: s.queue.names.inbox(), window: window,
		restart: wait.NewSignal(), emptied: wait.NewSignal(),
	}
	ch.calling.Lock()
	defer ch.calling.Unlock()
	if err = ch.Qos(window, 0, false); err != nil {
		return nil, err
	}
	// RabbitMQ overlooks a queue's deletion until it has sent consume-ok. If the queue is made
	// again by then, the channel drops all deliveries. So another call's answer stands in for that.
	const noWait = true
	s.changeBraking(func(t *braking) { t.consumer = c })
	c.deliveries, err = ch.Consume(s.from, c.tag, false, false, false, noWait, arguments)
	return c, c.deliverDuring(func() error { return ch.answerFor(err, window) })
}

// deliverDuring makes a call whose answer comes behind any number of messages, and passes those on meanwhile.
// The client would keep them all, where no one counts their memory.
func (c *consumer) deliverDuring(call func() error) error {
	answered := make(chan error, 1)
	go func() { answered <- call() }()
	for deliveries := c.deliveries; ; {
		select {
		case err := <-answered:
			return err
		case d, open := <-deliveries:
			if open {
				c.deliver(d)
			} else {
				deliveries = nil
			}
		}
	}
}

func (c *consumer) deliver(d amqp.Delivery) {
	c.holding.Add(1)
	c.received.Add(1)
	c.flow.received.Add(1)
	c.channel.acks.delivered(d.DeliveryTag)
	delivered, raw := &delivery{consumer: c, tag: d.DeliveryTag}, rawOf(d)
	delivered.Fill(raw, d.Redelivered && (c.source.lane != broker.LaneReady || !c.channel.markedByHurry(raw)))
	if q := c.source.queue; c.source.lane == broker.LaneMain {
		q.received(&delivered.Content)
	} else if c.source.lane == broker.LaneReady && q.parkIfEarly(c.source.life, raw) {
		delivered.Ack()
		return
	} else {
		q.stirred.reset()
		delivered.Unseal(q.owner)
	}
	if _, stored := delivered.Ledger(); !stored {
		delivered.unreadable = wire.Unreadable(raw.Properties, int(c.channel.link.frameMax.Load()))
	}
	c.source.sink.Deliver(delivered)
}

// Activity implements [watchdog.Consumer].
func (c *consumer) Activity() watchdog.Activity {
	return watchdog.Activity{Reading: true, Holding: c.holding.Load() > 0, Progress: c.received.Load()}
}

// Restart implements [watchdog.Consumer].
func (c *consumer) Restart() {
	c.flow.doubted.Store(true)
	c.restart.Wake()
}

// cancel ends the consumer, once all that is on its way has arrived. A quorum queue takes back what reaches a cancelled
// consumer and marks it redelivered, as if it were lost. One that looks dropped does not wait for a slow queue.
func (c *consumer) cancel(dropped bool) error { return c.afterArrivals(dropped, c.end) }

// afterArrivals calls then once the consumer's credit is used up or the queue is empty. It gives no credit meanwhile.
func (c *consumer) afterArrivals(dropped bool, then func() error) error {
	c.channel.calling.Lock()
	defer c.channel.calling.Unlock()
	c.withholdAcks(true)
	defer c.withholdAcks(false)
	_ = c.channel.acks.flush()
	for began := time.Now(); c.hasCredit(); {
		// The answer comes behind what the queue has sent to this channel.
		var found amqp.Queue
		err := c.deliverDuring(func() (err error) {
			found, err = c.channel.QueueDeclarePassive(c.source.from, false, false, false, false, nil)
			return err
		})
		if err != nil {
			return err
		}
		if c.receive(found.Messages) {
			continue
		}
		if dropped || time.Since(began) >= c.patience(found) || !c.awaitDelivery() {
			break
		}
	}
	return then()
}

func (c *consumer) end() error {
	if err := c.deliverDuring(func() error { return c.channel.Cancel(c.tag, false) }); err != nil {
		return err
	}
	for d := range c.deliveries {
		c.deliver(d)
	}
	return nil
}

// receive takes up to n messages, and reports whether more may follow.
func (c *consumer) receive(n int) bool {
	for left := n; left > 0 && c.hasCredit(); left-- {
		select {
		case d, open := <-c.deliveries:
			if !open {
				return false
			}
			c.deliver(d)
		case <-time.After(lastDeliveryWait):
			return false
		}
	}
	return n > 0
}

// patience returns how long messages may still come, if a count was followed by none.
func (c *consumer) patience(found amqp.Queue) time.Duration {
	switch {
	case found.Messages+found.Consumers == 0:
		// A true count includes this consumer. A quorum queue that is slow answers with zeros, and would hold up the cancel too.
		return idleConsumerWait
	case found.Messages > 0 && found.Consumers > 0 && c.received.Load() > 0:
		// An ack gives credit only once it is in the queue's log, and a count does not wait for that.
		return slowAckWait
	}
	return 0
}

// awaitDelivery waits a moment for a message, and reports whether the broker still seems to have the consumer.
func (c *consumer) awaitDelivery() bool {
	select {
	case d, open := <-c.deliveries:
		if open {
			c.deliver(d)
		}
		return open
	case <-c.restart:
		return false
	case <-time.After(lastDeliveryWait):
		return true
	}
}

func (c *consumer) hasCredit() bool { return int(c.holding.Load()) < c.window }

func (c *consumer) withholdAcks(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.withheld {
		c.send(m)
	}
	c.withholding, c.withheld = on, nil
}

func (c *consumer) settle(m wire.Settle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.source.entitled.Err() != nil:
	case c.withholding:
		c.withheld = append(c.withheld, m)
	default:
		c.send(m)
	}
}

func (c *consumer) send(m wire.Settle) {
	c.channel.acks.send(m)
	if c.holding.Add(-1) == 0 {
		c.emptied.Wake()
	}
}

// delivery implements [broker.Delivery]. Its tag is good on its channel alone.
type delivery struct {
	content.Content
	consumer   *consumer
	tag        uint64
	unreadable error
}

func (d *delivery) Unreadable() error { return cmp.Or(d.unreadable, d.Content.Unreadable()) }
func (d *delivery) Ack()              { d.consumer.settle(wire.Settle{Method: wire.BasicAck, Tag: d.tag}) }
func (d *delivery) Reject()           { d.consumer.settle(wire.Settle{Method: wire.BasicReject, Tag: d.tag}) }

func (d *delivery) Alive() bool {
	return !d.consumer.channel.IsClosed() && d.consumer.source.entitled.Err() == nil
}

func (d *delivery) Outlet() broker.Outlet { return d.consumer.channel }
