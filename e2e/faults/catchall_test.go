package faults

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/faults/history"
)

// setCatchAll sets a policy whose TTL and delivery limit antidote's queues all reach, at any moment.
func setCatchAll(r *run) { r.underCatchAll(map[string]any{}, 0) }

// setDropHead adds a length limit. As drop-head comes into force, the broker deletes the retries that it is handing on, so
// none may be waiting then. A limit that refuses copies instead stops the queue, which the faults that fill a place cover.
func setDropHead(r *run) {
	r.change(func() { r.held = true })
	func() {
		r.operating.Lock()
		defer r.operating.Unlock() // A command that fails is fatal to this goroutine.
		r.drain()
	}()
	r.underCatchAll(map[string]any{"max-length": 5, "overflow": "drop-head"}, batchSize/2)
}

// underCatchAll wants work to go on under a policy whose dead-letter exchange leads nowhere.
// It leaves out the user's queue, where the broker would rightly discard messages.
func (r *run) underCatchAll(policy map[string]any, burst int) {
	q := r.site.queue()
	maps.Copy(policy, map[string]any{
		"message-ttl": usualDelay.Milliseconds() / 2, "delivery-limit": 1, "dead-letter-exchange": q.Exchange, "dead-letter-routing-key": "nowhere",
	})
	definition, err := json.Marshal(policy)
	must(r.t, err)
	lift, under := func() {}, history.Fault{Sidecars: podCount, Hurries: time.Second}
	r.fault(under, func() {
		lift = q.Node.SetCatchAll(r.t, q.Prefix, string(definition))
		r.change(func() { r.held = false })
		// A burst of failures sends more to wait than the queues have room for.
		r.change(func() {
			for range burst {
				r.wanted = append(r.wanted, &wanted{class: history.Flaky}, &wanted{class: history.Good})
			}
		})
		r.admit()
	})
	r.kind.name += "-lifted"
	r.fault(under, func() {
		r.awaitEnd(r.send(history.Bad))
		lift()
	})
}

// catchesDropHead is false of the versions that hand nothing to a stream that way.
func catchesDropHead(r *run) bool {
	if !onRabbitMQ(r) {
		return false
	}
	conn, err := amqp.Dial(r.site.queue().URL)
	must(r.t, err)
	defer conn.Close()
	version := fmt.Sprint(conn.Properties["version"])
	return !strings.HasPrefix(version, "3.10.") && !strings.HasPrefix(version, "3.11.")
}
