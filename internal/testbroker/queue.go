// Package testbroker gives tests real brokers: fresh queues on a RabbitMQ node
// that `make test` starts, and on NATS servers embedded in the test.
package testbroker

import (
	"crypto/rand"
	"net/url"
	"strings"
	"testing"
	"time"
)

// Kind is a kind of queue that antidote guards.
type Kind string

// The kinds of queue.
const (
	Classic   Kind = "classic"
	Quorum    Kind = "quorum"
	JetStream Kind = "jetstream"
)

// Kinds lists every kind of queue.
var Kinds = []Kind{Classic, Quorum, JetStream}

// EachKind runs test as a parallel subtest for every kind of queue.
func EachKind(t *testing.T, test func(t *testing.T, kind Kind)) {
	t.Helper()
	for _, kind := range Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// Message is what a producer sends, in terms that both brokers have.
type Message struct {
	ID          string // message_id, or Nats-Msg-Id
	Body        []byte
	ContentType string // content_type, or the Content-Type header
	ReplyTo     string // reply_to, or the Reply-To header
	Headers     map[string]string
	TTL         time.Duration // expiration, or Nats-TTL (a second at least)
}

// Queue is a user's durable queue: a RabbitMQ queue or a JetStream pull consumer.
type Queue struct {
	Kind    Kind
	URL     string // of the broker, with a login that may do anything
	Name    string // as antidote names it: orders-x1, or STREAM.consumer
	Prefix  string // a broker.prefix that no other test uses
	Subject string // the routing key or subject that Publish uses

	// RabbitMQ only.
	Node     *RabbitNode
	Exchange string
	// Arguments are those that Create declares the queue with, beside its kind.
	Arguments map[string]any

	// JetStream only.
	Server           *NATSServer
	Stream, Consumer string

	broker broker
}

// broker is what differs between RabbitMQ and JetStream.
type broker interface {
	// route gives q an exchange or stream that nothing else uses.
	route(t testing.TB, q *Queue)
	// name gives q a new name on its exchange or stream.
	name(t testing.TB, q *Queue)
	create(t testing.TB, q *Queue)
	delete(t testing.TB, q *Queue)
	publish(t testing.TB, q *Queue, messages []Message)
	depth(t testing.TB, q *Queue) int
}

// NewQueue makes a fresh queue, on the shared RabbitMQ node or on a NATS server
// of its own. After the test it is removed, with all that is under its Prefix.
func NewQueue(t testing.TB, kind Kind) *Queue {
	t.Helper()
	q := Reserve(t, kind)
	q.Create(t)
	return q
}

// Reserve is NewQueue for a queue that is not there until Create.
func Reserve(t testing.TB, kind Kind) *Queue {
	t.Helper()
	if kind == JetStream {
		return startDefaultNATS(t).Reserve(t)
	}
	return SharedRabbit(t).Reserve(t, kind)
}

func reserve(t testing.TB, q Queue) *Queue {
	t.Helper()
	q.broker.route(t, &q)
	q.broker.name(t, &q)
	return &q
}

// Create declares the queue, with its exchange or stream.
func (q *Queue) Create(t testing.TB) {
	t.Helper()
	q.broker.create(t, q)
}

// Delete removes the queue or consumer. Its exchange or stream stays, so a
// consumer that is created again gets the stream's old messages again.
func (q *Queue) Delete(t testing.TB) {
	t.Helper()
	q.broker.delete(t, q)
}

// Sibling makes a second queue that gets all that is published to this one.
func (q *Queue) Sibling(t testing.TB) *Queue {
	t.Helper()
	sibling := *q
	q.broker.name(t, &sibling)
	sibling.Create(t)
	return &sibling
}

// Another makes an unrelated queue on the same broker, with the same Prefix.
func (q *Queue) Another(t testing.TB) *Queue {
	t.Helper()
	another := reserve(t, *q)
	another.Create(t)
	return another
}

// Publish sends the messages in order and returns when the broker has them all, and counts them.
func (q *Queue) Publish(t testing.TB, messages ...Message) {
	t.Helper()
	q.broker.publish(t, q, messages)
}

// Depth counts the messages in the queue. Those that a consumer holds unacked
// are counted on JetStream, but on RabbitMQ only once that consumer is gone.
func (q *Queue) Depth(t testing.TB) int {
	t.Helper()
	return q.broker.depth(t, q)
}

// Addr is the broker's host and port.
func (q *Queue) Addr() string {
	return q.parsedURL().Host
}

// Via is URL, but through the proxy.
func (q *Queue) Via(proxy *Proxy) string {
	u := q.parsedURL()
	u.Host = proxy.Addr
	return u.String()
}

func (q *Queue) parsedURL() *url.URL {
	u, err := url.Parse(q.URL)
	if err != nil {
		panic(err)
	}
	return u
}

func unique() string {
	return strings.ToLower(rand.Text()[:10])
}

func must(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
