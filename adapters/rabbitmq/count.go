package rabbitmq

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

// The broker does not count what a scan holds. So a scan of dead letters answers
// questions that are sent to its lock, with how many it found and has not removed.

// countWait is how long a scan has to answer.
const countWait = 500 * time.Millisecond

// tellCount answers until the lock is freed. A scan that cannot answer still scans.
func (s *scan) tellCount(ctx context.Context) {
	v, found := s.vhost, s.left
	ch, err := await(ctx, v.control, v.control.open)
	if err != nil {
		return
	}
	questions, err := ch.Consume(v.names.lock(s.name), "", true, false, false, false, nil)
	if err != nil {
		return // The channel has closed.
	}
	v.workers.Go(func() {
		defer ch.Close()
		for d := range questions {
			v.reply(d, func() []byte { return strconv.AppendInt(nil, int64(found)-s.gone.Load(), 10) })
		}
	})
}

// countDead leaves out the letters that have come since a running scan began.
func (q *queue) countDead(ctx context.Context) (int, error) {
	name := q.names.place(q.name, broker.PlaceDead, 0)
	found, err := q.inspect(ctx, name)
	switch {
	case errors.Is(err, broker.ErrNoQueue):
		return 0, nil
	case err != nil || found.Consumers == 0:
		return found.Messages, err
	}
	told := q.askScan(ctx, name)
	// If there was no answer, the scan may just have ended.
	ready, err := q.depth(ctx, name)
	return max(told, ready), err
}

// askScan returns zero if no scan answers.
func (v *vhost) askScan(ctx context.Context, name string) int {
	ctx, cancel := context.WithTimeout(ctx, countWait)
	defer cancel()
	count, _ := ask(ctx, v.publishing, func(ch *channel) (int, error) {
		defer ch.Close()
		answers, err := ch.Consume(directReplyTo, "", true, false, false, false, nil)
		if err == nil {
			err = ch.Publish("", v.names.lock(name), true, false, amqp.Publishing{ReplyTo: directReplyTo})
		}
		if err != nil {
			return 0, err
		}
		select {
		case d, open := <-answers:
			if open {
				return strconv.Atoi(string(rawOf(d).Body))
			}
		case <-ch.returns:
		case <-ctx.Done():
		}
		return 0, nil
	})
	return count
}

// reply answers a question. Any address but the broker's own for answers could
// be one of the user's queues.
func (v *vhost) reply(question amqp.Delivery, body func() []byte) {
	if to := rawOf(question).ReplyTo(); strings.HasPrefix(to, directReplyTo+".") {
		_ = v.publishing.do(v.ctx, func(ch *channel) error { return publishOne(ch, "", to, amqp.Publishing{Body: body()}) })
	}
}
