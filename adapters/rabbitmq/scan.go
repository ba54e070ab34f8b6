package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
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
	// nacksAtOnce is well below the broker's limit on pending commands; see giveBack.
	nacksAtOnce = 8
	// RabbitMQ 3 keeps the order of a nack's messages only up to orderedOn3 of them.
	orderedOn3 = 32
	// A scan waits up to burstWait to see a burst of such nacks take effect.
	burstWait = 2 * time.Second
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
	cleared uint64       // every tag up to this is removed
	lastTag uint64
	others  int // the queue's consumers that are not this scan's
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
	if s.left, err = v.countOnceLeftTo(ctx, name, 0); err != nil || s.left == 0 {
		return err
	}
	if s.channel, err = await(ctx, v.control, v.control.open); err != nil {
		return err
	}
	err = read(s)
	s.giveBack()
	if _, waitErr := v.countOnceLeftTo(v.ctx, name, 0); err == nil {
		err = waitErr
	}
	return err
}

// countOnceLeftTo counts a queue once it has at most so many consumers. The
// broker counts a cancelled one for as long as it holds a message.
func (v *vhost) countOnceLeftTo(ctx context.Context, name string, consumers int) (int, error) {
	for deadline := time.Now().Add(returnWait); time.Now().Before(deadline); broker.Sleep(ctx, returnPoll) {
		if found, err := v.inspect(ctx, name); err != nil || found.Consumers <= consumers {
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

// remove takes messages that the scan has read out of the queue, oldest first.
// Those that nothing held comes before go with one ack.
func (s *scan) remove(tags ...uint64) error {
	slices.Sort(tags)
	s.gone.Add(int64(len(tags)))
	for _, tag := range tags {
		s.removed[tag] = true
	}
	for s.removed[s.cleared+1] {
		s.cleared++
	}
	together, _ := slices.BinarySearch(tags, s.cleared+1)
	for i := max(together-1, 0); i < len(tags); i++ {
		if err := s.channel.Ack(tags[i], i < together); err != nil {
			return fmt.Errorf("removing from queue %q: %w", s.name, err)
		}
	}
	return nil
}

// giveBack returns the chunks one by one. Closing the channel would return them
// too, but in no set order.
//
// A channel with a few dozen commands pending at a quorum queue keeps further
// acks and nacks to itself. It sends them later in no set order, or never if it
// is closed. So this waits to see them take effect.
func (s *scan) giveBack() {
	var held [][]uint64 // the tags of each chunk that has any left
	var tag uint64
	for _, last := range s.chunks {
		var tags []uint64
		for tag < last {
			if tag++; !s.removed[tag] {
				tags = append(tags, tag)
			}
		}
		if len(tags) > 0 {
			held = append(held, tags)
		}
	}
	for i, tags := range held {
		inPieces := len(tags) > orderedOn3 && s.channel.on3()
		if i > 0 && (len(s.removed) > 0 || i%nacksAtOnce == 0 || inPieces) {
			_, _ = s.vhost.countOnceLeftTo(s.vhost.ctx, s.name, s.others+len(held)-i)
		}
		if inPieces {
			s.giveBackInPieces(tags)
		} else {
			_ = s.channel.Nack(tags[len(tags)-1], true, true)
		}
	}
	if len(s.removed) > 0 {
		_, _ = s.vhost.countOnceLeftTo(s.vhost.ctx, s.name, s.others)
	}
	_ = s.channel.Close()
}

// giveBackInPieces has only the count of ready messages to show that a burst has
// taken effect. Expiry and other consumers can keep that from rising, so the wait is short.
func (s *scan) giveBackInPieces(tags []uint64) {
	v := s.vhost
	// The first piece goes alone, as acks that are still pending count toward the limit too.
	bursts := slices.Collect(slices.Chunk(tags[orderedOn3:], nacksAtOnce*orderedOn3))
	for _, burst := range slices.Insert(bursts, 0, tags[:orderedOn3]) {
		before, err := v.depth(v.ctx, s.name)
		for piece := range slices.Chunk(burst, orderedOn3) {
			_ = s.channel.Nack(piece[len(piece)-1], true, true)
		}
		for ready, deadline := before, time.Now().Add(burstWait); err == nil && ready < before+len(burst) && time.Now().Before(deadline); {
			broker.Sleep(v.ctx, returnPoll)
			ready, err = v.depth(v.ctx, s.name)
		}
	}
}
