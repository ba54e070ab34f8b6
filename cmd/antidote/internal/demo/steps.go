package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// The steps that scenes are made of. Once one has failed, the others wait for
// nothing and the stage prints nothing, so a scene need not check each.

const pollInterval = 10 * time.Millisecond

// fail keeps the first error.
func (s *stage) fail(err error) { s.err = cmp.Or(s.err, err) }

// placeOrders publishes n orders with the given body, and returns their ids.
func (s *stage) placeOrders(ctx context.Context, n int, body string) []string {
	return s.placeOrdersOn(ctx, subject, n, body)
}

func (s *stage) placeOrdersOn(ctx context.Context, subject string, n int, body string) []string {
	for range n {
		id := fmt.Sprintf("order-%d", len(s.orders)+1)
		if _, err := s.shop.Publish(ctx, subject, []byte(body), natsjs.WithMsgID(id)); err != nil {
			s.fail(fmt.Errorf("placing an order: %w", err))
		}
		s.orders = append(s.orders, id)
	}
	return s.orders[len(s.orders)-n:]
}

// waitUntil reports whether done came true.
func (s *stage) waitUntil(ctx context.Context, what string, done func() bool) bool {
	for s.err == nil && !done() {
		if wait.Sleep(ctx, pollInterval); ctx.Err() != nil {
			s.fail(fmt.Errorf("waiting for %s: %w", what, ctx.Err()))
		}
	}
	return s.err == nil
}

func (s *stage) awaitBilled(ctx context.Context, orders []string) {
	s.waitUntil(ctx, "the orders to be billed", func() bool {
		billed, _ := s.app.billed(orders...)
		return billed == len(orders)
	})
}

// narrateAttempts tells of an order's attempts, from the one after the first told to the last.
func (s *stage) narrateAttempts(ctx context.Context, id string, told, last int) {
	for n := told; n < last; n++ {
		if !s.waitUntil(ctx, "an attempt at "+id, func() bool { return len(s.app.callsFor(id)) > n }) {
			return
		}
		calls := s.app.callsFor(id)
		c, outcome := calls[n], "billed"
		if c.failure != "" {
			outcome = "fails: " + c.failure
		}
		if n > 0 && c.cycle > calls[n-1].cycle {
			s.say("%s is back from the retry queue", id)
		}
		s.say("%s, attempt %d, %s", id, c.attempt, outcome)
	}
}

// awaitEvent returns the reason of the next event of a type.
func (s *stage) awaitEvent(ctx context.Context, eventType string) string {
	return s.followEvents(ctx, "the event "+eventType, func(e operator.Event) bool { return e.Type == eventType }).Reason
}

// followEvents returns the next event of the story's queue that wanted accepts.
func (s *stage) followEvents(ctx context.Context, what string, wanted func(operator.Event) bool) operator.Event {
	for s.err == nil {
		var event operator.Event
		m, err := s.events.NextMsgWithContext(ctx)
		if err == nil {
			err = json.Unmarshal(m.Data, &event)
		}
		if err != nil {
			s.fail(fmt.Errorf("waiting for %s: %w", what, err))
		} else if event.Queue == queue && wanted(event) {
			return event
		}
	}
	return operator.Event{}
}

func (s *stage) status(ctx context.Context) operator.QueueStatus {
	status, err := s.operator.Status(ctx, queue)
	if s.fail(err); err != nil {
		return operator.QueueStatus{}
	}
	return status.Queues[0]
}
