package relay

import (
	"sync"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
)

// mailbox takes a guard's calls, which must not wait for the session's mutex.
type mailbox struct {
	arrived wait.Signal
	read    []letter // under the session's mutex; kept for its capacity

	mu       sync.Mutex
	letters  []letter
	attended bool // the holder of the session's mutex will look again
}

// letter is one call by a guard.
type letter struct {
	kind     letterKind
	consumer *consumer
	offer    door.Offer
	flow     door.Flow
	delivery *delivery
}

type letterKind int

const (
	letterOffer letterKind = iota
	letterFlow
	letterAck
	letterReject
)

func (m *mailbox) post(l letter) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.letters = append(m.letters, l)
	if !m.attended {
		m.arrived.Wake()
	}
}

func (m *mailbox) attend() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attended = true
}

// leave reports false if there is mail still to read.
func (m *mailbox) leave() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attended = len(m.letters) > 0
	return !m.attended
}

// collect returns letters that are valid until its next call.
func (m *mailbox) collect() []letter {
	clear(m.read)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read, m.letters = m.letters, m.read[:0]
	return m.read
}

// readMail must not be called while a letter is being read.
func (s *session) readMail() {
	for letters := s.mail.collect(); len(letters) > 0; letters = s.mail.collect() {
		for i := range letters {
			if l := &letters[i]; !l.consumer.channel.dead.Load() {
				l.consumer.receive(l)
			}
		}
	}
}

// awaitMail reads what comes while nobody else holds the mutex.
func (s *session) awaitMail() {
	for {
		select {
		case <-s.mail.arrived:
			s.lock()
			s.unlock()
		case <-s.life.Done():
			return
		}
	}
}
