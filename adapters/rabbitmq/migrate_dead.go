package rabbitmq

import (
	"cmp"
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
)

// The dead letters' queue keeps its name through the migration, as people's alerts watch it.

// hasFormat1DeadLetters tells their queue from one that a replica has just made and not yet
// flagged, by its arguments. The broker refuses this declaration, and names the first that differs.
func (s *store) hasFormat1DeadLetters(ctx context.Context) (bool, error) {
	const invalid = "x-dead-letter-routing-key"
	if there, err := s.hasQueue(ctx, s.name(roleDead)); !there {
		return false, err
	}
	err := s.declareQueue(ctx, s.name(roleDead), durable, amqp.Table{"x-dead-letter-exchange": s.exchange().name, invalid: false})
	reason, refused := refusal(err, amqp.PreconditionFailed)
	if !refused {
		return false, err
	}
	differs := inequivalent.FindStringSubmatch(reason)
	return differs != nil && differs[1] != invalid, nil
}

// divertDeadLetters sends new dead letters into the net while their queue is of format 1.
// No write of this release can then meet that queue's deletion. It reports false if
// another replica has just upgraded the queue.
func (s *store) divertDeadLetters(ctx context.Context) (bool, error) {
	if err := s.bind(ctx, roleNet, string(roleDead)); err != nil {
		return false, err
	}
	return s.hasFormat1DeadLetters(ctx)
}

// upgradeDeadLetters makes their queue again under the same name, with the arguments that
// lead to the net. The letters wait in the net meanwhile, where they are as safe and as
// visible, so this can be cut short at any point.
func (q *queue) upgradeDeadLetters(ctx context.Context) error {
	if err := q.ensure(ctx, roleDead); err != nil || q.noStreams.Load() {
		return err
	}
	name, fall := q.name(roleDead), role(roleDead.fallKey())
	unlock, err := q.lock(ctx, q.names.lock(name))
	if err != nil {
		return err
	}
	defer unlock()
	if upgraded, err := q.hasExchange(ctx, q.madeFlag(roleDead)); upgraded || err != nil {
		q.invalidate()
		return err
	}
	newer := fallenScan{net: q.net, role: roleDead}
	if err := newer.begin(ctx); err != nil {
		return err
	}
	old := &scan{vhost: q.vhost, name: name}
	err = old.runLocked(ctx, true, func(s *scan) error {
		return q.move(ctx, s, func(m stored) outgoing { return packed(fall, content.Forward(m.Raw)) })
	})
	if err != nil {
		return err
	}
	if err := q.deleteIfUnused(ctx, name); ignoreMissing(err) != nil {
		return err
	}
	q.invalidate()
	if err := q.ensure(ctx, roleDead); err != nil {
		return err
	}
	// The older letters go back first, though they are later in the net.
	older := fallenScan{net: q.net, role: roleDead}
	if newer.left() > 0 {
		older.next = newer.offsets[newer.left()-1] + 1
	}
	if err := older.begin(ctx); err != nil {
		return err
	}
	return cmp.Or(q.restoreFrom(ctx, older), q.restoreFrom(ctx, newer))
}
