package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// cacheTTL is how long scrapes share one set of counts from the broker.
	cacheTTL = 2 * time.Second
	// readTimeout keeps a stuck broker from costing a scrape the other metrics.
	readTimeout         = 3 * time.Second
	maxConcurrentCounts = 8
)

var (
	connectedDesc = prometheus.NewDesc("antidote_broker_connected", "1 while the broker is reached.", nil, nil)
	messagesDesc  = prometheus.NewDesc("antidote_queue_messages",
		"Messages on the broker, by where they are. Every replica reports the same.", []string{"queue", "where"}, nil)
	runnableDesc = prometheus.NewDesc("antidote_runnable_messages",
		"Messages that could be worked on now: none waiting out a delay or blocked, and none of a disabled queue.", []string{"queue"}, nil)
	lostDesc = prometheus.NewDesc("antidote_lost_places",
		"Places of antidote's that the broker has deleted, with whatever they held.", []string{"queue"}, nil)
)

// brokerCollector asks the broker when it is scraped, so it costs nothing otherwise.
type brokerCollector struct {
	broker broker.Broker
	queues func() map[string]broker.Monitored
	log    *zap.Logger

	mu     sync.Mutex // held while the broker is asked, so that concurrent scrapes share the answer
	cached []prometheus.Metric
	readAt time.Time
}

// WatchBroker adds the metrics that are read from the broker. Call it once.
func (m *Metrics) WatchBroker(b broker.Broker, queues func() map[string]broker.Monitored, log *zap.Logger) {
	m.Registry.MustRegister(&brokerCollector{broker: b, queues: queues, log: log})
}

func (c *brokerCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- connectedDesc
	descs <- messagesDesc
	descs <- runnableDesc
	descs <- lostDesc
}

func (c *brokerCollector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) > cacheTTL {
		c.cached = c.read()
		c.readAt = time.Now()
	}
	for _, m := range c.cached {
		metrics <- m
	}
}

func (c *brokerCollector) read() []prometheus.Metric {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	if c.broker.Ping(ctx) != nil {
		return []prometheus.Metric{gaugeValue(connectedDesc, 0)}
	}
	queues := c.queues()
	counts := make([][]prometheus.Metric, len(queues))
	var counting errgroup.Group
	counting.SetLimit(maxConcurrentCounts)
	for i, name := range slices.Collect(maps.Keys(queues)) {
		counting.Go(func() (err error) {
			counts[i], err = count(ctx, name, queues[name])
			return err
		})
	}
	if err := counting.Wait(); err != nil {
		c.log.Warn("cannot count a queue's messages for /metrics", zap.Error(err))
	}
	return append(slices.Concat(counts...), gaugeValue(connectedDesc, 1))
}

// count returns a queue's gauges, or none if it cannot count: a zero or an old
// figure would be taken for the truth.
func count(ctx context.Context, name string, q broker.Monitored) ([]prometheus.Metric, error) {
	counts, err := q.Counts(ctx)
	if err != nil && !errors.Is(err, broker.ErrNoQueue) {
		return nil, err
	}
	// Runnable goes by the shared switch, since other replicas can work while this one is paused.
	disabled, err := q.Switch(ctx, broker.SwitchDisabled)
	if err != nil {
		return nil, err
	}
	lost, err := q.Lost(ctx)
	if err != nil {
		return nil, err
	}
	runnable := counts.Waiting
	if disabled {
		runnable = 0
	}
	return []prometheus.Metric{
		gaugeValue(lostDesc, len(lost), queueLabel(name)),
		gaugeValue(runnableDesc, runnable, queueLabel(name)),
		gaugeValue(messagesDesc, counts.Waiting, queueLabel(name), "waiting"),
		gaugeValue(messagesDesc, counts.Retrying, queueLabel(name), "retrying"),
		gaugeValue(messagesDesc, counts.Blocked, queueLabel(name), "blocked"),
		gaugeValue(messagesDesc, counts.Dead, queueLabel(name), "dead"),
	}, nil
}

func gaugeValue(desc *prometheus.Desc, value int, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}
