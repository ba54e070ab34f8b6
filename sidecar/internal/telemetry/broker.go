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
	// readingLife is how long scrapes share one reading of the broker.
	readingLife = 2 * time.Second
	// readingTimeout keeps a stuck broker from costing a scrape the other metrics.
	readingTimeout = 3 * time.Second
	countsAtOnce   = 8
)

var (
	connectedDesc = prometheus.NewDesc("antidote_broker_connected", "1 while the broker is reached.", nil, nil)
	messagesDesc  = prometheus.NewDesc("antidote_queue_messages",
		"Messages on the broker, by where they are. Every replica reports the same.", []string{"queue", "where"}, nil)
	runnableDesc = prometheus.NewDesc("antidote_runnable_messages",
		"Messages that could be worked on now: none waiting out a delay, and none of a disabled queue.", []string{"queue"}, nil)
	lostDesc = prometheus.NewDesc("antidote_lost_places",
		"Places of antidote's that the broker has deleted, with whatever they held.", []string{"queue"}, nil)
)

// brokerCollector asks the broker when it is scraped, so it costs nothing otherwise.
type brokerCollector struct {
	broker broker.Broker
	queues func() map[string]broker.Monitored
	log    *zap.Logger

	mu      sync.Mutex // held while reading, so that scrapes at once share one
	reading []prometheus.Metric
	readAt  time.Time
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
	if time.Since(c.readAt) > readingLife {
		c.reading = c.read()
		c.readAt = time.Now()
	}
	for _, m := range c.reading {
		metrics <- m
	}
}

func (c *brokerCollector) read() []prometheus.Metric {
	ctx, cancel := context.WithTimeout(context.Background(), readingTimeout)
	defer cancel()
	if c.broker.Ping(ctx) != nil {
		return []prometheus.Metric{reading(connectedDesc, 0)}
	}
	queues := c.queues()
	counts := make([][]prometheus.Metric, len(queues))
	var counting errgroup.Group
	counting.SetLimit(countsAtOnce)
	for i, name := range slices.Collect(maps.Keys(queues)) {
		counting.Go(func() (err error) {
			counts[i], err = count(ctx, name, queues[name])
			return err
		})
	}
	if err := counting.Wait(); err != nil {
		c.log.Warn("cannot count a queue's messages for /metrics", zap.Error(err))
	}
	return append(slices.Concat(counts...), reading(connectedDesc, 1))
}

// count returns no series for a queue that it cannot count: a zero or an old
// figure would be taken for the truth.
func count(ctx context.Context, name string, q broker.Monitored) ([]prometheus.Metric, error) {
	counts, err := q.Counts(ctx)
	if err != nil && !errors.Is(err, broker.ErrNoQueue) {
		return nil, err
	}
	// The switch, not this replica's state: other replicas can work while it is paused.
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
		reading(lostDesc, len(lost), queueLabel(name)),
		reading(runnableDesc, runnable, queueLabel(name)),
		reading(messagesDesc, counts.Waiting, queueLabel(name), "waiting"),
		reading(messagesDesc, counts.Retrying, queueLabel(name), "retrying"),
		reading(messagesDesc, counts.Dead, queueLabel(name), "dead"),
	}, nil
}

func reading(desc *prometheus.Desc, value int, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}
