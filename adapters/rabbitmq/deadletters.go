package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// countWait is how long a scan has to say how many letters it holds.
	countWait = 500 * time.Millisecond
	// countKey is the routing key of that question.
	countKey = "count"
)

func (q *queue) DeadLetters(ctx context.Context, visit func(broker.DeadLetter) error) error {
	return q.Sweep(ctx, func(batch []broker.DeadLetter, _ broker.Remove) (err error) {
		for _, letter := range batch {
			if err = cmp.Or(err, context.Cause(ctx)); err == nil {
				err = visit(letter)
			}
		}
		return err
	})
}

// Sweep returns an error if the dead letters' queue was lost, so that this is not taken for an empty one.
func (q *queue) Sweep(ctx context.Context, visit func([]broker.DeadLetter, broker.Remove) error) error {
	err := q.browse(ctx, roleDead, true, func(s *scan) error {
		q.answerCounts(ctx, s)
		return s.visitAll(ctx, func(chunk []stored) error {
			batch := mapped(chunk, func(m stored) broker.DeadLetter { return content.DeadLetter(q.owner, m.Raw) })
			return visit(batch, func(ctx context.Context, positions []int) error {
				return s.remove(ctx, mapped(positions, func(i int) stored { return chunk[i] })...)
			})
		})
	})
	if err != nil {
		return err
	}
	found, err := q.stateOf(ctx, roleDead)
	if found == lost {
		return fmt.Errorf("queue %q %s", q.name(roleDead), wasDeleted)
	}
	return err
}

// answerCounts answers questions that are sent to a scan's lock, until that is freed, as the
// broker does not count what a scan holds. A scan that cannot answer still scans.
func (q *queue) answerCounts(ctx context.Context, s *scan) {
	found, lock := s.left, q.names.lock(s.name)
	if found+s.fallen.left() == 0 {
		return
	}
	var questions <-chan amqp.Delivery
	ch, err := q.control.open(ctx, func(ch *channel) (err error) {
		questions, err = ch.Consume(lock, "", true, false, false, false, nil)
		return cmp.Or(err, q.exchange().declare(ch), ch.QueueBind(lock, countKey, q.exchange().name, false, nil))
	})
	if err != nil {
		return
	}
	q.workers.Go(func() {
		defer ch.Close()
		for d := range questions {
			q.reply(d, func() []byte { return strconv.AppendInt(nil, int64(found)-s.removed.Load(), 10) })
		}
	})
}

// countDead counts the dead letters in their queue, or asks the scan that holds them. It leaves out the net, and the
// letters that have come since a running scan began.
func (q *queue) countDead(ctx context.Context) (int, error) {
	found, err := q.depth(ctx, roleDead)
	if err != nil || found.Consumers == 0 {
		return found.Messages, err
	}
	asking, cancel := context.WithTimeout(ctx, 2*countWait)
	defer cancel()
	told := 0
	if replies, _ := q.request(asking, q.exchange(), countKey, q.names.inbox(), countWait); len(replies) > 0 {
		told, _ = strconv.Atoi(string(replies[0]))
	}
	// If there was no answer, the scan may just have ended.
	found, err = q.depth(ctx, roleDead)
	return max(told, found.Messages), err
}

// expireDeadLetters removes those that have outlived their retention, and returns when to do so
// again. The broker cannot: a queue's arguments are fixed, and what expires falls into the net.
func (q *queue) expireDeadLetters(ctx context.Context, retention time.Duration) (next time.Duration, err error) {
	errKept := errors.New("the oldest letter is within its retention")
	next = retention
	err = q.Sweep(ctx, func(batch []broker.DeadLetter, remove broker.Remove) error {
		var expired []int
		var stop error
		for i, letter := range batch {
			if letter.Err != nil {
				continue
			}
			if left := retention - time.Since(letter.Death.Time); left > 0 {
				next, stop = min(next, left), errKept
			} else {
				expired = append(expired, i)
			}
		}
		// A fault can leave old letters behind newer ones, but then not for long.
		if err := remove(ctx, expired); err != nil || len(expired) > 0 {
			return err
		}
		return stop
	})
	// Each sweep reads all that has ever been looked at, so there are few.
	return max(next, min(retention/20, time.Hour)), ignore(err, errKept)
}
