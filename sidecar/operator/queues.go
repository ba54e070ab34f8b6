package operator

import (
	"context"
	"maps"
	"slices"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// Queues names, in order, those that are configured or that antidote knows on
// the broker. If the broker cannot be read, it returns the first beside the error.
func (o Operator) Queues(ctx context.Context) ([]string, error) {
	notes, err := state.ReadNotes(ctx, o.Broker.Records(), broker.EveryQueue)
	names := slices.AppendSeq(slices.Clone(o.Configured), maps.Keys(notes))
	slices.Sort(names)
	return slices.Compact(names), err
}
