package jetstream

import (
	"context"
	"testing"

	"go.uber.org/goleak"

	"github.com/antidote-mq/antidote/adapters/internal/conformance"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, testbroker.JetStream, Open)
}

func TestAStrayCopyBreaksTheTenure(t *testing.T) {
	t.Parallel()
	conformance.Stray(t, testbroker.JetStream, Open, func(ctx context.Context, handle broker.Queue, c broker.Copy) error {
		q := handle.(*queue)
		conn, err := q.link.current(ctx)
		must(t, err)
		w, err := q.writeOf(c)
		must(t, err)
		_, err = conn.send(ctx, w)()
		return err
	})
}
