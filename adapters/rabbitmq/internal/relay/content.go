package relay

import (
	"fmt"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

// maxBody is above the largest message that RabbitMQ can be set to take.
const maxBody = 1 << 30

// contentDue follows the frames of one message. No other frame may come between
// them on their channel.
type contentDue struct {
	header bool
	body   uint64 // bytes
}

func (d *contentDue) due() bool { return d.header || d.body > 0 }

// take counts a frame. One that is out of place is for its receiver to refuse.
func (d *contentDue) take(f wire.Frame) {
	switch f.Type() {
	case wire.FrameHeader:
		d.body, _, _ = f.ContentHeader()
		d.header = false
	case wire.FrameBody:
		d.body -= min(d.body, uint64(len(f.Payload())))
	}
}

// arrival gathers a message from the broker. The app gets each message whole,
// so that an offer never has to wait for the end of another.
type arrival struct {
	contentDue
	method           wire.Deliver
	returned         wire.Frame // basic.return, in place of the method
	properties, data []byte
}

func (c *channel) contentArrives(f wire.Frame) {
	a := &c.arrival
	if err := a.gather(f); err != nil {
		c.session.brokerFailed(err)
		return
	}
	if a.due() {
		return
	}
	message := content.Raw{Exchange: a.method.Exchange, RoutingKey: a.method.RoutingKey, Properties: a.properties, Body: a.data}
	a.properties, a.data = nil, nil
	if a.returned != nil {
		c.toApp(a.returned)
		c.session.toApp.Build(func(dst []byte) []byte { return c.appendContent(dst, message) })
	} else {
		c.delivered(a.method, message)
	}
}

func (a *arrival) gather(f wire.Frame) error {
	switch {
	case a.header:
		size, properties, err := f.ContentHeader()
		if err != nil {
			return err
		} else if size > maxBody {
			return fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxBody)
		}
		n := len(properties)
		both := append(make([]byte, 0, n+int(size)), properties...)
		a.properties, a.data = both[:n:n], both[n:]
	case f.Type() == wire.FrameBody && a.body > 0:
		a.data = append(a.data, f.Payload()...)
	default:
		return fmt.Errorf("%w: content that no method announced", wire.ErrSyntax)
	}
	a.take(f)
	return nil
}

func (c *channel) appendContent(dst []byte, message content.Raw) []byte {
	dst = wire.AppendContentHeader(dst, c.number, uint64(len(message.Body)), message.Properties)
	return wire.AppendBody(dst, c.number, message.Body, c.session.frameMax)
}
