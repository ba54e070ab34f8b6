package demo

import (
	"context"
	"fmt"
	"slices"
)

const (
	invoicedOrder = `{"cents": 1999, "pages": 3}`
	killerOrder   = `{"cents": 1999, "pages": 2000000000}`
)

func (s *stage) killer(ctx context.Context) error {
	bad, err := s.placeOrders(ctx, 1, killerOrder)
	if err != nil {
		return err
	}
	beside, err := s.placeOrders(ctx, 7, invoicedOrder)
	if err != nil {
		return err
	}
	for n, then := range []string{"It could be a deploy, so what it held just comes again", "What it has now lost twice is suspect"} {
		if err := waitUntil(ctx, "the app to die", func() bool { return len(s.worker.died()) > n }); err != nil {
			return err
		}
		s.say("the app dies (%s). %s", s.worker.died()[n], then)
	}
	if err := s.narrateSuspects(ctx, bad[0]); err != nil {
		return err
	}
	if err := s.awaitBilled(ctx, beside); err != nil {
		return err
	}
	charged := slices.DeleteFunc(s.app.callsFor(beside...), func(c call) bool { return c.attempt == 1 })
	s.say("the %d orders beside it are billed, and %d were charged an attempt", len(beside), len(charged))
	return nil
}

// narrateSuspects tells of antidote's events, until the killer is a dead letter.
func (s *stage) narrateSuspects(ctx context.Context, killer string) error {
	for {
		e, err := s.nextEvent(ctx)
		if err != nil {
			return fmt.Errorf("waiting for the killer to be named: %w", err)
		}
		switch {
		case e.Type == "message_isolated" && e.Outcome == "loss":
			s.say("%s runs alone, and the app dies. That is charged", e.MessageID)
		case e.Type == "message_isolated":
			s.say("%s runs alone: %s", e.MessageID, e.Outcome)
		case e.Type == "message_dead_lettered" && e.MessageID == killer:
			s.say("%s is a dead letter (%s), after %d crashes", e.MessageID, e.Reason, len(s.worker.died()))
			return nil
		}
	}
}
