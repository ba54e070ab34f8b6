//go:build bench

package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The three comparisons here run on a classic queue, and each sidecar has one
// configuration for them all: a failure is retried twice, 5 s apart.
var twoRetries = []string{"--receive-retry-count=0", "--max-retry-cycles=2", "--retry-cycle-delay=5s"}

// silence is how long the app must go uncalled before a sidecar is taken to have
// finished. It is more than twice the delay of a retry, or of a probe.
const silence = 12 * time.Second

func contenders() []way { return append([]way{push}, retryingPeers()...) }

func (b backlog) retried(t *testing.T, handle handler) setup {
	return setup{queue: b.supply(t)(t), prefetch: usualPrefetch, handle: handle, flags: twoRetries}
}

func TestBehaviourWithPoison(t *testing.T) {
	b := backlog{testbroker.Classic, 1 << 10, 20_000}
	tb := newTable(t, "Seconds until the healthy of 20,000 messages are done", "Sidecar", "None bad", "5% bad", "RSS MiB")
	for _, w := range contenders() {
		row, memory := []string{w.name}, 0.0
		for _, name := range []string{"none", "some"} {
			t.Run(w.name+"/"+name, func(t *testing.T) {
				ty := newTally(b.messages)
				handle := ty.succeed
				if name == "some" {
					ty = newTally(healthyOf(b.messages))
					handle = poisoned(ty.succeed)
				}
				sidecar := w.start(t, b.retried(t, handle))
				await(t, ty.began, "the first message")
				began := time.Now()
				await(t, ty.done, "the last healthy message")
				row, memory = append(row, fmt.Sprintf("%.1f", time.Since(began).Seconds())), peakMiB(sidecar)
			})
		}
		tb.add(append(row, series{memory}.whole())...)
	}
}

// witness is an app that remembers its calls.
type witness struct {
	mu          sync.Mutex
	first, last time.Time
	calls       int
	succeeded   map[int]bool
}

// failFor returns a handler that fails everything for a time, from its first call.
func (w *witness) failFor(outage time.Duration) handler {
	w.succeeded = map[int]bool{}
	return func(body []byte) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.calls, w.last = w.calls+1, time.Now(); w.calls == 1 {
			w.first = w.last
		}
		up := w.last.Sub(w.first) > outage
		if up {
			w.succeeded[numberOf(body)] = true
		}
		return up
	}
}

func (w *witness) await(t *testing.T, what string, happened func() bool) {
	testbroker.Eventually(t, what, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return happened()
	})
}

func (w *witness) awaitSilence(t *testing.T) (calls, successes int) {
	w.await(t, "the calls to end", func() bool {
		calls, successes = w.calls, len(w.succeeded)
		return calls > 0 && time.Since(w.last) > silence
	})
	return calls, successes
}

// together prints a count for each contender. Nothing is timed, so they run at once.
func together(t *testing.T, title string, measure func(*testing.T, way) int) {
	tb, ways := newTable(t, title, "Sidecar", "Count"), contenders()
	counts := make([]string, len(ways))
	var running sync.WaitGroup
	for i, w := range ways {
		running.Go(func() { t.Run(w.name, func(t *testing.T) { counts[i] = count(measure(t, w)) }) })
	}
	running.Wait()
	for i, w := range ways {
		tb.add(w.name, counts[i])
	}
}

func TestBehaviourInAnOutage(t *testing.T) {
	b := backlog{testbroker.Classic, 1 << 10, 5000}
	together(t, "Of 5,000 healthy messages, those given up on in an outage of 20 s", func(t *testing.T, w way) int {
		var app witness
		w.start(t, b.retried(t, app.failFor(20*time.Second)))
		_, successes := app.awaitSilence(t)
		return b.messages - successes
	})
}

func TestBehaviourOverAKill(t *testing.T) {
	together(t, "Attempts, of a budget of 3, with a kill -9 after the second", func(t *testing.T, w way) int {
		var app witness
		s := backlog{testbroker.Classic, 1 << 10, 1}.retried(t, app.failFor(time.Hour))
		sidecar := w.start(t, s)
		app.await(t, "a second of the wait after the second attempt", func() bool { return app.calls >= 2 && time.Since(app.last) > time.Second })
		sidecar.Kill()
		w.start(t, s)
		calls, _ := app.awaitSilence(t)
		return calls
	})
}
