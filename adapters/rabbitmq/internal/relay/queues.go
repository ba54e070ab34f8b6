package relay

import (
	"cmp"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// maxRemembered bounds what is kept of declarations. Forgetting one is safe: the
// guard asks the broker what kind a queue is, and dead-letters what it cannot pass.
const maxRemembered = 4096

// recent holds a fact for each of the queues that were declared last.
type recent[V any] = lru.Cache[string, V]

func newRecent[V any]() *recent[V] {
	cache, _ := lru.New[string, V](maxRemembered) // it refuses only a size below one
	return cache
}

func (c *channel) queueNamed(name string) string { return cmp.Or(name, c.lastQueue) }

// declare always has the broker answer, as only a declaration that it accepts is true.
func (c *channel) declare(m wire.Declare) {
	noWait := m.NoWait
	m.NoWait = false
	c.ask(m.Append(nil, c.number), wire.QueueDeclareOk, func(ok wire.Frame) {
		_, d := ok.Method()
		m.Queue = string(d.ShortString())
		c.lastQueue = m.Queue
		c.session.declared(m)
		if !noWait {
			c.toApp(ok)
		}
	})
}

func (s *session) declared(m wire.Declare) {
	if m.Passive || serverNamed(m.Queue) {
		return
	}
	s.forget(m.Queue)
	kind, _ := m.Arguments.Get("x-queue-type")
	_, expires := m.Arguments.Get("x-expires")
	_, deadLetters := m.Arguments.Get("x-dead-letter-exchange")
	switch {
	case m.Exclusive:
		s.shortLived.Add(m.Queue, "it is exclusive to one connection")
	case m.AutoDelete:
		s.shortLived.Add(m.Queue, "it is auto-delete, so pausing would delete it")
	case expires:
		s.shortLived.Add(m.Queue, "it has x-expires, so pausing would delete it")
	case string(kind.Data) == "stream":
		s.shortLived.Add(m.Queue, "it is a stream")
	case deadLetters:
		s.deadLettering.Add(m.Queue, struct{}{})
	}
}

// forget is for a queue that may be gone, and may come back as another kind.
func (s *session) forget(queue string) {
	s.shortLived.Remove(queue)
	s.deadLettering.Remove(queue)
}

func (s *session) withDeadLettering(v door.Verdict, queue string) door.Verdict {
	v.DeadLetterExchange = v.Outcome == policy.Poison && s.deadLettering.Contains(queue)
	return v
}

func serverNamed(queue string) bool { return strings.HasPrefix(queue, "amq.") }

// mayGuard reports whether nothing on the wire rules out guarding a consumer.
// If something does, it has the host say so.
func (s *session) mayGuard(m wire.Consume) bool {
	queue := m.Queue
	why, _ := s.shortLived.Get(queue)
	switch err := s.upstream.CheckName(queue); {
	case serverNamed(queue):
		queue, why = "amq.*", "the broker named it"
	case err != nil:
		why = err.Error()
	case !s.host.Lists(queue):
		why = door.ErrNotListed.Error()
	case m.NoAck:
		why = "the consumer sends no acks"
	case why == "":
		return true
	}
	s.host.PassThrough(queue, why)
	return false
}
