package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// A chunk is sized to about chunkBytes, from the largest message of the last.
	firstChunk, maxChunk = 4, 2048
	chunkBytes           = 8 << 20
	// scanPatience is how long a scan waits for a message before it counts again.
	scanPatience = time.Second
	// A scan waits up to returnWait for the messages of another to be back.
	returnWait = 30 * time.Second
	returnPoll = 5 * time.Millisecond
)

// scan reads one of antidote's queues without emptying it: it holds each
// message unacked, and gives them all back at the end.
type scan struct {
	vhost   *vhost
	name    string
	channel *channel
	left    int      // messages still to read, of those there at the start
	chunks  []uint64 // the last tag of each chunk
	removed map[uint64]bool
	gone    atomic.Int64 // how many are removed
	lastTag uint64
}

// browse runs read on a scan of the queue, unless that is missing. It holds a
// lock, as two readers would each see a part.
func (v *vhost) browse(ctx context.Context, name string, read func(*scan) error) error {
	if _, err := v.inspect(ctx, name); errors.Is(err, broker.ErrNoQueue) {
		return nil
	} else if err != nil {
		return err
	}
	unlock, err := v.lock(ctx, v.names.lock(name))
	if err != nil {
		return err
	}
	defer unlock()

	s := &scan{vhost: v, name: name, removed: map[uint64]bool{}}
	if s.left, err = v.countUnheld(ctx, name); err != nil || s.left == 0 {
		return err
	}
	if s.channel, err = await(ctx, v.control, v.control.open); err != nil {
		return err
	}
	err = read(s)
	s.giveBack()
	if _, waitErr := v.countUnheld(v.ctx, name); err == nil {
		err = waitErr
	}
	return err
}

// countUnheld counts a queue once it has no consumer. The broker counts a
// cancelled one for as long as it holds a message.
func (v *vhost) countUnheld(ctx context.Context, name string) (int, error) {
	for deadline := time.Now().Add(returnWait); time.Now().Before(deadline); broker.Sleep(ctx, returnPoll) {
		if found, err := v.inspect(ctx, name); err != nil || found.Consumers == 0 {
			return found.Messages, err
		}
	}
	return 0, fmt.Errorf("queue %q: another program is consuming from it", name)
}

// inChunks visits the messages in bounded memory. What is given back goes behind
// all that was given back before, so to keep the order a scan that stops early
// still reads on, up to the first message that has never been read.
// Only between may remove any: during a chunk, an ack would let more in.
func (s *scan) inChunks(ctx context.Context, visit func(amqp.Delivery) error, between func() error) (stopped error) {
	for size, fresh := firstChunk, false; s.left > 0 && (stopped == nil || !fresh); {
		largest := 1
		err := s.chunk(size, func(d amqp.Delivery) {
			largest, fresh = max(largest, len(d.Body)), !d.Redelivered
			if stopped == nil {
				stopped = context.Cause(ctx)
			}
			if stopped == nil {
				stopped = visit(d)
			}
		})
		if err != nil {
			return err
		}
		if stopped == nil {
			stopped = between()
		}
		size = min(max(chunkBytes/largest, 1), 4*size, maxChunk)
	}
	return stopped
}

// atOnce reads small messages. One consumer's messages go back in their order
// even if this process dies.
func (s *scan) atOnce(visit func(amqp.Delivery)) error {
	for s.left > 0 {
		if err := s.chunk(math.MaxUint16, visit); err != nil {
			return err
		}
	}
	return nil
}

// chunk reads up to size messages with a consumer of their own.
func (s *scan) chunk(size int, visit func(amqp.Delivery)) error {
	ctx := s.vhost.ctx
	size = min(size, s.left)
	s.left -= size
	tag := strconv.Itoa(len(s.chunks))
	if err := s.channel.Qos(size, 0, false); err != nil {
		return err
	}
	deliveries, err := s.channel.Consume(s.name, tag, false, false, false, false, nil)
	if err != nil {
		return fmt.Errorf("reading queue %q: %w", s.name, err)
	}
	s.chunks = append(s.chunks, s.lastTag)
	for wasEmpty := false; size > 0; {
		select {
		case d, open := <-deliveries:
			if !open {
				return fmt.Errorf("reading queue %q: %w", s.name, errCancelled)
			}
			size, wasEmpty = size-1, false
			s.chunks[len(s.chunks)-1], s.lastTag = d.DeliveryTag, d.DeliveryTag
			visit(d)
		case <-time.After(scanPatience):
			// Some may have expired since they were counted. Those on their way are
			// not counted either, so the queue must be empty at two looks in a row.
			found, err := s.vhost.inspect(ctx, s.name)
			if err != nil {
				return err
			}
			if wasEmpty && found.Messages == 0 {
				size, s.left = 0, 0
			}
			wasEmpty = found.Messages == 0
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return s.channel.Cancel(tag, false)
}

// remove takes a message that the scan has read out of the queue.
func (s *scan) remove(tag uint64) error {
	s.removed[tag] = true
	s.gone.Add(1)
	return s.channel.Ack(tag, false)
}

// giveBack returns the chunks one by one. Closing the channel would return them
// too, but in no set order.
func (s *scan) giveBack() {
	var previous uint64
	for _, last := range s.chunks {
		held := last
		for held > previous && s.removed[held] {
			held--
		}
		if held > previous {
			_ = s.channel.Nack(held, true, true)
		}
		previous = last
	}
	_ = s.channel.Close()
}
