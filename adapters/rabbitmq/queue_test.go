package rabbitmq

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// On RabbitMQ 3, the one that finds a queue half made would else lose its connection.
func TestWhatIsMadeCanBeConsumedThoughAnotherReplicaCreatedIt(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	var replicas errgroup.Group
	for range 6 {
		q := openQueue(t, user, user.URL).(*queue)
		replicas.Go(func() error {
			if err := q.ensure(t.Context(), roleFirst); err != nil {
				return err
			}
			return q.consuming.do(t.Context(), func(ch *channel) error {
				_, err := ch.Consume(q.name(roleFirst), "", false, false, false, false, nil)
				return err
			})
		})
	}
	must(t, replicas.Wait())
}
