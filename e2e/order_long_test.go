//go:build long

package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const statedLimit = 100_000

var (
	blockedFlag = flag.Int("blocked", statedLimit, "how many messages are blocked; with another number, the sidecar is built with a limit to match")
	backlogFlag = flag.Int("backlog", 50_000, "how many messages a rate is measured on")
)

// auditor is an app that checks the order as it goes, and keeps no calls. It fails the stuck accounts until they are mended.
type auditor struct {
	t *testing.T

	mu     sync.Mutex
	next   map[string]int // by conversation
	passed int
	mended bool
}

func newAuditor(t *testing.T) *auditor { return &auditor{t: t, next: map[string]int{}} }

func (a *auditor) handle(m rig.Message) rig.Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	account, place := m.Headers["cart"], placeInAccount(m)
	if next := a.next[account]; place > next && !a.t.Failed() {
		a.t.Errorf("%s was offered before %s-%d had succeeded", m.ID, account, next)
	}
	if !a.mended && strings.HasPrefix(account, "stuck") {
		return rig.Fail
	}
	if place >= a.next[account] {
		a.next[account], a.passed = place+1, a.passed+1
	}
	return rig.Succeed
}

func (a *auditor) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.passed
}

func (a *auditor) mend() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mended = true
}

// atScale runs a test on each broker in turn, on a node of its own whose memory is capped.
func atScale(t *testing.T, test func(t *testing.T, newRig func() *rig.Rig)) {
	around := func(t *testing.T, q *testbroker.Queue) *rig.Rig {
		r := rig.New(t, rig.Push, q)
		r.Unrecorded = true
		r.Set("--storage-max-bytes=1GiB")
		return r
	}
	t.Run("quorum", func(t *testing.T) {
		node := testbroker.PrivateRabbit(t)
		node.Ctl(t, "set_vm_memory_high_watermark", "absolute", "2GiB")
		test(t, func() *rig.Rig { return around(t, node.NewQueue(t, testbroker.Quorum)) })
	})
	t.Run("jetstream", func(t *testing.T) {
		test(t, func() *rig.Rig {
			return around(t, testbroker.StartNATS(t, "jetstream {max_mem: 256MB, max_file: 8GB}").NewQueue(t))
		})
	})
}

func publishInBatches(t *testing.T, r *rig.Rig, messages []testbroker.Message) {
	for batch := range slices.Chunk(messages, 5000) {
		r.Queue.Publish(t, batch...)
	}
}

func TestOrderAtScaleBlocked(t *testing.T) {
	n, program := *blockedFlag, ""
	limit := n * 6 / 5
	if n != statedLimit {
		program = rig.Mutant(t, "policy/order.go", "MaxBlocked = 120_000", fmt.Sprint("MaxBlocked = ", limit))
	}
	for name, keys := range map[string]int{"one-key": 1, "many-keys": n / 10} {
		t.Run(name, func(t *testing.T) {
			atScale(t, func(t *testing.T, newRig func() *rig.Rig) {
				r := newRig()
				r.Program = program
				blockAndDrain(t, r, keys, n, limit)
			})
		})
	}
}

// blockAndDrain blocks n messages behind so many keys, changes the owner twice, goes on to the limit, and lets all go.
func blockAndDrain(t *testing.T, r *rig.Rig, keys, n, limit int) {
	const delay, readAhead = 30 * time.Second, 1000
	orderByCart(r, "--receive-retry-count=0", "--retry-cycle-delay="+delay.String(), "--max-retry-cycles=1000", "--queue-disable-mode=off")
	app, stuck := newAuditor(t), newAccounts("stuck", keys, (limit+readAhead)/keys+1).mixed()
	blocked := func() int {
		time.Sleep(500 * time.Millisecond) // A command costs more than what is measured.
		return r.Status().Blocked
	}
	// pass returns how long so many messages of other keys take.
	pass := func(name string, keys, each int) time.Duration {
		want, began := app.count()+keys*each, time.Now()
		publishInBatches(t, r, newAccounts(name, keys, each).mixed())
		awaitProgress(t, "through", want, app.count)
		return time.Since(began)
	}

	owner := r.Start(app.handle)
	t.Logf("with none blocked, 2,000 of other keys pass in %.1f s", pass("before", 100, 20).Seconds())
	began := time.Now()
	publishInBatches(t, r, stuck[:n])
	awaitProgress(t, "blocked", n, blocked)
	t.Logf("%d messages of %d keys are blocked in %.0f s", n, keys, time.Since(began).Seconds())
	t.Logf("meanwhile, 2,000 of other keys pass in %.1f s", pass("beside", 100, 20).Seconds())

	for i, end := range []struct {
		name   string
		do     func(*rig.Pod)
		within time.Duration
	}{
		{"a clean stop", (*rig.Pod).Stop, 0}, // The next owner first reads all that is blocked, so this is only measured.
		{"a kill", func(p *rig.Pod) { p.Sidecar.Kill() }, afterAKill(r.Queue.Kind)},
	} {
		next := r.Start(app.handle)
		awaitRoles(t, r)
		t.Logf("the owner has had at most %d MB resident", owner.Sidecar.PeakMemory()>>20)
		end.do(owner)
		took := pass(fmt.Sprintf("after%d.", i), 1, 1)
		if t.Logf("after %s, the standby offers in %.1f s", end.name, took.Seconds()); end.within > 0 && took > end.within {
			t.Errorf("want it within %v", end.within)
		}
		// A kill can double the heads whose copies are being replaced, which are a window at most.
		if got := blocked(); got < n || got > n+i*readAhead {
			t.Errorf("%d messages are blocked, want %d", got, n)
		}
		owner = next
	}

	publishInBatches(t, r, stuck[n:])
	awaitProgress(t, "blocked", limit, blocked)
	owner.Sidecar.AwaitLog("holding back: too many messages are blocked")
	status := r.Status()
	expectText(t, "the owner's reason", status.Replicas[0].Reason, "holding back", fmt.Sprint("the limit is ", limit))
	if t.Logf("it holds back with %d blocked and %d waiting", status.Blocked, status.Waiting); status.Waiting == 0 {
		t.Error("want some left in the queue")
	}

	// Every head comes due while the queue is disabled, so that no delay is measured.
	r.Do("disable", r.Queue.Name, "--reason=a measure")
	owner.AwaitState("disabled")
	app.mend()
	time.Sleep(delay)
	want, began := app.count()+len(stuck), time.Now()
	r.Do("enable", r.Queue.Name)
	awaitProgress(t, "through", want, app.count)
	t.Logf("%d messages drain in %.0f s, with at most %d MB resident", len(stuck), time.Since(began).Seconds(), owner.Sidecar.PeakMemory()>>20)
	r.Finish(rig.Counts{})
}

// The two take turns, and their medians are compared.
func TestOrderAtScaleRate(t *testing.T) {
	const keys, rounds, target = 1000, 3, 0.8
	backlog := newAccounts("a", keys, *backlogFlag/keys).mixed()
	atScale(t, func(t *testing.T, newRig func() *rig.Rig) {
		rates := map[bool][]float64{}
		for i := range 2 * rounds {
			r, ordered := newRig(), i%2 == 1
			r.Set("--conversation-header=cart", fmt.Sprint("--ordered=", ordered))
			rates[ordered] = append(rates[ordered], rateOn(t, r, backlog))
		}
		median := func(ordered bool) float64 { return slices.Sorted(slices.Values(rates[ordered]))[rounds/2] }
		ratio := median(true) / median(false)
		if t.Logf("messages a second: %.0f in order, %.0f in none; the ratio is %.2f", rates[true], rates[false], ratio); ratio < target {
			t.Errorf("want at least %v", target)
		}
	})
}

// rateOn returns the messages a second, from a backlog's first offer to its last.
func rateOn(t *testing.T, r *rig.Rig, backlog []testbroker.Message) float64 {
	publishInBatches(t, r, backlog)
	var mu sync.Mutex
	var first, last time.Time
	var offers int
	r.Start(func(rig.Message) rig.Reply {
		mu.Lock()
		defer mu.Unlock()
		if last, offers = time.Now(), offers+1; offers == 1 {
			first = last
		}
		return rig.Succeed
	})
	awaitProgress(t, "through", len(backlog), func() int {
		mu.Lock()
		defer mu.Unlock()
		return offers
	})
	r.Finish(rig.Counts{})
	mu.Lock()
	defer mu.Unlock()
	expect(t, "offers", offers, len(backlog))
	return float64(offers) / last.Sub(first).Seconds()
}
