package rabbitmq

import (
	"runtime"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// acks sends one channel's settlements. Those that come together go as one frame
// where they can, which spares the broker most of its work. None waits for a timer.
type acks struct {
	channel amqp.Acknowledger

	mu      sync.Mutex
	last    uint64   // the latest tag delivered
	open    []uint64 // in order: the tags that the broker waits to hear of
	due     []uint64 // to be acked
	sending bool     // a goroutine will look at due

	turn  sync.Mutex // is held from choosing frames until they are sent
	batch []uint64
}

// delivered notes a tag, and any before it that never came: no ack may cover those.
func (a *acks) delivered(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.last < tag {
		a.last++
		a.open = append(a.open, a.last)
	}
}

func (a *acks) ack(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.due = append(a.due, tag)
	if !a.sending {
		a.sending = true
		go func() {
			// Whatever else is ready to run may have an ack to add.
			runtime.Gosched()
			a.flush()
		}()
	}
}

func (a *acks) reject(tag uint64) {
	a.turn.Lock()
	defer a.turn.Unlock()
	_ = a.channel.Reject(tag, false)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.forget(tag)
}

// flush returns when all acks so far are sent. They fail only with the channel.
func (a *acks) flush() {
	a.turn.Lock()
	defer a.turn.Unlock()
	a.mu.Lock()
	a.batch, a.due, a.sending = a.due, a.batch[:0], false
	slices.Sort(a.batch)
	oldest := 0
	for oldest < min(len(a.batch), len(a.open)) && a.batch[oldest] == a.open[oldest] {
		oldest++
	}
	a.open = a.open[oldest:]
	for _, tag := range a.batch[oldest:] {
		a.forget(tag)
	}
	a.mu.Unlock()

	if oldest > 0 {
		_ = a.channel.Ack(a.batch[oldest-1], oldest > 1)
	}
	for _, tag := range a.batch[oldest:] {
		_ = a.channel.Ack(tag, false)
	}
}

func (a *acks) forget(tag uint64) {
	if i, found := slices.BinarySearch(a.open, tag); found {
		a.open = slices.Delete(a.open, i, i+1)
	}
}
