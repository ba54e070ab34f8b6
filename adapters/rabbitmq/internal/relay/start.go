package relay

import (
	"crypto/rand"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
)

// confirmTimeout is how long the answer to a consume waits for a guard that is starting.
const confirmTimeout = 2 * time.Second

// consumeLater takes a consume whose access is proved, and leaves it to steer to send it
// to the broker. The app's answer waits for the broker's if that is soon to come, so that
// a refusal, such as of a second exclusive consumer, still answers the request itself.
func (c *channel) consumeLater(m wire.Consume, noWait bool) {
	if m.Tag == "" {
		m.Tag = "amq.ctag-" + rand.Text()
	}
	k := &consumer{channel: c, request: m, appTag: m.Tag, prefetch: c.prefetch, unsent: true}
	c.starting = &starting{consumer: k, noWait: noWait}
	c.starting.deadline.set(c.session, confirmTimeout, k.confirm)
	k.findGuard()
}

// starting is a consume of the app's that has not been answered. It keeps its channel busy.
type starting struct {
	consumer *consumer
	noWait   bool
	deadline alarm
}

// goOnStarting sends the consume to the broker once it may be, or answers it if that will take long.
func (c *channel) goOnStarting() {
	switch k := c.starting.consumer; {
	case !k.unsent:
	case c.session.parting || k.flow == door.Quiet:
		k.confirm()
	default:
		k.steer()
	}
}

// confirm tells the app that it is consuming, unless it has been told.
func (k *consumer) confirm() {
	c := k.channel
	if c.starting == nil || c.starting.consumer != k {
		return
	}
	if !c.starting.noWait {
		c.answer(wire.BasicConsumeOk, wire.AppendShortString(nil, k.appTag)...)
	}
	c.starting.deadline.stop()
	c.starting = nil
	c.stir()
}
