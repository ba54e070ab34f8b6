package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// idleConsumerLife is how long a consumer is waited out, as it may be only another process's idle consumer.
const idleConsumerLife = time.Second

func (q *queue) Retire(ctx context.Context) (retired broker.Retired, err error) {
	if err := q.unowned(ctx); err != nil {
		return retired, err
	}
	made, err := q.confirmEmpty(ctx)
	if err != nil {
		return retired, err
	}
	if retired, err = q.retireFormat1(ctx); err != nil {
		return retired, err
	}
	for _, r := range made {
		if err := q.retirePlace(ctx, r); err == nil {
			retired.Deleted = append(retired.Deleted, q.object(r))
		} else if !errors.Is(err, broker.ErrNoQueue) {
			return retired, err
		}
	}
	deletes := []func(*channel) error{q.exchange().delete, q.newsExchange().delete, q.unusedFlag().delete}
	for s := range switchStates {
		on, off := q.switchFlags(s)
		deletes = append(deletes, on.delete, off.delete)
	}
	if err := q.control.do(ctx, deletes...); err != nil {
		return retired, err
	}
	q.invalidate()
	q.index.invalidate()
	return retired, records{q.vhost}.Delete(ctx, broker.Key{Kind: kindStore, Queue: q.owner})
}

// confirmEmpty is emptyPlaces with nothing remembered. It counts twice, as a message
// that the broker is handing from one queue to the next is in no count.
func (q *queue) confirmEmpty(ctx context.Context) (made []role, err error) {
	q.invalidate()
	q.index.invalidate()
	if made, err = q.emptyPlaces(ctx); err != nil || len(made) == 0 && !q.migration.open.Load() {
		return nil, err
	}
	wait.Sleep(ctx, fallWait/3)
	return q.emptyPlaces(ctx)
}

// emptyPlaces returns the roles whose queues have been made, or [broker.ErrInUse] if a place has a message or a consumer.
func (q *queue) emptyPlaces(ctx context.Context) (made []role, err error) {
	if made, err = q.rolesThatAre(ctx, q.readRecords, present, lost, unflagged); err != nil {
		return nil, err
	}
	var names []string
	for _, r := range made {
		if r != roleRecords && r != roleNet && r != roleLease {
			names = append(names, q.name(r))
		}
	}
	old, err := q.format1Places(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range old {
		names = append(names, p.name)
	}
	for _, name := range names {
		if err := q.unused(ctx, name); ignoreMissing(err) != nil {
			return nil, err
		}
	}
	return made, q.netHoldsNothing(ctx)
}

func (q *queue) netHoldsNothing(ctx context.Context) error {
	if err := q.net.refresh(ctx); err != nil {
		return err
	}
	for _, r := range placeRoles {
		if due, early := q.net.held(r); due+early > 0 {
			return fmt.Errorf("stream %q is %w (messages of %q: %d)", q.name(roleNet), broker.ErrInUse, q.name(r), due+early)
		}
	}
	return nil
}

// retireFormat1 keeps all of format 1 while the user's queue is missing, if it has retry queues.
func (q *queue) retireFormat1(ctx context.Context) (retired broker.Retired, err error) {
	if in, err := q.inFormat1(ctx); !in {
		return retired, err
	}
	retries, err := q.format1Retries(ctx)
	if err != nil {
		return retired, err
	}
	if there, err := q.hasQueue(ctx, q.owner); err != nil {
		return retired, err
	} else if !there {
		for _, p := range retries {
			if there, err := q.hasQueue(ctx, p.name); err != nil {
				return retired, err
			} else if there {
				retired.Kept = append(retired.Kept, quorumQueues(p.name)...)
			}
		}
	}
	if len(retired.Kept) > 0 {
		retired.Why = "While its queue is missing, a retry queue of format 1 keeps the messages that are due, and AMQP does not count them. " +
			"Delete each once `rabbitmqctl list_queues` shows it empty, and retire the queue again."
		return retired, nil
	}
	deleted, err := q.deleteFormat1(ctx)
	retired.Deleted = quorumQueues(slices.Sorted(slices.Values(deleted))...)
	return retired, err
}

// retirePlace unbinds a queue before it counts it for the last time, as a quorum queue cannot
// be deleted only if it is empty. The flag goes before the queue, or that would look lost.
func (q *queue) retirePlace(ctx context.Context, r role) error {
	name := q.name(r)
	err := q.unbind(ctx, r, string(r))
	switch {
	case err != nil:
		return err
	case r == roleRecords, r == roleLease:
		_, err = q.inspect(ctx, name)
	case r == roleNet:
		err = q.netHoldsNothing(ctx)
	default:
		err = q.unused(ctx, name)
	}
	if ignoreMissing(err) != nil {
		return errors.Join(err, q.bind(ctx, r, string(r)))
	}
	if flagErr := q.control.do(ctx, q.madeFlag(r).delete); flagErr != nil || err != nil {
		return errors.Join(flagErr, err)
	}
	return q.deleteQueue(ctx, name)
}

// deleteIfUnused deletes a queue if a count just before shows no message and no consumer.
func (v *vhost) deleteIfUnused(ctx context.Context, name string) error {
	if err := v.unused(ctx, name); err != nil {
		return err
	}
	return v.deleteQueue(ctx, name)
}

// unused returns nil for a queue that is there, with no message and no consumer.
func (v *vhost) unused(ctx context.Context, name string) error {
	for deadline := time.Now().Add(idleConsumerLife); ; wait.Sleep(ctx, rand.N(idleConsumerLife/10)) {
		found, err := v.count(ctx, name)
		if err != nil || found.Messages+found.Consumers == 0 {
			return err
		}
		inUse := fmt.Errorf("queue %q is %w (messages: %d, consumers: %d)", name, broker.ErrInUse, found.Messages, found.Consumers)
		if found.Messages > 0 {
			return inUse
		}
		if time.Now().After(deadline) {
			// After a partition, a leader can go on counting a consumer that has gone. It looks like one that holds messages.
			return fmt.Errorf("%w; stop its consumers, or if none runs, restart the node that leads the queue", inUse)
		}
	}
}

// Forget leaves the queue's places on the broker. A quorum queue cannot be deleted only
// if it is empty, so a delete could take another replica's write with it.
func (q *queue) Forget(ctx context.Context) (gone bool, err error) {
	// The first look goes by what is remembered, as the broker logs each question about what is missing.
	if there, err := q.unlessAbsent(ctx, q.owner, func() (bool, error) { return q.exists(ctx) }); there || err != nil {
		return false, err
	}
	// Format 1 keeps due retries where no count shows them, for as long as the user's queue is missing.
	if old, err := q.inFormat1(ctx); old || err != nil {
		return false, err
	}
	if disabled, err := q.Switch(ctx, broker.SwitchDisabled); disabled || err != nil {
		return false, err
	}
	var made []role
	if _, err = q.emptyPlaces(ctx); err == nil {
		made, err = q.confirmEmpty(ctx)
	}
	if err != nil {
		return false, ignore(err, broker.ErrInUse)
	}
	if there, err := q.exists(ctx); there || err != nil {
		return false, err
	}

	q.end()
	q.guarded.Store(false)
	if err = q.unfollow(ctx); err == nil && len(made) == 0 {
		err = q.unregister(ctx)
	}
	if err != nil {
		q.log.Debug("cannot remove the exchanges and the record of a deleted queue", zap.String("queue", q.owner), zap.Error(err))
	}
	// The handle goes last, or the steps above could undo what a new handle has set up.
	q.queuesMu.Lock()
	defer q.queuesMu.Unlock()
	delete(q.queues, q.owner)
	return true, nil
}

// exists reports whether the user's queue is there, without renewing it under an expires policy.
// A declaration that wants no answer never reaches the queue, but is still refused if there is none.
func (q *queue) exists(ctx context.Context) (bool, error) {
	err := q.control.do(ctx, func(ch *channel) error {
		const noWait = true
		_, err := ch.QueueDeclarePassive(q.owner, false, false, false, noWait, nil)
		return ch.answerFor(err, 0)
	})
	return err == nil, ignoreMissing(asNoQueue(err))
}

// unregister removes the exchanges and the record of a queue that has no places. Each replica that
// guards a queue is bound to its news, so the broker lets only the last one delete that exchange.
func (q *queue) unregister(ctx context.Context) error {
	if off, err := q.Switch(ctx, broker.SwitchHandlingOff); off || err != nil {
		return err // The record leads an operator to the switch.
	}
	news := q.newsExchange()
	const ifUnused = true
	_, enabled := q.switchFlags(broker.SwitchDisabled)
	_, handling := q.switchFlags(broker.SwitchHandlingOff)
	err := q.control.do(ctx, func(ch *channel) error { return ch.ExchangeDelete(news.name, ifUnused, false) },
		enabled.delete, handling.delete, q.unusedFlag().delete)
	if refusedWith(err, amqp.PreconditionFailed) {
		return nil
	} else if err != nil {
		return err
	}
	listed, err := q.Records().List(ctx, q.owner, broker.KindQueue)
	if len(listed) == 0 {
		return err
	}
	if err := q.Records().Delete(ctx, listed[0].Key); err != nil {
		return err
	}
	// A replica that has just begun to guard a new queue of this name may have seen the record, and written none.
	if again, err := q.hasExchange(ctx, news); !again && err == nil {
		return nil
	}
	return q.Records().Put(ctx, listed[0])
}
