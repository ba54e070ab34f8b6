package relay

import (
	"crypto/rand"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
)

// consumeOkTimeout is how long the answer to a consume waits for a guard that is starting.
const consumeOkTimeout = 2 * time.Second

// consumeLater takes a consume whose access is proved, and leaves it to adjustReading to send
// it to the broker. The app's answer waits for the broker's if that is soon to come, so that
// a refusal, such as of a second exclusive consumer, still answers the request itself.
func (c *channel) consumeLater(m wire.Consume, noWait bool) {
	if m.Tag == "" {
		m.Tag = "amq.ctag-" + rand.Text()
	}
	k := &consumer{channel: c, request: m, appTag: m.Tag, prefetch: c.prefetch, unsent: true}
	c.starting = &starting{consumer: k, noWait: noWait}
	c.starting.deadline.set(c.session, consumeOkTimeout, k.answerConsume)
	k.findGuard()
}

// starting is a consume of the app's that has not been answered. It keeps its channel busy.
type starting struct {
	consumer *consumer
	noWait   bool
	deadline sessionTimer
}

// continueStart sends the consume to the broker once it may be, or answers it if that will take long.
func (c *channel) continueStart() {
	switch k := c.starting.consumer; {
	case !k.unsent:
	case c.session.closing || k.flow == door.Quiet:
		k.answerConsume()
	default:
		k.adjustReading()
	}
}

// answerConsume tells the app that it is consuming, unless it has been told.
func (k *consumer) answerConsume() {
	c := k.channel
	if c.starting == nil || c.starting.consumer != k {
		return
	}
	if !c.starting.noWait {
		c.answer(wire.BasicConsumeOk, wire.AppendShortString(nil, k.appTag)...)
	}
	c.starting.deadline.stop()
	c.starting = nil
	c.schedule()
}
