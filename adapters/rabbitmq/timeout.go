package rabbitmq

import (
	"cmp"
	"regexp"
	"strconv"
	"time"

	"go.uber.org/zap"
)

// defaultConsumerTimeout is RabbitMQ's own. No client can ask a broker what it has.
const defaultConsumerTimeout = 30 * time.Minute

// enforced is a consumer_timeout for which the broker has closed a channel.
type enforced struct {
	timeout time.Duration
	at      time.Time
}

// ConsumerTimeout implements [broker.TimeLimited]. A timeout that the broker has enforced holds for as long again.
// Nothing shows that it has been raised since, and an app whose leases are refused for ever does no work at all.
func (q *queue) ConsumerTimeout() time.Duration {
	if e := q.enforced.Load(); e != nil && time.Since(e.at) < e.timeout {
		return e.timeout
	}
	return cmp.Or(q.consumerTimeout, defaultConsumerTimeout)
}

var timedOut = regexp.MustCompile(`acknowledgement on channel \d+ timed out\. Timeout value used: (\d{1,12}) ms`)

// learnTimeout takes the broker's word for its timeout, from the error with which it has closed a channel for that.
func (q *queue) learnTimeout(closed error) {
	match := timedOut.FindStringSubmatch(closed.Error())
	if match == nil {
		return
	}
	ms, _ := strconv.ParseInt(match[1], 10, 64)
	if timeout := time.Duration(ms) * time.Millisecond; timeout < q.ConsumerTimeout() {
		q.enforced.Store(&enforced{timeout, time.Now()})
		q.log.Warn("the broker's consumer_timeout is shorter than broker.consumer_timeout says, by its configuration or a policy; raise it, or set that key",
			zap.String("queue", q.owner), zap.Duration("consumer_timeout", timeout))
	}
}

// HeldSince implements [broker.Timed]. A blocked copy has no such time, as it is taken anew while it is held.
func (d *delivery) HeldSince() time.Time { return d.Arrived() }
