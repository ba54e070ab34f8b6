package observe

import (
	"regexp"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/telemetry"
)

func TestWhatWouldFollowTheLastAttemptIsReported(t *testing.T) {
	for handling, want := range map[policy.Handling]struct{ action, text string }{
		policy.HandlingMove:   {"dead-letter", "would dead-letter the message"},
		policy.HandlingDrop:   {"drop", "would drop the message"},
		policy.HandlingReject: {"return", "would return the message to its sender, or else dead-letter it"},
		policy.HandlingFault:  {"disable", "would disable the queue"},
	} {
		c := config.Default()
		c.Policy.RetryCount, c.Policy.MaxCycles, c.Policy.Handling = 0, 0, handling
		core, logs := observer.New(zap.InfoLevel)
		o := New(c, telemetry.NewMetrics(), zap.New(core))
		o.Observe(door.Sighting{Queue: "orders", Verdict: door.Verdict{Outcome: policy.Failure}})
		if logs.FilterMessage(want.text).Len() != 1 || testutil.ToFloat64(o.queues["orders"].actions[want.action]) != 1 {
			t.Errorf("%s: want %+v logged and counted once; the log has %v", handling, want, logs.All())
		}
	}
}

// rig is an observer of one queue, with the default policy unless it is tuned.
type rig struct {
	*testing.T
	observer *Observer
	metrics  *telemetry.Metrics
	logs     *observer.ObservedLogs
	lastKey  uint64
}

func newRig(t *testing.T, tune func(*policy.Config)) *rig {
	c := config.Default()
	tune(&c.Policy)
	core, logs := observer.New(zap.InfoLevel)
	metrics := telemetry.NewMetrics()
	return &rig{T: t, observer: New(c, metrics, zap.New(core)), metrics: metrics, logs: logs}
}

// subject is a message with no headers.
type subject string

func (s subject) Subject() string    { return string(s) }
func (subject) Header(string) string { return "" }

func (r *rig) see(key uint64, on subject, outcome policy.Outcome) {
	r.observer.Observe(door.Sighting{Queue: "orders", Key: key, Message: on, Verdict: door.Verdict{Outcome: outcome, Cause: "NAK"}})
}

func (r *rig) seeNew(on subject, outcome policy.Outcome) {
	r.lastKey++
	r.see(r.lastKey, on, outcome)
}

// expect checks one field of all the log lines with a text.
func (r *rig) expect(text, field string, want ...any) {
	r.Helper()
	var got []any
	for _, line := range r.logs.FilterMessage(text).FilterFieldKey(field).All() {
		got = append(got, line.ContextMap()[field])
	}
	if !slices.Equal(got, want) {
		r.Errorf("%s of %q: got %v, want %v", field, text, got, want)
	}
}

func (r *rig) spared() (total float64) {
	families, _ := r.metrics.Registry.Gather()
	for _, family := range families {
		if family.GetName() == "antidote_observed_attempts_spared_total" {
			for _, series := range family.GetMetric() {
				total += series.GetCounter().GetValue()
			}
		}
	}
	return total
}

func TestAGroupWouldBePausedUntilOneOfItsOwnSucceeds(t *testing.T) {
	r := newRig(t, func(*policy.Config) {})
	for range 6 {
		r.seeNew("up", policy.Success)
		r.seeNew("down", policy.Failure)
	}
	r.seeNew("up", policy.Success)
	r.expect("would pause the group", "group", "down")
	r.expect("would resume the group", "group")
	r.expect("would move the message to the retry queue", "spared", "group_paused", "group_paused")
	if got := r.spared(); got != 2 {
		t.Errorf("%v attempts were counted as spared", got)
	}
	r.seeNew("down", policy.Success)
	r.expect("would resume the group", "group", "down")
	r.expect("would pause the queue", "reason")
}

func TestAMessageWouldBeDeadLetteredOnlyOnEvidence(t *testing.T) {
	r := newRig(t, func(*policy.Config) {})
	const bad = 1000
	for range 100 {
		r.see(bad, "a", policy.Failure)
	}
	r.expect("would move the message to the retry queue", "spared", "no_evidence")
	r.expect("would dead-letter the message", "evidence")
	r.seeNew("a", policy.Success)
	r.seeNew("a", policy.Success)
	r.see(bad, "a", policy.Failure)
	r.expect("would dead-letter the message", "evidence", "failed 13 times while 2 others succeeded")
}

func TestPoisonAmongHealthyTrafficWouldGetExactlyItsBudget(t *testing.T) {
	r := newRig(t, func(*policy.Config) {})
	var want []any
	for bad := range uint64(20) {
		for range 12 {
			for range 3 {
				r.seeNew("a", policy.Success)
			}
			r.see(10_000+bad, "a", policy.Failure)
		}
		want = append(want, int64(12))
	}
	r.expect("would dead-letter the message", "attempt", want...)
}

func TestRulesSeeTheSubjectAndTheError(t *testing.T) {
	r := newRig(t, func(c *policy.Config) {
		c.Rules = []policy.Rule{
			{Subject: regexp.MustCompile("^spam$"), Then: policy.ThenAck},
			{Error: regexp.MustCompile("^NAK$"), Then: policy.ThenDeadLetter},
		}
	})
	r.see(1, "spam", policy.Failure)
	r.see(1, "spam", policy.Failure)
	r.see(2, "ham", policy.Failure)
	r.expect("would ack the message, as a rule says", "rule", int64(1))
	r.expect("would dead-letter the message", "rule", int64(2))
}

func TestAnOrderedQueueIsObservedWithItsGrace(t *testing.T) {
	r := newRig(t, func(c *policy.Config) { c.Ordered, c.RetryCount, c.MaxCycles = true, 0, 0 })
	r.see(1, "orders", policy.Failure)
	r.expect("would dead-letter the message", "reason")
	r.expect("would move the message to the retry queue", "spared", "no_evidence")
}
