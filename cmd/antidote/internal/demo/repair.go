package demo

import (
	"context"
	"errors"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

const mendedOrder = `{"cents": 1200}`

func (s *stage) repair(ctx context.Context) error {
	summary, err := s.operator.Summarize(ctx, queue, operator.Filter{}, operator.ByError)
	if err != nil {
		return err
	}
	s.say("`antidote dlq groups` counts the dead letters by their error:")
	for _, g := range summary.Groups {
		s.show("  %d × %s", g.Count, g.Key)
	}
	var edits []operator.Edit
	err = s.operator.List(ctx, queue, operator.Filter{}, func(d operator.DeadLetter) error {
		s.say("`antidote dlq export --editable` gives %s to correct:", d.MessageID)
		s.show("  %s  ──▶  %s", d.Body, mendedOrder)
		edits = append(edits, operator.Edit{ID: d.ID, BodyJSON: []byte(mendedOrder)})
		return nil
	})
	if err != nil {
		return err
	}
	plan, err := s.operator.PlanEdits(ctx, queue, edits, operator.Filter{})
	if err != nil {
		return err
	}
	result, err := s.operator.Apply(ctx, plan, 0)
	if err != nil {
		return err
	}
	if result.Done != 1 {
		return errors.New("the order was not sent back")
	}
	s.say("`antidote dlq redrive --from`: %d sent back, with a fresh budget", result.Done)
	failed := (s.policy.RetryCount + 1) * (s.policy.MaxCycles + 1)
	return s.narrateAttempts(ctx, result.MessageIDs[0], failed, failed+1)
}
