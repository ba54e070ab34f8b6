package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

const (
	// A chunk is sized to about chunkBytes, from the largest message of the last.
	firstChunk, maxChunk = 4, 2048
	chunkBytes           = 8 << 20
	// scanPatience is how long a scan waits for a message before it counts again.
	scanPatience = time.Second
	// A scan waits up to returnWait for the messages of another to be back, which is time enough if that one has gone silent.
	returnWait = 4 * lockHeartbeat
	returnPoll = 5 * time.Millisecond
)

// scan reads one of antidote's queues without emptying it: it holds each
// message unacked, and gives them all back at the end.
type scan struct {
	vhost    *vhost
	fallen   fallenScan
	name     string
	lock     string // the queue that it holds as its lock
	channel  *channel
	acks     acks
	left     int          // messages still to read, of those there at the start
	chunks   []uint64     // the last tag of each chunk
	removed  atomic.Int64 // how many it has acked
	moving   bool         // see whileMoving
	small    bool         // see visitSmall
	sentinel bool         // it has found one in the queue: see [store.postSentinel]
	others   int          // the queue's consumers that are not this scan's

	// If a node dies, a quorum queue keeps for good what one of its channels held, unless that had a consumer still open.
	// So a scan that lingers leaves its last chunk's consumer open. That has no room, and so is handed nothing more.
	lingers   bool
	lingering string // that consumer's tag
}

// stored is a message that a scan has read.
type stored struct {
	content.Raw
	redelivered bool
	tag         uint64 // zero if it was read from the net
	offset      int64  // in the net
}

func (m stored) hasFallen() bool { return m.tag == 0 }
func (m stored) size() int       { return len(m.Properties) + len(m.Body) }

// browse runs read on a scan of a queue that has no net, unless that is missing.
func (v *vhost) browse(ctx context.Context, name string, read func(*scan) error) error {
	if there, err := v.hasQueue(ctx, name); !there {
		return err
	}
	return (&scan{vhost: v, name: name}).run(ctx, true, read)
}

// browse runs read on a scan of all that a role holds, in its queue and in the net.
// Unless it is to be alone, it shares the queue with the replicas' consumers.
func (s *store) browse(ctx context.Context, r role, alone bool, read func(*scan) error) error {
	found, err := s.stateOf(ctx, r)
	if err != nil {
		return err
	}
	if found == absent {
		// While their queue is made again, the dead letters are in the net alone.
		if r != roleDead {
			return nil
		} else if netted, err := s.has(ctx, roleNet); !netted {
			return err
		}
	}
	all := &scan{vhost: s.vhost, name: s.name(r), lingers: r == roleDead}
	if !r.disposable() {
		all.fallen = fallenScan{net: s.net, role: r}
	}
	return all.run(ctx, alone, read)
}

// run calls read under the queue's lock, as two readers would each see only a part of the queue.
// If its node turns out to deliver nothing, it starts again on another.
func (s *scan) run(ctx context.Context, alone bool, read func(*scan) error) error {
	err := s.runOnce(ctx, alone, read)
	if errors.Is(err, errNoMember) && s.vhost.leaveNode(s.vhost.control.current().node, err) && s.fallen.next == 0 {
		again := &scan{vhost: s.vhost, name: s.name, fallen: s.fallen, lingers: s.lingers}
		return again.runOnce(ctx, alone, read)
	}
	return err
}

func (s *scan) runOnce(ctx context.Context, alone bool, read func(*scan) error) error {
	held, unlock, err := s.vhost.lockOrSpare(ctx, s.vhost.names.lock(s.name))
	if err != nil {
		return err
	}
	defer unlock()
	s.lock = held
	if s.fallen.net != nil && !s.fallen.net.store.isFollowing() {
		// Whoever had the lock may have made the net, and moved messages there.
		s.fallen.net.store.invalidateAbsences()
	}
	return s.runLocked(ctx, alone, read)
}

func (s *scan) runLocked(ctx context.Context, alone bool, read func(*scan) error) error {
	v := s.vhost
	if err := s.fallen.begin(ctx); err != nil {
		return err
	}
	found, err := v.count(ctx, s.name)
	if s.left, s.others = found.Messages, found.Consumers; err == nil && alone && s.others > 0 {
		s.left, err = v.countOnceLeftTo(ctx, s.name, 0)
		s.others = 0
	}
	if ignoreMissing(err) != nil {
		return err
	}
	err = read(s)
	if s.channel == nil {
		return err
	}
	s.giveBack()
	if !alone {
		return err
	}
	back, waitErr := v.countOnceLeftTo(v.ctx, s.name, 0)
	s.fallen.await(len(s.acks.joiner.Unsettled) - back)
	return cmp.Or(err, waitErr)
}

// countOnceLeftTo counts a queue once it has at most so many consumers. The
// broker counts a cancelled one for as long as it holds a message.
func (v *vhost) countOnceLeftTo(ctx context.Context, name string, consumers int) (int, error) {
	// A node that is cut off may leave a count unanswered for minutes.
	ctx, cancel := context.WithTimeout(ctx, idleConsumerWait)
	defer cancel()
	count := func(ctx context.Context) (amqp.Queue, error) { return v.count(ctx, name) }
	found, err := countOnceFew(ctx, count, consumers, returnWait)
	if err == nil && found.Consumers > consumers {
		return 0, fmt.Errorf("queue %q: another program is consuming from it, or was through a node that died; "+
			"if this lasts once that node is back, restart the node that leads the queue", name)
	}
	return found.Messages, err
}

// inChunks visits the messages in bounded memory, those in the net first. No consumer has room while visit runs, so it may
// remove messages without letting more in.
//
// A message that is given back goes behind all that were given back before. So to keep the order, a scan that stops early
// still reads on, up to the first message that has never been read.
func (s *scan) inChunks(ctx context.Context, visit func([]stored) error) (stopped error) {
	if err := s.fallen.inChunks(ctx, visit); err != nil {
		return err
	}
	for size, fresh := firstChunk, false; s.left > 0 && (stopped == nil || !fresh); {
		if s.small {
			size = math.MaxUint16
		}
		chunk, err := s.chunk(size)
		if err != nil {
			return err
		}
		largest := 1
		for _, m := range chunk {
			largest, fresh = max(largest, m.size()), !m.redelivered
		}
		if stopped = cmp.Or(stopped, context.Cause(ctx)); stopped == nil {
			stopped = visit(chunk)
		}
		size = nextChunk(size, largest)
	}
	return stopped
}

// nextChunk returns the size of a chunk, from that of the last and the bytes of its largest message.
func nextChunk(last, largest int) int {
	return min(max(chunkBytes/max(largest, 1), 1), 4*last, maxChunk)
}

// visitAll is inChunks, and then visits the messages that fell into the net before the scan reached them.
func (s *scan) visitAll(ctx context.Context, visit func([]stored) error) error {
	counted := s.left
	if err := s.inChunks(ctx, visit); err != nil {
		return err
	}
	if err := s.fallen.findLate(ctx, int(s.acks.last) < counted || counted == 0 || s.small && !s.sentinel); err != nil {
		return err
	}
	return s.fallen.inChunks(ctx, visit)
}

// visitSmall is visitAll for small messages, which one consumer can hold. They then go
// back in their order even if this process dies.
func (s *scan) visitSmall(ctx context.Context, visit func(stored)) error {
	s.small = true
	return s.visitAll(ctx, func(chunk []stored) error {
		for _, m := range chunk {
			if len(m.Body) > 0 {
				visit(m)
			} else if !m.hasFallen() {
				s.sentinel = true
			}
		}
		return nil
	})
}

// chunk reads up to size messages with a consumer of their own.
func (s *scan) chunk(size int) (chunk []stored, err error) {
	ctx := s.vhost.ctx
	if s.channel == nil {
		if s.channel, err = s.vhost.control.open(ctx, nil); err != nil {
			return nil, err
		}
		s.acks.channel = s.channel
	}
	size = min(size, s.left)
	s.left -= size
	tag := strconv.Itoa(len(s.chunks))
	if err := s.channel.Qos(size, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := s.channel.Consume(s.name, tag, false, false, false, false, nil)
	if err != nil {
		return nil, fmt.Errorf("reading queue %q: %w", s.name, err)
	}
	defer func() { s.chunks = append(s.chunks, s.acks.last) }()
	if err := s.stopLingering(); err != nil {
		return nil, err
	}
	take := func(d amqp.Delivery) {
		s.acks.delivered(d.DeliveryTag)
		chunk = append(chunk, stored{Raw: rawOf(d), redelivered: d.Redelivered, tag: d.DeliveryTag})
	}
	patience := scanPatience
	if s.moving {
		patience = movingPatience
	}
	looks := time.NewTicker(patience)
	defer looks.Stop()
	for wasEmpty := false; len(chunk) < size; {
		select {
		case d, open := <-deliveries:
			if !open {
				return nil, fmt.Errorf("reading queue %q: %w", s.name, errCancelled)
			}
			// A trickle of new messages must not keep a scan waiting that holds others up.
			if take(d); !s.moving {
				wasEmpty = false
				looks.Reset(patience)
			}
		case <-looks.C:
			// Some may have expired since they were counted. Those on their way are
			// not counted either, so the queue must be empty at two looks in a row.
			found, err := s.vhost.count(ctx, s.name)
			if err != nil {
				return nil, err
			}
			if err := s.checkSilence(); err != nil {
				return nil, err
			}
			if wasEmpty && found.Messages == 0 {
				size, s.left = 0, 0
			}
			wasEmpty = found.Messages == 0
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if full := size > 0; full && s.lingers {
		s.lingering = tag
		return chunk, nil
	}
	if err := s.channel.Cancel(tag, false); err != nil {
		return chunk, err
	}
	for d := range deliveries {
		take(d)
	}
	return chunk, nil
}

func (s *scan) stopLingering() error {
	tag := s.lingering
	if tag == "" {
		return nil
	}
	s.lingering = ""
	return s.channel.Cancel(tag, false)
}

// checkSilence returns errNoMember if that is why the scan has had no message. It would otherwise
// wait for ever, or take the queue for empty.
func (s *scan) checkSilence() error {
	if v := s.vhost; s.acks.last == 0 && !s.moving {
		if err := v.checkMember(v.ctx, v.control.current().node, s.name); errors.Is(err, errNoMember) {
			return err
		}
	}
	return nil
}

// remove takes messages that the scan has read out of the net and then out of the queue.
func (s *scan) remove(ctx context.Context, messages ...stored) error {
	var acked []uint64
	var offsets []int64
	for _, m := range messages {
		if m.hasFallen() {
			offsets = append(offsets, m.offset)
		} else {
			acked = append(acked, m.tag)
		}
	}
	if len(offsets) > 0 {
		if err := s.fallen.net.remove(ctx, offsets); err != nil {
			return err
		}
	}
	// An ack would make room for another message.
	if len(acked) > 0 {
		if err := s.stopLingering(); err != nil {
			return wrap(err, "removing from queue %q", s.name)
		}
	}
	for _, tag := range acked {
		s.acks.add(wire.Settle{Method: wire.BasicAck, Tag: tag})
	}
	s.removed.Add(int64(len(acked)))
	return wrap(s.acks.flush(), "removing from queue %q", s.name)
}
