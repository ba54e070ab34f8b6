//go:build bench

package bench

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const (
	// A run warms up on a tenth of its backlog, and is timed on the rest. A slow one
	// is cut short.
	longestWarmUp = 500 * time.Millisecond
	longestRun    = 2 * time.Second

	numberLength = 12
)

// backlog is the work of a run.
type backlog struct {
	kind           testbroker.Kind
	size, messages int
}

func (b backlog) String() string {
	return fmt.Sprintf("%s %s", b.kind, strings.Replace(humanize.IBytes(uint64(b.size)), ".0", "", 1))
}

// prefetch keeps large messages below the 64 MiB at which NATS drops a client.
func (b backlog) prefetch() int { return min(usualPrefetch, (32<<20)/b.size) }

// publish sends random bodies, each of which begins with its number.
func (b backlog) publish(t *testing.T, q *testbroker.Queue) {
	filler := make([]byte, b.size-numberLength)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler)
	for first, most := 0, min(10_000, (32<<20)/b.size); first < b.messages; first += most {
		batch := make([]testbroker.Message, min(most, b.messages-first))
		for i := range batch {
			batch[i].Body = slices.Concat(numbered(first+i), filler)
		}
		q.Publish(t, batch...)
	}
}

func numbered(n int) []byte { return fmt.Appendf(nil, "%0*d", numberLength, n) }

// numberOf also reads a body that Dapr has wrapped in a CloudEvent.
func numberOf(body []byte) int {
	if body[0] == '{' {
		_, encoded, _ := bytes.Cut(body, []byte(`"data_base64":"`))
		body, _ = base64.StdEncoding.AppendDecode(nil, encoded[:base64.StdEncoding.EncodedLen(numberLength)])
	}
	n, _ := strconv.Atoi(string(body[:numberLength]))
	return n
}

// supply returns a source of queues that hold the backlog. A stream is filled
// once, and read by a new consumer each time.
func (b backlog) supply(t *testing.T) func(*testing.T) *testbroker.Queue {
	if b.kind == testbroker.JetStream {
		first := newQueue(t, b.kind)
		b.publish(t, first)
		return func(t *testing.T) *testbroker.Queue { return withDefaults(t, first.Sibling(t)) }
	}
	return func(t *testing.T) *testbroker.Queue {
		q := newQueue(t, b.kind)
		b.publish(t, q)
		return q
	}
}

// tally counts an app's successes, and says when they reach certain numbers.
type tally struct {
	successes         atomic.Int64
	goal              int64
	began, warm, done chan struct{}
}

func newTally(goal int) *tally {
	return &tally{goal: int64(goal), began: make(chan struct{}), warm: make(chan struct{}), done: make(chan struct{})}
}

func (ty *tally) succeed([]byte) bool {
	switch ty.successes.Add(1) {
	case 1:
		close(ty.began)
	case ty.goal / 10:
		close(ty.warm)
	case ty.goal:
		close(ty.done)
	}
	return true
}

func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}

func await(t *testing.T, c <-chan struct{}, what string) {
	t.Helper()
	if !closesWithin(c, testbroker.Patience) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

// figures are those of one way, with a value for each round.
type figures struct {
	rate     series // successes a second
	cpu, rss series // the sidecar's: µs for each success, and MiB at its peak
	own      series // see ownMiB
}

// time adds a round to the figures.
func (f *figures) time(t *testing.T, ty *tally, sidecar *rig.Process) {
	await(t, ty.began, "the first message")
	read := func() (at time.Time, successes float64, cpu time.Duration) {
		at, successes = time.Now(), float64(ty.successes.Load())
		if sidecar != nil {
			cpu = cpuTime(sidecar.PID())
		}
		return at, successes, cpu
	}
	closesWithin(ty.warm, longestWarmUp)
	began, before, cpuBefore := read()
	closesWithin(ty.done, longestRun)
	ended, after, cpuAfter := read()
	if after == before || after > float64(ty.goal) {
		t.Fatalf("of %d messages, %v succeeded in the warm-up and %v in all", ty.goal, before, after)
	}
	f.rate = append(f.rate, (after-before)/ended.Sub(began).Seconds())
	if sidecar != nil {
		f.cpu = append(f.cpu, float64((cpuAfter-cpuBefore).Microseconds())/(after-before))
		f.rss, f.own = append(f.rss, peakMiB(sidecar)), append(f.own, ownMiB(sidecar))
	}
}

// interleave calls run for each name in each round, and begins each round with
// another. It leaves out those that -run does.
func interleave(t *testing.T, rounds int, names []string, run func(t *testing.T, i int)) {
	for round := range rounds {
		for turn := range names {
			i := (round + turn) % len(names)
			if !t.Run(names[i], func(t *testing.T) { run(t, i) }) {
				t.FailNow()
			}
		}
	}
}

// race has each way empty the backlog, and returns their figures by name.
func race(t *testing.T, b backlog, rounds int, ways []way) map[string]*figures {
	supply, all := b.supply(t), map[string]*figures{}
	var names []string
	for _, w := range ways {
		names, all[w.name] = append(names, w.name), new(figures)
	}
	interleave(t, rounds, names, func(t *testing.T, i int) {
		ty := newTally(b.messages)
		sidecar := ways[i].start(t, setup{queue: supply(t), prefetch: b.prefetch(), handle: ty.succeed})
		all[names[i]].time(t, ty, sidecar)
	})
	return all
}
