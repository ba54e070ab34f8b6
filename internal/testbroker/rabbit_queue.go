package testbroker

import (
	"context"
	"maps"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// NewQueue makes a Classic or Quorum queue on this node, bound to an exchange
// of its own by a routing key that is not its name.
func (n *RabbitNode) NewQueue(t testing.TB, kind Kind) *Queue {
	t.Helper()
	q := n.Reserve(t, kind)
	q.Create(t)
	return q
}

// Reserve is NewQueue for a queue that is not there until Create.
func (n *RabbitNode) Reserve(t testing.TB, kind Kind) *Queue {
	t.Helper()
	prefix := "ad" + unique()
	t.Cleanup(func() { n.deleteUnder(t, prefix) })
	return reserve(t, Queue{Kind: kind, URL: n.URL, Prefix: prefix, Node: n, broker: n})
}

// AMQP opens a channel on a connection of its own, closed after the test.
func (q *Queue) AMQP(t testing.TB) *amqp.Channel {
	t.Helper()
	channel, hangUp := q.Node.channel(t)
	t.Cleanup(hangUp)
	return channel
}

// PublishAMQP is Publish for raw messages.
func (q *Queue) PublishAMQP(t testing.TB, messages ...amqp.Publishing) {
	t.Helper()
	channel, hangUp := q.Node.channel(t)
	defer hangUp()
	must(t, "ask for confirms", channel.Confirm(false))
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, message := range messages {
		confirm, err := channel.PublishWithDeferredConfirm(q.Exchange, q.Subject, false, false, message)
		must(t, "publish", err)
		confirms[i] = confirm
	}
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	for i, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			t.Fatalf("RabbitMQ did not confirm message %d (%v)", i, err)
		}
	}
}

// PublishDeadLettered is PublishAMQP by way of a queue that dead-letters at once,
// so the broker adds its x-death headers.
func (q *Queue) PublishDeadLettered(t testing.TB, messages ...amqp.Publishing) {
	t.Helper()
	channel := q.AMQP(t)
	args := amqp.Table{"x-message-ttl": int32(0), "x-dead-letter-exchange": q.Exchange, "x-dead-letter-routing-key": q.Subject}
	before, err := channel.QueueDeclare("", false, true, true, false, args)
	must(t, "declare a queue", err)
	via := *q
	via.Exchange, via.Subject = "", before.Name
	via.PublishAMQP(t, messages...)
}

// DeleteUnannounced deletes a quorum queue on a single node as RabbitMQ does when
// a member lags: by force, which tells no consumer.
func (q *Queue) DeleteUnannounced(t testing.TB) {
	t.Helper()
	q.Node.Ctl(t, "eval", `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"`+q.Name+`">>)),
		ok = ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)).`)
	q.Delete(t)
}

func (n *RabbitNode) channel(t testing.TB) (channel *amqp.Channel, hangUp func()) {
	t.Helper()
	conn, err := amqp.Dial(n.URL)
	must(t, "connect to RabbitMQ", err)
	channel, err = conn.Channel()
	must(t, "open a channel", err)
	return channel, func() { _ = conn.Close() }
}

func (n *RabbitNode) route(t testing.TB, q *Queue) {
	exchange := "shop-" + unique()
	q.Exchange, q.Subject = exchange, "order.placed"
	t.Cleanup(func() { n.remove(t, "exchanges", exchange) })
}

func (n *RabbitNode) name(t testing.TB, q *Queue) {
	name := "orders-" + unique()
	q.Name = name
	t.Cleanup(func() { n.remove(t, "queues", name) })
}

func (n *RabbitNode) create(t testing.TB, q *Queue) {
	t.Helper()
	channel, hangUp := n.channel(t)
	defer hangUp()
	must(t, "declare the exchange", channel.ExchangeDeclare(q.Exchange, amqp.ExchangeDirect, true, false, false, false, nil))
	args := amqp.Table{amqp.QueueTypeArg: string(q.Kind)}
	maps.Copy(args, q.Arguments)
	_, err := channel.QueueDeclare(q.Name, true, false, false, false, args)
	must(t, "declare the queue", err)
	must(t, "bind the queue", channel.QueueBind(q.Name, q.Subject, q.Exchange, false, nil))
}

func (n *RabbitNode) delete(t testing.TB, q *Queue) {
	t.Helper()
	n.remove(t, "queues", q.Name)
}

func (n *RabbitNode) depth(t testing.TB, q *Queue) int {
	t.Helper()
	channel, hangUp := n.channel(t)
	defer hangUp()
	queue, err := channel.QueueDeclarePassive(q.Name, true, false, false, false, nil)
	must(t, "look at the queue", err)
	return queue.Messages
}

func (*RabbitNode) publish(t testing.TB, q *Queue, messages []Message) {
	t.Helper()
	raw := make([]amqp.Publishing, len(messages))
	for i, message := range messages {
		raw[i] = message.amqp()
	}
	q.PublishAMQP(t, raw...)
}

func (m Message) amqp() amqp.Publishing {
	publishing := amqp.Publishing{
		MessageId: m.ID, Body: m.Body, ContentType: m.ContentType, ReplyTo: m.ReplyTo,
		DeliveryMode: amqp.Persistent, Headers: amqp.Table{},
	}
	for name, value := range m.Headers {
		publishing.Headers[name] = value
	}
	if m.TTL > 0 {
		publishing.Expiration = strconv.FormatInt(m.TTL.Milliseconds(), 10)
	}
	return publishing
}
