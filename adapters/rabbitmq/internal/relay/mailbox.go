package relay

import (
	"sync"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
)

// mailbox takes a guard's calls, which must not wait for the session's mutex.
type mailbox struct {
	arrived wait.Signal
	read    []event // under the session's mutex; kept for its capacity

	mu      sync.Mutex
	events  []event
	claimed bool // the holder of the session's mutex will look again
}

// event is one call by a guard: the settling of a delivery, an offer, or else a change of flow.
type event struct {
	consumer *consumer
	delivery *delivery
	method   wire.Method // basic.ack or basic.reject, of the delivery
	offer    door.Offer
	flow     door.Flow
}

func (k *consumer) post(e event) {
	e.consumer = k
	m := &k.channel.session.mail
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = append(m.events, e)
	if !m.claimed {
		m.arrived.Wake()
	}
}

// release ends a claim, unless there are events still to read: then it reports false.
func (m *mailbox) release() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claimed = len(m.events) > 0
	return !m.claimed
}

// collect returns the events that have been posted, which are valid until its next call.
// It claims the mailbox until release: the caller will look again, so a post need not wake anyone.
func (m *mailbox) collect() []event {
	clear(m.read)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read, m.events, m.claimed = m.events, m.read[:0], true
	return m.read
}

// readMail acts on all posted events. It must not be called while one is being acted on.
func (s *session) readMail() {
	for events := s.mail.collect(); len(events) > 0; events = s.mail.collect() {
		for i := range events {
			if e := &events[i]; !e.consumer.channel.dead.Load() {
				e.consumer.receive(e)
			}
		}
	}
}

// awaitMail reads what comes while nobody else holds the mutex.
func (s *session) awaitMail() {
	for wait.For(s.lifetime, s.mail.arrived) {
		s.locked(s.readMail)
	}
}
