package rabbitmq

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// On RabbitMQ 3, the one that finds a queue half made would else lose its connection.
func TestWhatIsPreparedCanBeConsumedThoughAnotherReplicaCreatedIt(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	var replicas errgroup.Group
	for range 6 {
		q := openQueue(t, user, user.URL).(*queue)
		replicas.Go(func() error {
			if err := q.Prepare(t.Context()); err != nil {
				return err
			}
			return q.consuming.do(t.Context(), func(ch *channel) error {
				_, err := ch.Consume(q.names.place(q.name, broker.PlaceFirst, 0), "", false, false, false, false, nil)
				return err
			})
		})
	}
	must(t, replicas.Wait())
}
