// Package jetstream is antidote's adapter for NATS JetStream.
package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/listener"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
)

// account implements [broker.Broker].
type account struct {
	prefix  string
	storage config.Storage
	log     *zap.Logger
	link    *link
	records *records
	// listener, if there is one, is told of consumers that are found missing.
	listener atomic.Pointer[listener.Listener]

	mu     sync.Mutex
	queues map[string]*queue
}

// Open returns the account that c logs in to. It connects in the background,
// and fails only if c could never work.
func Open(c config.Broker, s config.Storage, log *zap.Logger) (broker.Broker, error) {
	nodes, err := parseNodes(c.URLs)
	if err != nil {
		return nil, err
	}
	a := &account{prefix: c.Prefix, storage: s, log: log, link: startLink(c, nodes, log), queues: map[string]*queue{}}
	a.records = newRecords(a)
	return a, nil
}

func (a *account) Ping(ctx context.Context) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	return conn.flush(ctx)
}

func (a *account) Queue(name string) (broker.Queue, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.queues[name] == nil {
		user, err := parseQueueName(name)
		if err != nil {
			return nil, err
		}
		a.queues[name] = newQueue(a, user)
	}
	return a.queues[name], nil
}

func (a *account) Records() broker.Records { return a.records }

func (a *account) Announce(ctx context.Context, eventType string, payload []byte) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	if err := conn.Publish(a.prefix+".events."+eventType, payload); err != nil {
		return fmt.Errorf("publishing an event: %w", err)
	}
	return nil
}

func (a *account) replicasSubject() string { return a.prefix + ".replicas" }

func (a *account) Answer(reply func() []byte) {
	a.link.listen(a.replicasSubject(), func() {}, func(m *nats.Msg) {
		if err := m.Respond(reply()); err != nil {
			a.log.Debug("cannot answer a status request", zap.Error(err))
		}
	})
}

func (a *account) Ask(ctx context.Context, wait time.Duration) ([][]byte, error) {
	conn, err := a.link.current(ctx)
	if err != nil {
		return nil, err
	}
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, fmt.Errorf("asking the replicas: %w", err)
	}
	defer func() { _ = inbox.Unsubscribe() }()
	if err := conn.PublishRequest(a.replicasSubject(), inbox.Subject, nil); err != nil {
		return nil, fmt.Errorf("asking the replicas: %w", err)
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var replies [][]byte
	for {
		m, err := inbox.NextMsgWithContext(waiting)
		switch {
		case err == nil:
			replies = append(replies, m.Data)
		case errors.Is(err, nats.ErrNoResponders), waiting.Err() != nil && ctx.Err() == nil:
			return replies, nil
		default:
			return nil, fmt.Errorf("asking the replicas: %w", err)
		}
	}
}

func (a *account) Close() { a.link.close() }
