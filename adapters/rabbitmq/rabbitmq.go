// Package rabbitmq is antidote's adapter for RabbitMQ 3.10 and later. It speaks
// AMQP 0-9-1 only, and needs no plugin and no management API.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/vigil"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
)

// vhost implements [broker.Broker].
type vhost struct {
	names   names
	storage config.Storage
	log     *zap.Logger

	// A broker that is short of memory stops reading a connection at its first
	// publish. Acks and declarations therefore have connections that never publish.
	consuming, publishing, control *link

	delays delays
	locks  locks
	vigil  *vigil.Vigil

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// Open returns the broker that c names. It connects when it is first used.
func Open(c config.Broker, s config.Storage, log *zap.Logger) (broker.Broker, error) {
	d, err := newDialer(c)
	if err != nil {
		return nil, err
	}
	v := &vhost{names: names{prefix: c.Prefix}, storage: s, log: log}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	v.consuming = &link{vhost: v, dialer: d, role: "consume"}
	v.publishing = &link{vhost: v, dialer: d, role: "publish", confirms: true}
	v.control = &link{vhost: v, dialer: d, role: "control"}
	v.delays.records = records{v}
	v.vigil = vigil.New(v.ctx, v.countForVigil, func(queue string) {
		log.Warn("the broker has dropped the queue's consumers without a cancel; consuming again", zap.String("queue", queue))
	})
	return v, nil
}

func (v *vhost) countForVigil(ctx context.Context, queue string) (vigil.Counts, error) {
	found, err := v.inspect(ctx, queue)
	if errors.Is(err, broker.ErrNoQueue) {
		err = nil
	}
	return vigil.Counts{Ready: found.Messages, Consumers: found.Consumers}, err
}

func (v *vhost) Ping(ctx context.Context) error {
	return v.control.do(ctx, func(*channel) error { return nil })
}

func (v *vhost) Queue(name string) (broker.Queue, error) {
	var why string
	switch {
	case name == "" || len(name) > wire.MaxShortString:
		why = fmt.Sprintf("a name has 1 to %d bytes", wire.MaxShortString)
	case strings.HasPrefix(name, "amq."):
		why = "the broker named it"
	case v.names.isOurs(name):
		why = "it is one of antidote's own; see broker.prefix"
	default:
		return &queue{vhost: v, name: name, lineTurn: make(chan struct{}, 1)}, nil
	}
	return nil, unguardable(name, why)
}

func unguardable(queue, why string) error {
	return fmt.Errorf("queue %q %w: %s", queue, broker.ErrUnguardable, why)
}

func (v *vhost) Records() broker.Records { return records{v} }

func (v *vhost) Announce(ctx context.Context, eventType string, payload []byte) error {
	return v.broadcast(ctx, v.names.events(), eventType, amqp.Publishing{
		ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: payload,
	})
}

func (v *vhost) Close() {
	v.cancel()
	var closing sync.WaitGroup
	for _, l := range []*link{v.consuming, v.publishing, v.control} {
		closing.Go(l.close)
	}
	closing.Wait()
	v.workers.Wait()
	v.vigil.Wait()
}
