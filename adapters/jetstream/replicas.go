package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
)

func (a *account) replicasSubject() string { return a.prefix + ".replicas" }

func (a *account) Answer(reply func() []byte) {
	a.link.listen(a.replicasSubject(), func() {}, func(conn *connection, m *nats.Msg) {
		if conn.foreign(m) {
			return
		}
		if err := conn.PublishMsg(conn.stamped(m.Reply, reply())); err != nil {
			a.log.Debug("cannot answer a status request", zap.Error(err))
		}
	})
}

func (a *account) Ask(ctx context.Context, wait time.Duration) ([][]byte, error) {
	conn, err := a.link.scoped(inboxStatus).current(ctx)
	if err != nil {
		return nil, err
	}
	replies, err := conn.gather(ctx, a.replicasSubject(), wait)
	if err != nil {
		return nil, fmt.Errorf("asking the replicas: %w", err)
	}
	return replies, nil
}

// gather returns the replies to a request. It fails if the request is denied or
// the server does not answer, as the silence would then say nothing of the replicas.
func (c *connection) gather(ctx context.Context, subject string, wait time.Duration) (replies [][]byte, err error) {
	r, err := c.post(c.stamped(subject, nil))
	if err != nil {
		return nil, err
	}
	defer r.close()
	// The wait starts once the server has the request.
	if err := c.flush(ctx); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		m, err := r.next(waiting)
		switch {
		case err == nil:
			replies = append(replies, m.Data)
		case errors.Is(err, nats.ErrNoResponders):
			return nil, nil
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			return replies, c.flush(ctx)
		default:
			return nil, err
		}
	}
}
