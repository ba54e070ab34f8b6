package rabbitmq

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The broker accepts a second declaration only with the arguments of the first.
func TestTheBrokerHasTheStorageSettings(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	storage := config.Storage{Replicas: 3, MaxBytes: 1 << 20, DeadLetterTTL: time.Hour}
	b, err := Open(config.Broker{URLs: []string{user.URL}, Prefix: user.Prefix}, storage, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	q, _ := b.Queue(user.Name)
	if err := q.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, place := range []string{"first", "suspects", "dead"} {
		args := amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": int32(1<<31 - 1), "x-overflow": "reject-publish",
			"x-quorum-initial-group-size": int32(3), "x-max-length-bytes": int64(1 << 20),
		}
		if place == "dead" {
			args["x-message-ttl"] = int64(3_600_000)
		}
		name := user.Prefix + "." + place + "." + user.Name
		_, err := user.AMQP(t).QueueDeclare(name, true, false, false, false, args)
		args["x-quorum-initial-group-size"] = int32(5)
		if _, other := user.AMQP(t).QueueDeclare(name, true, false, false, false, args); err != nil || other == nil {
			t.Errorf("%s: declaring it with the settings gives %v, and with others %v", place, err, other)
		}
	}
}
