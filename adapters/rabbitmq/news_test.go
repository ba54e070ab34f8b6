package rabbitmq

import (
	"context"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The stalled queue stands in for the inbox of a replica whose node is cut off.
func TestAListenerThatDoesNotAnswerHoldsNoWriteUp(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	p := start(t, user)
	must(t, p.bindNews(t.Context(), user.Name))
	must(t, p.Records().Put(t.Context(), p.record("a", "1")))
	user.Node.Stall(t, user.Name)

	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	defer cancel()
	must(t, p.Records().Put(ctx, p.record("a", "2")))
	all, _ := copies(broker.PlaceDead, "d", 1)
	must(t, p.Store(ctx, all)[0])
}
