// Package observe runs the policy beside an app that antidote leaves alone, and
// reports what it would have done. The broker redelivers a failed message at
// once, so each of its deliveries stands for the policy's next attempt.
package observe

import (
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/telemetry"
)

// Limits on memory. Past the first, the message that failed longest ago is
// forgotten; past the second, further queues are not observed.
const (
	maxFailing = 10_000
	maxQueues  = 1000
	maxShownID = 255
)

// action is something that antidote would have done: its label in the metric, and its text in the log.
type action struct{ label, text string }

var (
	messageActions = map[policy.Action]action{
		policy.Offer:      {"retry", "would offer the message again"},
		policy.Wait:       {"delay", "would move the message to the retry queue"},
		policy.DeadLetter: {"dead-letter", "would dead-letter the message"},
		policy.Return:     {"return", "would return the message to its sender, or else dead-letter it"},
		policy.Drop:       {"drop", "would drop the message"},
		policy.Pass:       {"pass", "would pass the rejection to the broker"},
	}
	pause   = action{"pause", "would pause the queue"}
	disable = action{"disable", "would disable the queue"}
)

// spare labels a delivery of a message that would have been gone. It is counted, and not logged.
const spare = "spare"

// Observer judges the deliveries that pass through a listener. It is safe for concurrent use.
type Observer struct {
	config  config.Config
	metrics telemetry.Observed
	log     *zap.Logger

	mu      sync.Mutex
	queues  map[string]*queue
	failing *lru.Cache[messageKey, *message]
}

type queue struct {
	policy   *policy.Queue
	log      *zap.Logger
	attempts map[policy.Outcome]prometheus.Counter
	actions  map[string]prometheus.Counter
}

type messageKey struct {
	queue *queue
	key   uint64
}

type message struct {
	ledger policy.Ledger
	gone   bool // the policy has given up on it
}

// New returns an observer, and adds its counts to the metrics.
func New(c config.Config, metrics *telemetry.Metrics, log *zap.Logger) *Observer {
	o := &Observer{config: c, metrics: metrics.Observed(), log: log, queues: map[string]*queue{}}
	o.failing, _ = lru.New[messageKey, *message](maxFailing) // it refuses only a size below one
	return o
}

// Observe counts how one delivery ended, and reports what the policy would have done about it.
func (o *Observer) Observe(s door.Sighting) {
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queue(s.Queue)
	if q == nil {
		return
	}
	outcome, key := s.Verdict.Outcome, messageKey{q, s.Key}
	q.attempts[outcome].Inc()
	m, known := o.failing.Get(key)
	switch {
	case outcome == policy.Success:
		o.failing.Remove(key)
		q.policy.Settle(&policy.Ledger{}, policy.Attempt{}, policy.Verdict{Outcome: policy.Success}, time.Now())
		// No operator enables a queue that was never disabled, so a success stands in for one.
		q.policy.Enable(time.Now())
	case known && m.gone:
		q.actions[spare].Inc()
	case outcome == policy.Loss:
		// A loss is not judged: only a turn alone could tell a killer from the messages beside it.
	default:
		if !known {
			m = &message{}
			o.failing.Add(key, m)
		}
		q.judge(m, s)
	}
}

func (o *Observer) queue(name string) *queue {
	if q := o.queues[name]; q != nil || len(o.queues) >= maxQueues {
		return q
	}
	entry, _ := o.config.Covering(name)
	labels := []string{pause.label, disable.label, spare}
	for _, a := range messageActions {
		labels = append(labels, a.label)
	}
	q := &queue{
		policy: policy.New(entry.Policy, ""), log: o.log.With(zap.String("queue", name)),
		attempts: o.metrics.Attempts(name), actions: o.metrics.Actions(name, labels...),
	}
	q.log.Info("observing the queue")
	o.queues[name] = q
	return q
}

func (q *queue) judge(m *message, s door.Sighting) {
	now, was := time.Now(), q.policy.Status().State
	attempt := q.policy.Begin(&m.ledger, nil, now)
	d := q.policy.Settle(&m.ledger, attempt, policy.Verdict{
		Outcome: s.Verdict.Outcome, Passable: true, DeadLetterExchange: s.Verdict.DeadLetterExchange,
	}, now)
	// Only the first entry of the history is kept. The policy identifies the message by it, and needs no other.
	m.ledger.History, m.gone = []policy.Entry{m.ledger.History[0]}, d.Reason != ""

	if action, shown := messageActions[d.Action]; shown {
		fields := []zap.Field{
			zap.String("message_id", strings.ToValidUTF8(s.MessageID[:min(len(s.MessageID), maxShownID)], "?")),
			zap.Int("attempt", attempt.Number), zap.String("cause", s.Verdict.Cause),
		}
		if d.Delay > 0 {
			fields = append(fields, zap.Duration("delay", d.Delay))
		}
		if m.gone {
			fields = append(fields, zap.String("reason", string(d.Reason)))
		}
		q.would(action, fields...)
	}
	switch is := q.policy.Status(); is.State {
	case was, policy.Enabled:
	case policy.Paused:
		q.would(pause, zap.String("reason", is.Reason))
	case policy.Disabled:
		q.would(disable, zap.String("reason", is.Reason))
	}
}

func (q *queue) would(a action, fields ...zap.Field) {
	q.actions[a.label].Inc()
	q.log.Info(a.text, fields...)
}
