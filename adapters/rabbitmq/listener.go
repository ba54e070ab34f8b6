package rabbitmq

import (
	"context"
	"net"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/relay"
	"github.com/antidote-mq/antidote/internal/door"
)

// Listener implements [door.Listening].
func (v *vhost) Listener(h door.Host) door.Listener {
	d := v.control.dialer
	return relay.New(h, relay.Upstream{
		Vhost: d.nodes[0].Vhost,
		Dial: func(ctx context.Context, greet func(net.Conn) error) error {
			return d.anyNode(ctx, func(_ amqp.URI, conn net.Conn) error { return greet(conn) })
		},
		Watchdog:  v.watchdog,
		CheckName: v.checkName,
		Received: func(name string, c *content.Content) {
			if q := v.knownQueue(name); q != nil {
				q.received(c)
			}
		},
	})
}
