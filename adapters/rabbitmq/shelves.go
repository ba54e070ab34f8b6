package rabbitmq

import (
	"context"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

// shelfSize is about how many messages one channel holds. The broker walks through them to find a tag.
const shelfSize = 8192

// shelves hold every message of a quorum queue unacked. They get another consumer whenever all are full,
// of a size that bounds the bytes which are on their way.
type shelves struct {
	term
	queue *queue
	from  string
	// receive is called with each message, from several goroutines.
	receive func(spot, amqp.Delivery)
	full    wait.Signal

	growing sync.Mutex // is held while a consumer is added, and guards the two below
	size    int        // the prefetch of the last consumer
	onLast  int        // that of all on the last channel

	mu       sync.Mutex
	channels []*sourceChannel
	room     int // the credit of all consumers
	largest  int // the bytes of the largest message since the last was added
}

// spot is where a message is held.
type spot struct {
	shelf *sourceChannel // nil if it is in the net
	at    uint64         // its tag, or its offset in the net
}

func (s spot) hasFallen() bool { return s.shelf == nil }

func (s *shelves) all() []*sourceChannel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.channels)
}

// grow adds a consumer, if none has room.
func (s *shelves) grow() error {
	s.growing.Lock()
	defer s.growing.Unlock()
	s.mu.Lock()
	room, size := s.room, max(nextChunk(s.size, s.largest), firstChunk)
	s.mu.Unlock()
	if room > 0 || s.Err() != nil {
		return nil
	}
	if s.size == 0 || s.onLast >= shelfSize {
		ch, err := s.queue.openSourceChannel(s.life)
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.channels, s.onLast = append(s.channels, ch), 0
		s.mu.Unlock()
	}
	s.size, s.onLast = size, s.onLast+size
	s.mu.Lock()
	ch := s.channels[len(s.channels)-1]
	s.room, s.largest = s.room+size, 0
	s.mu.Unlock()
	return s.consume(ch, size)
}

func (s *shelves) consume(ch *sourceChannel, prefetch int) error {
	ch.calling.Lock()
	defer ch.calling.Unlock()
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(s.from, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	s.queue.workers.Go(func() {
		for d := range deliveries {
			ch.acks.delivered(d.DeliveryTag)
			s.receive(spot{ch, d.DeliveryTag}, d)
			s.mu.Lock()
			if s.room, s.largest = s.room-1, max(s.largest, len(d.Body)); s.room <= 0 {
				s.full.Wake()
			}
			s.mu.Unlock()
		}
		s.breakBy(wrap(ch.whyCancelled(), "queue %q", s.from))
	})
	return nil
}

// release acks messages, or has the broker deliver them again.
func (s *shelves) release(spots []spot, method wire.Method) error {
	for _, held := range spots {
		held.shelf.acks.add(wire.Settle{Method: method, Tag: held.at, Requeue: method == wire.BasicNack})
	}
	s.mu.Lock()
	s.room += len(spots)
	s.mu.Unlock()
	for _, ch := range s.all() {
		if err := ch.acks.flush(); err != nil {
			return wrap(err, "queue %q", s.from)
		}
	}
	return nil
}

// flush returns when each channel has read all that was sent to it, and has passed on what it was handed.
func (s *shelves) flush(ctx context.Context) {
	for _, ch := range s.all() {
		ch.Flush(ctx)
	}
}

// close gives all messages back. It is called once the term has ended, so no consumer follows.
func (s *shelves) close() {
	s.growing.Lock()
	defer s.growing.Unlock()
	s.queue.closeAfterAcks(s.from, s.all()...)
}
