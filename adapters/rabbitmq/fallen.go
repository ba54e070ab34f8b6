package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/wait"
)

// fallenScan is the part of a scan that reads the net. One with no net finds nothing.
type fallenScan struct {
	net     *safetyNet
	role    role
	dueBy   time.Time // if it is set, later retries are passed over
	offsets []int64   // still to be read
	next    int64     // no entry before this is to be read any more
}

const (
	// fallWait bounds the wait for messages that are on their way into the net.
	fallWait = 3 * time.Second
	// fallPause is how long the net must be still before it is taken to have them all.
	fallPause = 200 * time.Millisecond
)

func (f *fallenScan) begin(ctx context.Context) error {
	if f.net == nil {
		return nil
	}
	if err := f.net.refresh(ctx); err != nil {
		return err
	}
	all := f.net.offsets(f.role, f.dueBy)
	from, _ := slices.BinarySearch(all, f.next)
	f.offsets = all[from:]
	return nil
}

func (f *fallenScan) left() int { return len(f.offsets) }

// findLate finds those that have fallen since the scan began. It looks only where
// some have fallen before, or if the queue lacked what was expected.
func (f *fallenScan) findLate(ctx context.Context, short bool) error {
	if f.net == nil || f.net.store.noStreams.Load() || !short && f.net.fallCount() == 0 {
		return nil
	}
	for before, deadline := -1, time.Now().Add(fallWait); before != len(f.offsets) && time.Now().Before(deadline); {
		before = len(f.offsets)
		wait.Sleep(ctx, fallPause)
		if err := f.begin(ctx); err != nil {
			return err
		}
	}
	return nil
}

// postSentinel gives a new queue of records an empty message, which no reader removes. A policy takes the oldest message
// first, so a reader that finds the sentinel knows that nothing is on its way into the net, where no count shows it.
func (s *store) postSentinel(ctx context.Context, r role) error {
	key := "sentinel." + r
	if err := s.bind(ctx, r, string(key)); err != nil {
		return err
	}
	// A queue that refuses it only makes its readers wait for the net.
	err := s.publishBatch(ctx, s.exchange().name, packed(key, amqp.Publishing{}))[0]
	return wrap(ignore(err, errNacked), "writing to queue %q", s.name(r))
}

// await waits for n messages that a delivery limit has just taken out of the queue, so that the next scan finds them.
func (f *fallenScan) await(n int) {
	if f.net == nil || n <= 0 || f.net.store.noStreams.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(f.net.store.ctx, fallWait)
	defer cancel()
	for want := f.net.fallCount() + n; f.net.refresh(ctx) == nil && f.net.fallCount() < want; {
		wait.Sleep(ctx, fallPause/10)
	}
}

// inChunks visits the fallen messages in bounded memory. No consumer is open while visit runs, so that may take any
// time.
func (f *fallenScan) inChunks(ctx context.Context, visit func([]stored) error) error {
	errFull := errors.New("the chunk is full")
	for f.left() > 0 {
		var chunk []stored
		size, last := 0, f.offsets[min(len(f.offsets), maxChunk)-1]
		err := f.net.read(ctx, f.offsets[0], last, func(m stored) error {
			// A policy of the stream's own may have cut off its oldest entries.
			for f.left() > 0 && f.offsets[0] < m.offset {
				f.net.drop(f.offsets[:1])
				f.offsets = f.offsets[1:]
			}
			if f.left() > 0 && f.offsets[0] == m.offset {
				chunk, f.offsets, f.next = append(chunk, m), f.offsets[1:], m.offset+1
				if size += m.size(); size >= chunkBytes {
					return errFull
				}
			}
			return nil
		})
		if ignore(err, errFull) != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := visit(chunk); err != nil {
			return err
		}
	}
	return nil
}

const (
	// refillPoll is how often a source looks for room while its messages are in the net.
	refillPoll = 50 * time.Millisecond
	// clockSlack is how far replicas' clocks may differ before a retry that is due looks early.
	clockSlack = time.Second
	// firstDeathHeader is where the broker says why it first dead-lettered a message.
	firstDeathHeader = "x-first-death-reason"
)

// startRefill puts what has fallen out of a source's queue back, until the source stops.
// It does so only as fast as the source reads, or the messages would fall again.
func (s *source) startRefill(r role) {
	q, batch, falls := s.queue, 1, 0
	q.every(s.life, s.wanted, func(ctx context.Context) time.Duration {
		pause := maintainEvery
		if s.credit() == 0 || q.netRests() {
			return pause
		}
		err := q.net.refreshIfChanged(ctx)
		due, early := q.net.held(r)
		if early > 0 {
			pause = 5 * refillPoll
		}
		var found amqp.Queue
		if err == nil && due > 0 {
			pause = refillPoll
			found, err = q.depth(ctx, r)
		}
		if err == nil && due > 0 && found.Messages == 0 {
			if batch *= 2; q.net.fallsOf(r) > falls {
				batch /= 4
			}
			batch, falls = max(min(batch, s.credit(), maxUnconfirmed), 1), q.net.fallsOf(r)
			err = q.restore(ctx, r, batch)
		}
		if err != nil && ctx.Err() == nil {
			pause = maintainEvery
			q.log.Warn("cannot take messages back from the net; trying again", zap.String("queue", q.owner), zap.Error(err))
		}
		return pause
	})
}

// restore moves up to limit messages that are due from the net to their queue.
func (s *store) restore(ctx context.Context, r role, limit int) error {
	unlock, err := s.lock(ctx, s.names.lock(s.name(r)))
	if err != nil {
		return err
	}
	defer unlock()
	fallen := fallenScan{net: s.net, role: r, dueBy: clock.Now()}
	if err := fallen.begin(ctx); err != nil {
		return err
	}
	fallen.offsets = fallen.offsets[:min(fallen.left(), limit)]
	return s.restoreFrom(ctx, fallen)
}

func (s *store) restoreFrom(ctx context.Context, fallen fallenScan) error {
	return s.move(ctx, &scan{vhost: s.vhost, fallen: fallen}, func(m stored) outgoing { return packed(fallen.role, content.Forward(m.Raw)) })
}

// move stores each message of a scan anew, and removes it once the broker has confirmed that.
func (s *store) move(ctx context.Context, from *scan, to func(stored) outgoing) error {
	return from.inChunks(ctx, func(chunk []stored) error {
		// The step outlasts ctx, as one that is cut short would leave its messages twice.
		return broker.Move(chunk,
			func(read []stored) []error { return s.enqueue(s.ctx, mapped(read, to)...) },
			func(copied []stored) error { return from.remove(s.ctx, copied...) })
	})
}

// withDueTime stamps a retry, as a policy can end its wait early.
func withDueTime(p amqp.Publishing, due time.Time) amqp.Publishing {
	p.Headers[content.DueHeader] = strconv.FormatInt(due.UnixMilli(), 10)
	return p
}

// parkIfEarly puts a retry that a policy has sent on before its time into the net,
// where it waits for the rest. It reports whether the broker has confirmed that.
func (s *store) parkIfEarly(ctx context.Context, retry content.Raw) bool {
	due, slack := dueTime(retry), clockSlack
	if string(retry.Header(firstDeathHeader)) != "expired" {
		slack = 0
	}
	if clock.Until(due) <= slack || s.noStreams.Load() {
		return false
	}
	if made, _ := s.has(ctx, roleNet); !made {
		return false
	}
	parked := packed(role(roleReady.fallKey()), withDueTime(content.Forward(retry), due))
	if s.enqueue(ctx, parked)[0] != nil {
		return false
	}
	if s.net.fallCount() == 0 {
		_ = s.net.refresh(ctx) // Else it shows only in the broker's count, which lags.
		s.announceStored(ctx)
	}
	return true
}
