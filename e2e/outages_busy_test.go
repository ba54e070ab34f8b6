package e2e

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// limited is an app that takes so many calls in each second, and answers the rest 429 with Retry-After: 1.
type limited struct {
	rate int

	mu              sync.Mutex
	began, lastTook time.Time
	second          time.Duration
	taken, refusals int
}

func (l *limited) handle(rig.Message) rig.Reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.began.IsZero() {
		l.began = now
	}
	if second := now.Sub(l.began) / time.Second; second != l.second {
		l.second, l.taken = second, 0
	}
	if l.taken == l.rate {
		l.refusals++
		return rig.Reply{Outcome: rig.Failure, Delay: time.Second}
	}
	l.taken, l.lastTook = l.taken+1, now
	return rig.Succeed
}

// findRate wants two thirds of the app's rate, but for the slack, and at most a refusal for each message.
func findRate(t *testing.T, r *rig.Rig, rate, messages int, slack time.Duration) {
	setShortSchedule(r)
	app := &limited{rate: rate}
	orders := publish(t, r, "order", messages)
	r.Start(app.handle)
	for some := range slices.Chunk(orders, 10) {
		r.AwaitSuccess(some...)
	}
	r.Finish(rig.Counts{})

	app.mu.Lock()
	defer app.mu.Unlock()
	took := app.lastTook.Sub(app.began)
	t.Logf("%d messages in %.1fs: %.2f a second of the app's %d, with %d refusals", messages, took.Seconds(), float64(messages)/took.Seconds(), rate, app.refusals)
	if most := time.Duration(messages)*time.Second/time.Duration(rate)*3/2 + slack; took > most {
		t.Errorf("want at most %s", most)
	}
	if app.refusals > messages {
		t.Errorf("want at most %d refusals", messages)
	}
	for id, calls := range r.Calls() {
		if last := calls[len(calls)-1]; last.Attempt != 1 {
			t.Fatalf("%s was charged: its last attempt is %d", id, last.Attempt)
		}
	}
}

func TestOutageOfABusyApp(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) { findRate(t, r, 4, 80, 5*time.Second) })
}
