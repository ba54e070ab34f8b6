package rabbitmq

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestPrepareVetsTheQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		transient, autoDelete, exclusive bool
		args                             amqp.Table
		refusal                          string
	}{
		"plain":              {},
		"transient":          {transient: true},
		"priority":           {args: amqp.Table{"x-max-priority": int32(5), "x-message-ttl": int32(600_000)}},
		"quorum":             {args: amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "elsewhere"}},
		"single consumer":    {args: amqp.Table{"x-single-active-consumer": true}},
		"exclusive":          {exclusive: true, refusal: "exclusive"},
		"auto-delete":        {autoDelete: true, refusal: "auto-delete"},
		"expiring":           {args: amqp.Table{"x-expires": int32(600_000)}, refusal: "x-expires"},
		"transient expiring": {transient: true, args: amqp.Table{"x-expires": int32(600_000)}, refusal: "x-expires"},
		"expiring quorum": {
			args:    amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "elsewhere", "x-expires": int32(600_000)},
			refusal: "x-expires",
		},
		"single among others": {args: amqp.Table{
			"x-single-active-consumer": true, "x-max-length": int32(9), "x-dead-letter-exchange": "", "x-max-priority": uint8(3),
		}},
		"stream": {args: amqp.Table{"x-queue-type": "stream"}, refusal: "stream"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := testbroker.Reserve(t, testbroker.Classic)
			ch := user.AMQP(t)
			_, err := ch.QueueDeclare(user.Name, !c.transient, c.autoDelete, c.exclusive, false, c.args)
			must(t, err)
			defer func() { _, _ = ch.QueueDelete(user.Name, false, false, false) }()
			must(t, ch.Confirm(false))
			confirm, err := ch.PublishWithDeferredConfirm("", user.Name, false, false, amqp.Publishing{})
			must(t, err)
			confirm.Wait()

			q := openQueue(t, user, user.URL).(*queue)
			err = q.Prepare(t.Context())
			if single := c.args["x-single-active-consumer"] == true; q.SingleActive() != single {
				t.Errorf("it has a single active consumer: got %t, want %t", !single, single)
			}
			if c.refusal == "" {
				must(t, err)
			} else if wantError(t, err, c.refusal); !errors.Is(err, broker.ErrUnguardable) {
				t.Fatalf("got %v, want ErrUnguardable", err)
			} else if made := user.Node.QueuesUnder(t, user.Prefix); len(made) > 0 {
				t.Fatalf("it created %q", made)
			}
			if name == "stream" {
				return // it takes no get
			}
			if d, found, err := ch.Get(user.Name, true); err != nil || !found || d.Redelivered {
				t.Fatalf("the message was touched: found %t, redelivered %t, %v", found, d.Redelivered, err)
			}
		})
	}
}
