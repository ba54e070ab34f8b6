package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

const (
	loopback = "127.0.0.1"
	stream   = "ORDERS"
	consumer = "billing"
	queue    = stream + "." + consumer
	subject  = "orders.placed"
)

// stage is all that the scenes play on. One goroutine uses it.
type stage struct {
	out    io.Writer
	opened time.Time
	policy policy.Config

	shop     natsjs.JetStream
	events   *nats.Subscription
	app      app
	worker   supervisor
	operator operator.Operator
	orders   []string // the ids of all that the shop has placed

	teardown []func()
}

func (s *stage) atEnd(undo func()) { s.teardown = append(s.teardown, undo) }

// strike undoes as much as build has done.
func (s *stage) strike() {
	for _, undo := range slices.Backward(s.teardown) {
		undo()
	}
}

func (s *stage) build(ctx context.Context) error {
	s.opened = time.Now()
	s.policy = policy.Default()
	s.policy.RetryCount, s.policy.MaxCycles = 1, 2
	s.policy.CycleDelays, s.policy.ProbeInterval = []time.Duration{time.Second}, time.Second

	brokerURL, err := s.startBroker()
	if err != nil {
		return err
	}
	appURL, err := s.serve(&s.app)
	if err == nil {
		appURL, err = s.startWorker(appURL)
	}
	if err != nil {
		return err
	}
	c := config.Default()
	c.HTTP, c.DrainTimeout = "", time.Second
	c.Broker.Kind, c.Broker.URLs = config.JetStream, []string{brokerURL}
	c.Queues = []config.Queue{{
		Name: queue, Policy: s.policy,
		Push: &config.Push{URL: appURL, Concurrency: 4, Prefetch: 16, Timeout: patience},
	}}
	if err := s.openShop(ctx, c.Broker); err != nil {
		return err
	}
	log := zap.NewNop()
	b, err := jetstream.Open(c.Broker, c.Storage, log)
	if err != nil {
		return err
	}
	s.atEnd(b.Close)
	s.operator = operator.Operator{Broker: b, Actor: "demo", Config: c, Log: log}
	return s.startSidecar(c)
}

func (s *stage) startBroker() (url string, err error) {
	dir, err := os.MkdirTemp("", "antidote-demo-")
	if err != nil {
		return "", err
	}
	s.atEnd(func() { _ = os.RemoveAll(dir) })
	running, err := server.NewServer(&server.Options{
		Host: loopback, Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true,
	})
	if err != nil {
		return "", err
	}
	running.Start()
	s.atEnd(func() {
		running.Shutdown()
		running.WaitForShutdown()
	})
	if !running.ReadyForConnections(patience) {
		return "", errors.New("the embedded NATS server did not start")
	}
	return running.ClientURL(), nil
}

func (s *stage) serve(app http.Handler) (url string, err error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return "", err
	}
	web := &http.Server{Handler: app}
	go func() { _ = web.Serve(listener) }()
	s.atEnd(func() { _ = web.Close() })
	return "http://" + listener.Addr().String(), nil
}

func (s *stage) startWorker(appURL string) (url string, err error) {
	free, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return "", err
	}
	address := free.Addr().String()
	_ = free.Close()
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.worker.run(ctx, address, appURL) })
	s.atEnd(func() {
		stop()
		running.Wait()
	})
	return "http://" + address, nil
}

// openShop makes the queue, and subscribes to antidote's events as anyone may.
func (s *stage) openShop(ctx context.Context, c config.Broker) error {
	conn, err := nats.Connect(c.URLs[0], nats.Timeout(patience))
	if err != nil {
		return err
	}
	s.atEnd(conn.Close)
	if s.events, err = conn.SubscribeSync(c.Prefix + ".events.>"); err != nil {
		return err
	}
	if s.shop, err = natsjs.New(conn); err != nil {
		return err
	}
	orders, err := s.shop.CreateStream(ctx, natsjs.StreamConfig{Name: stream, Subjects: []string{subject}})
	if err != nil {
		return err
	}
	_, err = orders.CreateConsumer(ctx, natsjs.ConsumerConfig{Durable: consumer, AckPolicy: natsjs.AckExplicitPolicy})
	return err
}

func (s *stage) startSidecar(c config.Config) error {
	log := zap.NewNop()
	sidecars, err := jetstream.Open(c.Broker, c.Storage, log)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- sidecar.Run(ctx, c, sidecars, log) }()
	s.atEnd(func() {
		stop()
		if err := <-stopped; err != nil {
			fmt.Fprintln(s.out, "The sidecar failed:", err)
		}
	})
	return nil
}
