package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// ensure returns once a message can be routed to a role's queue. The routing key is
// bound last, after the flag and the news, so no message is ever where no one looks.
func (s *store) ensure(ctx context.Context, r role) error {
	making, _ := s.making.LoadOrStore(r, new(sync.Mutex))
	making.(*sync.Mutex).Lock()
	defer making.(*sync.Mutex).Unlock()
	s.mu.Lock()
	ensured := s.ensured
	done := ensured[r]
	s.mu.Unlock()
	if done {
		return nil
	}
	if err := s.make(ctx, r); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ensured[r] = true // not s.ensured, which invalidate may have replaced meanwhile
	return nil
}

// recreateIfLost makes a queue again if it has been lost.
func (s *store) recreateIfLost(ctx context.Context, r role) error {
	if found, err := s.stateOf(ctx, r); found != lost {
		return err
	}
	s.invalidate()
	return s.ensure(ctx, r)
}

func (s *store) make(ctx context.Context, r role) error {
	if !s.isFollowing() {
		s.invalidateAbsences()
	}
	found, err := s.stateOf(ctx, r)
	if err == nil && r == roleNet && found != present {
		// One replica at a time makes the net, so that a net into which nothing has fallen has exactly one entry.
		defer tryLock(ctx, creationWait, s.lock, s.names.lock(s.name(r)))()
		s.invalidateAbsences()
		found, err = s.stateOf(ctx, r)
	}
	if err != nil {
		return err
	}
	if err := s.declareExchange(ctx); err != nil {
		return err
	}
	netted, err := s.makeTargets(ctx, r, found)
	if err != nil {
		return err
	}
	if found == unflagged && netted {
		if diverted, err := s.divertDeadLetters(ctx); diverted || err != nil {
			return err
		}
	}
	// The loss of the records or the net cannot be recorded until they are there again.
	if found == lost && r != roleRecords && r != roleNet && r != rolePresence && r != roleLease {
		if err := s.reportLoss(ctx, r); err != nil {
			return err
		}
	}
	if err := s.create(ctx, s.name(r), s.arguments(ctx, r, netted)); err != nil {
		return err
	}
	if r == roleNet {
		if err := s.net.open(ctx, found != present); err != nil {
			return err
		}
	}
	if (r == roleRecords || r == roleRegistry) && netted && found != present {
		if err := s.postSentinel(ctx, r); err != nil {
			return err
		}
	}
	if err := s.open(ctx, r, netted); err != nil {
		return err
	}
	if found == lost && (r == roleRecords || r == roleNet) {
		s.workers.Go(func() { wait.Retry(s.ctx, func() error { return s.reportLoss(s.ctx, r) }, func(error) {}) })
	}
	return nil
}

// declareExchange makes the way to the store's queues, and then ends the claim that there are none.
func (s *store) declareExchange(ctx context.Context) error {
	if s.owner == "" {
		return s.control.do(ctx, s.exchange().declare)
	}
	return s.control.do(ctx, s.exchange().declare, s.unusedFlag().delete)
}

// makeTargets makes all that a role's queue hands messages to, and reports whether that is the net.
func (s *store) makeTargets(ctx context.Context, r role, found placeState) (netted bool, err error) {
	if r == roleNet || r.disposable() {
		return false, nil
	}
	if delay, waits := r.delay(); waits {
		var both errgroup.Group
		both.Go(func() error { return s.ensure(ctx, roleReady) })
		// AMQP cannot list queues, so each delay is recorded before any message waits it out.
		both.Go(func() error { return s.writeIfNew(ctx, s.entry(kindWait, delayItem(delay))) })
		return false, both.Wait()
	}
	if r == roleRecords && found != present {
		if err := s.shared.writeIfNew(ctx, s.entry(kindStore, "")); err != nil {
			return false, err
		}
	}
	if s.noStreams.Load() {
		return false, nil
	}
	if err = s.ensure(ctx, roleNet); s.refusesStreams(err) {
		return false, nil
	}
	return err == nil, err
}

// open flags a queue that is there, tells the replicas, and binds it.
func (s *store) open(ctx context.Context, r role, netted bool) error {
	if err := s.control.do(ctx, s.madeFlag(r).declare); err != nil {
		return err
	}
	s.invalidateAbsences()
	if err := s.announce(ctx, kindMade, string(r)); err != nil {
		return err
	}
	if r == roleDead && netted {
		// This ends any diversion of dead letters. It comes first, or a letter could go both ways.
		if err := s.unbind(ctx, roleNet, string(r)); err != nil {
			return err
		}
	}
	return s.bind(ctx, r, string(r))
}

func (s *store) unbind(ctx context.Context, r role, key string) error {
	err := s.control.do(ctx, func(ch *channel) error { return ch.QueueUnbind(s.name(r), key, s.exchange().name, nil) })
	if err != nil && !refusedWith(err, amqp.NotFound) {
		return fmt.Errorf("unbinding queue %q: %w", s.name(r), err)
	}
	return nil
}

func (s *store) bind(ctx context.Context, r role, key string) error {
	err := s.control.do(ctx, func(ch *channel) error { return ch.QueueBind(s.name(r), key, s.exchange().name, false, nil) })
	if refusedWith(err, amqp.NotFound) {
		s.invalidate()
	}
	return wrap(err, "binding queue %q", s.name(r))
}

// arguments returns those of a role's queue. A policy beats most arguments, but not
// those of dead-lettering, so whatever a policy takes out of a queue is handed on.
func (s *store) arguments(ctx context.Context, r role, netted bool) amqp.Table {
	if r == roleNet {
		// A stream can be read only on a node that has a replica, so every node gets one.
		return amqp.Table{"x-queue-type": "stream"}
	}
	// The limit cannot be -1, which on 3.10 drops a message at its first return.
	args := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(math.MaxInt32)}
	if s.storage.Replicas > 0 {
		args["x-quorum-initial-group-size"] = int32(s.storage.Replicas)
	}
	if r.onlyScanned() {
		// A scan holds messages with consumers that it has cancelled. If their node dies, only such a queue takes those back.
		args[singleActiveArgument] = true
	}
	if r == rolePresence {
		args["x-message-ttl"] = presenceLife.Milliseconds()
		return args
	}
	if r == roleLease {
		args[singleActiveArgument], args["x-max-length"] = true, int32(1)
		return args
	}
	if r.disposable() {
		args["x-max-length"] = int32(broker.AuditLogSize)
		return args
	}
	// At-least-once dead-lettering needs this too, and is silently off without it.
	args["x-overflow"] = "reject-publish"
	delay, waits := r.delay()
	// A full ready queue would leave due retries where no count shows them. What can reach it is limited already.
	if s.storage.MaxBytes > 0 && r != roleReady && r != roleRecords && r != roleRegistry {
		args["x-max-length-bytes"] = s.storage.MaxBytes
	}
	if waits || netted {
		args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = s.exchange().name, r.fallKey()
		args["x-dead-letter-strategy"] = "at-least-once"
	}
	if r == roleReady && netted && !s.netMissesDropHead(ctx) {
		// If a policy limits it, due retries go on into the net and stay in sight.
		args["x-overflow"] = "drop-head"
		delete(args, "x-dead-letter-strategy")
	}
	if waits {
		args["x-message-ttl"], args["x-dead-letter-routing-key"] = delay.Milliseconds(), string(roleReady)
	}
	return args
}

// amazonMQ matches the hosts of a service that lets a stream be declared, and does not support it.
var amazonMQ = regexp.MustCompile(`(?i)\.mq\.[a-z0-9-]+\.(amazonaws\.com(\.cn)?|on\.aws)$`)

// refusesStreams reports whether err, from declaring a stream, says that the broker has none.
func (v *vhost) refusesStreams(err error) bool {
	if !saysNoStreams(err) {
		return false
	}
	if !v.noStreams.Swap(true) {
		v.log.Warn("the broker has no streams, so a policy that matches antidote's queues can delete their messages", zap.Error(err))
	}
	return true
}

// saysNoStreams reads the text of a refusal, as brokers give the same codes for a limit or a fault.
func saysNoStreams(err error) bool {
	e, refused := errors.AsType[*amqp.Error](err)
	return refused && (noStreamsWords.MatchString(e.Reason) || e.Code == amqp.NotImplemented)
}

var noStreamsWords = regexp.MustCompile(`(?i)feature flag|not supported|unsupported|not enabled|is disabled|x-queue-type`)

const wasDeleted = "was deleted with whatever it held, by an expires policy while no sidecar ran, or by a person"

// reportLoss logs that a queue is gone, and records that for status and the metrics.
func (s *store) reportLoss(ctx context.Context, r role) error {
	if s.owner != "" {
		if err := s.write(ctx, s.entry(broker.KindLost, s.name(r))); err != nil {
			return err
		}
	}
	s.log.Error("one of antidote's queues "+wasDeleted, zap.String("queue", s.owner), zap.String("deleted", s.name(r)))
	return nil
}

func (q *queue) Lost(ctx context.Context) ([]string, error) { return q.lostBy(ctx, q.readRecords) }

func (q *queue) lostBy(ctx context.Context, read recordReader) ([]string, error) {
	roles, err := q.rolesThatAre(ctx, read, lost)
	if err != nil {
		return nil, err
	}
	// Nothing is lost with the lease.
	roles = slices.DeleteFunc(roles, func(r role) bool { return r == roleLease })
	// A loss is recorded as its queue is made again, so the records are read last.
	names, err := q.index.items(ctx, broker.KindLost, q.isFollowing(), read)
	names = append(names, mapped(roles, q.name)...)
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}
