package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"time"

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
// some have fallen before, or if the queue had fewer than expected.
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
