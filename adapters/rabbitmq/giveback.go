package rabbitmq

import (
	"slices"
	"sort"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/tags"
	"github.com/antidote-mq/antidote/internal/wait"
)

// This file returns what a [scan] holds to its queue, in order.

const (
	// nacksAtOnce is well below the broker's limit on pending commands; see giveBack.
	nacksAtOnce = 8
	// RabbitMQ 3 keeps the order of a nack's messages only up to orderedOn3 of them.
	orderedOn3 = 32
	// A scan waits up to burstWait to see a burst of such nacks take effect.
	burstWait = 2 * time.Second
)

// giveBack returns the chunks one by one. Closing the channel would return them
// too, but the chunks in no set order.
//
// A channel with a few dozen commands pending at a quorum queue keeps further
// acks and nacks to itself. It sends them later in no set order, or never if it
// is closed. So this waits to see them take effect.
func (s *scan) giveBack() {
	var held []tags.List[struct{}] // of each chunk that has any left
	v, rest, acked := s.vhost, s.acks.joiner.Unsettled, s.removed.Load() > 0
	for _, last := range s.chunks {
		if n := sort.Search(len(rest), func(i int) bool { return rest[i].Tag > last }); n > 0 {
			held, rest = append(held, rest[:n]), rest[n:]
		}
	}
	left := s.others // the consumers that stay until the channel closes
	for i, chunk := range held {
		inPieces := len(chunk) > orderedOn3 && s.channel.runs("3.")
		if i > 0 && (acked || i%nacksAtOnce == 0 || inPieces) {
			_, _ = v.countOnceLeftTo(v.ctx, s.name, s.others+len(held)-i)
		}
		switch {
		case s.lingering != "" && i == len(held)-1:
			// Closing the channel returns one consumer's messages in their order.
			left++
		case inPieces:
			s.giveBackInPieces(chunk)
		default:
			_ = s.channel.Nack(chunk[len(chunk)-1].Tag, true, true)
		}
	}
	if acked {
		_, _ = v.countOnceLeftTo(v.ctx, s.name, left)
	}
	_ = s.channel.Close()
}

// giveBackInPieces nacks a chunk in pieces that are small enough for RabbitMQ 3 to keep their order. Only the count of
// ready messages shows that a burst has taken effect. Expiry and other consumers can keep that from rising, so the wait
// is short.
func (s *scan) giveBackInPieces(chunk tags.List[struct{}]) {
	v := s.vhost
	// The first piece goes alone, as acks that are still pending count toward the limit too.
	bursts := slices.Collect(slices.Chunk(chunk[orderedOn3:], nacksAtOnce*orderedOn3))
	for _, burst := range slices.Insert(bursts, 0, chunk[:orderedOn3]) {
		before, err := v.inspect(v.ctx, s.name)
		for piece := range slices.Chunk(burst, orderedOn3) {
			_ = s.channel.Nack(piece[len(piece)-1].Tag, true, true)
		}
		for ready, deadline := before, time.Now().Add(burstWait); err == nil && ready.Messages < before.Messages+len(burst) && time.Now().Before(deadline); {
			wait.Sleep(v.ctx, returnPoll)
			ready, err = v.inspect(v.ctx, s.name)
		}
	}
}
