package relay

import (
	"context"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/tags"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

// detachTimeout is how long a closing channel waits for its guards' copies.
const detachTimeout = 10 * time.Second

// leave ends the channel from the app's side. The broker's side stays open until
// the guards are done with its deliveries: a copy whose original could not be
// acked would be a duplicate.
func (c *channel) leave(lastWord []byte) {
	if c.rejecting.isSet() {
		c.afterRejects(0, wire.Decoder{})
	}
	c.leaving, c.lastWord = true, lastWord
	if c.publishing.due() {
		c.die()
		return
	}
	if c.tx.dirty {
		c.rollBack(nil)
	}
	// No consumer may be offered what another's detaching frees.
	for _, k := range c.watched {
		k.tellGuard()
	}
	c.handOverHeld()
	c.session.readMail()
	// Else the guards' acks would draw more deliveries, which the broker would then mark redelivered.
	for _, k := range c.watched {
		if k.treatment == guarded && k.reading {
			k.stopReading(func() {})
		}
	}
	c.stir()
}

// goOnLeaving takes the next step, once the broker has answered the last.
func (c *channel) goOnLeaving() {
	if detaching := c.detach(); len(detaching) > 0 {
		c.holds++
		c.session.workers.Go(func() { c.awaitGuards(detaching) })
	} else {
		c.die()
	}
}

func (c *channel) detach() (detaching []<-chan struct{}) {
	for _, k := range c.watched {
		k.stop()
		if k.attachment != nil {
			detaching = append(detaching, k.attachment.Detach())
		}
	}
	c.watched = nil
	return detaching
}

func (c *channel) awaitGuards(detaching []<-chan struct{}) {
	ctx, cancel := context.WithTimeout(c.life, detachTimeout)
	defer cancel()
	for _, done := range detaching {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	c.session.locked(c.release)
}

// release undoes one of the holds.
func (c *channel) release() {
	if !c.dead.Load() {
		c.holds--
		c.stir()
	}
}

// die leaves all that is unsettled to the broker. What the app still sends on the
// channel then passes as it is.
func (c *channel) die() {
	if c.dead.Swap(true) {
		return
	}
	c.endLife()
	c.rejecting.stop()
	c.detach()
	for _, k := range c.getters {
		k.stop()
	}
	if c.poll != nil {
		c.poll.stop()
	}
	if c.starting != nil {
		c.starting.deadline.stop()
	}
	c.calls, c.holds, c.poll, c.fetching, c.checking, c.starting = nil, 0, nil, nil, false, nil
	c.handed, c.settlements, c.flushed = handed{}, tags.Joiner{}, nil
	c.session.toBroker.Add(c.lastWord)
	c.stir()
}
