package state

import (
	"context"

	"github.com/antidote-mq/antidote/internal/broker"
)

// Lost names antidote's places of the queue that the broker has deleted, with whatever they held.
func (q Queue) Lost(ctx context.Context) ([]string, error) {
	if expiring, ok := q.Queue.(broker.Expiring); ok {
		return expiring.Lost(ctx)
	}
	return nil, nil
}

// ClearLost ends the report of the places that have been made again since their loss.
func (q Queue) ClearLost(ctx context.Context) error {
	names, err := q.Lost(ctx)
	for _, name := range names {
		if err == nil {
			err = q.Records.Delete(ctx, broker.Key{Kind: broker.KindLost, Queue: q.Name, Item: name})
		}
	}
	return err
}
