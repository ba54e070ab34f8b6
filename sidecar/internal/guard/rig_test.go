package guard_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/antidote-mq/antidote/adapters/jetstream"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/guard"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
	"github.com/antidote-mq/antidote/sidecar/internal/telemetry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is one replica's guard, on a real JetStream consumer.
type rig struct {
	*guard.Guard
	t      *testing.T
	user   *testbroker.Queue
	logs   *observer.ObservedLogs
	faults *faults

	mu     sync.Mutex
	events []state.Event
}

// newRig makes the test parallel, and guards a fresh queue.
func newRig(t *testing.T, c policy.Config) *rig {
	t.Parallel()
	return startReplica(t, testbroker.NewQueue(t, testbroker.JetStream), c, config.Storage{})
}

// budget is a policy with no queue disable, and short delays.
func budget(retries, cycles int) policy.Config {
	c := policy.Default()
	c.RetryCount, c.MaxCycles, c.CycleDelays, c.Mode = retries, cycles, []time.Duration{100 * time.Millisecond}, policy.ModeOff
	return c
}

func startReplica(t *testing.T, user *testbroker.Queue, c policy.Config, storage config.Storage) *rig {
	t.Helper()
	return startBehind(t, new(guard.Gate), user, c, storage)
}

func startBehind(t *testing.T, gate *guard.Gate, user *testbroker.Queue, c policy.Config, storage config.Storage) *rig {
	t.Helper()
	b, err := jetstream.Open(config.Broker{Kind: config.JetStream, URLs: []string{user.URL}, Prefix: user.Prefix}, storage, zap.NewNop())
	must(t, err)
	t.Cleanup(b.Close)
	queue, err := state.Open(b, user.Name)
	must(t, err)
	core, logs := observer.New(zap.InfoLevel)
	r := &rig{t: t, user: user, logs: logs, faults: &faults{Guarded: queue.Guarded, Records: queue.Records}}
	queue.Guarded, queue.Records = r.faults, r.faults
	r.Guard = guard.Start(guard.Options{
		Queue: queue, Policy: c, Replica: "here", Gate: gate, Log: zap.New(core),
		Metrics: telemetry.NewMetrics().Queue(user.Name), Emit: r.emit, Notifier: conversation.NewNotifier(b, config.Default()),
		Unguardable: func(err error) { t.Error(err) },
	})
	t.Cleanup(r.Close)
	b.Records().Watch(r.Changed)
	return r
}

// replica starts another guard of the same queue.
func (r *rig) replica() *rig { return startReplica(r.t, r.user, r.Policy, config.Storage{}) }

func (r *rig) emit(e state.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *rig) wantEvents(types ...string) []state.Event {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.EqualFunc(r.events, types, func(e state.Event, want string) bool { return e.Type == want }) {
		r.t.Fatalf("events: %+v, want %v", r.events, types)
	}
	return slices.Clone(r.events)
}

// publish sends a message for each word, which is its id.
func (r *rig) publish(ids string) {
	r.t.Helper()
	var messages []testbroker.Message
	for id := range strings.FieldsSeq(ids) {
		messages = append(messages, testbroker.Message{ID: id, Body: []byte("body of " + id)})
	}
	r.user.Publish(r.t, messages...)
}

func (r *rig) awaitHeld(n int) {
	r.t.Helper()
	testbroker.Eventually(r.t, "the number of messages held", func() bool { return r.Status().Held == n })
}

func (r *rig) awaitState(s policy.State) {
	r.t.Helper()
	testbroker.Eventually(r.t, "the queue is "+string(s), func() bool { return r.Status().State == s })
}

func (r *rig) awaitFirstInLine(want int) {
	r.t.Helper()
	testbroker.Eventually(r.t, "the number first in line", func() bool {
		n, err := r.Queue.FirstInLine(r.t.Context())
		return err == nil && n == want
	})
}

// awaitRest waits until the guard holds nothing, and the broker has these counts.
func (r *rig) awaitRest(want broker.Counts) {
	r.t.Helper()
	testbroker.Eventually(r.t, "the broker's counts", func() bool {
		counts, err := r.faults.Guarded.(broker.Queue).Counts(r.t.Context())
		return err == nil && counts == want && r.Status().Held == 0
	})
}

func (r *rig) deadLetters() (letters []broker.DeadLetter) {
	r.t.Helper()
	must(r.t, r.faults.Guarded.(broker.Queue).DeadLetters(r.t.Context(), func(l broker.DeadLetter) error {
		letters = append(letters, l)
		return l.Err
	}))
	return letters
}

func (r *rig) enable() {
	r.t.Helper()
	must(r.t, r.Queue.Enable(r.t.Context(), state.Note{Actor: "operator"}))
}

// drain closes the gate. The channel closes when Drain returns.
func (r *rig) drain() <-chan struct{} {
	r.Gate.Close()
	drained, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		r.Drain(r.t.Context())
	}()
	return drained.Done()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await[T any](t *testing.T, what string, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(testbroker.Patience):
		t.Fatalf("waited in vain for %s", what)
	}
	return value
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
