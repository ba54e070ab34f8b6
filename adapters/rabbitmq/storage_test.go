package rabbitmq

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The broker accepts a second declaration only with the arguments of the first.
func TestTheBrokerHasTheStorageSettings(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	storage := config.Storage{Replicas: 3, MaxBytes: 1 << 20}
	b, err := Open(config.Broker{URLs: []string{user.URL}, Prefix: user.Prefix}, storage, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	q := b.(*vhost).queue(user.Name)
	for _, place := range []string{"line.first", "line.suspects", "dead"} {
		must(t, q.ensure(t.Context(), role(place)))
		args := amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": int32(1<<31 - 1), "x-overflow": "reject-publish",
			"x-quorum-initial-group-size": int32(3), "x-max-length-bytes": int64(1 << 20),
			"x-dead-letter-exchange": user.Prefix + ".places." + user.Name, "x-dead-letter-routing-key": "net." + place,
			"x-dead-letter-strategy": "at-least-once",
		}
		name := user.Prefix + "." + place + "." + user.Name
		_, err := user.AMQP(t).QueueDeclare(name, true, false, false, false, args)
		args["x-quorum-initial-group-size"] = int32(5)
		if _, other := user.AMQP(t).QueueDeclare(name, true, false, false, false, args); err != nil || other == nil {
			t.Errorf("%s: declaring it with the settings gives %v, and with others %v", place, err, other)
		}
	}
}
