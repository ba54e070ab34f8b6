package watchdog

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// steady is a consumer whose activity only progresses, by step at each look.
type steady struct {
	activity Activity
	step     uint64
	restarts atomic.Int64
}

func (s *steady) Activity() Activity {
	s.activity.Progress += s.step
	return s.activity
}

func (s *steady) Restart() { s.restarts.Add(1) }

func TestWhoIsRestarted(t *testing.T) {
	const rounds = 3
	idle, holding := Activity{Reading: true}, Activity{Reading: true, Holding: true}
	none, backlog := Counts{}, Counts{Ready: 5, Consumers: 1}
	for name, c := range map[string]struct {
		counts            Counts
		err               error
		activity          Activity
		step              uint64
		restarts, reports int64
	}{
		"an idle queue":                 {counts: Counts{Consumers: 1}, activity: idle},
		"no consumer":                   {counts: none, activity: idle, restarts: rounds, reports: rounds},
		"no consumer, while it holds":   {counts: none, activity: holding, restarts: rounds, reports: rounds},
		"no consumer, as it has paused": {counts: none},
		"no consumer, yet deliveries":   {counts: none, activity: idle, step: 1},
		"no count":                      {err: errors.New("away"), activity: idle},
		"a backlog that passes it by":   {counts: backlog, activity: idle, restarts: 1},
		"a backlog, while it holds":     {counts: backlog, activity: holding},
		"a backlog that it works on":    {counts: backlog, activity: idle, step: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var reports atomic.Int64
				v := New(t.Context(), func(context.Context, string) (Counts, error) { return c.counts, c.err }, func(string) { reports.Add(1) })
				consumer := &steady{activity: c.activity, step: c.step}
				v.Watch("orders", consumer)
				time.Sleep(rounds*(countEvery+recountAfter) + time.Millisecond)
				if got := consumer.restarts.Load(); got != c.restarts || reports.Load() != c.reports {
					t.Errorf("%d restarts and %d reports, want %d and %d", got, reports.Load(), c.restarts, c.reports)
				}
			})
		})
	}
}

func TestAFallToHalfRestartsThoseThatGetNothing(t *testing.T) {
	for name, c := range map[string]struct {
		before, after int64
		step          uint64
		holding       bool
		restarts      int64
	}{
		"this one is at work":     {before: 2, after: 1, holding: true},
		"one of two is left":      {before: 2, after: 1, restarts: 1},
		"and it is this one":      {before: 2, after: 1, step: 1},
		"nine of ten are left":    {before: 10, after: 9},
		"another has come beside": {before: 1, after: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var consumers atomic.Int64
				consumers.Store(c.before)
				v := New(t.Context(), func(context.Context, string) (Counts, error) { return Counts{Consumers: int(consumers.Load())}, nil }, nil)
				consumer := &steady{activity: Activity{Reading: true, Holding: c.holding}, step: c.step}
				v.Watch("orders", consumer)
				time.Sleep(countEvery + time.Millisecond)
				consumers.Store(c.after)
				time.Sleep(2 * backlogPause)
				if got := consumer.restarts.Load(); got != c.restarts {
					t.Errorf("%d restarts, want %d", got, c.restarts)
				}
			})
		})
	}
}

// The counts are those of a queue whose other consumer keeps up, so they show nothing wrong.
func TestAQueueThatWasOutOfReachRestartsThoseThatGetNothing(t *testing.T) {
	for name, c := range map[string]struct {
		takes    time.Duration
		err      error
		step     uint64
		holding  bool
		restarts int64
	}{
		"a count has failed":    {err: errors.New("away"), restarts: 1},
		"a count was slow":      {takes: 16 * time.Second, restarts: 1},
		"a count took a moment": {takes: time.Second},
		"this one is served":    {takes: 16 * time.Second, step: 1},
		"this one is at work":   {takes: 16 * time.Second, holding: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var healed atomic.Bool
				v := New(t.Context(), func(context.Context, string) (_ Counts, err error) {
					if !healed.Swap(true) {
						time.Sleep(c.takes)
						err = c.err
					}
					return Counts{Consumers: 2, Told: true}, err
				}, nil)
				consumer := &steady{activity: Activity{Reading: true, Holding: c.holding}, step: c.step}
				v.Watch("orders", consumer)
				for _, after := range []time.Duration{c.takes + 2*countEvery + recountAfter + time.Millisecond, 2 * backlogPause} {
					time.Sleep(after)
					if got := consumer.restarts.Load(); got != c.restarts {
						t.Errorf("%d restarts after %v more, want %d", got, after, c.restarts)
					}
				}
			})
		})
	}
}

// The counts come from a leader that is cut off, and so stay quick.
func TestASlowAnswerRestartsThoseThatGetNothingOnce(t *testing.T) {
	for name, c := range map[string]struct {
		after    time.Duration
		step     uint64
		restarts int64
	}{
		"after a partition":  {after: 15 * time.Second, restarts: 1},
		"after a moment":     {after: time.Second},
		"this one is served": {after: 15 * time.Second, step: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				v := New(t.Context(), func(context.Context, string) (Counts, error) { return Counts{Consumers: 2, Told: true}, nil }, nil)
				consumer := &steady{activity: Activity{Reading: true}, step: c.step}
				v.Watch("orders", consumer)
				time.Sleep(countEvery + time.Millisecond)
				v.Answered("orders", c.after)
				v.Doubt("orders")
				for _, after := range []time.Duration{countEvery + recountAfter, 2 * backlogPause} {
					time.Sleep(after)
					if got := consumer.restarts.Load(); got != c.restarts {
						t.Errorf("%d restarts after %v more, want %d", got, after, c.restarts)
					}
				}
			})
		})
	}
}

func TestAQueueIsCountedOnceAndOnlyWhileWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var counted atomic.Int64
		v := New(t.Context(), func(context.Context, string) (Counts, error) {
			counted.Add(1)
			return Counts{Consumers: 2}, nil
		}, nil)
		for round := range int64(2) {
			one, other := v.Watch("orders", &steady{activity: Activity{Reading: true}}), v.Watch("orders", &steady{activity: Activity{Reading: true}})
			time.Sleep(countEvery + time.Millisecond)
			one()
			other()
			time.Sleep(time.Minute)
			if counted.Load() != round+1 {
				t.Fatalf("counted %d times, want %d", counted.Load(), round+1)
			}
		}
	})
}

func TestAnIdleQueueRestsAtOnceOnlyIfItsEndWouldBeTold(t *testing.T) {
	const turns = 10
	for name, c := range map[string]struct {
		counts  Counts
		step    uint64
		doubted bool
		want    int64
	}{
		"told":                {counts: Counts{Consumers: 1, Told: true}, want: 1},
		"told, and doubted":   {counts: Counts{Consumers: 1, Told: true}, doubted: true, want: 2},
		"told, with messages": {counts: Counts{Consumers: 1, Told: true}, step: 1, want: turns},
		"not told":            {counts: Counts{Consumers: 1}, want: turns},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var counted atomic.Int64
				v := New(t.Context(), func(context.Context, string) (Counts, error) { counted.Add(1); return c.counts, nil }, nil)
				v.Watch("orders", &steady{activity: Activity{Reading: true}, step: c.step})
				if time.Sleep((turns-1)*countEvery + time.Millisecond); c.doubted {
					v.Doubt("orders")
				}
				if time.Sleep(countEvery); counted.Load() != c.want {
					t.Errorf("counted %d times, want %d", counted.Load(), c.want)
				}
			})
		})
	}
}

func TestAQueueThatHasLongBeenIdleIsCountedSeldomAndStillWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var counted, consumers atomic.Int64
		consumers.Store(1)
		v := New(t.Context(), func(context.Context, string) (Counts, error) {
			counted.Add(1)
			return Counts{Consumers: int(consumers.Load())}, nil
		}, func(string) {})
		consumer := &steady{activity: Activity{Reading: true}}
		v.Watch("orders", consumer)
		time.Sleep(2 * restFor)
		counted.Store(0)
		if time.Sleep(160 * time.Second); counted.Load() != 8 {
			t.Errorf("counted %d times in 160 s, want 8", counted.Load())
		}
		consumers.Store(0)
		if time.Sleep(21*time.Second + time.Millisecond); consumer.restarts.Load() == 0 {
			t.Error("a dropped consumer was not restarted within 21 s")
		}
	})
}
