// Package sidecartest connects tests of the sidecar's packages to real brokers.
package sidecartest

import (
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/antidote-mq/antidote/adapters/jetstream"
	"github.com/antidote-mq/antidote/adapters/rabbitmq"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Config returns a configuration that names q, and serves HTTP on a free port.
func Config(q *testbroker.Queue) config.Config {
	c := config.Default()
	c.HTTP = "127.0.0.1:0"
	c.Broker.Kind, c.Broker.URLs, c.Broker.Prefix = config.RabbitMQ, []string{q.URL}, q.Prefix
	if q.Kind == testbroker.JetStream {
		c.Broker.Kind = config.JetStream
	}
	c.Queues = []config.Queue{{Name: q.Name, Policy: c.Policy}}
	return c
}

// Open returns c's broker, for the caller to close.
func Open(t testing.TB, c config.Config) broker.Broker {
	t.Helper()
	open := rabbitmq.Open
	if c.Broker.Kind == config.JetStream {
		open = jetstream.Open
	}
	b, err := open(c.Broker, c.Storage, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// Log returns a log, and what it has been told.
func Log() (*zap.Logger, *observer.ObservedLogs) {
	core, logged := observer.New(zap.InfoLevel)
	return zap.New(core), logged
}
