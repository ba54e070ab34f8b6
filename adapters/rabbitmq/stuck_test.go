package rabbitmq

import (
	"context"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAConnectionThatTheBrokerIsSlowToEndIsReplaced(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	p, login := connectAsNewUser(t, user)
	for range 20 {
		_, err := p.control.open(t.Context(), nil)
		must(t, err)
	}

	user.Node.Wedge(t, login)
	ctx, cancel := context.WithTimeout(t.Context(), 4*(slowCall+stuckAfter))
	defer cancel()
	if _, err := p.inspect(ctx, user.Name); err == nil || ctx.Err() != nil {
		t.Fatalf("a call on the wedged connection ended with %v, and its context with %v", err, ctx.Err())
	}
	_, err := p.inspect(ctx, user.Name)
	must(t, err)
}

func TestASlowCallKeepsItsConnection(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	p := connect(t, user, testStorage)
	conn, err := p.control.connection()
	must(t, err)

	user.Node.Stall(t, user.Name)
	ctx, cancel := context.WithTimeout(t.Context(), slowCall+stuckAfter+time.Second)
	defer cancel()
	err = p.control.do(ctx, func(ch *channel) error {
		_, _, err := ch.Get(user.Name, false)
		return err
	})
	if ctx.Err() == nil || conn.IsClosed() {
		t.Errorf("a call to a stalled queue ended with %v; its connection is closed: %t", err, conn.IsClosed())
	}
}
