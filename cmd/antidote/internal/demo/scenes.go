package demo

import (
	"context"
	"errors"
	"time"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

var scenes = []scene{
	{"Healthy orders", "They go straight through.", (*stage).healthy},
	{"A flaky order", "Its bank is slow for a moment, so trying again at once does not help.", (*stage).flaky},
	{"A poison order", "It can never be billed. Left to the broker, it would come back for ever.", (*stage).poison},
	{"An outage", "Every order fails, and none is to blame.", (*stage).outage},
	{"A repair", "The poison order is still owed. Someone corrects it and sends it back.", (*stage).repair},
	{"A killer order", "Its invoice runs the app out of memory, so there is no error to count.", (*stage).killer},
	{"The accounts", "The broker's counts, against what the app saw.", (*stage).accounts},
}

const (
	goodOrder   = `{"cents": 1999}`
	flakyOrder  = `{"cents": 4500, "bank": "` + slowBank + `"}`
	poisonOrder = `{"cents": "twelve"}`
)

func (s *stage) healthy(ctx context.Context) error {
	orders, err := s.placeOrders(ctx, 20, goodOrder)
	if err != nil {
		return err
	}
	if err := s.awaitBilled(ctx, orders); err != nil {
		return err
	}
	s.say("%d orders billed, in %d attempts", len(orders), len(s.app.callsFor(orders...)))
	return nil
}

func (s *stage) flaky(ctx context.Context) error {
	orders, err := s.placeOrders(ctx, 1, flakyOrder)
	if err != nil {
		return err
	}
	perCycle := s.policy.RetryCount + 1
	return s.narrateAttempts(ctx, orders[0], 0, perCycle+1)
}

func (s *stage) poison(ctx context.Context) error {
	bad, err := s.placeOrders(ctx, 1, poisonOrder)
	if err != nil {
		return err
	}
	perCycle := s.policy.RetryCount + 1
	if err := s.narrateAttempts(ctx, bad[0], 0, perCycle); err != nil {
		return err
	}
	behind, err := s.placeOrders(ctx, 10, goodOrder)
	if err != nil {
		return err
	}
	if err := s.awaitBilled(ctx, behind); err != nil {
		return err
	}
	s.say("meanwhile, the %d orders behind it are billed", len(behind))
	if err := s.narrateAttempts(ctx, bad[0], perCycle, perCycle*(s.policy.MaxCycles+1)); err != nil {
		return err
	}
	if _, err := s.awaitEvent(ctx, "message_dead_lettered"); err != nil {
		return err
	}
	return s.operator.List(ctx, queue, operator.Filter{}, func(d operator.DeadLetter) error {
		s.say("%s is a dead letter (%s). `antidote dlq export` has it whole:", d.MessageID, d.Reason)
		s.show("  body     %s", d.Body)
		label := "history"
		for _, e := range d.History {
			s.show("  %-7s  %s  attempt %d  %s", label, e.Time.Local().Format(time.TimeOnly), e.Attempt, e.Error)
			label = ""
		}
		return nil
	})
}

func (s *stage) outage(ctx context.Context) error {
	s.app.setDatabaseDown(true)
	orders, err := s.placeOrders(ctx, 40, goodOrder)
	if err != nil {
		return err
	}
	s.say("the app's database is down, and %d orders arrive", len(orders))
	reason, err := s.awaitEvent(ctx, "queue_paused")
	if err != nil {
		return err
	}
	s.say("antidote pauses the queue: %s", reason)
	status, err := s.status(ctx)
	if err != nil {
		return err
	}
	s.show("`antidote status`: %s, %d waiting, %d retrying", status.State, status.Waiting, status.Retrying)
	for range 2 {
		before := len(s.app.callsFor(orders...))
		if err := waitUntil(ctx, "a probe", func() bool { return len(s.app.callsFor(orders...)) > before }); err != nil {
			return err
		}
		s.say("a probe fails, which costs its order no attempt")
		// The status takes long enough for the rest of the round to pass.
		if status, err = s.status(ctx); err != nil {
			return err
		}
	}
	s.app.setDatabaseDown(false)
	s.say("the database is back, and the queue is still %s", status.State)
	if _, err := s.awaitEvent(ctx, "queue_resumed"); err != nil {
		return err
	}
	s.say("a probe succeeds, and the queue resumes by itself")
	if err := s.awaitBilled(ctx, orders); err != nil {
		return err
	}
	s.say("all %d orders are billed", len(orders))
	return nil
}

func (s *stage) accounts(ctx context.Context) error {
	var status operator.QueueStatus
	// The last acks may still be on their way.
	for settled := false; !settled; settled = status.Waiting+status.Retrying == 0 {
		var err error
		if status, err = s.status(ctx); err != nil {
			return err
		}
	}
	orders, err := s.shop.Stream(ctx, stream)
	if err != nil {
		return err
	}
	placed := int(orders.CachedInfo().State.Msgs)
	billed, repeats := s.app.billed(s.orders...)
	lost := placed - billed - status.Dead
	s.say("%d orders placed = %d billed + %d dead-lettered", placed, billed, status.Dead)
	s.show("%d waiting, %d retrying, %d lost, %d billed twice", status.Waiting, status.Retrying, lost, repeats)
	if lost != 0 || repeats != 0 {
		return errors.New("they do not add up")
	}
	return nil
}
