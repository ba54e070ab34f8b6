// Package jetstream is antidote's adapter for NATS JetStream.
package jetstream

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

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
	link    scope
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
	a := &account{prefix: c.Prefix, storage: s, log: log, queues: map[string]*queue{}}
	a.link = startLink(c, nodes, log).scoped(inboxShared)
	a.records = &records{account: a, bucket: newBucket(a)}
	return a, nil
}

func (a *account) Ping(ctx context.Context) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	return conn.flush(ctx)
}

func (a *account) inboxes(user string) string { return inboxesOf(a.prefix, user) }

func (a *account) Queue(name string) (broker.Queue, error) {
	q, err := a.queue(name)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (a *account) queue(name string) (*queue, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.queues[name] == nil {
		user, err := parseQueueName(name)
		if err != nil {
			return nil, err
		}
		a.queues[name] = newQueue(a, user, "")
	}
	return a.queues[name], nil
}

func (a *account) Records() broker.Records { return a.records }

func (a *account) Announce(ctx context.Context, eventType string, payload []byte) error {
	conn, err := a.link.current(ctx)
	if err != nil {
		return err
	}
	if err := conn.PublishMsg(conn.stamped(a.prefix+".events."+eventType, payload)); err != nil {
		return fmt.Errorf("publishing an event: %w", err)
	}
	return nil
}

func (a *account) Close() { a.link.close() }
