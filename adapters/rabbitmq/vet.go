package rabbitmq

import (
	"context"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AMQP has no way to read a queue's kind or arguments, but a refusal names
// them. So this file asks for what no queue can grant, and reads the answer.
// Nothing is created, changed or consumed; the broker logs each refusal.

// vet returns [broker.ErrUnguardable] for a queue that a pause would delete, or
// whose other readers would see the retries.
func (q *queue) vet(ctx context.Context) error {
	for _, probe := range []func(context.Context) (string, error){q.probeKind, q.probeLifetime} {
		if why, err := probe(ctx); err != nil {
			return err
		} else if why != "" {
			return unguardable(q.name, why)
		}
	}
	return nil
}

// probeKind sends one argument that only streams take, and one that they do not.
func (q *queue) probeKind(ctx context.Context) (why string, err error) {
	err = q.control.do(ctx, func(ch *channel) error {
		defer ch.Close()
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(q.name, "", false, false, false, false, amqp.Table{"x-stream-offset": "next", "x-priority": int32(0)})
		return err
	})
	reason, refused := refusal(err, amqp.PreconditionFailed)
	switch {
	case !refused:
		return "", err
	case strings.HasSuffix(reason, "rabbit_stream_queue"):
		return "it is a stream", nil
	default:
		return "", nil
	}
}

// probeLifetime declares the queue with an expiry that is invalid. The broker
// compares durable, auto_delete and x-expires in that order, and names the
// first that differs. A login that may not configure the queue learns nothing.
func (q *queue) probeLifetime(ctx context.Context) (why string, err error) {
	for _, durable := range []bool{true, false} {
		err := q.control.do(ctx, func(ch *channel) error {
			_, err := ch.QueueDeclare(q.name, durable, false, false, false, amqp.Table{"x-expires": int32(0)})
			return err
		})
		reason, refused := refusal(err, amqp.PreconditionFailed)
		differs := func(arg string) bool {
			return strings.HasPrefix(reason, "PRECONDITION_FAILED - inequivalent arg '"+arg+"'")
		}
		switch {
		case refusedWith(err, amqp.AccessRefused):
			return "", nil
		case !refused:
			return "", err
		case differs("auto_delete"):
			return "it is auto-delete, so pausing would delete it", nil
		case differs("x-expires") && strings.Contains(reason, "received '0' but current is"):
			return "it has x-expires, so pausing would delete it", nil
		case !differs("durable"):
			return "", nil
		}
	}
	return "", nil
}
