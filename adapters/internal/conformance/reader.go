package conformance

import (
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

// glance is how long a test watches for what must not come. A slow machine can
// only make it miss a fault, never find one.
const glance = 250 * time.Millisecond

// reader is a source and its sink.
type reader struct {
	broker.Source
	w     *world
	close func()

	mu      sync.Mutex
	arrived []broker.Delivery // that the test has not taken
	trouble error
	react   func(broker.Delivery)
}

func (r *replica) read(lane broker.Lane, window int) *reader {
	s := &reader{w: r.w}
	s.Source = r.Source(lane, s)
	s.close = sync.OnceFunc(s.Close)
	r.w.Cleanup(s.close)
	if window > 0 {
		s.SetWindow(window)
	}
	return s
}

// onDeliver has react called from inside Deliver.
func (s *reader) onDeliver(react func(broker.Delivery)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.react = react
}

func (s *reader) Deliver(d broker.Delivery) {
	s.mu.Lock()
	react := s.react
	s.mu.Unlock()
	if react != nil {
		react(d)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrived = append(s.arrived, d)
}

func (s *reader) Trouble(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trouble = err
}

func (s *reader) lastTrouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trouble
}

func (s *reader) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrived)
}

// take waits for the next n deliveries.
func (s *reader) take(n int) []broker.Delivery {
	s.w.Helper()
	defer func() {
		if s.w.Failed() {
			s.w.Logf("wanted %d deliveries and has %d; the source's trouble: %v", n, s.count(), s.lastTrouble())
		}
	}()
	s.w.eventually("deliveries", func() bool { return s.count() >= n })
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.arrived[:n:n]
	s.arrived = s.arrived[n:]
	return taken
}

func (s *reader) next() broker.Delivery {
	s.w.Helper()
	return s.take(1)[0]
}

// expect takes the next deliveries, which must be these.
func (s *reader) expect(ids ...string) []broker.Delivery {
	s.w.Helper()
	deliveries := s.take(len(ids))
	equal(s.w, "deliveries", idsOf(deliveries), ids)
	return deliveries
}

// skipTo acks what comes before the message with this id.
func (s *reader) skipTo(id string) broker.Delivery {
	s.w.Helper()
	for {
		d := s.next()
		if d.Message().ID == id {
			return d
		}
		d.Ack()
	}
}

func (s *reader) expectNothing() {
	s.w.Helper()
	time.Sleep(glance)
	equal(s.w, "deliveries", idsOf(s.take(s.count())), nil)
}

func idsOf(deliveries []broker.Delivery) []string {
	return each(deliveries, func(d broker.Delivery) string { return d.Message().ID })
}

func ack(deliveries ...broker.Delivery) {
	for _, d := range deliveries {
		d.Ack()
	}
}
