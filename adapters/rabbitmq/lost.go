package rabbitmq

import (
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

const wasDeleted = "was deleted with whatever it held, by an expires policy while no sidecar ran, or by a person"

// reportLoss logs that a queue is gone, and records that for status and the metrics.
func (s *store) reportLoss(ctx context.Context, r role) error {
	if s.owner != "" {
		if err := s.write(ctx, s.entry(broker.KindLost, s.name(r))); err != nil {
			return err
		}
	}
	s.log.Error("one of antidote's queues "+wasDeleted, zap.String("queue", s.owner), zap.String("deleted", s.name(r)))
	return nil
}

func (q *queue) Lost(ctx context.Context) ([]string, error) {
	roles, err := q.rolesThatAre(ctx, lost)
	if err != nil {
		return nil, err
	}
	// A loss is recorded as its queue is made again, so the records are read last.
	names, err := q.index.items(ctx, broker.KindLost, q.isFollowing(), q.readRecords)
	names = append(names, mapped(roles, q.name)...)
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}
