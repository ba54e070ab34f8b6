package rabbitmq

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync"

	amqp10 "github.com/Azure/go-amqp"
)

// RabbitMQ 4 keeps the idle consumer of a process that has gone silent for minutes, as AMQP 1.0 lets no client shorten
// that. Others cannot tell it from a reader that holds messages, and so cannot read its queue meanwhile. Most idle
// consumers are touches, so each of those sends its end together with its start, and the broker gets both or neither.

// touch keeps a quorum queue from expiring. Without AMQP 1.0 it cannot, which has been warned of.
func (v *vhost) touch(ctx context.Context, name string) error {
	nothing := func(context.Context) error { return nil }
	err := v.attachOrExplain(ctx, name, func(ctx context.Context, on3 bool) error {
		if on3 {
			return v.withIdleConsumerOn3(ctx, name, nothing)
		}
		if err := v.touchOn4(ctx, name); !hidesRefusal(err) {
			return err
		}
		return v.withIdleConsumerOn4(ctx, name, nothing)
	})
	return ignore(err, errNoAMQP10)
}

// touchOn4 attaches an idle consumer to a session that ends with the same write.
func (v *vhost) touchOn4(ctx context.Context, name string) error {
	conn, err := v.amqp10Connection(ctx)
	if err != nil {
		return err
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	defer v.endSession(session)
	link := rand.Text()
	defer conn.cork.hold(link, func() { go v.endSession(session) })()
	_, err = attachIdle(ctx, session, name, link)
	return err
}

// hidesRefusal reports whether a touch has ended unanswered. The client drops the broker's reason once it has sent its own end.
func hidesRefusal(err error) bool {
	_, ended := errors.AsType[*amqp10.SessionError](err)
	return ended
}

// cork is a connection that can keep a frame back, and send it with the next. The client writes one whole frame at a time.
type cork struct {
	net.Conn
	mu      sync.Mutex
	awaited map[string]func()
	held    []byte
}

// hold keeps back the frame that names a link, and then calls next, which must bring another frame about and not block.
func (c *cork) hold(link string, next func()) (forget func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaited[link] = next
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.awaited, link)
	}
}

func (c *cork) Write(frame []byte) (int, error) {
	data := c.due(frame)
	if len(data) > 0 {
		if _, err := c.Conn.Write(data); err != nil {
			return 0, err
		}
	}
	return len(frame), nil
}

// due adds a frame, and returns all that is now to be sent.
func (c *cork) due(frame []byte) (data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = append(c.held, frame...)
	for link, next := range c.awaited {
		if bytes.Contains(frame, []byte(link)) {
			next()
			return nil
		}
	}
	data, c.held = c.held, nil
	return data
}
