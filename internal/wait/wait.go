// Package wait holds the ways in which goroutines wait: for a call to succeed, for a time, and for each other.
package wait

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Retry calls try until it returns nil or ctx ends, and reports each error.
// It is the one schedule on which everything waits for a broker: jittered, so
// that replicas spread out, and never slower than every few seconds. A try that
// ran for a while before it failed is followed at once by the next.
func Retry(ctx context.Context, try func() error, report func(error)) {
	const slowest = 2 * time.Second
	schedule := backoff.NewExponentialBackOff()
	schedule.InitialInterval, schedule.MaxInterval = 100*time.Millisecond, slowest
	for ctx.Err() == nil {
		started := time.Now()
		err := try()
		if err == nil || ctx.Err() != nil {
			return
		}
		report(err)
		if time.Since(started) > slowest {
			schedule.Reset()
		}
		Sleep(ctx, schedule.NextBackOff())
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) { For(ctx, time.After(d)) }

// For waits to receive from c, and reports false if ctx ends instead.
func For[T any](ctx context.Context, c <-chan T) bool { return Either[T, T](ctx, c, nil) }

// Either waits to receive from a or b, and reports false if ctx ends instead.
func Either[A, B any](ctx context.Context, a <-chan A, b <-chan B) bool {
	select {
	case <-a:
	case <-b:
	case <-ctx.Done():
		return false
	}
	return true
}

// Signal wakes one goroutine. Wakes that come before it looks are merged.
type Signal chan struct{}

// NewSignal returns a Signal that has not been woken.
func NewSignal() Signal { return make(Signal, 1) }

// Wake never blocks.
func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}
