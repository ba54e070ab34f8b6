package relay

import (
	"bytes"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

// Other clients give back what they have prefetched after a cancel. Pika's blocking
// connection rejects each such message just before it, in one burst. Taken for
// failures, those would charge good messages and pause the queue at every deploy.

// cancelWindow is how long a requeueing reject of pika's waits for the next frame.
const cancelWindow = 50 * time.Millisecond

func isPika(clientProperties wire.Table) bool {
	product, _ := clientProperties.Get("product")
	return bytes.HasPrefix(product.Data, []byte("Pika"))
}

func (c *channel) mayPrecedeCancel(m wire.Settle) bool {
	return c.session.pika && m.Method == wire.BasicReject && m.Requeue
}

// afterRejects judges any rejects that wait by the method that follows them, before it is acted on.
func (c *channel) afterRejects(method wire.Method, d wire.Decoder) {
	if !c.rejecting.isSet() {
		return
	}
	switch method {
	case wire.BasicReject:
		if m := d.Settle(method); c.mayPrecedeCancel(m) {
			return
		}
	case wire.BasicCancel:
		tag := d.Cancel().Tag
		for i := range c.ended {
			if s := &c.ended[i]; s.Value.consumer.appTag == tag {
				s.verdict = verdictOf(s.frame, 1, true)
			}
		}
	}
	c.rejecting.stop()
	c.applySettlements()
}
