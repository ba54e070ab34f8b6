package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
)

func quorumQueues(all ...declaration) (objects []broker.Object) {
	for _, d := range all {
		objects = append(objects, broker.Object{Kind: "quorum queue", Name: d.name})
	}
	return objects
}

func (v *vhost) Footprint(needs broker.Needs) broker.Footprint {
	shared := quorumQueues(v.quorum(v.names.records()))
	for _, b := range broker.Books {
		shared = append(shared, quorumQueues(v.book(b))...)
	}
	for _, e := range []exchange{v.names.events(), v.names.changes(), v.names.replicas()} {
		shared = append(shared, broker.Object{Kind: e.kind + " exchange", Name: e.name})
	}
	for _, role := range []string{"inbox", "lock"} {
		shared = append(shared, broker.Object{Kind: "exclusive queues", Name: v.names.of(role, "*")})
	}

	var read []string
	for _, name := range needs.Queues {
		read = append(read, regexp.QuoteMeta(name))
	}
	for _, glob := range needs.QueueGlobs {
		read = append(read, config.GlobPattern(glob))
	}
	oursOr := func(others ...string) []string {
		return []string{"^(" + strings.Join(append([]string{regexp.QuoteMeta(v.names.prefix) + `\..*`}, others...), "|") + ")$"}
	}
	return broker.Footprint{Shared: shared, Permissions: map[string][]string{
		"configure": oursOr(), "write": oursOr(`amq\.default`), "read": oursOr(read...),
	}}
}

// retries lists the retry queues.
func (q *queue) retries(delays []time.Duration) (all []declaration) {
	for _, delay := range slices.Compact(slices.Sorted(slices.Values(delays))) {
		all = append(all, q.place(broker.PlaceRetry, delay))
	}
	return all
}

// holders lists the other queues that hold messages.
func (q *queue) holders() []declaration {
	return []declaration{q.place(broker.PlaceFirst, 0), q.place(broker.PlaceSuspects, 0), q.place(broker.PlaceDead, 0)}
}

func (q *queue) markers() []declaration {
	return []declaration{q.marker(broker.SwitchDisabled), q.marker(broker.SwitchHandlingOff)}
}

func (q *queue) Layout(delays []time.Duration) []broker.Object {
	return quorumQueues(slices.Concat(q.retries(delays), q.holders(), q.markers())...)
}

func (q *queue) Review(ctx context.Context) (broker.Findings, error) {
	return broker.Findings{Unverified: []string{
		fmt.Sprintf("Policies override antidote's queue arguments, and can lose messages. Exclude the prefix from catch-all ones: ^(?!%s\\.).*",
			regexp.QuoteMeta(q.names.prefix)),
		"The queue's own message-ttl, max-length and delivery-limit still drop messages, as while it is paused or disabled.",
		"The broker's consumer_timeout must exceed the time for which a message is held.",
		"Whether the queue is auto-delete or expiring shows only to a login that may configure it.",
	}}, q.examine(ctx)
}

func (q *queue) Retire(ctx context.Context) (retired broker.Retired, err error) {
	delays, err := q.delays.of(ctx, q.name)
	if err != nil {
		return retired, err
	}
	retries, holders := q.retries(delays), q.holders()
	for _, d := range slices.Concat(retries, holders) {
		if err := q.unused(ctx, d); err != nil && !errors.Is(err, broker.ErrNoQueue) {
			return retired, err
		}
	}
	switch _, err := q.inspect(ctx, q.name); {
	case errors.Is(err, broker.ErrNoQueue):
		for _, d := range retries {
			if !errors.Is(q.unused(ctx, d), broker.ErrNoQueue) {
				retired.Kept = append(retired.Kept, quorumQueues(d)...)
			}
		}
		retries, retired.Why = nil, "While its queue is missing, a retry queue keeps the messages that are due, and AMQP does not count them. "+
			"Delete each once `rabbitmqctl list_queues` shows it empty."
	case err != nil:
		return retired, err
	}
	for i, d := range slices.Concat(retries, holders, q.markers()) {
		// A quorum queue cannot be deleted only if it is empty, so it is counted again at the last moment.
		err := q.unused(ctx, d)
		if isMarker := i >= len(retries)+len(holders); err == nil || isMarker && errors.Is(err, broker.ErrInUse) {
			err = q.control.do(ctx, func(ch *channel) error {
				_, err := ch.QueueDelete(d.name, false, false, false)
				return err
			})
		}
		if err == nil {
			retired.Deleted = append(retired.Deleted, quorumQueues(d)...)
		} else if !errors.Is(err, broker.ErrNoQueue) {
			return retired, err
		}
	}
	return retired, nil
}

// unused returns nil for a queue that is there, with no message and no consumer.
func (v *vhost) unused(ctx context.Context, d declaration) error {
	found, err := v.inspect(ctx, d.name)
	if err == nil && found.Messages+found.Consumers > 0 {
		return fmt.Errorf("queue %q is %w (messages: %d, consumers: %d)", d.name, broker.ErrInUse, found.Messages, found.Consumers)
	}
	return err
}
