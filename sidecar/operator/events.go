package operator

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// lateness is how much older than the latest event one may be, and still be
// looked for in the audit log after a break. Clocks differ, and events queue.
const lateness = 5 * time.Minute

// Event is an entry of the audit log.
type Event = state.Event

// EventFilter picks events. The zero value picks all.
type EventFilter struct {
	Queue string
	Types []string
	Since time.Time
	// Last keeps only so many of the latest in the audit log.
	Last int
}

func (f EventFilter) picks(e Event) bool {
	return (f.Queue == "" || f.Queue == e.Queue) && (len(f.Types) == 0 || slices.Contains(f.Types, e.Type)) && !e.Time.Before(f.Since)
}

// Events returns the audit log, oldest first.
func (o Operator) Events(ctx context.Context, f EventFilter) ([]Event, error) {
	events, err := o.audit(ctx, f)
	return f.tail(events), err
}

func (f EventFilter) tail(events []Event) []Event {
	if f.Last > 0 && len(events) > f.Last {
		return events[len(events)-f.Last:]
	}
	return events
}

func (o Operator) audit(ctx context.Context, f EventFilter) ([]Event, error) {
	events, err := state.ReadAudit(ctx, boundedAudit{o.Broker}, broker.AuditLogs...)
	return slices.DeleteFunc(events, func(e Event) bool { return !f.picks(e) }), err
}

// boundedAudit gives each log its own time limit, so that one that does not answer cannot use up that of all four.
type boundedAudit struct{ broker.Audit }

func (a boundedAudit) Entries(ctx context.Context, log broker.AuditLog) ([][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	return a.Audit.Entries(ctx, log)
}

// FollowEvents visits what Events would return, and then each event as it
// comes, until ctx ends or visit returns an error. Once it has begun it outlasts
// the loss of the broker, and reads what it missed from the audit log.
func (o Operator) FollowEvents(ctx context.Context, f EventFilter, visit func(Event) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	follow := newFollower(f, visit)
	wait.Retry(ctx, func() error {
		err := o.overhear(ctx, follow, func() {})
		if !follow.begun && ctx.Err() == nil {
			follow.failure = err
		}
		if follow.failure != nil {
			stop()
		}
		return err
	}, func(err error) { o.Log.Warn("cannot hear events; trying again", zap.Error(err)) })
	return follow.failure
}

// overhear feeds follow until it can hear no more. It calls caughtUp once it has read the audit log.
func (o Operator) overhear(ctx context.Context, follow *follower, caughtUp func()) error {
	return o.Broker.Overhear(ctx, func() error {
		events, err := o.audit(ctx, follow.filter)
		if err == nil {
			err = follow.catchUp(events)
		}
		if err == nil {
			caughtUp()
		}
		return err
	}, follow.hear)
}

// follower shows each event once, whether it is heard, read or both.
type follower struct {
	filter  EventFilter
	visit   func(Event) error
	seen    *lru.Cache[uint64, struct{}]
	seed    maphash.Seed
	latest  time.Time
	begun   bool
	failure error
}

func newFollower(f EventFilter, visit func(Event) error) *follower {
	seen, _ := lru.New[uint64, struct{}](2 * len(broker.AuditLogs) * broker.AuditLogSize) // the size is positive
	return &follower{filter: f, visit: visit, seen: seen, seed: maphash.MakeSeed()}
}

func (f *follower) catchUp(events []Event) error {
	oldest, skip := f.latest.Add(-lateness), 0
	if !f.begun {
		f.begun, skip = true, len(events)-len(f.filter.tail(events))
	}
	for i, e := range events {
		if !e.Time.Before(oldest) && f.isNew(e) && i >= skip {
			if f.failure = f.visit(e); f.failure != nil {
				break
			}
		}
	}
	return f.failure
}

func (f *follower) hear(payload []byte) error {
	if e := (Event{}); json.Unmarshal(payload, &e) == nil && e.Type != "" && f.filter.picks(e) && f.isNew(e) {
		f.failure = f.visit(e)
	}
	return f.failure
}

func (f *follower) isNew(e Event) bool {
	if e.Time.After(f.latest) {
		f.latest = e.Time
	}
	text, _ := json.Marshal(e) // it was read from JSON
	known, _ := f.seen.ContainsOrAdd(maphash.Bytes(f.seed, text), struct{}{})
	return !known
}

// announce publishes the event of an operator's action.
func (o Operator) announce(ctx context.Context, name string, event state.Event) {
	o.publish(ctx, broker.AuditActions, o.signed(name, event))
}

// signed returns an event with its time, queue and actor.
func (o Operator) signed(name string, event state.Event) state.Event {
	event.Time, event.Queue, event.Actor = clock.Now().UTC(), name, o.Actor
	return event
}

// publish records events, announces them and posts them to the webhook. They tell of what has been done, so it goes on
// even if the caller has just gone.
func (o Operator) publish(ctx context.Context, log broker.AuditLog, events ...state.Event) {
	step := func(failure string, send func(context.Context, state.Event) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
		defer cancel()
		for _, event := range events {
			if err := send(ctx, event); err != nil {
				o.Log.Warn("done, but the event was not "+failure, zap.String("type", event.Type), zap.Error(err))
				return
			}
		}
	}
	step("written to the audit log", func(ctx context.Context, e state.Event) error { return state.Record(ctx, o.Broker, log, e) })
	step("published", func(ctx context.Context, e state.Event) error { return e.Announce(ctx, o.Broker) })
	if o.Config.Notify.Webhook != "" {
		webhook := state.NewWebhook(o.Config.Notify.Webhook)
		defer webhook.Close()
		step("posted", webhook.Post)
	}
}
