package rabbitmq

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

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
	err := q.control.do(ctx, func(ch *channel) error { return ch.ExchangeDelete(news.name, ifUnused, false) }, enabled.delete, handling.delete)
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
