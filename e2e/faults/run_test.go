package faults

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const (
	podCount    = 2
	concurrency = 16
	retryCount  = 1
	cycles      = 2
	streak      = 5 // the default of queue_disable.after
	usualDelay  = 300 * time.Millisecond
	// inFlight is a sidecar's prefetch, and the due retries of two delays that it moves on JetStream.
	inFlight = 4*concurrency + 2*16
	// takeover is how long an ordered queue may be without an owner. JetStream adds the ack wait.
	takeover = 15 * time.Second
)

// plan describes a run.
type plan struct {
	seed         uint64
	kinds        []kind
	rate         int // messages a second, at most
	resumeWithin time.Duration
	patience     time.Duration // for work to resume, or to finish
	binary       string        // in place of antidote
	release      string        // the program that runs until an upgrade
	flags        []string      // for every sidecar and command
	ordered      bool
	overlap      bool
	// The run ends when each kind has been played so many times, or when enough says so after a hand.
	decks  int
	enough func(r *run) bool
}

// stage is one queue under load and faults.
type stage struct {
	plan
	load
	t        *testing.T
	site     site
	door     *rig.Door
	webhook  string
	pods     [podCount]*pod
	operator *rig.Rig
	// operating is held for a command, and while a fault needs the dead letters to stay as they are.
	operating sync.Mutex
	exported  []rig.DeadLetter // just before a queue is deleted
	archived  []rig.DeadLetter // those that have gone with their queue since
	sidecars  []*rig.Process   // under the load's mutex
}

// run is the stage as one goroutine has it: the test's, or that of one fault among those that overlap.
type run struct {
	*stage
	random *rand.Rand
	kind   kind
	target *pod
	admit  func() // lets the hand's other faults begin
}

// pod has a rig of its own, as it has its own network and policy.
type pod struct {
	*rig.Pod
	number  int
	rig     *rig.Rig
	network *network
}

func (r *run) newRig(urls []string) *rig.Rig {
	g := rig.New(r.t, r.door, r.site.queue())
	g.Config.Broker.URL, g.Concurrency, g.Unrecorded, g.Program = urls[0], concurrency, true, cmp.Or(r.release, r.binary)
	g.Commands = r.release
	g.Env = []string{"GOMAXPROCS="}
	g.Set("--broker="+strings.Join(urls, ","), "--drain-timeout=3s", "--queue-disable-probe-interval=1s", "--notify-webhook="+r.webhook,
		fmt.Sprint("--receive-retry-count=", retryCount), fmt.Sprint("--max-retry-cycles=", cycles))
	if r.ordered {
		// As in the other rows, no dead letter takes good messages with it, and no grace changes a message's budget.
		g.Set("--ordered", "--conversation-header="+keyHeader, "--end-conversation=false", "--outage-grace=0")
	}
	g.Set(r.flags...)
	return g
}

// start starts a pod's sidecar with a policy.
func (r *run) start(p *pod, delay time.Duration, handling string) {
	r.change(func() { r.dropping[p.number] = handling == "drop" })
	p.rig.Config.Queues[0].Policy = rig.Keys{"retry_cycle_delay": delay.String(), "receive_error_handling": handling}
	if r.release == "" || p.rig.Program != r.release {
		p.rig.Config.Queues[0].Policy["group_by"] = "header:" + groupHeader
	}
	p.StartSidecar()
	r.change(func() { r.sidecars = append(r.sidecars, p.Sidecar) })
}

func (r *run) restart(p *pod) { r.start(p, usualDelay, "move") }

// execute runs the plan, and returns the run with its history complete.
func (p plan) execute(t *testing.T, s site, door *rig.Door) *run {
	row := fnv.New64()
	_, _ = row.Write([]byte(t.Name()))
	r := &run{stage: &stage{plan: p, t: t, site: s, door: door}, random: rand.New(rand.NewPCG(p.seed, row.Sum64()))}
	r.began, r.worked = time.Now(), map[string]history.Time{}
	r.history.Rules = history.Rules{
		AttemptsPerCycle: retryCount + 1, Cycles: cycles, InFlight: inFlight, Concurrency: concurrency, Streak: streak,
		Delay: usualDelay, ResumeWithin: p.resumeWithin,
	}
	webhook := httptest.NewServer(http.HandlerFunc(r.noteEvent))
	t.Cleanup(webhook.Close)
	r.webhook = webhook.URL
	if r.keyed = p.ordered; p.ordered {
		if r.history.Rules.Takeover = takeover; !onRabbitMQ(r) {
			r.history.Rules.Takeover += ackWait
		}
	}
	r.operator = r.newRig(s.URLs())
	for i := range r.pods {
		// Each pod prefers another node.
		urls := s.URLs()
		n := newNetwork(t, slices.Concat(urls[i%len(urls):], urls[:i%len(urls)]))
		g := r.newRig(n.urls)
		r.pods[i] = &pod{Pod: g.NewPod(), number: i, rig: g, network: n}
		r.pods[i].StartChildApp(r.app(t.Context(), i), nil)
		r.restart(r.pods[i])
	}
	t.Cleanup(r.save)
	if deadline, ok := t.Deadline(); ok { // A test that times out runs no cleanup.
		defer time.AfterFunc(time.Until(deadline)-10*time.Second, r.save).Stop()
	}

	ctx, stop := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { r.produce(ctx, s, rand.New(rand.NewPCG(p.seed, 0)), p.rate) })
	background.Go(func() { r.watchClock(ctx) })
	if r.awaitResume(0) == 0 {
		t.Fatal("work never began")
	}
	background.Go(func() { r.operate(ctx) })
	r.deal()
	stop()
	background.Wait()
	r.finish()
	return r
}

// owner returns the pod that works on an ordered queue.
func (r *run) owner() *pod { return r.pods[read(&r.load, func() int { return r.latest })] }

// fault records what inject does as one fault, and waits for work to resume.
func (r *run) fault(f history.Fault, inject func()) {
	r.t.Helper()
	r.record(&f, inject)
}

// record is fault for one that learns what it was only as it goes.
func (r *run) record(f *history.Fault, inject func()) {
	r.t.Helper()
	f.Kind, f.Began = r.kind.name, r.now()
	inject()
	f.Ended = r.now()
	f.Resumed = r.awaitResume(f.Ended)
	f.Load = loadAverage()
	r.change(func() { r.history.Faults = append(r.history.Faults, *f) })
	resumed := "never resumed"
	if f.Resumed > 0 {
		resumed = fmt.Sprintf("resumed in %4.1fs", (f.Resumed - f.Ended).Seconds())
	} else {
		r.explainStall()
	}
	r.t.Logf("%s %-22s lasted %4.1fs, %s (pod %d; %d messages so far; load %.0f)", r.began.Add(f.Began).UTC().Format("15:04:05.0"),
		f.Kind, (f.Ended - f.Began).Seconds(), resumed, r.target.number, r.sent(), f.Load)
}

func (r *run) sent() int { return read(&r.load, func() int { return len(r.history.Messages) }) }

// send has the producer send a message of the class until one is confirmed, and returns its number.
func (r *run) send(class history.Class) int {
	var w *wanted
	testbroker.Eventually(r.t, "the broker to confirm a message", func() bool {
		return read(&r.load, func() bool {
			answered := w != nil && 0 <= w.number && w.number < r.answered
			if w == nil || answered && !r.history.Messages[w.number].Confirmed {
				w = &wanted{class: class, number: -1}
				r.wanted = append(r.wanted, w)
				return false
			}
			return answered
		})
	})
	return w.number
}

// pause sleeps for a random time.
func (r *run) pause(least, most time.Duration) {
	time.Sleep(least + time.Duration(r.random.Int64N(int64(most-least))))
}

// await reports whether done came true in time.
func (r *run) await(every time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(r.patience); !done(); time.Sleep(every) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// awaitResume returns when each pod, or the owner of an ordered queue, has taken a message that was sent after
// since through a retry, which needs every path to the broker, and such a message of each group has succeeded.
// It returns zero if that never happens.
func (r *run) awaitResume(since history.Time) history.Time {
	r.change(func() { r.awaited++ })
	defer r.change(func() { r.awaited-- })
	resumed := func() bool {
		for group := range groupCount {
			if r.worked[groupOf(group)] <= since {
				return false
			}
		}
		return slices.Min(r.retried[:]) > since || r.ordered && slices.Max(r.retried[:]) > since
	}
	if r.await(20*time.Millisecond, func() bool { return read(&r.load, resumed) }) {
		return r.now()
	}
	return 0
}

// awaitBroker returns when the broker serves the harness itself.
func (r *run) awaitBroker() {
	testbroker.Await(r.t, r.site.serving)
	since := r.now()
	testbroker.Eventually(r.t, "the broker to confirm", func() bool { return read(&r.load, func() bool { return r.served > since }) })
}

// awaitEnds waits until every confirmed message that was sent before a time has come
// to an end, and returns the dead letters then. If some never do, the checker says so.
func (r *run) awaitEnds(before history.Time) (letters []rig.DeadLetter) {
	r.await(500*time.Millisecond, func() bool {
		letters = r.operator.DeadLetters()
		return read(&r.load, func() bool {
			r.noteLetters(slices.Concat(r.archived, letters))
			return !r.history.Unfinished(before)
		})
	})
	return letters
}

// awaitEnd waits until a message has been given up on. If it never is, the checker says so.
func (r *run) awaitEnd(n int) {
	r.await(20*time.Millisecond, func() bool { return read(&r.load, func() bool { return r.history.Messages[n].Announced > 0 }) })
}

// drain reports whether the queue came to be empty.
func (r *run) drain() bool {
	r.awaitEnds(r.now())
	return r.await(200*time.Millisecond, func() bool {
		status := r.operator.Status()
		return status.Waiting+status.Retrying+status.Blocked == 0 && !slices.ContainsFunc(status.Replicas, func(r rig.Replica) bool { return r.Held > 0 })
	})
}

// finish drains the queue and stops the pods. If they are stuck, fresh sidecars
// tell what was still queued from what is lost.
func (r *run) finish() {
	if !r.drain() {
		r.t.Logf("the queue did not drain: %+v", r.operator.Status())
		r.change(func() { r.history.GaveUp = r.now() })
		for _, p := range r.pods {
			p.Sidecar.Stop()
			r.restart(p)
		}
		r.drain()
	}
	for _, p := range r.pods {
		p.Stop()
	}
	letters := r.operator.DeadLetters()
	r.change(func() { r.noteLetters(slices.Concat(r.archived, letters)) })
	testbroker.Await(r.t, r.site.whole)
}

// operate runs an operator's commands, whatever fault there is. They may fail, but must end.
func (r *run) operate(ctx context.Context) {
	queue := r.site.queue().Name
	commands := [][]string{
		{"status"},
		{"dlq", "redrive", queue, "--header", classHeader + "=" + string(history.Mendable), "--yes"},
		{"peek", queue},
		{"dlq", "groups", queue, "--by", "reason"},
		{"events"},
		{"dlq", "list", queue, "--limit", "5"},
	}
	if r.ordered {
		commands[1] = []string{"conversation", "list", queue, "--blocked"}
	}
	try := func(command []string) rig.Result {
		r.operating.Lock()
		defer r.operating.Unlock() // A command that does not end is fatal to this goroutine.
		if slices.Contains(command, "redrive") {
			r.change(func() { r.mended = r.reached })
		}
		return r.operator.Try(command...)
	}
	for i := 0; ctx.Err() == nil; i++ {
		command := commands[i%len(commands)]
		if result := try(command); result.Code < 0 || result.Code == 2 {
			r.t.Errorf("antidote %s: %+v", command, result)
		}
		sleep(ctx, 3*time.Second)
	}
}
