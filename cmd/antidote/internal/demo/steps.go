package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// The steps that scenes are made of.

const pollInterval = 10 * time.Millisecond

// placeOrders publishes n orders with the given body, and returns their ids.
func (s *stage) placeOrders(ctx context.Context, n int, body string) ([]string, error) {
	first := len(s.orders)
	for range n {
		id := fmt.Sprintf("order-%d", len(s.orders)+1)
		if _, err := s.shop.Publish(ctx, subject, []byte(body), natsjs.WithMsgID(id)); err != nil {
			return nil, fmt.Errorf("placing an order: %w", err)
		}
		s.orders = append(s.orders, id)
	}
	return s.orders[first:], nil
}

func waitUntil(ctx context.Context, what string, done func() bool) error {
	for !done() {
		if wait.Sleep(ctx, pollInterval); ctx.Err() != nil {
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
	return nil
}

func (s *stage) awaitBilled(ctx context.Context, orders []string) error {
	return waitUntil(ctx, "the orders to be billed", func() bool {
		billed, _ := s.app.billed(orders...)
		return billed == len(orders)
	})
}

// narrateAttempts tells of an order's attempts, from the one after the first told to the last.
func (s *stage) narrateAttempts(ctx context.Context, id string, told, last int) error {
	for n := told; n < last; n++ {
		if err := waitUntil(ctx, "an attempt at "+id, func() bool { return len(s.app.callsFor(id)) > n }); err != nil {
			return err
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
	return nil
}

// awaitEvent returns the reason of the next event of a type.
func (s *stage) awaitEvent(ctx context.Context, eventType string) (string, error) {
	for {
		event, err := s.nextEvent(ctx)
		if err != nil {
			return "", fmt.Errorf("waiting for the event %s: %w", eventType, err)
		}
		if event.Type == eventType {
			return event.Reason, nil
		}
	}
}

// nextEvent passes over those of any queue but the story's.
func (s *stage) nextEvent(ctx context.Context) (operator.Event, error) {
	for {
		var event operator.Event
		m, err := s.events.NextMsgWithContext(ctx)
		if err == nil {
			err = json.Unmarshal(m.Data, &event)
		}
		if err != nil || event.Queue == queue {
			return event, err
		}
	}
}

func (s *stage) status(ctx context.Context) (operator.QueueStatus, error) {
	status, err := s.operator.Status(ctx, queue)
	if err != nil {
		return operator.QueueStatus{}, err
	}
	return status.Queues[0], nil
}
